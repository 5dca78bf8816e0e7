"""What a model reads of a request, in one form for all formats."""

import json
import re
from typing import Any, NamedTuple

from tests.support.bedrock import as_messages
from tests.support.interactions import interaction_entries
from tests.support.model_signatures import blocks_of


class Entry(NamedTuple):
    role: str  # system, user, assistant, thinking, call or result
    content: Any  # text; for a call, (name, arguments) as a Turn takes them


class Transcript(list):
    """Entries in order: one for each block of text, call or result. Media are left out."""

    @property
    def roles(self):
        return [entry.role for entry in self]

    @property
    def calls(self):
        return [entry.content for entry in self if entry.role == "call"]

    def places(self, text):
        """The index of the entry for each time that `text` occurs, outside calls."""
        texts = [(i, entry.content) for i, entry in enumerate(self) if entry.role != "call"]
        return [i for i, content in texts for _ in range(content.count(text))]


def transcript(format, request):
    """`request` has its whole history."""
    entries = [Entry(*each) for each in _READERS[format](request)]
    return Transcript(entry for entry in entries if entry.content or entry.role == "result")


def item_kind(item):
    return item.get("type") or ("message" if "role" in item else "item_reference")


def part_field(part, name):
    """Gemini takes each field in either spelling."""
    return part.get(name) or part.get(re.sub("[A-Z]", lambda upper: f"_{upper[0].lower()}", name))


def parsed_arguments(arguments):
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def _texts(role, content):
    role = {"developer": "system", "model": "assistant"}.get(role, role)
    return [(role, block["text"]) for block in blocks_of(content) if "text" in block]


def _result(content):
    return "result", "\n".join(text for _, text in _texts("result", content))


def _call(call):
    return "call", (call["name"], parsed_arguments(call.get("arguments", call.get("input"))))


def _chat(request):
    for message in request.get("messages") or []:
        if message["role"] in ("tool", "function"):
            yield _result(message["content"])
            continue
        yield "thinking", message.get("reasoning_content")
        yield from _texts(message["role"], message.get("content"))
        for call in message.get("tool_calls") or []:
            yield _call(call.get("function") or call["custom"])


def _responses(request):
    yield from _texts("system", request.get("instructions"))
    for item in request["input"]:
        kind = item_kind(item)
        if kind == "message":
            yield from _texts(item["role"], item["content"])
        elif kind == "reasoning":
            yield from _texts("thinking", item.get("summary"))
        elif kind in ("function_call_output", "custom_tool_call_output"):
            yield _result(item["output"])
        elif kind.endswith("_output"):
            yield "result", json.dumps(item.get("output"), ensure_ascii=False)
        elif kind.endswith("_call"):
            yield _call({"name": kind, "input": item.get("action"), **item})


def _messages(request):
    yield from _texts("system", request.get("system"))
    for message in request.get("messages") or []:
        for block in blocks_of(message["content"]):
            if block["type"] == "tool_use":
                yield _call(block)
            elif block["type"] == "tool_result":
                yield _result(block.get("content"))
            elif block["type"] == "thinking":
                yield "thinking", block["thinking"]
            else:
                yield from _texts(message["role"], [block])


def _gemini(request):
    yield from _texts("system", (part_field(request, "systemInstruction") or {}).get("parts"))
    for content in request.get("contents") or []:
        for part in content["parts"]:
            if call := part_field(part, "functionCall"):
                yield "call", (call["name"], call.get("args") or {})
            elif result := part_field(part, "functionResponse"):
                values = list(result["response"].values())
                is_text = len(values) == 1 and isinstance(values[0], str)
                whole = json.dumps(result["response"], ensure_ascii=False)
                yield "result", values[0] if is_text else whole
            else:
                role = "thinking" if part.get("thought") else content.get("role") or "user"
                yield from _texts(role, [part])


_READERS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
_READERS |= {
    "converse": lambda request: _messages(as_messages("converse", request)),
    "invoke": _messages,
    "interactions": interaction_entries,
}
