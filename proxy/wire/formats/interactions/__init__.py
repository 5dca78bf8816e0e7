"""Gemini's Interactions, in the revision that has `steps`."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from proxy.core.conversation import HistoryRepair, ModelReply, ModelRequest
from proxy.wire.format import ID, Format
from proxy.wire.formats.interactions.documents import InteractionsDocuments
from proxy.wire.formats.interactions.editor import InteractionsEditor, refusal_of, said_by
from proxy.wire.formats.interactions.reply import (
    InteractionsReader,
    call_of,
    read_reply,
    write_reply,
)
from proxy.wire.history import HistoryBuilder
from proxy.wire.json_access import (
    Json,
    edit,
    flag,
    json_text,
    mapping,
    objects,
    positive,
    require_object,
    string,
    type_of,
)
from proxy.wire.stream_reader import NOT_RUN

_MEDIA = ("image", "audio", "video", "document")
_CONTENT = ("text", *_MEDIA)
_INPUT_STEPS = ("user_input", "system_input", "function_result")
# Tools that the client runs, and then the provider's own that only read.
_CANNOT_WRITE = frozenset(
    {"", "function", "computer_use", "google_search", "google_maps", "url_context"}
    | {"file_search", "retrieval", "tool_search"}
)
_BRINGS_TOOLS = ("agent", "environment", "cached_content")


class InteractionsFormat(Format):
    name = "interactions"
    vendor = "gemini"
    priority = 6
    history_key = "input"
    stores_by_default = True
    endpoints = (
        ("POST", "/interactions", "generate"),
        ("GET", f"/interactions/(?P<reply>{ID})", "fetch"),
        ("POST", f"/interactions/(?P<reply>{ID})/cancel", "fetch"),
        ("DELETE", f"/interactions/{ID}", "harmless"),
    )
    stream_reader = InteractionsReader
    documents = InteractionsDocuments()
    editor = InteractionsEditor
    read_reply = staticmethod(read_reply)
    write_reply = staticmethod(write_reply)

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        body = require_object(document, "The request")
        tools = list(objects(body.get("tools"), "`tools`"))
        history = HistoryBuilder()
        history.add_instructions(string(body.get("system_instruction"), "`system_instruction`"))
        for step in _steps(body.get("input")):
            _read_step(history, step)
            tools += objects(step.get("added_tools"), "`added_tools`")
        config = mapping(body.get("generation_config"), "`generation_config`")
        writes = [kind for kind in dict.fromkeys(map(type_of, tools)) if kind not in _CANNOT_WRITE]
        return ModelRequest(
            document=body,
            model=string(body.get("model") or body.get("agent"), "`model`"),
            stream=flag(body.get("stream"), "`stream`"),
            output_limit=positive(config.get("max_output_tokens"), "`max_output_tokens`"),
            history=history.items(),
            instruction_items=history.instruction_items,
            tools=tools,
            tool_text=json_text(tools) if tools else "",
            media=history.media,
            forces_shape=_forces_shape(body, config.get("tool_choice")),
            provider_writes=writes
            + [f"any tool of the `{key}`" for key in _BRINGS_TOOLS if body.get(key)],
            continues=string(body.get("previous_interaction_id"), "`previous_interaction_id`")
            or None,
            background=flag(body.get("background"), "`background`"),
        )

    def fetch_request(self, path: str, query: Mapping[str, str]) -> ModelRequest:
        return ModelRequest(document={}, stream=query.get("stream", "").lower() in ("true", "1"))

    def write_request(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        body = {"model": model, "system_instruction": system, "input": user, "store": False}
        return "/v1beta/interactions", body | {"generation_config": {"max_output_tokens": limit}}

    def recognizes(self, entry: Json) -> bool:
        return entry.get("type") in ("user_input", "model_output")

    def history_entries(self, history: Any) -> Any:
        return _steps(history)

    def is_input(self, entry: Json) -> bool:
        if "type" not in entry:
            return entry.get("role") != "model"
        return entry["type"] in (*_INPUT_STEPS, *_CONTENT)

    def is_system(self, entry: Json) -> bool:
        return entry.get("type") == "system_input"

    @staticmethod
    def with_repair(request: ModelRequest, body: bytes, repair: HistoryRepair | None) -> bytes:
        if repair is None:
            return body

        def change(document: Json) -> None:
            if repair.items:
                document["input"] = repair.items + _steps(document.get("input"))
            document.pop("previous_interaction_id", None)
            if repair.previous:
                document["previous_interaction_id"] = repair.previous

        return edit(body, change)

    @staticmethod
    def plan_repair(
        request: ModelRequest,
        withheld: ModelReply | None,
        shown: ModelReply,
        earlier: HistoryRepair | None,
    ) -> HistoryRepair | None:
        """The provider waits for the withheld calls' results, and knows no id that Mayday made."""
        body, said = request.full_document(), said_by("model_output", shown.text)
        if body.get("store") is False:
            return None
        if withheld and withheld.id:
            if not withheld.calls and withheld.id == shown.id:
                return None
            refusals = [refusal_of(call, NOT_RUN) for call in withheld.calls]
            return HistoryRepair(shown.id, withheld.id, [*refusals, said])
        # Go on from before this turn, and tell it again.
        steps = [*(earlier.items if earlier else []), *_steps(body.get("input")), said]
        return HistoryRepair(shown.id, earlier.previous if earlier else request.continues, steps)


