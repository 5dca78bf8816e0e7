"""Lets a Responses conversation go on after Mayday has answered in the model's place.

The provider holds that history, and refuses a turn that leaves a call unanswered, names an
id that it never gave out, or has a reasoning item without the item that followed it.
"""

from proxy.core.conversation import HistoryRepair, ModelReply, ModelRequest
from proxy.wire.formats.responses.items import refusal_of
from proxy.wire.json_access import ID_MARKER, Json, edit, objects, string

_SUBSTITUTE_PREFIX = f"msg_{ID_MARKER}"


def input_of(body: Json) -> list[Json]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if type(given) is str else objects(given, "`input`")


def conversation_of(body: Json) -> str | None:
    given = body.get("conversation")
    return string(given.get("id") if type(given) is dict else given, "`conversation`") or None


def plan_repair(
    request: ModelRequest,
    withheld: ModelReply | None,
    shown: ModelReply,
    earlier: HistoryRepair | None,
) -> HistoryRepair | None:
    body = request.full_document()
    conversation = conversation_of(body)
    if body.get("store") is False and not conversation:
        return None  # nothing can continue from it
    said = {"role": "assistant", "content": shown.text}
    if withheld and withheld.id:
        refusals = [refusal_of(item) for item in withheld.call_items]
        # After a correction, the client has the id of an earlier reply.
        if not refusals and (conversation or withheld.id == shown.id):
            return None
        # A conversation can't be wound back, and neither can a reply that was only fetched.
        if all(refusals) or conversation or not body:
            previous = None if conversation else withheld.id
            return HistoryRepair(
                conversation or shown.id,
                previous,
                [*filter(None, refusals), *([said] if shown.text else [])],
            )
    # Go on from before this turn, and tell it again.
    previous = earlier.previous if earlier else body.get("previous_response_id") or None
    items = [*(earlier.items if earlier else []), *input_of(body), said]
    return HistoryRepair(conversation or shown.id, previous, items)


def with_repair(request: ModelRequest, body: bytes, repair: HistoryRepair | None) -> bytes:
    if repair is None and not _has_substitutes(request, body):
        return body

    def change(document: Json) -> None:
        document["input"] = _strip_substitutes(
            [*(repair.items if repair else []), *input_of(document)]
        )
        if repair:
            document.pop("previous_response_id", None)
            if repair.previous:
                document["previous_response_id"] = repair.previous

    return edit(body, change)


def _has_substitutes(request: ModelRequest, body: bytes) -> bool:
    return _SUBSTITUTE_PREFIX.encode() in body and any(
        map(_is_substitute, input_of(request.full_document()))
    )


def _is_substitute(item: Json) -> bool:
    item_id = item.get("id")
    return type(item_id) is str and item_id.startswith(_SUBSTITUTE_PREFIX)


def _strip_substitutes(items: list[Json]) -> list[Json]:
    """Our messages lose their ids, and the reasoning that led to a withheld call goes."""
    repaired: list[Json] = []
    for item in items:
        if not _is_substitute(item):
            repaired.append(item)
            continue
        while repaired and _is_reasoning(repaired[-1]):
            repaired.pop()
        if "content" in item:  # otherwise it only refers to a message that nobody stored
            repaired.append({key: value for key, value in item.items() if key != "id"})
    return repaired


def _is_reasoning(item: Json) -> bool:
    return item.get("type") == "reasoning" or str(item.get("id")).startswith("rs_")
