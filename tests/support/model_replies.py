"""Writes one answer as each provider would. Shares no code with the proxy's own readers."""

import json
import re
from dataclasses import dataclass
from secrets import token_hex

from tests.support.bedrock import BEDROCK, as_converse, as_invoke, as_messages, frame, invoke_chunk
from tests.support.interactions import write_interaction
from tests.support.model_signatures import Prefix, seal


@dataclass
class Written:
    """A stream is its `opening` (through the text) and then its `closing` (calls and end)."""

    document: dict
    opening: list[bytes]
    closing: list[bytes]

    @property
    def stream(self):
        return b"".join(self.opening + self.closing)


def write(format, turn, request):
    """`request` is the parsed body, with `model` set and with its whole history."""
    return _WRITERS[format](turn, request)


def event(data, name="", ending="\n\n"):
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(data, ensure_ascii=False)}{ending}".encode(
        errors="backslashreplace"
    )


def typed_event(kind, **fields):
    return event({"type": kind, **fields}, kind)


def framed(format, data):
    """One event, as `events_of` gives it, in its format's framing."""
    if format not in BEDROCK:
        return event(data)
    if format == "invoke":
        return invoke_chunk(data)
    return b"".join(frame(name.encode(errors="replace").decode(), data[name]) for name in data)


def _new_id(prefix):
    return prefix + token_hex(12)


def _words(text):
    return re.findall(r"\s*\S+|\s+", text)


def _text_of(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _value_of(arguments):
    return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments


def _fragments(arguments, size):
    text = _text_of(arguments)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _chat(turn, request):
    head = {"id": _new_id("chatcmpl-"), "created": 1700000000, "model": request["model"]}
    reason = "tool_calls" if turn.calls else "stop"

    def chunk(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return event({**head, "object": "chat.completion.chunk", "choices": [choice]})

    message = {"role": "assistant", "content": turn.text or None, "refusal": None}
    opening = [chunk({"role": "assistant", "content": ""})]
    if turn.thinking:
        message["reasoning_content"] = turn.thinking
        opening.append(chunk({"reasoning_content": turn.thinking}))
    opening += [chunk({"content": word}) for word in _words(turn.text)]
    closing = []
    for index, (name, arguments) in enumerate(turn.calls):
        call = {"id": _new_id("call_"), "type": "function"}
        function = {"name": name, "arguments": _text_of(arguments)}
        message.setdefault("tool_calls", []).append({**call, "function": function})
        parts = [{**call, "function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": p}} for p in _fragments(arguments, turn.fragment)]
        closing += [chunk({"tool_calls": [{"index": index, **part}]}) for part in parts]
    closing.append(chunk({}, reason))
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
    document = {**head, "object": "chat.completion", "choices": [choice]}
    if turn.usage:
        sent, made = turn.usage
        usage = {"prompt_tokens": sent, "completion_tokens": made, "total_tokens": sent + made}
        document["usage"] = {**usage, "prompt_tokens_details": {"cached_tokens": turn.cached}}
        if (request.get("stream_options") or {}).get("include_usage"):
            closing.append(event({**document, "object": "chat.completion.chunk", "choices": []}))
    return Written(document, opening, [*closing, b"data: [DONE]\n\n"])


def _responses(turn, request):
    output, events = [], []

    def item(done, begun, *steps):
        place = {"output_index": len(output), "item_id": done["id"]}
        index = {"output_index": len(output)}
        events.append(("output_item.added", {**index, "item": {**done, **begun}}))
        events.extend((kind, {**place, **fields}) for kind, fields in steps)
        events.append(("output_item.done", {**index, "item": done}))
        output.append(done)

    if turn.thinking:
        part, at = {"type": "summary_text", "text": turn.thinking}, {"summary_index": 0}
        key = _new_id("rs_")
        item(
            {"id": key, "type": "reasoning", "summary": [part], "encrypted_content": seal("", key)},
            {"summary": [], "encrypted_content": None},
            ("reasoning_summary_part.added", {**at, "part": {**part, "text": ""}}),
            ("reasoning_summary_text.delta", {**at, "delta": turn.thinking}),
            ("reasoning_summary_text.done", {**at, "text": turn.thinking}),
            ("reasoning_summary_part.done", {**at, "part": part}),
        )
    if turn.text:
        part = {"type": "output_text", "text": turn.text, "annotations": [], "logprobs": []}
        at = {"content_index": 0}
        message = {"id": _new_id("msg_"), "type": "message", "role": "assistant"}
        item(
            {**message, "status": "completed", "content": [part]},
            {"status": "in_progress", "content": []},
            ("content_part.added", {**at, "part": {**part, "text": ""}}),
            *[("output_text.delta", {**at, "delta": w, "logprobs": []}) for w in _words(turn.text)],
            ("output_text.done", {**at, "text": turn.text, "logprobs": []}),
            ("content_part.done", {**at, "part": part}),
        )
    opened = len(events) + 2
    for name, arguments in turn.calls:
        call = {"id": _new_id("fc_"), "type": "function_call", "call_id": _new_id("call_")}
        pieces = _fragments(arguments, turn.fragment)
        item(
            {**call, "name": name, "arguments": _text_of(arguments), "status": "completed"},
            {"arguments": "", "status": "in_progress"},
            *[("function_call_arguments.delta", {"delta": piece}) for piece in pieces],
            ("function_call_arguments.done", {"name": name, "arguments": _text_of(arguments)}),
        )
    document = {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": 1700000000,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "model": request["model"],
        "output": output,
        "parallel_tool_calls": True,
        "previous_response_id": request.get("previous_response_id"),
        "tool_choice": "auto",
        "tools": [],
        "usage": turn.usage
        and {
            "input_tokens": turn.usage[0],
            "input_tokens_details": {"cached_tokens": turn.cached, "cache_write_tokens": 0},
            "output_tokens": turn.usage[1],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sum(turn.usage),
        },
    }
    begun = {"response": {**document, "status": "in_progress", "output": [], "usage": None}}
    steps = [("created", begun), ("in_progress", begun), *events]
    steps.append(("completed", {"response": document}))
    written = [
        typed_event(f"response.{kind}", **fields, sequence_number=number)
        for number, (kind, fields) in enumerate(steps)
    ]
    return Written(document, written[:opened], written[opened:])


def _messages(turn, request):
    content = []

    def block(done, begun, deltas):
        index = len(content)
        content.append(done)
        return [
            typed_event("content_block_start", index=index, content_block={**done, **begun}),
            *[typed_event("content_block_delta", index=index, delta=delta) for delta in deltas],
            typed_event("content_block_stop", index=index),
        ]

    sent, made = turn.usage or (0, 0)
    usage = {
        "input_tokens": sent - turn.cached,
        "cache_read_input_tokens": turn.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": made,
    }
    head = {"id": _new_id("msg_"), "type": "message", "role": "assistant"}
    head |= {"model": request["model"], "stop_reason": None, "stop_sequence": None}
    started = {**head, "content": [], "usage": {**usage, "output_tokens": min(made, 1)}}
    opening, closing = [typed_event("message_start", message=started), typed_event("ping")], []
    if turn.thinking:
        signature = Prefix.after(request).sign(turn.thinking)
        opening += block(
            {"type": "thinking", "thinking": turn.thinking, "signature": signature},
            {"thinking": "", "signature": ""},
            [
                {"type": "thinking_delta", "thinking": turn.thinking},
                {"type": "signature_delta", "signature": signature},
            ],
        )
    if turn.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(turn.text)]
        opening += block({"type": "text", "text": turn.text}, {"text": ""}, deltas)
    for name, arguments in turn.calls:
        call = {"type": "tool_use", "id": _new_id("toolu_"), "name": name}
        pieces = ["", *_fragments(arguments or "", turn.fragment)]
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        closing += block({**call, "input": _value_of(arguments)}, {"input": {}}, deltas)
    ending = {"stop_reason": "tool_use" if turn.calls else "end_turn", "stop_sequence": None}
    closing.append(typed_event("message_delta", delta=ending, usage={"output_tokens": made}))
    closing.append(typed_event("message_stop"))
    return Written({**head, **ending, "content": content, "usage": usage}, opening, closing)


