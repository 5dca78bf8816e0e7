"""OpenAI Responses."""

from collections.abc import Mapping
from typing import Any

from proxy.core.conversation import ModelRequest
from proxy.wire.format import ID, VERSION, Format, model_of
from proxy.wire.formats.chat import forces_call
from proxy.wire.formats.responses.documents import ResponsesDocuments
from proxy.wire.formats.responses.editor import ResponsesEditor
from proxy.wire.formats.responses.history_repair import (
    conversation_of,
    input_of,
    plan_repair,
    with_repair,
)
from proxy.wire.formats.responses.items import call_of, ids_of, in_container, is_output, kind_of
from proxy.wire.formats.responses.reply import read_reply, write_reply
from proxy.wire.formats.responses.stream import ResponsesReader
from proxy.wire.history import HistoryBuilder
from proxy.wire.json_access import (
    Json,
    flag,
    json_text,
    mapping,
    objects,
    positive,
    require_object,
    string,
    type_of,
)

# Tools that the client runs, and then the provider's own that change nothing of the user's.
_CANNOT_WRITE = frozenset(
    {"function", "custom", "namespace", "local_shell", "apply_patch", "computer"}
    | {"computer_use_preview", "file_search", "tool_search", "image_generation", "clock"}
    | {"video_read"}
)
_DECLARES_TOOLS = ("additional_tools", "tool_search_output", "configuration_update")


class ResponsesFormat(Format):
    name = "responses"
    priority = 2
    history_key = "input"
    stores_by_default = True
    endpoints = (
        ("POST", "/responses", "generate"),
        ("POST", "/responses/compact", "metered"),
        ("GET", f"/responses/(?P<reply>{ID})", "fetch"),
        ("POST", f"/responses/(?P<reply>{ID})/cancel", "fetch"),
        ("POST", "/responses/input_tokens", "harmless"),
        ("DELETE", f"/responses/{ID}", "harmless"),
        ("GET", f"/responses/{ID}/input_items", "harmless"),
        ("GET POST DELETE", f"{VERSION}/conversations(?:/{ID})?", "harmless"),
        ("GET", f"/conversations/(?P<conversation>{ID})/items(?:/{ID})?", "harmless"),
        ("POST DELETE", f"/conversations/{ID}/items(?:/{ID})?", "harmless"),
    )
    stream_reader = ResponsesReader
    documents = ResponsesDocuments()
    editor = ResponsesEditor
    read_reply = staticmethod(read_reply)
    write_reply = staticmethod(write_reply)
    plan_repair = staticmethod(plan_repair)
    with_repair = staticmethod(with_repair)

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        body = require_object(document, "The request")
        tools = list(objects(body.get("tools"), "`tools`"))
        history = HistoryBuilder()
        history.add_instructions(history.text_of(body.get("instructions"), "`instructions`"))
        items = input_of(body)
        for item in items:
            _read_item(history, item, tools)
        shape = type_of(mapping(body.get("text"), "`text`").get("format"))
        writes = list({type_of(tool): None for tool in tools if _can_write(tool)})
        if body.get("prompt"):
            writes.append("any tool of the stored `prompt`")
        return ModelRequest(
            document=body,
            model=model_of(body, path),
            stream=flag(body.get("stream"), "`stream`"),
            output_limit=positive(body.get("max_output_tokens"), "`max_output_tokens`"),
            history=history.items(),
            instruction_items=history.instruction_items,
            item_ids=ids_of(items),
            tools=tools,
            tool_text=json_text(tools) if tools else "",
            media=history.media,
            forces_shape=shape not in ("", "text") or forces_call(body.get("tool_choice")),
            provider_writes=writes,
            continues=string(body.get("previous_response_id"), "`previous_response_id`")
            or conversation_of(body),
            in_conversation=bool(body.get("conversation")),
            background=flag(body.get("background"), "`background`"),
        )

    def fetch_request(self, path: str, query: Mapping[str, str]) -> ModelRequest:
        return ModelRequest(document={}, stream=query.get("stream", "").lower() in ("true", "1"))

    def write_request(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        body = {"model": model, "instructions": system, "input": self.history_entries(user)}
        return "/v1/responses", body | {"store": False, "max_output_tokens": limit}

    def recognizes(self, entry: Json) -> bool:
        is_item = "type" in entry and "role" not in entry and "parts" not in entry
        return is_item and ("call_id" in entry or not entry.get("content"))

    def history_entries(self, history: Any) -> Any:
        return input_of({"input": history}) if type(history) is str else history

    def is_input(self, entry: Json) -> bool:
        kind = entry.get("type")
        if kind is None and "role" not in entry:
            return False  # a reference to an earlier reply's item
        if type(kind) is str and kind != "message":
            return kind.endswith(("_output", "_response"))
        return super().is_input(entry)


FORMAT = ResponsesFormat()


def _can_write(tool: Json) -> bool:
    kind = type_of(tool)
    if kind == "shell":
        return in_container(tool)
    if kind in _CANNOT_WRITE or kind.startswith("web_search"):
        return False
    return bool(kind) and tool.get("execution") != "client"


def _read_item(history: HistoryBuilder, item: Json, tools: list[Json]) -> None:
    kind = kind_of(item)
    if kind in _DECLARES_TOOLS and type(item.get("tools")) is list:
        tools += objects(item["tools"], "`tools`")
    if kind == "message" or (not kind and "role" in item):
        role, content = string(item.get("role"), "A message's `role`"), item.get("content")
        if role == "assistant":
            history.add_text(history.text_of(content, "A message's `content`", ""))
        else:
            text = history.text_of(content, "A message's `content`")
            history.add_message("user" if role == "user" else "system", text)
    elif is_output(kind):
        _read_output(history, kind, item)
    elif call := call_of(item):
        history.add_call(call)
    elif kind == "reasoning":
        history.add_hidden(history.text_of(item.get("summary"), "`summary`"))
        history.add_hidden(history.text_of(item.get("content"), "A reasoning item's `content`"))
    elif kind == "image_generation_call":
        history.media += 1
    else:
        texts = (item.get(key) for key in ("arguments", "code", "output"))
        history.add_hidden("\n".join(text for text in texts if type(text) is str))


def _read_output(history: HistoryBuilder, kind: str, item: Json) -> None:
    call_id = item.get("call_id") or item.get("approval_request_id") or item.get("id")
    call = history.find_call(string(call_id, "An output's `call_id`"))
    output, failed = item.get("output"), None
    if kind == "shell_call_output" and type(output) is list:
        commands = objects(output, "A shell call's `output`")
        streams = (command.get(key) for command in commands for key in ("stdout", "stderr"))
        text = "\n".join(string(stream, "A command's output") for stream in streams if stream)
        failed = any(
            _command_failed(mapping(each.get("outcome"), "`outcome`")) for each in commands
        )
    else:
        text = history.output_text(output, "A call's `output`")
    if kind == "apply_patch_call_output":
        failed = item.get("status") == "failed"
    if kind in ("clock_call_output", "program_output") or item.get("execution") == "server":
        history.add_hidden(text)
    else:
        history.add_result(call, text, failed)


def _command_failed(outcome: Json) -> bool:
    return outcome.get("type") == "timeout" or bool(outcome.get("exit_code"))
