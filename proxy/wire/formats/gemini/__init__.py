"""Gemini `generateContent`. Its requests may spell each key in camelCase or in snake_case."""

from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote

from proxy.core.conversation import ModelRequest, RawCall, Usage
from proxy.wire.format import ID, Format, model_of
from proxy.wire.formats.gemini.documents import GeminiDocuments
from proxy.wire.formats.gemini.editor import GeminiEditor
from proxy.wire.formats.gemini.reply import (
    JSON_ARRAY,
    GeminiReader,
    call_of,
    gemini_usage,
    google_error,
    read_reply,
    write_reply,
)
from proxy.wire.framing import Framing, sse
from proxy.wire.framing.json_array import JsonArrayFraming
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
)

# Lower case and without underscores. Tools that the client runs, and those that only read.
_CANNOT_WRITE = ("functiondeclarations", "computeruse", "urlcontext", "googlemaps")
_SCHEMA_KEYS = ("responseSchema", "responseJsonSchema")


class GeminiFormat(Format):
    name = vendor = "gemini"
    priority = 4
    history_key = "contents"
    endpoints = (
        ("POST", ":(?:generateContent|streamGenerateContent)", "generate"),
        ("POST", ":(?:embedContent|batchEmbedContents)", "metered"),
        ("POST", ":(?:countTokens|computeTokens)", "harmless"),
        ("GET POST PATCH DELETE", f"/cachedContents(?:/{ID})?", "harmless"),
    )
    stream_reader = GeminiReader
    documents = GeminiDocuments()
    editor = GeminiEditor
    read_reply = staticmethod(read_reply)
    write_reply = staticmethod(write_reply)

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        body = require_object(document, "The request")
        if body.get("contents") is None:
            raise type_error(None, "`contents`", "an array")
        history = _read_history(body)
        tools = _repeated(body.get("tools"), "`tools`")
        config = _section(body, "generationConfig")
        mode = _section(_section(body, "toolConfig"), "functionCallingConfig").get("mode")
        stream = path.rstrip("/").endswith(":streamGenerateContent")
        asks_for_sse = "sse" in (query.get("alt"), query.get("$alt"))
        kinds = {key: None for tool in tools for key in tool if tool[key] is not None}
        writes = [kind for kind in kinds if _can_write(kind)]
        if _get(body, "cachedContent"):
            writes.append("any tool of the `cachedContent`")
        return ModelRequest(
            document=body,
            model=model_of({}, path),
            stream=stream,
            framing=JSON_ARRAY if stream and not asks_for_sse else "",
            output_limit=_number(config, "maxOutputTokens"),
            choices=_number(config, "candidateCount") or 1,
            history=history.items(),
            instruction_items=history.instruction_items,
            tools=tools,
            tool_text=json_text(tools) if tools else "",
            media=history.media,
            forces_shape=mode in ("ANY", "any")
            or any(_get(config, key) for key in _SCHEMA_KEYS)
            or _get(config, "responseMimeType") not in (None, "", "text/plain"),
            provider_writes=writes,
        )

    def write_request(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        return f"/v1beta/models/{quote(model)}:generateContent", {
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [{"role": "user", "parts": [{"text": user}]}],
            "generationConfig": {"maxOutputTokens": limit},
        }

    def recognizes(self, entry: Json) -> bool:
        return "parts" in entry and entry.get("content") is None

    def history_entries(self, history: Any) -> Any:
        return [history] if type(history) is dict else history

    def framing(self, request: ModelRequest) -> type[Framing[Any]]:
        return JsonArrayFraming if request.framing == JSON_ARRAY else sse.SseFraming

    def metered_usage(self, document: Json) -> Usage | None:
        return gemini_usage(document.get("usageMetadata"))

    def with_model(self, request: ModelRequest, body: bytes, model: str) -> bytes:
        name = model if model == request.model else f"models/{model.removeprefix('models/')}"
        return super().with_model(request, body, name)

    def error_body(self, problem: Json) -> Json:
        return {**problem, "error": google_error(problem)}


FORMAT = GeminiFormat()


def _read_history(body: Json) -> HistoryBuilder:
    history = HistoryBuilder()
    instruction = _get(body, "systemInstruction")
    if type(instruction) is not str:
        parts = _repeated(mapping(instruction, "`systemInstruction`").get("parts"), "`parts`")
        instruction = "\n".join(string(part.get("text"), "A part's `text`") for part in parts)
    history.add_instructions(instruction)
    unanswered: list[RawCall] = []
    answering = False
    for content in _repeated(body["contents"], "`contents`"):
        parts = _repeated(content.get("parts"), "`parts`")
        if content.get("role") != "model":
            answering = True
            _read_user_parts(history, parts, unanswered)
            continue
        # A streamed turn comes back as one entry for each chunk, so only a user's entry ends it.
        if answering:
            unanswered, answering = [], False
        for part in parts:
            _read_model_part(history, part, unanswered)
    return history


def _read_model_part(history: HistoryBuilder, part: Json, unanswered: list[RawCall]) -> None:
    if (written := _get(part, "functionCall")) is not None:
        call = call_of(require_object(written, "`functionCall`"))
        history.add_call(call)
        unanswered.append(call)
    elif part.get("thought"):
        history.add_hidden(string(part.get("text"), "A part's `text`"))
    elif part.get("text") is not None:
        history.add_text(string(part["text"], "A part's `text`"))
    elif _is_media(part):
        history.media += 1
    elif ran := _get(part, "executableCode") or _get(part, "codeExecutionResult"):
        history.add_hidden(json_text(ran))


def _read_user_parts(history: HistoryBuilder, parts: list[Json], unanswered: list[RawCall]) -> None:
    texts: list[str] = []
    spoke = False
    for part in parts:
        if (answer := _get(part, "functionResponse")) is not None:
            answer = require_object(answer, "`functionResponse`")
            for medium in _repeated(answer.get("parts"), "`parts`"):
                history.add_media(medium)
            history.add_result(
                _answered(history, answer, unanswered), _output(answer.get("response"))
            )
        elif _is_media(part):
            history.add_media(part)
            spoke = True
        elif part.get("text") is not None:
            texts.append(string(part["text"], "A part's `text`"))
    if texts or spoke:
        history.add_message("user", "\n".join(texts))


def _answered(history: HistoryBuilder, answer: Json, unanswered: list[RawCall]) -> RawCall:
    """Ids are optional: without one, answers come in the order of the calls of that name."""
    call_id = string(answer.get("id"), "A function response's `id`")
    name = string(answer.get("name"), "A function response's `name`")
    # A turn's answers are nearly always in order, and the bound keeps odd input linear.
    for index, call in enumerate(unanswered[:256]):
        if call.id == call_id if call.id and call_id else call.name == name:
            return unanswered.pop(index)
    return history.find_call(call_id) if call_id else RawCall("", "", "")


def _output(response: Any) -> str:
    """The API takes only objects, so clients wrap a tool's text in one."""
    if type(response) is dict and len(response) == 1:
        [(key, value)] = response.items()
        if type(value) is str and key in ("output", "result", "content", "return_value"):
            return value
    return "" if response is None else json_text(response)


def _is_media(part: Json) -> bool:
    return bool(_get(part, "inlineData") or _get(part, "fileData"))


def _can_write(kind: str) -> bool:
    plain = kind.replace("_", "").lower()
    return plain not in _CANNOT_WRITE and not plain.endswith(("search", "retrieval"))


def _get(holder: Json, key: str) -> Any:
    value = holder.get(key)
    return holder.get(_snake_case(key)) if value is None else value


@cache
def _snake_case(key: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in key)


def _section(holder: Json, key: str) -> Json:
    return mapping(_get(holder, key), f"`{key}`")


def _number(holder: Json, key: str) -> int | None:
    value = _get(holder, key)
    if type(value) is str and value.isdecimal() and len(value) < 20:
        value = int(value)  # Google's JSON allows a number in quotes
    return positive(value, f"`{key}`")


def _repeated(value: Any, what: str) -> list[Json]:
    """Google's JSON allows one object in place of an array of one."""
    return [value] if type(value) is dict else objects(value, what)
