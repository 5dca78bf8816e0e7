"""Server-sent events: cut a stream into events without changing or rescanning a byte."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from proxy.core.errors import TooLarge
from proxy.wire.shapes import dump

COMMENT = b": keep-alive\n\n"

_CR = ord("\r")
_BOM = b"\xef\xbb\xbf"
# A blank line. After LF, a CR at the very end waits for the LF that is probably on its way.
_BLANK_LINE = re.compile(rb"\n\n|\r\r|\n\r(?:\n|(?=[^\n]))")
_USUAL_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: (.*)\n\n")


class Event(Struct, frozen=True, gc=False):
    raw: bytes  # exactly as it came, with its blank line
    name: str = ""
    data: bytes = b""  # empty for a comment
    stray: bytes = b""  # lines that are no field of the standard


class Splitter:
    def __init__(self, max_event_bytes: int) -> None:
        self._limit = max_event_bytes
        self._buffer = bytearray()
        self._first = True

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes."""
        return list(self.events(chunk))

    def events(self, chunk: bytes) -> Iterable[Event]:
        """The same, one by one, so that those before an oversized one are not lost with it."""
        if self._buffer or self._first or len(chunk) > self._limit:
            return self._split(chunk)
        # The usual case: one chunk is one event, in the form that the providers write.
        if _CR not in chunk and (usual := _USUAL_EVENT.fullmatch(chunk)):
            name, data = usual.groups()
            return (Event(chunk, name.decode() if name else "", data),)
        return self._split(chunk)

    def _split(self, chunk: bytes) -> Iterator[Event]:
        buffer = self._buffer
        scanned = max(len(buffer) - 2, 0)
        buffer += chunk
        start = 0
        for end in [blank.end() for blank in _BLANK_LINE.finditer(buffer, scanned)]:
            self._check(end - start)
            yield self._event(bytes(buffer[start:end]))
            start = end
        del buffer[:start]
        self._check(len(buffer))

    def rest(self) -> bytes:
        """What has come since the last blank line."""
        return bytes(self._buffer)

    def last_event(self) -> Event:
        """Take the rest as an event, once the stream has ended. Lenient clients do."""
        event = self._event(self.rest())
        self._buffer.clear()
        return event

    def _event(self, raw: bytes) -> Event:
        lines = raw.removeprefix(_BOM) if self._first else raw
        self._first = False
        return _read(raw, lines)

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"One event of the stream is over the limit of {self._limit:,} bytes.")


def encode(document: Any, name: str = "") -> bytes:
    head = f"event: {name}\n".encode() if name else b""
    return b"%bdata: %b\n\n" % (head, dump(document))


def _read(raw: bytes, lines: bytes) -> Event:
    name = ""
    data, stray = [], []
    for line in lines.splitlines():
        if not line:
            continue
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ").decode("utf-8", "replace")
        elif field not in (b"", b"id", b"retry"):
            stray.append(line)
    return Event(raw, name, b"\n".join(data), b"\n".join(stray) if stray else b"")
