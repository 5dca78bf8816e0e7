"""Cutting the older turns off a long request, so that they are read once and not on every turn."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from proxy.core.calls import Item
from proxy.core.documents import parse
from proxy.wire.format import Format, ModelRequest, Tally

_LEFT = 6  # entries at the end, where clients move their cache marks from turn to turn
_PART_BYTES = 128 * 1024
_MOST_IN_A_PART = 10_000  # entries
_COMMA = re.compile(rb"\s*,\s*")
_INPUT_ROLES = ("user", "tool", "function", "system", "developer")


class Past(Struct, eq=False):
    """How a request began, up to one of its model's turns, and what that held."""

    opening: memoryview = memoryview(b"")
    history_at: int = 0  # where the history's first entry starts
    items: list[Item] = []
    tools: list[Any] = []  # a history can declare tools too
    provider_writes: list[str] = []
    media: int = 0
    tally: Tally = field(default_factory=Tally)

    def without(self, body: bytes) -> bytes:
        """The same request, less these turns."""
        return body[: self.history_at] + body[len(self.opening) :] if self.opening else body

    def add(self, part: "ModelRequest | Past") -> None:
        self.items += part.items if isinstance(part, Past) else part.history
        self.tools += part.tools
        self.provider_writes += part.provider_writes
        self.media += part.media

    def restore(self, request: ModelRequest, body: bytes) -> None:
        """Give a request that was read `without` these turns all that they held."""
        request.history = self.items + request.history
        request.tools = request.tools + self.tools
        request.provider_writes = list(
            dict.fromkeys(request.provider_writes + self.provider_writes)
        )
        request.media += self.media
        request.abridged, request.tally = body, self.tally
        self.tally.items = len(self.items)


def older_parts(format: Format, body: bytes) -> Iterator[tuple[int, int, ModelRequest]]:
    """The history's older turns in parts, each with where it starts and where the next one does.

    A part ends before a model's turn, so no call is parted from its result. A body that isn't
    laid out as expected has no parts, and is read whole.
    """
    try:
        entries = _decoder(format.history_key).decode(body).entries[:-_LEFT]
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return
    head = re.search(rb'"%b"\s*:\s*\[\s*' % format.history_key.encode(), body)
    at, enough = head.end() if head else 0, _PART_BYTES
    starts: list[int] = []
    for number, entry in enumerate(entries, 1):
        end = at + len(entry)
        if not body.startswith(entry, at) or not (comma := _COMMA.match(body, end)):
            return
        if len(starts) > _MOST_IN_A_PART:
            return
        starts.append(at)
        at = comma.end()
        if end - starts[0] < enough and number < len(entries):
            continue
        read = parse(b"[%b]" % body[starts[0] : end])
        cuts = (
            n for n in range(len(read) - 1, 0, -1) if _is_input(read[n - 1]) > _is_input(read[n])
        )
        if cut := next(cuts, 0):
            yield (
                starts[0],
                starts[cut],
                format.read_request("", {}, {format.history_key: read[:cut]}),
            )
            del starts[:cut]
        enough = max(_PART_BYTES, 2 * (end - starts[0]))


def _is_input(entry: Any) -> bool:
    """Whether it comes from the client's side, and not from the model."""
    if type(entry) is not dict:
        return False
    kind = entry.get("type")
    if type(kind) is str and kind != "message":
        return kind.endswith(("_output", "_response"))
    return entry.get("role", "user") in _INPUT_ROLES


@cache
def _decoder(key: str) -> "msgspec.json.Decoder[Any]":
    request = msgspec.defstruct("Entries", [("entries", list[Raw])], rename={"entries": key})
    return msgspec.json.Decoder(request)
