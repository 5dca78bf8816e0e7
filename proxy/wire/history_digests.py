"""Knows a place in a history, or a whole request, again after its client has rewritten it."""

import re
from collections.abc import Mapping
from copy import copy
from hashlib import blake2b
from itertools import takewhile
from typing import Any, Protocol

from proxy.core.conversation import HistoryPlace, Item, ModelRequest, PrefixPlaces, RawCall
from proxy.core.errors import BadInput
from proxy.core.hashing import digest
from proxy.core.json import canonical, parse
from proxy.wire.json_access import Json

# Claude Code begins its system text with a line that differs from request to request.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*")


class HistoryFormat(Protocol):
    """What editing a history needs of a `Format`."""

    name: str
    history_key: str

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest: ...

    def history_entries(self, history: Any) -> Any: ...

    def is_input(self, entry: Json) -> bool: ...

    def is_system(self, entry: Json) -> bool: ...


class _PlaceFinder:
    """System text, thinking and results' text don't count: they change."""

    def __init__(self, format: HistoryFormat, continues: str, entries: list[Json]) -> None:
        self.continues = continues
        self.places: dict[str, HistoryPlace] = {}
        self._format = format
        self._said = blake2b(digest(format.name, continues).encode())
        self._role = ""
        self._entries_read = 0
        self._add(sum(1 for _ in takewhile(format.is_system, entries)))

    def read_on(self, entries: list[Json]) -> "_PlaceFinder":
        """A copy that has read the rest of these too. This one may serve other requests."""
        finder = copy(self)
        finder.places, finder._said = self.places.copy(), self._said.copy()
        for entry in entries[self._entries_read :]:
            finder._read(entry)
        return finder

    def _read(self, entry: Json) -> None:
        format = self._format
        for item in format.read_request("", {}, {format.history_key: [entry]}).history:
            if item.role == "system" or (mark := _mark(item)) is None:
                continue
            if item.role != self._role or item.call:
                self._said.update(f"\n{item.role} ".encode())
            self._said.update(mark.encode("utf-8", "surrogatepass"))
            self._role = item.role
        self._entries_read += 1
        if format.is_input(entry) and not format.is_system(entry):
            self._add(self._entries_read)

    def _add(self, index: int) -> None:
        both = self._said.hexdigest()
        self.places.setdefault(both[:24], HistoryPlace(both[:24], both[64:], index))


def places_in(
    format: HistoryFormat, request: ModelRequest, entries: list[Json]
) -> dict[str, HistoryPlace]:
    """By id, oldest first. Those in a long request's older turns are found only once."""
    prefix, continues = request.prefix_places or PrefixPlaces(), request.continues or ""
    finder: _PlaceFinder | None = prefix.progress
    if finder is None or finder.continues != continues:
        finder = _PlaceFinder(format, continues, entries)
    prefix.progress = finder = finder.read_on(entries[: prefix.entries])
    return finder.read_on(entries).places


def request_key(name: str, request: ModelRequest, ignoring: str) -> str:
    """Without the model's name, which Claude Code changes when it retries."""
    items, ending = list(request.history), _unspaced(ignoring)
    first = next((at for at, item in enumerate(items) if item.role != "system"), len(items))
    # The thinking that streamed before Mayday's message has the role `system`.
    while len(items) > first and (items[-1].role == "system" or _ends_with(items[-1], ending)):
        items.pop()
    if request.continues and len(items) == first:
        return follow_up_key(name, request.continues)
    tools = [{k: v for k, v in tool.items() if k != "cache_control"} for tool in request.tools]
    parts: list[str | bytes] = [name, request.continues or "", *sorted(map(canonical, tools))]
    parts.append(f"{request.choices} {request.forces_shape}")
    for item in items:
        text = _BILLING_LINE.sub("", item.text) if item.role == "system" else item.text
        call = _call_mark(item.call) if item.call else ""
        parts += [item.role, " ".join(text.split()), call, str(item.media)]
    return digest(*parts)


def follow_up_key(name: str, continues: str) -> str:
    """Of a request that goes on from what the provider holds, and adds nothing."""
    return digest("follow-up", name, continues)


def _mark(item: Item) -> str | None:
    if item.call:
        return _call_mark(item.call) if item.role == "call" else digest(item.call.id)
    return _unspaced(item.text) or ("-" if item.role == "user" else None)


def _call_mark(call: RawCall) -> str:
    try:
        return digest(call.id, call.name, canonical(parse(call.arguments)))
    except (BadInput, RecursionError):
        return digest(call.id, call.name, call.arguments)


def _ends_with(item: Item, ending: str) -> bool:
    return bool(ending) and item.role == "assistant" and _unspaced(item.text).endswith(ending)


def _unspaced(text: str) -> str:
    return "".join(text.split())
