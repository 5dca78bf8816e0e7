"""Server-sent events: cut a stream into events without changing or rescanning a byte."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from proxy.core.errors import BadInput, TooLarge
from proxy.wire.framing import Frame, Framing
from proxy.wire.json_access import dump
from proxy.wire.stream_reader import StreamReader

COMMENT = b": keep-alive\n\n"

_CR = ord("\r")
_BOM = b"\xef\xbb\xbf"
# A blank line. After LF, a CR at the very end waits for the LF that is probably on its way.
_BLANK_LINE = re.compile(rb"\n\n|\r\r|\n\r(?:\n|(?=[^\n]))")
_PLAIN_BLANK_LINE = re.compile(rb"\n\n")  # several times faster to find
_USUAL_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: (.*)\n\n")


class ServerSentEvent(Frame, frozen=True, gc=False):
    unknown_lines: bytes = b""  # lines that are no field of the standard


class EventSplitter:
    def __init__(self, max_event_bytes: int) -> None:
        self._limit = max_event_bytes
        self._buffer = bytearray()
        self._first = True

    def events(self, chunk: bytes) -> Iterable[ServerSentEvent]:
        """Those that it completes, one by one, so that an oversized one loses none before it."""
        if self._buffer or self._first or len(chunk) > self._limit:
            return self._split(chunk)
        # The usual case: one chunk is one event, in the form that the providers write.
        if _CR not in chunk and (usual := _USUAL_EVENT.fullmatch(chunk)):
            name, data = usual.groups()
            return (ServerSentEvent(chunk, name.decode() if name else "", data),)
        return self._split(chunk)

    def _split(self, chunk: bytes) -> Iterator[ServerSentEvent]:
        buffer = self._buffer
        scanned = max(len(buffer) - 2, 0)
        buffer += chunk
        start = 0
        pattern = _PLAIN_BLANK_LINE if buffer.find(_CR, scanned) < 0 else _BLANK_LINE
        for end in [blank.end() for blank in pattern.finditer(buffer, scanned)]:
            self._check(end - start)
            yield self._event(bytes(buffer[start:end]))
            start = end
        del buffer[:start]
        self._check(len(buffer))

    def rest(self) -> bytes:
        """What has come since the last blank line."""
        return bytes(self._buffer)

    def last_event(self) -> ServerSentEvent:
        """Take what is left as an event, once the stream has ended. Lenient clients do."""
        event = self._event(self.rest())
        self._buffer.clear()
        return event

    def _event(self, raw: bytes) -> ServerSentEvent:
        lines = raw.removeprefix(_BOM) if self._first else raw
        self._first = False
        name = ""
        data, unknown_lines = [], []
        for line in lines.splitlines():
            if not line:
                continue
            field, _, value = line.partition(b":")
            if field == b"data":
                data.append(value.removeprefix(b" "))
            elif field == b"event":
                name = value.removeprefix(b" ").decode("utf-8", "replace")
            elif field not in (b"", b"id", b"retry"):
                unknown_lines.append(line)
        return ServerSentEvent(raw, name, b"\n".join(data), b"\n".join(unknown_lines))

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"One event of the stream is over the limit of {self._limit:,} bytes.")


class SseFraming(EventSplitter, Framing[ServerSentEvent]):
    content_type = "text/event-stream"
    terminator = b"\n\n"
    split = EventSplitter.events

    def __init__(self, reader: StreamReader[Any], max_event_bytes: int, max_buffered_bytes: int):
        EventSplitter.__init__(self, max_event_bytes)
        Framing.__init__(self, reader, max_event_bytes, max_buffered_bytes)

    @classmethod
    def is_stream(cls, media_type: str, requested: bool, start: bytes | None) -> bool | None:
        """Not every server streams when it is asked to, or labels what it sends."""
        if media_type == cls.content_type or not requested:
            return media_type == cls.content_type
        if start is None:
            return None
        start = start.lstrip()
        return not start.startswith(b"{") if start else media_type != "application/json"

    def read(self, frame: ServerSentEvent) -> bool:
        data = frame.data
        if frame.unknown_lines and b"{" in frame.unknown_lines:
            if data or not self.reader.reads_bare_json:
                raise BadInput("The stream has JSON outside the `data` of an event.")
            data = frame.unknown_lines
        if data and (data[0] == 0x7B or data.strip() not in (b"", b"[DONE]")):
            return self.reader.read_json(frame.name, data)
        if data.strip():
            self.reader.read_done()
        return True

    def end(self) -> bytes:
        event = self.last_event()
        try:
            return event.raw if self.read(event) else b""
        except BadInput:
            return b""  # cut off in the middle: nobody can judge it, so it never goes out


def encode(document: Any, name: str = "") -> bytes:
    head = f"event: {name}\n".encode() if name else b""
    return b"%bdata: %b\n\n" % (head, dump(document))
