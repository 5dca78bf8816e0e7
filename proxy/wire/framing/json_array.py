"""A stream that is one JSON array. None of it is read, or goes out, before its end."""

from proxy.core.errors import BadInput, TooLarge
from proxy.core.json import parse
from proxy.wire.framing import Frame, Framing
from proxy.wire.json_access import objects


class JsonArrayFraming(Framing[Frame]):
    content_type = "application/json"
    incremental = False

    def split(self, chunk: bytes) -> list[Frame]:
        self.check_buffered(len(self.pending) + len(chunk))
        self.pending += chunk
        return []

    def end(self) -> bytes:
        body, self.pending = bytes(self.pending), bytearray()
        try:
            document = parse(body)
        except TooLarge:
            raise
        except BadInput:
            return b""  # cut off, like a stream with no last event
        for event in objects([document] if type(document) is dict else document, "the stream"):
            if self.reader.recorded is not None:
                self.reader.recorded.append(event)
            self.reader.read("", event)
        return body
