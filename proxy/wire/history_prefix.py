"""Cutting the older turns off a long request, so that they are read once and not on every turn."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct, field

from proxy.core.conversation import Item, ModelRequest, PrefixPlaces, PrefixTokenCount
from proxy.core.json import parse
from proxy.wire.format import Format
from proxy.wire.history_spans import entry_spans

_UNCACHED_ENTRIES = 6  # at the end, where clients move their cache marks from turn to turn
_PART_BYTES = 128 * 1024
_MAX_PART_ENTRIES = 10_000


class ParsedPrefix(Struct, eq=False):
    """How a request began, up to one of its model's turns, and what that held."""

    raw: memoryview = memoryview(b"")
    history_at: int = 0  # where the history's first entry starts
    history: list[Item] = []
    tools: list[Any] = []  # a history can declare tools too
    provider_writes: list[str] = []
    media: int = 0
    prefix_tokens: PrefixTokenCount = field(default_factory=PrefixTokenCount)
    places: PrefixPlaces = field(default_factory=PrefixPlaces)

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
        request.prefix_places = self.places
        self.prefix_tokens.items = len(self.history)


def older_parts(format: Format, body: bytes) -> Iterator[tuple[int, int, int, ModelRequest]]:
    """The history's older turns in parts: where each starts and ends, its entries, and itself.

    A part ends before a model's turn, so no call is parted from its result. A body that isn't
    laid out as expected has no parts, and is read whole.
    """
    count, spans = entry_spans(body, format.history_key)
    count, enough = max(0, count - _UNCACHED_ENTRIES), _PART_BYTES
    starts: list[int] = []
    for number, (start, end) in enumerate(islice(spans, count), 1):
        if len(starts) > _MAX_PART_ENTRIES:
            return
        starts.append(start)
        if end - starts[0] < enough and number < count:
            continue
        read = parse(b"[%b]" % body[starts[0] : end])
        if cut := _last_turn_start(format, read):
            part = format.read_request("", {}, {format.history_key: read[:cut]})
            yield starts[0], starts[cut], cut, part
            del starts[:cut]
        enough = max(_PART_BYTES, 2 * (end - starts[0]))


def _last_turn_start(format: Format, entries: list[Any]) -> int:
    def is_input(at: int) -> bool:
        return type(entries[at]) is dict and format.is_input(entries[at])

    return next((at for at in range(len(entries) - 1, 0, -1) if is_input(at - 1) > is_input(at)), 0)
