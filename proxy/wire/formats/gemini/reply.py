"""Gemini replies. A whole one has the shape of one chunk of a stream."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.conversation import ModelReply, ModelRequest, RawCall, Usage, UsageReport
from proxy.core.errors import BadInput
from proxy.core.json import MAX_DEPTH
from proxy.wire.framing import sse
from proxy.wire.json_access import (
    Json,
    arguments_text,
    dump,
    integer,
    mapping,
    objects,
    require_object,
    string,
)
from proxy.wire.stream_reader import StreamReader, StreamSnapshot, error_of
from proxy.wire.usage import IMAGE_TOKENS, nonzero_usage, terms_of, token_count

JSON_ARRAY = "json_array"  # the framing of a stream that is asked for without `alt=sse`
_MAX_CANDIDATES = 8  # the API's own limit
_AUDIO_CHARS_PER_TOKEN = 2560  # base64 of 24 kHz 16-bit sound, at 25 tokens a second
_PARTIAL_KEYS = ("partialArgs", "willContinue")
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\['([^'\\]*)'\]|\["([^"\\]*)"\]""")


def read_reply(document: Any) -> ModelReply:
    body = require_object(document, "The reply")
    if not body.keys() & {"candidates", "promptFeedback", "usageMetadata", "error"}:
        raise BadInput("The reply has no `candidates`.")
    stream = GeminiReader(ModelRequest(document={}))
    stream.read("", body)
    stream.finish()
    return stream.reply()


def write_reply(request: ModelRequest, reply: ModelReply) -> Json:
    usage = reply.usage or Usage()
    content = {"role": "model", "parts": [{"text": reply.text}]}
    return {
        "candidates": [
            {"content": content, "finishReason": "STOP", "index": index}
            for index in range(min(request.choices, _MAX_CANDIDATES))
        ],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.tokens,
        },
        "modelVersion": reply.model,
        "responseId": reply.id,
    }


def gemini_usage(report: Any) -> Usage | None:
    if type(report) is not dict:
        return None
    sent = token_count(report, "promptTokenCount") + token_count(report, "toolUsePromptTokenCount")
    made = token_count(report, "candidatesTokenCount") + token_count(report, "thoughtsTokenCount")
    total = token_count(report, "totalTokenCount")
    read = min(token_count(report, "cachedContentTokenCount"), sent)
    tier = report.get("serviceTier")
    if type(traffic := report.get("trafficType")) is str:  # Vertex's name for it
        tier = tier or traffic.removeprefix("ON_DEMAND_")
    return nonzero_usage(
        sent,
        total - sent if total > sent else made,
        read,
        0,
        report=UsageReport("google", "default", {"usageMetadata": report}),
        terms=terms_of(service_tier=tier),
    )


def written_call(part: Json) -> Any:
    return part.get("functionCall", part.get("function_call"))


def call_of(written: Json) -> RawCall:
    call_id = string(written.get("id"), "A call's `id`")
    name = string(written.get("name"), "A call's `name`")
    return RawCall(call_id, name, arguments_text(written.get("args")))


def google_error(problem: Json, code: int | None = None) -> Json:
    """Google's clients want a number in `code`, and its name in `status`."""
    error = error_of(problem)
    return {**error, "code": code or problem.get("status", 500), "status": error["type"].upper()}


class _PartialFunctionCall(Struct):
    """A call, whose arguments may come in parts: each a value, or a piece of one, at a path."""

    written: Json
    parts: list[Json] = []


