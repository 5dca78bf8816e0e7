"""Interactions replies, whole and streamed."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.conversation import ModelReply, ModelRequest, RawCall, Usage, UsageReport
from proxy.core.errors import BadInput
from proxy.core.json import canonical, parse
from proxy.wire.framing import sse
from proxy.wire.json_access import (
    Json,
    arguments_text,
    integer,
    mapping,
    objects,
    require_object,
    string,
    type_of,
)
from proxy.wire.stream_reader import StreamReader, StreamSnapshot, error_of
from proxy.wire.usage import IMAGE_TOKENS, nonzero_usage, terms_of, token_count

DONE = b"event: done\ndata: [DONE]\n\n"
_RUNNING = (None, "in_progress", "queued")
_MID_TURN = "requires_continuation"
_PROVIDER_RUN = frozenset(
    f"{tool}_call"
    for tool in (
        *("code_execution", "file_search", "google_maps", "google_search", "mcp_server_tool"),
        *("processing", "retrieval", "tool_search", "url_context"),
    )
)
_USAGE_NAMES = {
    "input": ("promptTokenCount", "promptTokensDetails"),
    "cached": ("cachedContentTokenCount", "cacheTokensDetails"),
    "tool_use": ("toolUsePromptTokenCount", "toolUsePromptTokensDetails"),
    "output": ("candidatesTokenCount", "candidatesTokensDetails"),
    "thought": ("thoughtsTokenCount", ""),
}
_AUDIO_CHARS_PER_TOKEN = 2560  # base64 of 24 kHz 16-bit sound, at 25 tokens a second
_OLDER = "The reply is in an older revision of Interactions, without `steps`."


def read_reply(document: Any) -> ModelReply:
    body = require_object(document, "The reply")
    status = body.get("status")
    if not (status or body.get("error")):
        raise BadInput("The reply has no `status`.")
    steps = _steps_of(body)
    return ModelReply(
        id=string(body.get("id"), "The reply's `id`"),
        model=string(body.get("model"), "The reply's `model`"),
        text="".join(map(_text_of, steps)),
        calls=[call for step in steps if (call := call_of(step))],
        usage=_read_usage(body),
        finished=status not in _RUNNING or bool(body.get("error")),
        failed=status == "failed" or bool(body.get("error")),
        is_mid_turn=status == _MID_TURN,
    )


def write_reply(request: ModelRequest, reply: ModelReply) -> Json:
    step = {"type": "model_output", "content": [{"type": "text", "text": reply.text}]}
    return _envelope(reply) | {"steps": [step]}


def call_of(step: Json) -> RawCall | None:
    """The call that a step is, if it is the client's to run."""
    kind = string(step.get("type"), "A step's `type`")
    if not kind.endswith("_call") or kind in _PROVIDER_RUN:
        return None
    call_id, name = string(step.get("id"), "A call's `id`"), string(step.get("name"), "`name`")
    arguments = arguments_text(step.get("arguments"))
    if kind == "function_call":
        return RawCall(call_id, name, arguments)
    return RawCall(call_id, name or kind.removesuffix("_call"), arguments, "unknown")


class _StreamedCall(Struct):
    call: RawCall
    fragments: list[str] = []

    def whole(self) -> RawCall:
        text = "".join(self.fragments)
        return replace(self.call, arguments=text) if text.strip() else self.call


class _InteractionsSnapshot(StreamSnapshot):
    started: bool
    open: list[int]
    next_index: int


