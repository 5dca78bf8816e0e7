"""OpenAI Chat Completions, and the many servers that speak it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from proxy.core.calls import Call
from proxy.core.documents import parse
from proxy.core.errors import BadInput
from proxy.wire import chat_reply
from proxy.wire.format import Detour, Format, ModelRequest, Reply
from proxy.wire.history import History
from proxy.wire.shapes import (
    Json,
    dump,
    edit,
    flag,
    json_text,
    mapping,
    model_of,
    objects,
    positive,
    string,
    type_of,
    whole,
    wrong,
)

_CANNOT_WRITE = re.compile(r"|function|custom|(?:\w+:)?(?:web|file)_search\w*")
_STREAM_OPTIONS = re.compile(rb'"stream_options"\s*:\s*(null|\{[^{}]{0,500}\})')


class Chat(Format):
    name = "chat"

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        body = whole(document, "The request")
        if body.get("messages") is None:
            raise wrong(None, "`messages`", "an array")
        mapping(body.get("stream_options"), "`stream_options`")
        history = _read_history(objects(body["messages"], "`messages`"))
        tools = objects(body.get("tools"), "`tools`")
        definitions = tools + objects(body.get("functions"), "`functions`")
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
            provider_writes=[
                kind for kind in dict.fromkeys(map(type_of, tools)) if _can_write(kind)
            ],
        )

    def outgoing(
        self,
        request: ModelRequest,
        body: bytes,
        *,
        ask_usage: bool,
        model: str | None = None,
        detour: Detour | None = None,
    ) -> bytes:
        body = super().outgoing(request, body, ask_usage=ask_usage, model=model)
        request.usage_added = ask_usage and request.stream and not chat_reply.wants_usage(request)
        return _asking_usage(body, request.document) if request.usage_added else body

    def read_reply(self, document: Any) -> Reply:
        return chat_reply.read(document)

    def message_reply(
        self, request: ModelRequest, text: str, withheld: Reply | None
    ) -> tuple[bytes, Reply]:
        return chat_reply.message(request, text, withheld)

    def open_stream(self, request: ModelRequest) -> chat_reply.ChatStream:
        return chat_reply.ChatStream(request)


CHAT = Chat()


def forces_call(choice: Any) -> bool:
    """Whether an OpenAI `tool_choice` leaves the model no way to answer in text."""
    if type_of(choice) == "allowed_tools" and type(choice) is dict:
        allowed = mapping(choice.get("allowed_tools"), "`allowed_tools`") or choice
        return allowed.get("mode") == "required"
    return type_of(choice) not in ("", "auto", "none")


def _can_write(kind: str) -> bool:
    return not _CANNOT_WRITE.fullmatch(kind)


def _read_history(messages: list[Json]) -> History:
    history = History()
    for message in messages:
        role, content = message.get("role"), message.get("content")
        if role == "tool":
            call = history.call_with(string(message.get("tool_call_id"), "`tool_call_id`"))
            history.result(call, history.output_text(content, "A tool message's `content`"))
        elif role == "assistant":
            history.end_turn()
            reasoning = message.get("reasoning_content") or message.get("reasoning")
            if type(reasoning) is str:
                history.aside(reasoning)
            history.said(history.text_of(content, "A message's `content`", ""))
            history.said(string(message.get("refusal"), "`refusal`"))
            for call in chat_reply.calls_of(message):
                history.call(call)
        elif role == "function":
            call, name = history.call_with(""), string(message.get("name"), "A message's `name`")
            text = history.output_text(content, "A function message's `content`")
            history.result(call if call.name == name else Call("", name, ""), text)
        elif type(role) is str:
            text = history.text_of(content, "A message's `content`")
            history.message("user" if role == "user" else "system", text)
        else:
            raise wrong(role, "A message's `role`", "a string")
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
