"""The model's replies in Anthropic Messages."""

from collections.abc import Iterator
from typing import Any

import orjson

from benchmarks.speed import texts

PATH = "/v1/messages"
MODEL = "claude-sonnet-4-5"
DELTA_FIELDS = {
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "text_delta": "text",
    "input_json_delta": "partial_json",
}


def content(message: dict[str, Any]) -> list[dict[str, Any]]:
    """A Chat Completions `message` as blocks, after some thinking."""
    return [
        {"type": "thinking", "thinking": texts.sentence(40), "signature": texts.opaque(600)},
        {"type": "text", "text": message["content"]},
        *(_tool_use(**call["function"]) for call in message.get("tool_calls", ())),
    ]


def events(message: dict[str, Any], input_tokens: int) -> Iterator[dict[str, Any]]:
    written = min(input_tokens, 800)
    usage = {
        "input_tokens": 4,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": input_tokens - written,
        "output_tokens": 1,
    }
    head = {"id": texts.identifier("msg_"), "type": "message", "role": "assistant", "model": MODEL}
    start: dict[str, Any] = head | {"content": [], "stop_reason": None, "usage": usage}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(content(message)):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for kind, text in deltas:
            delta = {"type": kind, DELTA_FIELDS[kind]: text}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if "tool_calls" in message else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": usage | {"output_tokens": 120}}
    yield {"type": "message_stop"}


def _tool_use(name: str, arguments: str) -> dict[str, Any]:
    call_id = texts.identifier("toolu_")
    return {"type": "tool_use", "id": call_id, "name": name, "input": orjson.loads(arguments)}


def _split(block: dict[str, Any]) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The fields that are empty at the block's start, and the deltas that fill them."""
    if block["type"] == "tool_use":
        arguments = orjson.dumps(block["input"]).decode()
        return {"input": {}}, [("input_json_delta", one) for one in texts.pieces(arguments)]
    if block["type"] == "text":
        return {"text": ""}, [("text_delta", one) for one in texts.pieces(block["text"])]
    deltas = [("thinking_delta", one) for one in texts.pieces(block["thinking"])]
    return {"thinking": "", "signature": ""}, [*deltas, ("signature_delta", block["signature"])]