class InteractionsReader(StreamReader[_InteractionsSnapshot]):
    id_prefix = "v1_"

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._started = False
        self._text: list[str] = []
        self._calls: list[_StreamedCall] = []
        self._call_at: dict[int, _StreamedCall | None] = {}  # for each step that has started
        self._repeated: list[RawCall] = []  # in the `steps` of an interaction's own events
        self._open: set[int] = set()
        self._usage: Usage | None = None
        self._is_mid_turn = False

    def read(self, name: str, event: Json) -> bool:
        kind = string(event.get("event_type"), "`event_type`") or name
        index = integer(event.get("index"), "A step's `index`")
        if kind == "step.delta":
            self._read_delta(index, mapping(event.get("delta"), "`delta`"))
        elif kind == "step.start":
            self._start(index, require_object(event.get("step"), "`step`"))
        elif kind == "step.stop":
            self._open.discard(index)
        elif kind.startswith("interaction."):
            self._read_interaction(
                kind, mapping(event.get("interaction"), "`interaction`") or event
            )
        elif kind.startswith("content.") or kind.endswith("_call"):
            raise BadInput(_OLDER)
        if event.get("error"):
            self.finish(failed=True)
        return True

    def snapshot(self) -> _InteractionsSnapshot:
        text, next_index = "".join(self._text), max(self._call_at, default=-1) + 1
        return _InteractionsSnapshot(text, self._started, sorted(self._open), next_index)

    def reply(self) -> ModelReply:
        calls = [streamed.whole() for streamed in self._calls]
        if self._repeated:  # a client may run either form, so one that differs is judged too
            seen = set(map(_compared, calls))
            calls += {
                key: one for one in self._repeated if (key := _compared(one)) not in seen
            }.values()
        reply = self.build_reply("".join(self._text), calls, self._usage)
        reply.is_mid_turn = self._is_mid_turn
        return reply

    def write_ending(self, before: _InteractionsSnapshot, added: str, shown: ModelReply) -> bytes:
        index, interaction = before.next_index, _envelope(shown)
        events = [] if before.started else [created(interaction)]
        events += [finish_step(each, []) for each in before.open]
        events.append(encode_event("step.start", index=index, step={"type": "model_output"}))
        events.append(finish_step(index, [{"type": "text", "text": added}]))
        return (
            b"".join(events) + encode_event("interaction.completed", interaction=interaction) + DONE
        )

    def error(self, problem: Json, retryable: bool) -> bytes:
        return encode_event("error", error=error_of(problem))

    def keep_alive(self) -> bytes:
        return sse.COMMENT

    def _read_interaction(self, kind: str, interaction: Json) -> None:
        calls = [call for step in _steps_of(interaction) if (call := call_of(step))]
        status = interaction.get("status")
        if calls:
            self.start_buffering()
        if kind == "interaction.completed" or status not in _RUNNING:
            self.finish(failed=status == "failed")
        self._repeated += calls
        self._started |= kind == "interaction.created"
        self._is_mid_turn = status == _MID_TURN
        self._usage = _read_usage(interaction) or self._usage
        self.id = string(interaction.get("id"), "The reply's `id`") or self.id
        self.model = string(interaction.get("model"), "The reply's `model`") or self.model

    def _start(self, index: int, step: Json) -> None:
        if call := call_of(step):
            self.start_buffering()
            self._calls.append(_StreamedCall(call))
        self._call_at[index] = self._calls[-1] if call else None
        self._open.add(index)
        self._text.append(_text_of(step))

    def _read_delta(self, index: int, delta: Json) -> None:
        kind, streamed = delta.get("type"), self._call_at.get(index)
        if kind == "text":
            self._text.append(string(delta.get("text"), "A delta's `text`"))
        elif kind == "arguments_delta":
            if index not in self._call_at:
                raise BadInput("The stream has arguments for a call that never started.")
            if streamed:
                streamed.fragments.append(string(delta.get("arguments"), "A delta's `arguments`"))
        elif call := call_of(delta):
            self.start_buffering()
            self._repeated.append(call)
        elif kind == "image":
            self.media_tokens += IMAGE_TOKENS
        elif kind == "audio":
            self.media_tokens += len(str(delta.get("data"))) // _AUDIO_CHARS_PER_TOKEN
        elif said := delta.get("content") or delta.get("arguments"):
            self.other_text.append(
                arguments_text(said.get("text", said) if type(said) is dict else said)
            )


def encode_event(kind: str, **fields: Any) -> bytes:
    return sse.encode({**fields, "event_type": kind}, kind)


def created(interaction: Json) -> bytes:
    begun = {
        key: interaction[key] for key in ("id", "object", "model", "agent") if key in interaction
    }
    return encode_event("interaction.created", interaction=begun | {"status": "in_progress"})


def finish_step(index: int, deltas: list[Json]) -> bytes:
    events = [encode_event("step.delta", index=index, delta=delta) for delta in deltas]
    return b"".join(events) + encode_event("step.stop", index=index)


def _steps_of(interaction: Json) -> list[Json]:
    if interaction.get("outputs"):
        raise BadInput(_OLDER)
    return objects(interaction.get("steps"), "The reply's `steps`")


def _text_of(step: Json) -> str:
    content = (
        objects(step.get("content"), "`content`") if step.get("type") == "model_output" else []
    )
    return "".join(string(part.get("text"), "A content's `text`") for part in content)


def _compared(call: RawCall) -> tuple[str, str, str | bytes]:
    try:
        return call.id, call.name, canonical(parse(call.arguments))
    except (BadInput, RecursionError):
        return call.id, call.name, call.arguments


def _read_usage(interaction: Json) -> Usage | None:
    report = interaction.get("usage")
    if type(report) is not dict:
        return None
    # genai-prices reads the same numbers under the names that generateContent gives them.
    counts: Json = {}
    for own, (total, details) in _USAGE_NAMES.items():
        counts[total] = token_count(report, f"total_{own}_tokens")
        if details and (listed := _entries(report, f"{own}_tokens_by_modality")):
            counts[details] = [
                {
                    "modality": str(one.get("modality")).upper(),
                    "tokenCount": token_count(one, "tokens"),
                }
                for one in listed
            ]
    sent = counts["promptTokenCount"] + counts["toolUsePromptTokenCount"]
    made = counts["candidatesTokenCount"] + counts["thoughtsTokenCount"]
    whole = token_count(report, "total_tokens") or sent + made
    sent = min(sent, max(whole - made, counts["promptTokenCount"]))  # where the total lacks tools
    grounding = _entries(report, "grounding_tool_count")
    searches = sum(
        token_count(one, "count") for one in grounding if type_of(one) == "google_search"
    )
    return nonzero_usage(
        sent,
        max(whole - sent, 0),
        min(counts["cachedContentTokenCount"], sent),
        0,
        report=UsageReport("google", "default", {"usageMetadata": counts}),
        units={"web_searches": searches} if searches else None,
        terms=terms_of(service_tier=interaction.get("service_tier")),
    )


def _entries(report: Json, key: str) -> list[Json]:
    listed = report.get(key)
    return [one for one in listed if type(one) is dict] if type(listed) is list else []


def _envelope(reply: ModelReply) -> Json:
    usage = reply.usage or Usage()
    report = {
        "total_tokens": usage.tokens,
        "total_input_tokens": usage.input,
        "total_cached_tokens": usage.cache_read,
        "total_output_tokens": usage.output,
    }
    head = {"id": reply.id, "object": "interaction", "model": reply.model}
    return head | {"status": "completed", "usage": report}
