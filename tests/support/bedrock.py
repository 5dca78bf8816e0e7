"""Bedrock's two formats, for the scripted model and client.

Both are spellings of Messages, as they are for a Claude model on Bedrock, so its checks apply.
"""

import json
import struct
from base64 import b64decode, b64encode
from dataclasses import replace
from itertools import pairwise
from zlib import crc32

BEDROCK = ("converse", "invoke")
MODEL = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
CONTENT_TYPE = "application/vnd.amazon.eventstream"
_OPERATIONS = {
    "converse": ("converse", "converse-stream"),
    "invoke": ("invoke", "invoke-with-response-stream"),
}


def path_of(format, model, stream):
    return f"/model/{model}/{_OPERATIONS[format][stream]}"


def body_of(format, history, limit):
    if format == "converse":
        return {"messages": history, "inferenceConfig": {"maxTokens": limit}}
    return {"anthropic_version": "bedrock-2023-05-31", "messages": history, "max_tokens": limit}


def frame(name, payload, kind="event"):
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    head = b"".join(
        struct.pack(f"!B{len(key)}sBH", len(key), key.encode(), 7, len(value.encode()))
        + value.encode()
        for key, value in headers.items()
    )
    data = json.dumps(payload, ensure_ascii=False).encode(errors="backslashreplace")
    message = struct.pack("!II", len(head) + len(data) + 16, len(head))
    message += struct.pack("!I", crc32(message)) + head + data
    return message + struct.pack("!I", crc32(message))


def invoke_chunk(event):
    data = json.dumps(event, ensure_ascii=False).encode(errors="backslashreplace")
    return frame("chunk", {"bytes": b64encode(data).decode(), "p": "abc"})


def frames_of(raw):
    """An event of Converse is `{name: payload}`, as boto3 gives it."""
    events = []
    while raw and len(raw) >= (size := int.from_bytes(raw[:4])):
        assert crc32(raw[: size - 4]) == int.from_bytes(raw[size - 4 : size])
        payload_at = 12 + int.from_bytes(raw[4:8])
        head, payload, raw = raw[12:payload_at], json.loads(raw[payload_at : size - 4]), raw[size:]
        if b":exception-type" in head:
            events.append({"error": payload})
        elif "bytes" in payload:
            events.append(json.loads(b64decode(payload["bytes"])))
        else:
            value = head.partition(b":event-type\7")[2]
            events.append({value[2 : 2 + int.from_bytes(value[:2])].decode(): payload})
    return events


def _event_of(written):
    return json.loads(written.partition(b"data:")[2])


def as_invoke(written):
    opening, closing = (
        [invoke_chunk(_event_of(each)) for each in part] for part in _parts(written)
    )
    return replace(written, opening=opening, closing=closing)


def as_converse(written):
    """From a Messages reply."""
    message, used = written.document, written.document["usage"]
    usage = {
        "inputTokens": used["input_tokens"],
        "cacheReadInputTokens": used["cache_read_input_tokens"],
        "outputTokens": used["output_tokens"],
        "totalTokens": sum(used.values()),
    }
    stop, metadata = {"stopReason": message["stop_reason"]}, {"usage": usage}
    metadata["metrics"] = {"latencyMs": 3}

    def events(event):
        kind, at = event["type"], {"contentBlockIndex": event.get("index")}
        if kind == "message_start":
            yield "messageStart", {"role": "assistant"}
        elif kind == "content_block_start" and (use := event["content_block"]).get("id"):
            start = {"toolUse": {"toolUseId": use["id"], "name": use["name"]}}
            yield "contentBlockStart", at | {"start": start}
        elif kind == "content_block_delta":
            (key, text), *_ = (pair for pair in event["delta"].items() if pair[0] != "type")
            delta = {
                "text": {"text": text},
                "thinking": {"reasoningContent": {"text": text}},
                "signature": {"reasoningContent": {"signature": text}},
                "partial_json": {"toolUse": {"input": text}},
            }
            yield "contentBlockDelta", at | {"delta": delta[key]}
        elif kind == "content_block_stop":
            yield "contentBlockStop", at
        elif kind == "message_stop":
            yield from (("messageStop", stop), ("metadata", metadata))

    opening, closing = (
        [frame(name, {**made, "p": "abc"}) for one in part for name, made in events(_event_of(one))]
        for part in _parts(written)
    )
    said = in_converse({"role": "assistant", "content": message["content"]})
    document = {"output": {"message": said}, **stop, **metadata}
    return replace(written, document=document, opening=opening, closing=closing)


