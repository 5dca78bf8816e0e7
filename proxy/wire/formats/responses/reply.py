"""A whole reply of OpenAI Responses."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from proxy.core.conversation import ModelReply, ModelRequest, Usage
from proxy.core.errors import BadInput
from proxy.wire.formats.responses.items import call_of, ids_of, text_of
from proxy.wire.json_access import Json, new_id, objects, require_object, string, type_of
from proxy.wire.usage import media_units, openai_report, openai_usage

_SEARCHES = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
_DEFAULT_IMAGE_MODEL = "gpt-image-1"


def read_reply(document: Any) -> ModelReply:
    body = require_object(document, "The reply")
    failed = body.get("status") == "failed" or bool(body.get("error"))
    if body.get("output") is None and body.get("object") != "response" and not failed:
        raise BadInput("The reply has no `output`.")
    items = objects(body.get("output"), "The reply's `output`")
    calls = [(item, call) for item in items if (call := call_of(item))]
    return ModelReply(
        id=string(body.get("id"), "The reply's `id`"),
        model=string(body.get("model"), "The reply's `model`"),
        text="".join(map(text_of, items)),
        other_text="".join(map(_reasoning_of, items)),
        calls=[call for _, call in calls],
        item_ids=ids_of(items),
        call_items=[item for item, _ in calls],
        usage=_read_usage(body, items),
        finished=body.get("status") not in ("queued", "in_progress"),
        failed=failed,
    )


def searches_in(items: Iterable[Json]) -> dict[str, float]:
    """Each is billed, and no report counts them. Opening or reading a page is free."""
    units: dict[str, float] = {}
    for item in items:
        unit = _SEARCHES.get(type_of(item))
        is_search = unit and type_of(item.get("action")) in ("search", "")
        if unit and is_search and item.get("status") != "failed":
            units[unit] = units.get(unit, 0) + 1
    return units


def _read_usage(body: Json, items: list[Json]) -> Usage | None:
    usage = openai_usage(body.get("usage"), body.get("service_tier"), searches_in(items))
    by_tool, tools = body.get("tool_usage"), body.get("tools")
    report = by_tool.get("image_gen") if type(by_tool) is dict else None
    if not (usage and (images := openai_usage(report))):
        return usage
    # The image tool runs a model of its own.
    named = (
        tool.get("model")
        for tool in (tools if type(tools) is list else ())
        if type(tool) is dict and tool.get("type") == "image_generation"
    )
    model = next((name for name in named if type(name) is str), _DEFAULT_IMAGE_MODEL)
    images = replace(images, model=model, units=media_units(report, makes_images=True))
    return replace(usage, parts=(usage, images))


def _reasoning_of(item: Json) -> str:
    parts = (item.get("content") or item.get("summary")) if item.get("type") == "reasoning" else ()
    texts = (
        (part.get("text") for part in parts if type(part) is dict) if type(parts) is list else ()
    )
    return "".join(text for text in texts if type(text) is str)


def write_reply(request: ModelRequest, reply: ModelReply) -> Json:
    return envelope(reply, "completed", [message_item(reply.text)])


def message_item(text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    head = {"id": new_id("msg_"), "type": "message", "role": "assistant"}
    return {**head, "status": "completed", "content": [part]}


def envelope(reply: ModelReply, status: str, output: list[Json], created_at: Any = 0) -> Json:
    report = openai_report(reply.usage, "input_tokens", "output_tokens")
    report["output_tokens_details"] = {"reasoning_tokens": 0}
    return {
        "id": reply.id,
        "object": "response",
        "created_at": created_at,
        "status": status,
        "error": None,
        "incomplete_details": None,
        "model": reply.model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": report if status == "completed" else None,
    }
