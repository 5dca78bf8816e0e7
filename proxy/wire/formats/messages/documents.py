"""Anthropic Messages replies as documents."""

from typing import Any

from proxy.core.json import parse
from proxy.wire.formats.messages.reply import call_of, encode_event
from proxy.wire.json_access import Json, json_text, require_object
from proxy.wire.reply_documents import ReplyDocuments, separate
from proxy.wire.stream_reader import StreamReader

_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
_BESIDE_DELTA = ("context_management", "input_transformations")
# For each type of block, the members that come in deltas of the same name.
_STREAMED = {"text": ("text",), "thinking": ("thinking", "signature")}


class MessagesDocuments(ReplyDocuments):
    def assemble(self, reader: Any, events: list[Json]) -> Json:
        message: Json = {}
        blocks: dict[int, Json] = {}
        inputs: dict[int, list[str]] = {}
        for event in events:
            kind, index = event.get("type"), event.get("index", len(blocks))
            if kind == "message_start":
                message = event["message"]
                blocks = dict(enumerate(message.get("content") or []))
            elif kind == "content_block_start":
                blocks[index], inputs[index] = event["content_block"], []
            elif kind == "content_block_delta":
                _add_delta(blocks[index], event["delta"], inputs.setdefault(index, []))
            elif kind == "content_block_stop" and event.get("incomplete"):
                del blocks[index], inputs[index]
            elif kind == "message_delta":
                usage = {k: v for k, v in (event.get("usage") or {}).items() if v}
                message |= event.get("delta") or {}
                message |= {key: event[key] for key in _BESIDE_DELTA if key in event}
                message["usage"] = (message.get("usage") or {}) | usage
            elif kind == "error":
                message |= event
        unfinished = [] if reader.finished else reader.snapshot().open
        for index, fragments in inputs.items():
            if (text := "".join(fragments)).strip() and index not in unfinished:
                blocks[index]["input"] = parse(text)
        return message | {"content": list(blocks.values())}

    def set_arguments(self, document: Json, index: int, arguments: Any) -> None:
        block = list(filter(call_of, document["content"]))[index]
        block["input"] = require_object(arguments, "A call's arguments")

    def write_rest(
        self, reader: StreamReader[Any], sent: Json, document: Json, *, same: bool
    ) -> tuple[bytes, Json]:
        before, had, blocks = reader.shown(), sent["content"], document["content"]
        events = []
        if before.started:
            document["id"] = sent.get("id")
        else:
            start = {k: v for k, v in document.items() if k not in (*_ENDING, *_BESIDE_DELTA)}
            start |= {"content": [], "stop_reason": None, "stop_sequence": None}
            events.append(encode_event("message_start", message=start))
        for index in before.open:
            whole = same and index < len(had)
            events += _finish_block(index, _deltas(blocks[index], had[index]) if whole else [])
        if same:
            blocks = blocks[len(had) :]
        else:
            if before.text:
                separate(blocks)
            document["content"] = had + blocks
        for index, block in enumerate(blocks, before.next_index):
            start = _opening(block)
            events.append(encode_event("content_block_start", index=index, content_block=start))
            events += _finish_block(index, _deltas(block, start))
        delta = {"stop_sequence": None} | {k: document[k] for k in _ENDING if k in document}
        beside = {key: document[key] for key in _BESIDE_DELTA if key in document}
        usage = {"output_tokens": 0} | (document.get("usage") or {})
        events.append(encode_event("message_delta", delta=delta, usage=usage, **beside))
        return b"".join(events) + encode_event("message_stop"), document


def _add_delta(block: Json, delta: Json, fragments: list[str]) -> None:
    kind = delta.get("type")
    if kind == "input_json_delta":
        fragments.append(delta.get("partial_json") or "")
    elif kind == "citations_delta":
        block["citations"] = [*(block.get("citations") or []), delta["citation"]]
    elif kind in ("text_delta", "thinking_delta"):
        key = kind.removesuffix("_delta")
        block[key] = (block.get(key) or "") + (delta.get(key) or "")
    else:  # a signature or a compaction comes whole
        block.update({key: value for key, value in delta.items() if key != "type"})


def _opening(block: Json) -> Json:
    """Many clients read text and input from the deltas alone."""
    start = block | dict.fromkeys(_STREAMED.get(block["type"], ()), "")
    if block["type"] == "text" and block.get("citations"):
        start["citations"] = []
    return start | {"input": {}} if block.get("input") else start


def _deltas(block: Json, begun: Json) -> list[Json]:
    deltas = []
    if block["type"] == "text":
        citations = (block.get("citations") or [])[len(begun.get("citations") or []) :]
        deltas += [{"type": "citations_delta", "citation": each} for each in citations]
    for key in _STREAMED.get(block["type"], ()):
        if rest := (block.get(key) or "")[len(begun.get(key) or "") :]:
            deltas.append({"type": f"{key}_delta", key: rest})
    if "input" in block and not begun.get("input"):
        deltas.append({"type": "input_json_delta", "partial_json": json_text(block["input"])})
    return deltas


def _finish_block(index: int, deltas: list[Json]) -> list[bytes]:
    events = [encode_event("content_block_delta", index=index, delta=delta) for delta in deltas]
    return [*events, encode_event("content_block_stop", index=index)]
