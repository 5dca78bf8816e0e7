"""Converse replies as documents."""

from base64 import b64decode, b64encode
from typing import Any

from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.wire.formats.converse.reply import call_of, finish_block, text_of
from proxy.wire.framing.aws_event_stream import encode
from proxy.wire.json_access import Json, json_text, require_object
from proxy.wire.reply_documents import ReplyDocuments, separate
from proxy.wire.stream_reader import StreamReader

_ENDING = ("stopReason", "additionalModelResponseFields")
_PADDING = "p"  # which Bedrock adds to each event, to hide its length
# For each kind of block that has a start, the member that comes in deltas.
_STREAMED = {"toolUse": "input", "toolResult": "content", "image": "source"}


class ConverseDocuments(ReplyDocuments):
    def assemble(self, reader: Any, events: list[Json]) -> Json:
        document: Json = {}
        blocks: list[tuple[Json, list[Json]]] = []
        deltas_at: dict[int, list[Json]] = {}
        for name, event in (pair for each in events for pair in each.items()):
            index = event.get("contentBlockIndex") or 0
            is_delta = name == "contentBlockDelta"
            if name == "contentBlockStart" or (is_delta and index not in deltas_at):
                deltas_at[index] = []
                blocks.append((event.get("start") or {}, deltas_at[index]))
            if is_delta:
                deltas_at[index].append(event.get("delta") or {})
            elif name in ("messageStop", "metadata", "error"):
                document |= {key: value for key, value in event.items() if key != _PADDING}
        content = [_block(start, deltas, reader.finished) for start, deltas in blocks]
        return {"output": {"message": {"role": "assistant", "content": content}}} | document

    def set_arguments(self, document: Json, index: int, arguments: Any) -> None:
        block = list(filter(call_of, content_of(document)))[index]
        block["toolUse"]["input"] = require_object(arguments, "A call's arguments")

    def write_rest(
        self, reader: StreamReader[Any], sent: Json, document: Json, *, same: bool
    ) -> tuple[bytes, Json]:
        before, had, blocks = reader.shown(), content_of(sent), content_of(document)
        events = [] if before.started else [encode("messageStart", {"role": "assistant"})]
        for index in before.open:  # Bedrock ends each block before it begins the next
            is_last = same and had and index == before.next_index - 1
            rest = _deltas(blocks[len(had) - 1], had[-1]) if is_last else []
            events.append(finish_block(index, rest))
        if same:
            blocks = blocks[len(had) :]
        else:
            if before.text:
                separate(blocks)
            document["output"]["message"]["content"] = had + blocks
        for index, block in enumerate(blocks, before.next_index):
            if start := _start_of(block):
                events.append(
                    encode("contentBlockStart", {"contentBlockIndex": index, "start": start})
                )
            events.append(finish_block(index, _deltas(block, {})))
        events.append(encode("messageStop", {k: document[k] for k in _ENDING if k in document}))
        metadata = {k: v for k, v in document.items() if k not in ("output", *_ENDING)}
        return b"".join(events) + encode("metadata", metadata), document


def content_of(document: Json) -> list[Json]:
    return document["output"]["message"].get("content") or []


def _block(start: Json, deltas: list[Json], is_whole: bool) -> Json:
    def all_of(kind: str) -> list[Any]:
        return [delta[kind] for delta in deltas if delta.get(kind) is not None]

    if use := start.get("toolUse"):
        text = "".join(part.get("input") or "" for part in all_of("toolUse"))
        return {
            "toolUse": {"input": {}}
            | use
            | ({"input": parse(text)} if text.strip() and is_whole else {})
        }
    if result := start.get("toolResult"):
        return {
            "toolResult": result
            | {"content": [one for some in all_of("toolResult") for one in some]}
        }
    if image := start.get("image"):
        pieces = [part.get("source", {}).get("bytes", "") for part in all_of("image")]
        return {"image": image | {"source": {"bytes": _joined_bytes(pieces)}}}
    if reasoning := all_of("reasoningContent"):
        if redacted := [part["redactedContent"] for part in reasoning if "redactedContent" in part]:
            return {"reasoningContent": {"redactedContent": _joined_bytes(redacted)}}
        text, signature = (
            "".join(part.get(key) or "" for part in reasoning) for key in ("text", "signature")
        )
        signed = {"signature": signature} if signature else {}
        return {"reasoningContent": {"reasoningText": {"text": text} | signed}}
    said = {"text": "".join(all_of("text"))}
    if citations := all_of("citation"):
        return {"citationsContent": {"content": [said], "citations": citations}}
    return start or said


def _joined_bytes(pieces: list[str]) -> str:
    try:
        return b64encode(b"".join(map(b64decode, pieces))).decode()
    except ValueError:
        raise BadInput("The stream has bytes that are not base64.") from None


def _start_of(block: Json) -> Json:
    if block.keys() & {"text", "citationsContent", "reasoningContent"}:
        return {}
    return {
        kind: {key: value for key, value in body.items() if key != _STREAMED.get(kind)}
        for kind, body in block.items()
    }


def _deltas(block: Json, begun: Json) -> list[Json]:
    """What a stream that has given `begun` of the block still lacks."""

    def rest(*keys: str) -> Any:
        whole: Any = block
        part: Any = begun
        for key in keys:
            whole, part = (whole or {}).get(key), (part or {}).get(key)
        return whole and whole[len(part or "") :]

    if "toolUse" in block:
        return [{"toolUse": {"input": json_text(block["toolUse"].get("input") or {})}}]
    if "image" in block:
        return [{"image": {"source": block["image"]["source"]}}]
    reasoning = {
        key: rest("reasoningContent", "reasoningText", key) for key in ("text", "signature")
    }
    reasoning["redactedContent"] = rest("reasoningContent", "redactedContent")
    deltas = [{"reasoningContent": {key: text}} for key, text in reasoning.items() if text]
    said = {
        "text": text_of(block)[len(text_of(begun)) :],
        "toolResult": rest("toolResult", "content"),
    }
    deltas += [{kind: value} for kind, value in said.items() if value]
    return deltas + [{"citation": one} for one in rest("citationsContent", "citations") or []]