def _parts(written):
    return [each for each in written.opening if b'"ping"}' not in each], written.closing


def in_converse(message):
    """One message of Messages."""

    def respelled(block):
        match block:
            case {"type": "tool_use", "id": key, "name": name, "input": given}:
                return {"toolUse": {"toolUseId": key, "name": name, "input": given}}
            case {"type": "tool_result", "tool_use_id": key, "content": text}:
                status = {"status": "error"} if block.get("is_error") else {}
                return {"toolResult": {"toolUseId": key, "content": [{"text": text}], **status}}
            case {"type": "thinking", "thinking": text, "signature": signature}:
                return {
                    "reasoningContent": {"reasoningText": {"text": text, "signature": signature}}
                }
        return {"text": block["text"]}

    content = message["content"]
    blocks = [{"text": content}] if isinstance(content, str) else content
    return {"role": message["role"], "content": list(map(respelled, blocks))}


def as_messages(format, request):
    if format == "invoke":
        return request
    messages = [
        {**each, "content": _blocks(each["content"])} for each in request.get("messages", [])
    ]
    return {
        "model": request.get("model"),
        "system": _blocks(request.get("system", [])),
        "messages": messages,
    }


def _blocks(blocks):
    def respelled(block):
        match block:
            case {"toolUse": {"toolUseId": key, "name": name, "input": given}}:
                return {"type": "tool_use", "id": key, "name": name, "input": given}
            case {"toolResult": {"toolUseId": key, "content": content}}:
                return {"type": "tool_result", "tool_use_id": key, "content": _blocks(content)}
            case {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}:
                return {"type": "thinking", "thinking": text, "signature": signature}
        [(kind, value)] = block.items()
        return {"type": kind, kind: value}

    return [respelled(block) for block in blocks if "cachePoint" not in block]


def faults(format, request):
    """What Bedrock refuses before the model's own checks."""
    if format == "invoke":
        yield from (
            f"{key}: Extra inputs are not permitted" for key in request.keys() & {"model", "stream"}
        )
        return
    messages = request.get("messages", [])
    if any(
        not isinstance(block, dict) or len(block) != 1
        for each in messages
        for block in each["content"]
    ):
        yield "A ContentBlock is a union, and must have exactly one member."
    if messages and messages[0]["role"] != "user":
        yield "A conversation must start with a user message."
    if any(first["role"] == second["role"] for first, second in pairwise(messages)):
        yield "A conversation must alternate between user and assistant roles."


def converse_as_messages(documents):
    """A Converse reply, or its events, as a reader of Messages takes them."""
    seen = set()
    for document in documents:
        match document:
            case {"output": {"message": message}, "stopReason": reason}:
                yield {"content": _blocks(message["content"]), "stop_reason": reason}
            case {"contentBlockStart": {"start": {"toolUse": use}}}:
                yield {"content_block": _blocks([{"toolUse": {**use, "input": {}}}])[0]}
            case {"contentBlockDelta": {"delta": {"toolUse": {"input": text}}}}:
                yield {"delta": {"type": "input_json_delta", "partial_json": text}}
            case {"contentBlockDelta": {"delta": delta, "contentBlockIndex": index}}:
                kind = "thinking" if "reasoningContent" in delta else "text"
                if index not in seen:
                    seen.add(index)
                    yield {"content_block": {"type": kind, kind: ""}}
                [(key, text)] = delta.get("reasoningContent", delta).items()
                key = kind if key == "text" else key
                yield {"delta": {"type": f"{key}_delta", key: text}}
            case {"messageStop": {"stopReason": reason}}:
                yield {"stop_reason": reason}
