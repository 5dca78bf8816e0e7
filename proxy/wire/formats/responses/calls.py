"""The calls of a Responses stream.

Each stands up to four times: as deltas, as their sum, as a finished item, and in the last
event. Clients differ in which of them they run, so where they disagree all are judged.
"""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.conversation import RawCall
from proxy.core.errors import BadInput
from proxy.core.json import canonical, parse_exact
from proxy.wire.formats.responses.items import NAMED_CALLS
from proxy.wire.json_access import Json, arguments_text, string

_CallAndItem = tuple[RawCall, Json]


class _PartialCallItem(Struct):
    call: RawCall
    item: Json
    deltas: list[str] = []
    total: str | None = None


class StreamedCalls:
    def __init__(self) -> None:
        self._partials: list[_PartialCallItem] = []
        self._partial_at: dict[int, _PartialCallItem] = {}
        self._done: list[_CallAndItem] = []
        self._listed: list[_CallAndItem] = []
        self._has_unmatched_delta = False

    def begin(self, index: int, call: RawCall, item: Json) -> None:
        self._partial_at[index] = _PartialCallItem(call, item)
        self._partials.append(self._partial_at[index])

    def extend(self, index: int, event: Json) -> None:
        partial = self._partial_at.get(index)
        if partial is None:
            self._has_unmatched_delta = True
        elif partial.item.get("type") in NAMED_CALLS:
            partial.deltas.append(string(event.get("delta"), "A call's `delta`"))
            if (total := event.get("arguments", event.get("input"))) is not None:
                partial.total = arguments_text(total)

    def finish(self, call: RawCall, item: Json) -> None:
        self._done.append((call, item))

    def list_all(self, calls: list[RawCall], items: list[Json]) -> None:
        """Take the calls from an event that has the whole response."""
        self._listed = _union(self._listed, list(zip(calls, items, strict=True)))

    def collect(self) -> tuple[list[RawCall], list[Json]]:
        """Every call that a client could take from the stream, and the items to answer."""
        written = _union(self._done, self._listed)
        named = {(call.id, call.name) for call, _ in written}
        summed, totals = [], []
        for partial in self._partials:
            call = _summed(partial)
            says_more = partial.item.get("type") in NAMED_CALLS and call.arguments != "{}"
            if says_more or (call.id, call.name) not in named:
                summed.append((call, partial.item))
            if partial.total is not None:
                totals.append((replace(call, arguments=partial.total), partial.item))
        written = _union(_union(written, totals), summed)
        if self._has_unmatched_delta and not written:
            return [RawCall("", "", "{}", "unknown")], []
        return [call for call, _ in written], list({c.id: item for c, item in written}.values())


def _summed(partial: _PartialCallItem) -> RawCall:
    text, start = "".join(partial.deltas), partial.call.arguments
    if text.strip():
        return replace(partial.call, arguments=text if start in ("{}", text) else start + text)
    if start == "{}" and partial.total is not None:
        return replace(partial.call, arguments=partial.total)
    return partial.call


def _union(first: list[_CallAndItem], second: list[_CallAndItem]) -> list[_CallAndItem]:
    """A call that one list has twice stays twice: the client would run it twice."""
    if not first or not second or [call for call, _ in first] == [call for call, _ in second]:
        return first or second
    unmatched = Counter(_identity(call) for call, _ in first)
    union = list(first)
    for call, item in second:
        identity = _identity(call)
        unmatched[identity] -= 1
        if unmatched[identity] < 0:
            union.append((call, item))
    return union


def _identity(call: RawCall) -> tuple[str, str, str, bytes | str]:
    try:
        return call.id, call.name, call.kind, canonical(parse_exact(call.arguments))
    except BadInput:
        return call.id, call.name, call.kind, call.arguments