FORMAT = InteractionsFormat()


def _steps(given: Any) -> list[Json]:
    """A string, or bare content, stands for a step of the user's."""
    if type(given) is str:
        return [said_by("user_input", given)]
    steps: list[Json] = []
    entries = [given] if type(given) is dict else objects(given, "`input`")
    for is_content, group in groupby(entries, lambda entry: entry.get("type") in _CONTENT):
        members = list(group)
        steps += [{"type": "user_input", "content": members}] if is_content else members
    return steps


def _read_step(history: HistoryBuilder, step: Json) -> None:
    kind = string(step.get("type"), "A step's `type`")
    if kind == "model_output" or (not kind and step.get("role") == "model"):
        history.add_text(_text(history, step.get("content"), ""))
    elif kind in ("user_input", "system_input", ""):
        text = _text(history, step.get("content"))
        history.add_message("system" if kind == "system_input" else "user", text)
    elif kind == "function_result":
        call, result = (
            history.find_call(string(step.get("call_id"), "`call_id`")),
            step.get("result"),
        )
        is_content = type(result) is list and all(
            type_of(part) in _CONTENT and type(part) is dict for part in result
        )
        text = _text(history, result) if is_content else history.output_text(result, "`result`")
        history.add_result(
            call, text, flag(step["is_error"], "`is_error`") if "is_error" in step else None
        )
    elif made := call_of(step):
        history.add_call(made)
    elif kind == "thought":
        history.add_hidden(_text(history, step.get("summary")))
    elif ran := step.get("arguments") or step.get("result"):
        history.add_hidden(json_text(ran))


def _text(history: HistoryBuilder, content: Any, between: str = "\n") -> str:
    """Media among the content is counted instead."""
    if type(content) is str:
        return content
    parts = objects(content, "A step's `content`")
    for part in parts:
        if part.get("type") in _MEDIA:
            history.add_media(part)
    return between.join(string(part["text"], "`text`") for part in parts if "text" in part)


def _forces_shape(body: Json, choice: Any) -> bool:
    if type(choice) is dict:
        choice = mapping(choice.get("allowed_tools"), "`allowed_tools`").get("mode")
    given = body.get("response_format")
    formats = [given] if type(given) is dict else objects(given, "`response_format`")
    return choice == "any" or any(
        one.get("type") not in _CONTENT
        or one.get("schema")
        or one.get("mime_type") == "application/json"
        for one in formats
    )
