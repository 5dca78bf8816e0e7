"""Amazon Bedrock's Converse and ConverseStream."""

from collections.abc import Mapping
from typing import Any

from proxy.core.conversation import ModelRequest
from proxy.wire.bedrock import MODEL, BedrockFormat, asks_for_stream, model_in, path_to
from proxy.wire.formats.converse.documents import ConverseDocuments
from proxy.wire.formats.converse.editor import ConverseEditor
from proxy.wire.formats.converse.reply import (
    ConverseReader,
    call_of,
    read_reply,
    text_of,
    write_reply,
)
from proxy.wire.history import HistoryBuilder
from proxy.wire.json_access import (
    Json,
    json_text,
    mapping,
    objects,
    positive,
    require_object,
    string,
    type_error,
    type_of,
)

_MEDIA = ("image", "document", "video", "audio")
_ONLY_READS = ("nova_grounding",)  # of the tools that Bedrock runs
_OWN_BLOCKS = frozenset({"text", "toolUse", "toolResult", "reasoningContent"})


class ConverseFormat(BedrockFormat):
    name = "converse"
    priority = 5
    endpoints = (
        ("POST", f"/model/{MODEL}/converse(?:-stream)?", "generate"),
        ("POST", f"/model/{MODEL}/count-tokens|/guardrail/{MODEL}/version/\\w+/apply", "harmless"),
    )
    stream_reader = ConverseReader
    documents = ConverseDocuments()
    editor = ConverseEditor
    read_reply = staticmethod(read_reply)
    write_reply = staticmethod(write_reply)

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        body = require_object(document, "The request")
        history = HistoryBuilder()
        history.add_instructions(_text(history, objects(body.get("system"), "`system`")))
        for message in objects(body.get("messages"), "`messages`"):  # a stored prompt needs none
            _read_message(history, message)
        config, extra = _section(body, "toolConfig"), body.get("additionalModelRequestFields")
        listed = objects(config.get("tools"), "`tools`")
        tools = [_section(tool, "toolSpec") for tool in listed if "toolSpec" in tool]
        hosted = [_section(tool, "systemTool") for tool in listed if "systemTool" in tool]
        names = dict.fromkeys(string(tool.get("name"), "A tool's `name`") for tool in hosted)
        limit = _section(body, "inferenceConfig").get("maxTokens")
        return ModelRequest(
            document=body,
            model=model_in(path),
            stream=asks_for_stream(path),
            output_limit=positive(limit, "`maxTokens`"),
            history=history.items(),
            instruction_items=history.instruction_items,
            tools=tools + hosted,
            tool_text=json_text(listed) if listed else "",
            media=history.media,
            forces_shape=bool(
                _section(config, "toolChoice").keys() & {"any", "tool"}
                or _section(body, "outputConfig").get("textFormat")
                or (type(extra) is dict and type_of(extra.get("tool_choice")) in ("any", "tool"))
            ),
            provider_writes=[name for name in names if name not in _ONLY_READS],
        )

    def write_request(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        return path_to(model, "converse"), {
            "system": [{"text": system}],
            "messages": [{"role": "user", "content": [{"text": user}]}],
            "inferenceConfig": {"maxTokens": limit},
        }

    def recognizes(self, entry: Json) -> bool:
        blocks = entry["content"] if type(entry.get("content")) is list else []
        return any(type(one) is dict and one and one.keys() <= _OWN_BLOCKS for one in blocks)


FORMAT = ConverseFormat()


def _read_message(history: HistoryBuilder, message: Json) -> None:
    role, blocks = message.get("role"), objects(message.get("content"), "A message's `content`")
    if type(role) is not str:
        raise type_error(role, "A message's `role`", "a string")
    if role == "assistant":
        history.end_turn()
        for block in blocks:
            _read_assistant_block(history, block)
        return
    for result in (_section(block, "toolResult") for block in blocks if "toolResult" in block):
        call = history.find_call(string(result.get("toolUseId"), "`toolUseId`"))
        text = _text(history, objects(result.get("content"), "A tool result's `content`"))
        history.add_result(call, text, result["status"] == "error" if "status" in result else None)
    if said := [block for block in blocks if not block.keys() & {"toolResult", "cachePoint"}]:
        history.add_message("user" if role == "user" else "system", _text(history, said))


def _read_assistant_block(history: HistoryBuilder, block: Json) -> None:
    if call := call_of(block):
        history.add_call(call)
    elif "reasoningContent" in block:
        reasoning = _section(_section(block, "reasoningContent"), "reasoningText")
        history.add_hidden(string(reasoning.get("text"), "The reasoning's `text`"))
    elif block.keys() & {"toolUse", "toolResult"}:  # of a tool that Bedrock ran
        history.add_hidden(json_text(block))
    else:
        history.add_text(text_of(block))
        history.media += any(kind in block for kind in _MEDIA)


def _text(history: HistoryBuilder, blocks: list[Json]) -> str:
    """Media among the blocks is counted instead."""
    texts = []
    for block in blocks:
        if "text" in block:
            texts.append(text_of(block))
        elif "json" in block:
            texts.append(json_text(block["json"]))
        elif "searchResult" in block:
            found = objects(_section(block, "searchResult").get("content"), "`content`")
            texts += map(text_of, found)
        elif guarded := _section(_section(block, "guardContent"), "text"):
            texts.append(text_of(guarded))
        elif any(kind in block for kind in (*_MEDIA, "guardContent")):
            history.add_media(block)
    return "\n".join(texts)


def _section(holder: Json, key: str) -> Json:
    return mapping(holder.get(key), f"`{key}`")
