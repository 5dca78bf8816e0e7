"""Writes the events of a Responses stream."""

from proxy.wire.formats.responses.items import NAMED_CALLS
from proxy.wire.framing import sse
from proxy.wire.json_access import Json

Event = tuple[str, Json]

# For each type of part: the name of its text's events, and the member that holds the text.
_PARTS = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("reasoning_text", "text"),
    "summary_text": ("reasoning_summary_text", "text"),
}
_LISTS = {"summary": "reasoning_summary_part", "content": "content_part"}
_ARGUMENTS = {
    "function_call": "function_call_arguments",
    "custom_tool_call": "custom_tool_call_input",
}


def item_events(index: int, item: Json, begun: Json | None = None) -> list[Event]:
    """All of an item, or what is left of it once the client has `begun`."""
    kind, place = item.get("type"), {"item_id": item.get("id"), "output_index": index}
    start = item | {"status": "in_progress"} if "status" in item else dict(item)
    events: list[Event] = []
    if kind in ("message", "reasoning"):
        for key in filter(item.get, _LISTS):
            start[key], had = [], (begun or {}).get(key) or []
            for number, part in enumerate(item[key]):
                at = place | {f"{key}_index": number}
                events += _part_events(_LISTS[key], at, part, had[number] if had[number:] else None)
    elif kind in _ARGUMENTS:
        key, name = NAMED_CALLS[kind], f"response.{_ARGUMENTS[kind]}"
        start[key] = ""
        events.append((f"{name}.delta", place | {"delta": item.get(key)}))
        events.append((f"{name}.done", place | {"name": item.get("name"), key: item.get(key)}))
    added = [item_event("added", index, start)] if begun is None else []
    return [*added, *events, item_event("done", index, item)]


def item_event(stage: str, index: int, item: Json) -> Event:
    return f"response.output_item.{stage}", {"output_index": index, "item": item}


def encode(events: list[Event], first_number: int) -> bytes:
    return b"".join(
        sse.encode({"type": kind, **fields, "sequence_number": number}, kind)
        for number, (kind, fields) in enumerate(events, first_number)
    )


def _part_events(name: str, at: Json, part: Json, begun: Json | None) -> list[Event]:
    events: list[Event] = []
    start = dict(part)
    if part.get("type") in _PARTS:
        text_name, key = _PARTS[part["type"]]
        start[key], text = "", part.get(key) or ""
        more: Json = {"logprobs": []} if text_name == "output_text" else {}
        if rest := text[len((begun or {}).get(key) or "") :]:
            events.append((f"response.{text_name}.delta", at | {"delta": rest} | more))
        for number, note in enumerate(part.get("annotations") or [] if begun is None else []):
            start["annotations"] = []
            fields = {"annotation_index": number, "annotation": note}
            events.append(("response.output_text.annotation.added", at | fields))
        events.append((f"response.{text_name}.done", at | {key: text} | more))
    added = [(f"response.{name}.added", at | {"part": start})] if begun is None else []
    return [*added, *events, (f"response.{name}.done", at | {"part": part})]
