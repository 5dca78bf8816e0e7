"""A format whose stream is binary: each event is JSON, after four bytes that give its length.

A reply is a list of events: {"say": text}, {"run": tool}, and last {"tokens": [in, out]}.
"""

from proxy.core.conversation import Item, ModelRequest, RawCall, Usage
from proxy.wire.format import Format
from proxy.wire.framing import Frame, Framing
from proxy.wire.json_access import dump
from proxy.wire.stream_reader import StreamReader, StreamSnapshot


def encode(*events):
    return b"".join(len(data).to_bytes(4) + data for data in map(dump, events))


class LengthPrefixed(Framing):
    content_type = "application/x-toy"

    def split(self, chunk):
        self.pending += chunk
        while len(self.pending) >= (end := 4 + int.from_bytes(self.pending[:4])):
            raw = bytes(self.pending[:end])
            del self.pending[:end]
            yield Frame(raw, data=raw[4:])


class ToyReader(StreamReader):
    def __init__(self, request):
        super().__init__(request)
        self.text, self.calls, self.usage = "", [], None

    def read(self, name, event):
        if "run" in event:
            self.start_buffering()
            self.calls.append(RawCall("", event["run"], "{}"))
        elif "tokens" in event:
            self.finish()
            self.usage = Usage(*event["tokens"])
        self.text += event.get("say", "")
        return True

    def snapshot(self):
        return StreamSnapshot(self.text)

    def reply(self):
        return self.build_reply(self.text, self.calls, self.usage)

    def write_ending(self, before, added, shown):
        return encode({"say": added}, {"tokens": [0, 0]})

    def error(self, problem, retryable):
        return encode({"fault": problem["type"]})

    def keep_alive(self):
        return encode({})


class ToyFormat(Format):
    name = "toy"
    history_key = "lines"
    endpoints = (("POST", "/converse", "generate"),)
    stream_reader = ToyReader

    def framing(self, request):
        return LengthPrefixed

    def read_request(self, path, query, document):
        history = [
            Item("call", call=RawCall("", line["run"], "{}"))
            if "run" in line
            else Item("user", line["say"])
            for line in document["lines"]
        ]
        return ModelRequest(document=document, stream="stream" in document, history=history)

    @staticmethod
    def read_reply(document):
        reader = ToyReader(ModelRequest(document={}))
        for event in document["events"]:
            reader.read("", event)
        return reader.reply()

    @staticmethod
    def write_reply(request, reply):
        return {"events": [{"say": reply.text}, {"tokens": [0, 0]}]}

    def write_request(self, model, system, user, limit):
        return "/converse", {"lines": [{"say": system}, {"say": user}]}

    def recognizes(self, entry):
        return "say" in entry or "run" in entry


FORMAT = ToyFormat()
