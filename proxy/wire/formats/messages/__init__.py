"""Anthropic Messages."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from proxy.core.conversation import HistoryRepair, ModelReply, ModelRequest
from proxy.wire.format import ID, VERSION, EndpointRule, Format, model_of
from proxy.wire.formats.messages.documents import MessagesDocuments
from proxy.wire.formats.messages.editor import MessagesEditor
from proxy.wire.formats.messages.reply import MessagesReader, call_of, read_reply, write_reply
from proxy.wire.history import HistoryBuilder
from proxy.wire.json_access import (
    Json,
    arguments_text,
    edit,
    flag,
    json_text,
    mapping,
    objects,
    positive,
    require_object,
    require_objects,
    string,
    type_error,
    type_of,
)
from proxy.wire.stream_reader import NOT_RUN

# Tools that the client runs, and then the provider's own that only read. Most end in a date.
_CANNOT_WRITE = re.compile(
    r"|custom|(?:bash|text_editor|computer|computer_toolset|browser_toolset|memory|wait"
    r"|web_search|web_fetch|advisor|tool_search_tool_[a-z0-9]+)(?:_\d{8})?"
)
_VERTEX_COUNT = "count-tokens:rawPredict"
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking")


class MessagesFormat(Format):
    name = "messages"
    vendor = "anthropic"
    priority = 3
    own_keys = ("system",)
    required_headers = {"anthropic-version": "2023-06-01"}
    endpoints: Sequence[EndpointRule] = (
        ("POST", f"{VERSION}/messages", "generate"),  # threads and agent sessions have them too
        ("POST", f"/anthropic/models/(?!{_VERTEX_COUNT}){ID}:(?:raw|streamRaw)Predict", "generate"),
        ("POST", f"/messages/count_tokens|/anthropic/models/{_VERTEX_COUNT}", "harmless"),
    )
    stream_reader = MessagesReader
    documents = MessagesDocuments()
    editor = MessagesEditor
    read_reply = staticmethod(read_reply)
    write_reply = staticmethod(write_reply)

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        body = require_object(document, "The request")
        history = HistoryBuilder()
        history.add_instructions(history.text_of(body.get("system"), "`system`"))
        for message in require_objects(body.get("messages"), "`messages`"):
            _read_message(history, message)
        tools = objects(body.get("tools"), "`tools`")
        kinds = dict.fromkeys(map(type_of, tools))
        if body.get("mcp_servers"):
            kinds["mcp_toolset"] = None
        output = mapping(body.get("output_config"), "`output_config`")
        thread = mapping(body.get("thread"), "`thread`")
        return ModelRequest(
            document=body,
            model=model_of(body, path),
            stream=flag(body.get("stream"), "`stream`"),
            output_limit=positive(body.get("max_tokens"), "`max_tokens`"),
            history=history.items(),
            instruction_items=history.instruction_items,
            tools=tools,
            tool_text=json_text(tools) if tools else "",
            media=history.media,
            forces_shape=type_of(body.get("tool_choice")) in ("any", "tool")
            or bool(output.get("format") or body.get("output_format")),
            provider_writes=[kind for kind in kinds if not _CANNOT_WRITE.fullmatch(kind)],
            continues=string(thread.get("previous_message_id"), "`previous_message_id`") or None,
            thread=bool(thread),
        )

    def write_request(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        body = {"model": model, "system": system, "messages": [{"role": "user", "content": user}]}
        return "/v1/messages", body | {"max_tokens": limit}

    def recognizes(self, entry: Json) -> bool:
        blocks = entry["content"] if type(entry.get("content")) is list else []
        return any(type(block) is dict and block.get("type") in _OWN_BLOCKS for block in blocks)

    @staticmethod
    def with_repair(request: ModelRequest, body: bytes, repair: HistoryRepair | None) -> bytes:
        if repair is None:
            return body

        def change(document: Json) -> None:
            document["messages"] = repair.items + document["messages"]
            if repair.previous and request.continues:
                document["thread"]["previous_message_id"] = repair.previous

        return edit(body, change)

    @staticmethod
    def plan_repair(
        request: ModelRequest,
        withheld: ModelReply | None,
        shown: ModelReply,
        earlier: HistoryRepair | None,
    ) -> HistoryRepair | None:
        """A thread waits for the withheld calls' results. Clients replay one that isn't found."""
        if not (request.thread and withheld):
            return None
        previous = withheld.id or shown.id  # after a correction, the client has an earlier id
        if not withheld.calls:
            return None if previous == shown.id else HistoryRepair(shown.id, previous, [])
        refusal = {"type": "tool_result", "is_error": True, "content": NOT_RUN}
        results = [{**refusal, "tool_use_id": call.id} for call in withheld.calls]
        return HistoryRepair(shown.id, previous, [{"role": "user", "content": results}])


FORMAT = MessagesFormat()


def _read_message(history: HistoryBuilder, message: Json) -> None:
    role, content = message.get("role"), message.get("content")
    if type(role) is not str:
        raise type_error(role, "A message's `role`", "a string")
    if role == "assistant":
        history.end_turn()
        if type(content) is str:
            history.add_text(content)
        else:
            for block in objects(content, "A message's `content`"):
                _read_assistant_block(history, block)
        return
    if type(content) is not str:
        others = []
        for block in objects(content, "A message's `content`"):
            if block.get("type") == "tool_result":
                _read_result(history, block)
            else:
                others.append(block)
        if not others:
            return
        content = history.text_of(others, "A message's `content`")
    history.add_message("user" if role == "user" else "system", content)


def _read_result(history: HistoryBuilder, block: Json) -> None:
    call = history.find_call(string(block.get("tool_use_id"), "`tool_use_id`"))
    failed = block.get("is_error")
    text = history.output_text(block.get("content"), "A tool result's `content`")
    history.add_result(call, text, None if failed is None else flag(failed, "`is_error`"))


def _read_assistant_block(history: HistoryBuilder, block: Json) -> None:
    kind = block.get("type")
    if kind == "text":
        history.add_text(string(block.get("text"), "A text block's `text`"))
    elif call := call_of(block):
        history.add_call(call)
    elif kind == "thinking":
        history.add_hidden(string(block.get("thinking"), "`thinking`"))
    elif "input" in block:
        history.add_hidden(arguments_text(block["input"]))
    elif kind in ("compaction", "mcp_tool_result"):
        history.add_hidden(history.output_text(block.get("content"), "A block's `content`"))
