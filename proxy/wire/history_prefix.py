"""Cutting the older turns off a long request, so that they are read once and not on every turn."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from proxy.core.conversation import Item, ModelRequest, PrefixTokenCount
from proxy.core.json import parse
from proxy.wire.format import Format

_UNCACHED_ENTRIES = 6  # at the end, where clients move their cache marks from turn to turn
_PART_BYTES = 128 * 1024
_MAX_PART_ENTRIES = 10_000
_COMMA = re.compile(rb"\s*,\s*")


class ParsedPrefix(Struct, eq=False):
    """How a request began, up to one of its model's turns, and what that held."""

    raw: memoryview = memoryview(b"")
    history_at: int = 0  # where the history's first entry starts
    history: list[Item] = []
    tools: list[Any] = []  # a history can declare tools too
    provider_writes: list[str] = []
    media: int = 0
    prefix_tokens: PrefixTokenCount = field(default_factory=PrefixTokenCount)

    def without(self, body: bytes) -> bytes:
        """The same request, less these turns."""
        return body[: self.history_at] + body[len(self.raw) :] if self.raw else body

    def add(self, part: "ModelRequest | ParsedPrefix") -> None:
        self.history += part.history
        self.tools += part.tools
        self.provider_writes += part.provider_writes
        self.media += part.media

    def restore(self, request: ModelRequest, body: bytes) -> None:
        """Give a request that was read `without` these turns all that they held."""
        request.history = self.history + request.history
        request.tools = request.tools + self.tools
        request.provider_writes = list(
            dict.fromkeys(request.provider_writes + self.provider_writes)
        )
        request.media += self.media
        request.full_body, request.prefix_tokens = body, self.prefix_tokens
        self.prefix_tokens.items = len(self.history)


def older_parts(format: Format, body: bytes) -> Iterator[tuple[int, int, ModelRequest]]:
    """The history's older turns in parts, each with where it starts and where the next one does.

    A part ends before a model's turn, so no call is parted from its result. A body that isn't
    laid out as expected has no parts, and is read whole.
    """
    try:
        entries = _decoder(format.history_key).decode(body).entries[:-_UNCACHED_ENTRIES]
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return
    head = re.search(rb'"%b"\s*:\s*\[\s*' % format.history_key.encode(), body)
    at, enough = head.end() if head else 0, _PART_BYTES
    starts: list[int] = []
    for number, entry in enumerate(entries, 1):
        end = at + len(entry)
        if not body.startswith(entry, at) or not (comma := _COMMA.match(body, end)):
            return
        if len(starts) > _MAX_PART_ENTRIES:
            return
        starts.append(at)
        at = comma.end()
        if end - starts[0] < enough and number < len(entries):
            continue
        read = parse(b"[%b]" % body[starts[0] : end])
        if cut := _last_turn_start(format, read):
            part = format.read_request("", {}, {format.history_key: read[:cut]})
            yield starts[0], starts[cut], part
            del starts[:cut]
        enough = max(_PART_BYTES, 2 * (end - starts[0]))


def _last_turn_start(format: Format, entries: list[Any]) -> int:
    def is_input(at: int) -> bool:
        return type(entries[at]) is dict and format.is_input(entries[at])

    return next((at for at in range(len(entries) - 1, 0, -1) if is_input(at - 1) > is_input(at)), 0)


@cache
def _decoder(key: str) -> "msgspec.json.Decoder[Any]":
    request = msgspec.defstruct("Entries", [("entries", list[Raw])], rename={"entries": key})
    return msgspec.json.Decoder(request)