class GeminiReader(StreamReader[StreamSnapshot]):
    reads_bare_json = True

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._text: list[str] = []
        self._partials: list[_PartialFunctionCall] = []
        self._continuing: dict[int, _PartialFunctionCall] = {}
        self._usage: Any = None

    def read(self, name: str, event: Json) -> bool:
        if not self.id:
            self.id = string(event.get("responseId"), "`responseId`")
            self.model = string(event.get("modelVersion"), "`modelVersion`") or self.model
        self._usage = event.get("usageMetadata") or self._usage
        if event.get("error"):
            self.finish(failed=True)
        elif mapping(event.get("promptFeedback"), "`promptFeedback`").get("blockReason"):
            self.finish()
        texts = []
        for position, candidate in enumerate(objects(event.get("candidates"), "`candidates`")):
            index = integer(candidate.get("index"), "A candidate's `index`", position)
            content = mapping(candidate.get("content"), "A candidate's `content`")
            for part in objects(content.get("parts"), "`parts`"):
                written = written_call(part)
                if written is not None:
                    self._add(index, require_object(written, "`functionCall`"))
                elif index == 0 and not part.get("thought"):
                    texts.append(string(part.get("text"), "A part's `text`"))
                elif type(said := part.get("text")) is str:
                    self.other_text.append(said)
                if "inlineData" in part:
                    self.media_tokens += _media_tokens(part["inlineData"])
                elif code := part.get("executableCode"):
                    self.other_text.append(arguments_text(code))
            if candidate.get("finishReason"):
                self.finish()
        self._text += texts  # last, because it is not shown if anything in its chunk is buffered
        return True

    def snapshot(self) -> StreamSnapshot:
        return StreamSnapshot("".join(self._text))

    def reply(self) -> ModelReply:
        calls = [_finished(partial) for partial in self._partials]
        return self.build_reply("".join(self._text), calls, gemini_usage(self._usage))

    def whole_calls(self) -> dict[int, Json]:
        """Each call with all its arguments, by the `id()` of the object that began it."""
        calls = {}
        for partial in self._partials:
            call = {k: v for k, v in partial.written.items() if k not in _PARTIAL_KEYS}
            if partial.parts:
                if _finished(partial).kind == "unknown":
                    raise BadInput("The parts of a call's arguments don't fit together.")
                call["args"] = _assemble(partial.parts)
            calls[id(partial.written)] = call
        return calls

    def write_ending(self, before: StreamSnapshot, added: str, shown: ModelReply) -> bytes:
        return self.encode(write_reply(self.request, replace(shown, text=added)))

    def error(self, problem: Json, retryable: bool) -> bytes:
        return self.encode({"error": google_error(problem, 503 if retryable else None)})

    def keep_alive(self) -> bytes:
        return b"\n"  # google-genai takes a comment for JSON

    def encode(self, chunk: Json) -> bytes:
        return dump([chunk]) if self.request.framing == JSON_ARRAY else sse.encode(chunk)

    def _add(self, candidate: int, written: Json) -> None:
        self.start_buffering()
        call_of(written)  # a wrong shape is refused now, and not when the reply is asked for
        partial = self._continuing.pop(candidate, None)
        if partial is None or written.get("name") or written.get("args"):
            partial = _PartialFunctionCall(written)
            self._partials.append(partial)
        partial.parts += objects(written.get("partialArgs"), "`partialArgs`")
        if written.get("willContinue"):
            self._continuing[candidate] = partial


def _media_tokens(media: Any) -> int:
    if type(media) is dict and str(media.get("mimeType")).startswith("audio/"):
        return len(str(media.get("data"))) // _AUDIO_CHARS_PER_TOKEN
    return IMAGE_TOKENS


def _finished(partial: _PartialFunctionCall) -> RawCall:
    call = call_of(partial.written)
    if not partial.parts:
        return call
    try:
        if partial.written.get("args"):
            raise ValueError("Clients differ on whole arguments beside partial ones.")
        return RawCall(call.id, call.name, arguments_text(_assemble(partial.parts)))
    except (ValueError, LookupError, TypeError):
        return RawCall(
            call.id, call.name, arguments_text([partial.written, partial.parts]), "unknown"
        )


def _assemble(parts: list[Json]) -> Json:
    pieces: dict[str, list[Any]] = {}
    for part in parts:
        value = next(
            (part[key] for key in ("stringValue", "numberValue", "boolValue") if key in part), None
        )
        if value is not None or "nullValue" in part:
            pieces.setdefault(part["jsonPath"], []).append(value)
    arguments: Json = {}
    for path, values in pieces.items():
        _place(arguments, _steps(path), values[0] if len(values) == 1 else "".join(values))
    return arguments


def _steps(path: str) -> list[str | int]:
    found = list(_PATH_STEP.finditer(path))
    if "$" + "".join(step[0] for step in found) != path or not 0 < len(found) <= MAX_DEPTH:
        raise ValueError("It is not a plain path.")
    return [int(step[2]) if step[2] else step[1] or step[3] or step[4] or "" for step in found]


def _place(node: Any, steps: list[str | int], value: Any) -> None:
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        fresh = value if following is None else [] if type(following) is int else {}
        if type(node) is dict and type(step) is str:
            node = node.setdefault(step, fresh)
        elif type(node) is list and type(step) is int:
            if step == len(node):
                node.append(fresh)
            node = node[step]
        else:
            raise TypeError("Two paths disagree.")
    if node is not value:
        raise ValueError("Two paths name one place.")
