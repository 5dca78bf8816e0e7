"""AWS's binary event stream: two lengths, a checksum, headers, a payload and a checksum."""

import struct
from collections.abc import Iterator
from typing import Any
from zlib import crc32

from proxy.core.errors import BadInput, TooLarge
from proxy.core.json import parse
from proxy.wire.framing import Frame, Framing
from proxy.wire.json_access import Json, dump, require_object

_PRELUDE = struct.Struct("!III")  # the message's length, its headers' length, and their checksum
_CHECKSUM_BYTES = 4
_STRING = 7
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # other types give their length


class AwsEventStreamFraming(Framing[Frame]):
    """An exception reaches the reader as an event named `error`, with `__type` and `message`."""

    content_type = "application/vnd.amazon.eventstream"

    @classmethod
    def is_stream(cls, media_type: str, requested: bool, start: bytes | None) -> bool | None:
        if media_type == cls.content_type or not requested:
            return media_type == cls.content_type
        return None if start is None else not start.lstrip().startswith(b"{")

    def split(self, chunk: bytes) -> Iterator[Frame]:
        pending = self.pending
        pending += chunk
        while len(pending) >= _PRELUDE.size:
            size, header_size, checksum = _PRELUDE.unpack_from(pending)
            payload_at = _PRELUDE.size + header_size
            if checksum != crc32(pending[:8]) or size < payload_at + _CHECKSUM_BYTES:
                raise BadInput("The stream is not an AWS event stream.")
            if size > (limit := self.max_event_bytes):
                raise TooLarge(f"One event of the stream is over the limit of {limit:,} bytes.")
            if len(pending) < size:
                return
            raw = bytes(pending[:size])
            del pending[:size]
            if crc32(raw[:-_CHECKSUM_BYTES]) != int.from_bytes(raw[-_CHECKSUM_BYTES:]):
                raise BadInput("An event of the stream has a wrong checksum.")
            headers = _read_headers(raw[_PRELUDE.size : payload_at])
            yield _frame(raw, headers, raw[payload_at:-_CHECKSUM_BYTES] or b"{}")


def encode(name: str, document: Any) -> bytes:
    return _message({":event-type": name, ":message-type": "event"}, document)


def encode_error(problem: Json, retryable: bool) -> bytes:
    """SDKs show the message only of an exception that the operation declares."""
    name = "serviceUnavailableException" if retryable else "validationException"
    message = problem.get("error", {}).get("message") or problem.get("detail", "")
    return _message({":exception-type": name, ":message-type": "exception"}, {"message": message})


def keep_alive() -> bytes:
    """SDKs skip a type of event that they don't know."""
    return encode("keepAlive", {})


def _frame(raw: bytes, headers: dict[str, str], payload: bytes) -> Frame:
    if headers.get(":message-type") not in ("exception", "error"):
        return Frame(raw, headers.get(":event-type", ""), payload)
    code = headers.get(":exception-type") or headers.get(":error-code", "")
    error = {"message": headers.get(":error-message", "")}
    error |= require_object(parse(payload), "An exception of the stream")
    # Outside a stream, the same exception's name begins with a capital.
    return Frame(raw, "error", dump(error | {"__type": code[:1].upper() + code[1:]}))


def _read_headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        type_at = at + 1 + data[at]
        name, kind = data[at + 1 : type_at], int.from_bytes(data[type_at : type_at + 1])
        at = type_at + 1
        if (size := _VALUE_BYTES.get(kind)) is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        if kind == _STRING:
            headers[name.decode(errors="replace")] = data[at : at + size].decode(errors="replace")
        at += size
    if at != len(data):
        raise BadInput("The headers of an event of the stream are cut off.")
    return headers


def _message(headers: dict[str, str], document: Any) -> bytes:
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack("!BH", _STRING, len(text)) + text.encode()
        for name, text in (headers | {":content-type": "application/json"}).items()
    )
    body = head + dump(document)
    lengths = struct.pack("!II", _PRELUDE.size + len(body) + _CHECKSUM_BYTES, len(head))
    message = lengths + crc32(lengths).to_bytes(4) + body
    return message + crc32(message).to_bytes(4)
