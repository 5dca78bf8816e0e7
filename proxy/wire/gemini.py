"""Gemini `generateContent`. Its requests may spell each key in camelCase or in snake_case."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from proxy.core.calls import Call
from proxy.wire import gemini_reply
from proxy.wire.format import Detour, Format, ModelRequest, Reply
from proxy.wire.history import History
from proxy.wire.shapes import (
    Json,
    json_text,
    mapping,
    model_of,
    objects,
    positive,
    string,
    whole,
    wrong,
)

# Lower case and without underscores. Tools that the client runs, and those that only read.
_CANNOT_WRITE = ("functiondeclarations", "computeruse", "urlcontext", "googlemaps")
_SCHEMA_KEYS = ("responseSchema", "responseJsonSchema")


class Gemini(Format):
    name = "gemini"
    history_key = "contents"

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        body = whole(document, "The request")
        if body.get("contents") is None:
            raise wrong(None, "`contents`", "an array")
        history = _read_history(body)
        tools = _repeated(body.get("tools"), "`tools`")
        config = _section(body, "generationConfig")
        mode = _section(_section(body, "toolConfig"), "functionCallingConfig").get("mode")
        stream = path.rstrip("/").endswith(":streamGenerateContent")
        kinds = {key: None for tool in tools for key in tool if tool[key] is not None}
        writes = [kind for kind in kinds if _can_write(kind)]
        if _get(body, "cachedContent"):
            writes.append("any tool of the `cachedContent`")
        return ModelRequest(
            document=body,
            model=model_of({}, path),
            stream=stream,
            json_array=stream and "sse" not in (query.get("alt"), query.get("$alt")),
            output_limit=_number(config, "maxOutputTokens"),
            choices=_number(config, "candidateCount") or 1,
            history=history.items(),
            tools=tools,
            tool_text=json_text(tools) if tools else "",
            media=history.media,
            forces_shape=mode in ("ANY", "any")
            or any(_get(config, key) for key in _SCHEMA_KEYS)
            or _get(config, "responseMimeType") not in (None, "", "text/plain"),
            provider_writes=writes,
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
        named = model and model != request.model and f"models/{model.removeprefix('models/')}"
        return super().outgoing(request, body, ask_usage=ask_usage, model=named or None)

    def read_reply(self, document: Any) -> Reply:
        return gemini_reply.read(document)

    def message_reply(
        self, request: ModelRequest, text: str, withheld: Reply | None
    ) -> tuple[bytes, Reply]:
        return gemini_reply.message(request, text, withheld)

    def open_stream(self, request: ModelRequest) -> gemini_reply.GeminiStream:
        return gemini_reply.GeminiStream(request)

    def error_body(self, problem: Json) -> Json:
        return {**problem, "error": gemini_reply.google_error(problem)}


GEMINI = Gemini()


def _read_history(body: Json) -> History:
    history = History()
    instruction = _get(body, "systemInstruction")
    if type(instruction) is not str:
        parts = _repeated(mapping(instruction, "`systemInstruction`").get("parts"), "`parts`")
        instruction = "\n".join(string(part.get("text"), "A part's `text`") for part in parts)
    history.message("system", instruction)
    unanswered: list[Call] = []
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


def _read_model_part(history: History, part: Json, unanswered: list[Call]) -> None:
    if (written := _get(part, "functionCall")) is not None:
        call = gemini_reply.call_of(whole(written, "`functionCall`"))
        history.call(call)
        unanswered.append(call)
    elif part.get("thought"):
        history.aside(string(part.get("text"), "A part's `text`"))
    elif part.get("text") is not None:
        history.said(string(part["text"], "A part's `text`"))
    elif _is_media(part):
        history.media += 1
    elif ran := _get(part, "executableCode") or _get(part, "codeExecutionResult"):
        history.aside(json_text(ran))


def _read_user_parts(history: History, parts: list[Json], unanswered: list[Call]) -> None:
    texts: list[str] = []
    spoke = False
    for part in parts:
        if (answer := _get(part, "functionResponse")) is not None:
            answer = whole(answer, "`functionResponse`")
            for medium in _repeated(answer.get("parts"), "`parts`"):
                history.saw(medium)
            history.result(_answered(history, answer, unanswered), _output(answer.get("response")))
        elif _is_media(part):
            history.saw(part)
            spoke = True
        elif part.get("text") is not None:
            texts.append(string(part["text"], "A part's `text`"))
    if texts or spoke:
        history.message("user", "\n".join(texts))


def _answered(history: History, answer: Json, unanswered: list[Call]) -> Call:
    """Ids are optional: without one, answers come in the order of the calls of that name."""
    call_id = string(answer.get("id"), "A function response's `id`")
    name = string(answer.get("name"), "A function response's `name`")
    # A turn's answers are nearly always in order, and the bound keeps odd input linear.
    for index, call in enumerate(unanswered[:256]):
        if call.id == call_id if call.id and call_id else call.name == name:
            return unanswered.pop(index)
    return history.call_with(call_id) if call_id else Call("", "", "")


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
