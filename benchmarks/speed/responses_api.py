"""The model's replies in OpenAI Responses."""

from collections.abc import Iterator
from typing import Any

from benchmarks.speed import texts

PATH = "/v1/responses"
MODEL = "gpt-5-codex"
TOOLS = [{"type": "function", **one["function"], "strict": False} for one in texts.MANY_TOOLS]

_Events = Iterator[tuple[str, dict[str, Any]]]  # each one's type, less "response.", and its fields


def output(message: dict[str, Any]) -> list[dict[str, Any]]:
    """A Chat Completions `message` as items, after some reasoning."""
    summary = {"type": "summary_text", "text": texts.sentence(25)}
    text = {"type": "output_text", "text": message["content"]}
    return [
        _item("reasoning", "rs_", summary=[summary], encrypted_content=texts.opaque(1400)),
        _item("message", "msg_", role="assistant", content=[text]),
        *(
            _item("function_call", "fc_", **call["function"], call_id=call["id"])
            for call in message.get("tool_calls", ())
        ),
    ]


def events(message: dict[str, Any], input_tokens: int) -> Iterator[dict[str, Any]]:
    for number, (kind, fields) in enumerate(_response_events(output(message), input_tokens)):
        yield {"type": f"response.{kind}", "sequence_number": number} | fields


def _item(kind: str, prefix: str, **fields: Any) -> dict[str, Any]:
    return {"type": kind, "id": texts.identifier(prefix), "status": "completed", **fields}


def _response_events(items: list[dict[str, Any]], input_tokens: int) -> _Events:
    response = {
        "id": texts.identifier("resp_"),
        "object": "response",
        "created_at": 1,
        "status": "in_progress",
        "model": MODEL,
        "output": [],
        # The provider repeats these two of the request's fields in each copy of the response.
        "instructions": texts.INSTRUCTIONS,
        "tools": TOOLS,
    }
    yield "created", {"response": response}
    yield "in_progress", {"response": response}
    for index, item in enumerate(items):
        empty = {
            key: type(item[key])() for key in item.keys() & {"summary", "content", "arguments"}
        }
        begun = item | empty | {"status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": begun}
        for kind, fields in _item_events(item):
            yield kind, {"item_id": item["id"], "output_index": index} | fields
        yield "output_item.done", {"output_index": index, "item": item}
    usage = {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": max(0, input_tokens - 800)},
        "output_tokens": 120,
        "output_tokens_details": {"reasoning_tokens": 60},
        "total_tokens": input_tokens + 120,
    }
    ending = {"status": "completed", "output": items, "usage": usage}
    yield "completed", {"response": response | ending}


def _item_events(item: dict[str, Any]) -> _Events:
    if item["type"] == "function_call":
        return _text_events("function_call_arguments", "arguments", item["arguments"], {})
    if item["type"] == "message":
        return _part_events("content_part", "output_text", item["content"][0], {"content_index": 0})
    part, place = item["summary"][0], {"summary_index": 0}
    return _part_events("reasoning_summary_part", "reasoning_summary_text", part, place)


def _part_events(kind: str, text_kind: str, part: dict[str, Any], place: dict[str, Any]) -> _Events:
    yield f"{kind}.added", place | {"part": part | {"text": ""}}
    yield from _text_events(text_kind, "text", part["text"], place)
    yield f"{kind}.done", place | {"part": part}


def _text_events(kind: str, field: str, text: str, place: dict[str, Any]) -> _Events:
    for piece in texts.pieces(text):
        yield f"{kind}.delta", place | {"delta": piece}
    yield f"{kind}.done", place | {field: text}