def _gemini(turn, request):
    head = {"modelVersion": request["model"], "responseId": _new_id("")}

    def chunk(parts, last=False):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        document = {"candidates": [candidate], **head}
        if last:
            candidate["finishReason"] = "STOP"
        if last and turn.usage:
            document["usageMetadata"] = {
                "promptTokenCount": turn.usage[0],
                "cachedContentTokenCount": turn.cached,
                "candidatesTokenCount": turn.usage[1],
                "totalTokenCount": sum(turn.usage),
            }
        return document

    thoughts = [{"text": turn.thinking, "thought": True}] if turn.thinking else []
    calls = [{"functionCall": {"name": name, "args": _value_of(a)}} for name, a in turn.calls]
    if calls:
        calls[0]["thoughtSignature"] = seal()
    said = [{"text": turn.text}] if turn.text else []
    opening = [chunk([part]) for part in thoughts + [{"text": w} for w in _words(turn.text)]]
    closing = [chunk([call]) for call in calls[:-1]]
    closing.append(chunk(calls[-1:] or [{"text": ""}], last=True))
    return Written(
        chunk(thoughts + said + calls, last=True),
        [event(each, ending="\r\n\r\n") for each in opening],
        [event(each, ending="\r\n\r\n") for each in closing],
    )


_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
_WRITERS |= {
    "converse": lambda turn, request: as_converse(
        _messages(turn, as_messages("converse", request))
    ),
    "invoke": lambda turn, request: as_invoke(_messages(turn, request)),
    "interactions": lambda turn, request: Written(*write_interaction(turn, request)),
}
