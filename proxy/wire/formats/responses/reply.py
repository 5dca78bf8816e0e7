"""A whole reply of OpenAI Responses."""

from typing import Any

from proxy.core.conversation import ModelReply, ModelRequest
from proxy.core.errors import BadInput
from proxy.wire.formats.responses.items import call_of, ids_of, text_of
from proxy.wire.json_access import Json, new_id, objects, require_object, string
from proxy.wire.usage import openai_report, openai_usage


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
        calls=[call for _, call in calls],
        item_ids=ids_of(items),
        call_items=[item for item, _ in calls],
        usage=openai_usage(body.get("usage"), body.get("service_tier")),
        finished=body.get("status") not in ("queued", "in_progress"),
        failed=failed,
    )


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
