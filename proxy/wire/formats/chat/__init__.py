"""OpenAI Chat Completions, and the many servers that speak it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from proxy.core.conversation import ModelRequest, RawCall, Usage
from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.wire.format import ID, Format, model_of
from proxy.wire.formats.chat.documents import ChatDocuments
from proxy.wire.formats.chat.editor import ChatEditor
from proxy.wire.formats.chat.reply import ChatReader, calls_of, read_reply, wants_usage, write_reply
from proxy.wire.history import HistoryBuilder
from proxy.wire.json_access import (
    Json,
    dump,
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
from proxy.wire.usage import openai_usage

_CANNOT_WRITE = re.compile(r"|function|custom|(?:\w+:)?(?:web|file)_search\w*")
_STREAM_OPTIONS = re.compile(rb'"stream_options"\s*:\s*(null|\{[^{}]{0,500}\})')


class ChatFormat(Format):
    name = "chat"
    priority = 1
    endpoints = (
        ("POST", "/chat/completions", "generate"),
        ("GET POST", f"/chat/completions/(?P<reply>{ID})", "fetch"),
        ("DELETE", f"/chat/completions/{ID}", "harmless"),
        ("GET", f"/chat/completions/{ID}/messages", "harmless"),
    )
    stream_reader = ChatReader
    documents = ChatDocuments()
    editor = ChatEditor
    read_reply = staticmethod(read_reply)
    write_reply = staticmethod(write_reply)

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        body = require_object(document, "The request")
        history = _read_history(require_objects(body.get("messages"), "`messages`"))
        mapping(body.get("stream_options"), "`stream_options`")
        tools = objects(body.get("tools"), "`tools`")
        definitions = tools + objects(body.get("functions"), "`functions`")
        kinds = {type_of(tool): None for tool in tools if tool.get("type") != "function"}
        return ModelRequest(
            document=body,
            model=model_of(body, path),
            stream=flag(body.get("stream"), "`stream`"),
            output_limit=positive(body.get("max_completion_tokens"), "`max_completion_tokens`")
            or positive(body.get("max_tokens"), "`max_tokens`"),
            choices=positive(body.get("n"), "`n`") or 1,
            history=history.items(),
            tools=definitions,
            tool_text=json_text(definitions) if definitions else "",
            media=history.media,
            forces_shape=type_of(body.get("response_format")) not in ("", "text")
            or forces_call(body.get("tool_choice"))
            or type(body.get("function_call")) is dict,
            provider_writes=[kind for kind in kinds if not _CANNOT_WRITE.fullmatch(kind)],
        )

    def write_request(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        body = {"model": model, "messages": messages, "max_completion_tokens": limit}
        return "/v1/chat/completions", body

    def recognizes(self, entry: Json) -> bool:
        return entry.get("role") == "tool" or bool(entry.get("tool_calls"))

    def metered_usage(self, document: Json) -> Usage | None:
        return openai_usage(document.get("usage"))

    def ask_for_usage(self, request: ModelRequest, body: bytes) -> bytes:
        request.usage_added = request.stream and not wants_usage(request)
        return _asking_usage(body, request.document) if request.usage_added else body


FORMAT = ChatFormat()


def forces_call(choice: Any) -> bool:
    """Whether an OpenAI `tool_choice` leaves the model no way to answer in text."""
    if (kind := type_of(choice)) == "allowed_tools" and type(choice) is dict:
        allowed = mapping(choice.get("allowed_tools"), "`allowed_tools`") or choice
        return allowed.get("mode") == "required"
    return kind not in ("", "auto", "none")


def _read_history(messages: list[Json]) -> HistoryBuilder:
    history = HistoryBuilder()
    for message in messages:
        role, content = message.get("role"), message.get("content")
        if role == "tool":
            call = history.find_call(string(message.get("tool_call_id"), "`tool_call_id`"))
            history.add_result(call, history.output_text(content, "A tool message's `content`"))
        elif role == "assistant":
            history.end_turn()
            reasoning = message.get("reasoning_content") or message.get("reasoning")
            if type(reasoning) is str:
                history.add_hidden(reasoning)
            history.add_text(history.text_of(content, "A message's `content`", ""))
            if (refusal := message.get("refusal")) is not None:
                history.add_text(string(refusal, "`refusal`"))
            for call in calls_of(message):
                history.add_call(call)
        elif role == "function":
            call, name = history.find_call(""), string(message.get("name"), "A message's `name`")
            text = history.output_text(content, "A function message's `content`")
            history.add_result(call if call.name == name else RawCall("", name, ""), text)
        elif type(role) is str:
            text = history.text_of(content, "A message's `content`")
            history.add_message("user" if role == "user" else "system", text)
        else:
            raise type_error(role, "A message's `role`", "a string")
    return history


def _asking_usage(body: bytes, document: Json) -> bytes:
    """Add `include_usage`, and leave every other byte as the client wrote it."""
    options = {**(document.get("stream_options") or {}), "include_usage": True}
    if "stream_options" not in document and b"\0" not in body[:4]:
        end = body.rindex(b"}")
        return b'%b,"stream_options":%b%b' % (body[:end], dump(options), body[end:])
    for found in islice(_STREAM_OPTIONS.finditer(body), 4):
        spliced = body[: found.start(1)] + dump(options) + body[found.end(1) :]
        with suppress(BadInput):  # the same key may stand elsewhere, as in a tool's schema
            if parse(spliced).get("stream_options") == options:
                return spliced
    return edit(body, lambda fresh: fresh.update(stream_options=options))
