"""Anthropic Messages replies, whole and streamed."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.conversation import ModelReply, ModelRequest, RawCall, Usage, UsageReport
from proxy.core.errors import BadInput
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
from proxy.wire.usage import nonzero_usage, terms_of, token_count

_PAUSED = "pause_turn"
_BESIDE = ("compaction", "advisor_message")
_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}
_PROVIDER_RUN = ("server_tool_use", "mcp_tool_use")


def read_reply(document: Any) -> ModelReply:
    body = require_object(document, "The reply")
    failed = body.get("type") == "error"
    if body.get("content") is None and not failed:
        raise BadInput("The reply has no `content`.")
    blocks = objects(body.get("content"), "The reply's `content`")
    return ModelReply(
        id=string(body.get("id"), "The reply's `id`"),
        model=string(body.get("model"), "The reply's `model`"),
        text="".join(map(_text_of, blocks)),
        other_text="".join(said for one in blocks if type(said := one.get("thinking")) is str),
        calls=[call for block in blocks if (call := call_of(block))],
        usage=_read_usage(body.get("usage")),
        failed=failed,
        is_mid_turn=body.get("stop_reason") == _PAUSED,
    )


def write_reply(request: ModelRequest, reply: ModelReply) -> Json:
    return _envelope(reply, [{"type": "text", "text": reply.text}], "end_turn")


def call_of(block: Json) -> RawCall | None:
    """The call in a content block, if it is the client's to run."""
    kind = string(block.get("type"), "A content block's `type`")
    if kind != "tool_use" and (
        kind in _PROVIDER_RUN or not (kind.endswith(("_use", "_call")) or "input" in block)
    ):
        return None
    call_id = string(block.get("id"), "A call's `id`")
    name = string(block.get("name"), "A call's `name`")
    arguments = arguments_text(block.get("input"))
    if kind == "tool_use":
        return RawCall(call_id, name, arguments)
    return RawCall(call_id, name or kind, arguments, "unknown")


class _ContentBlock(Struct):
    call: RawCall | None = None
    text: list[str] = []
    input: list[str] = []


class _MessagesSnapshot(StreamSnapshot):
    started: bool
    open: list[int]
    next_index: int


class MessagesReader(StreamReader[_MessagesSnapshot]):
    id_prefix = "msg_"

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._started = False
        self._blocks: list[_ContentBlock] = []
        self._block_at: dict[int, _ContentBlock] = {}
        self._open: set[int] = set()
        self._next_index = 0
        self._usage: Json = {}
        self._is_mid_turn = False

    def read(self, name: str, event: Json) -> bool:
        kind = event.get("type") or name
        if kind == "content_block_delta":
            self._read_delta(event)
        elif kind == "content_block_start":
            index = integer(event.get("index"), "A block's `index`", self._next_index)
            self._start(index, require_object(event.get("content_block"), "`content_block`"))
            self._open.add(index)
        elif kind == "content_block_stop":
            self._stop(integer(event.get("index"), "A block's `index`"), event)
        elif kind == "message_start":
            self._read_start(require_object(event.get("message"), "`message`"))
        elif kind == "message_delta":
            self.start_buffering()
            self._overlay(event.get("usage"))
            if stop_reason := mapping(event.get("delta"), "`delta`").get("stop_reason"):
                self._is_mid_turn = stop_reason == _PAUSED
                self.finish()
        elif kind == "message_stop":
            self.finish()
        if "error" in (kind, name):
            self.finish(failed=True)
        return True

    def snapshot(self) -> _MessagesSnapshot:
        return _MessagesSnapshot(self._text(), self._started, sorted(self._open), self._next_index)

    def reply(self) -> ModelReply:
        calls = [_with_input(block.call, block.input) for block in self._blocks if block.call]
        reply = self.build_reply(self._text(), calls, _read_usage(self._usage))
        reply.is_mid_turn = self._is_mid_turn
        return reply

    def write_ending(self, before: _MessagesSnapshot, added: str, shown: ModelReply) -> bytes:
        index, stop = before.next_index, {"stop_reason": "end_turn", "stop_sequence": None}
        events = (
            [] if before.started else [encode_event("message_start", message=_envelope(shown, []))]
        )
        events += [encode_event("content_block_stop", index=each) for each in before.open]
        events += [
            encode_event(
                "content_block_start", index=index, content_block={"type": "text", "text": ""}
            ),
            encode_event(
                "content_block_delta", index=index, delta={"type": "text_delta", "text": added}
            ),
            encode_event("content_block_stop", index=index),
            encode_event("message_delta", delta=stop, usage=_report(shown)),
            encode_event("message_stop"),
        ]
        return b"".join(events)

    def error(self, problem: Json, retryable: bool) -> bytes:
        error = error_of(problem)
        return encode_event(
            "error", error={**error, "type": "overloaded_error"} if retryable else error
        )

    def keep_alive(self) -> bytes:
        return encode_event("ping")

    def _read_start(self, message: Json) -> None:
        # A call made from the provider's code execution comes whole, in this first event.
        blocks = objects(message.get("content"), "The reply's `content`")
        if any(map(call_of, blocks)):
            self.start_buffering()
        self.id = string(message.get("id"), "The reply's `id`")
        self.model = string(message.get("model"), "The reply's `model`")
        self._started = True
        self._overlay(message.get("usage"))
        for index, block in enumerate(blocks):
            self._start(index, block)

    def _start(self, index: int, written: Json) -> None:
        block = _ContentBlock(call_of(written), [_text_of(written)])
        if block.call:
            self.start_buffering()
        self._blocks.append(block)
        self._block_at[index] = block
        self._next_index = index + 1

    def _read_delta(self, event: Json) -> None:
        delta = mapping(event.get("delta"), "`delta`")
        block = self._block_at.get(integer(event.get("index"), "A block's `index`"))
        if block is None:
            raise BadInput("The stream has a delta for a content block that never started.")
        kind = delta.get("type")
        if kind == "text_delta":
            block.text.append(string(delta.get("text"), "A delta's `text`"))
        elif kind == "input_json_delta" and block.call:
            block.input.append(string(delta.get("partial_json"), "`partial_json`"))
        else:
            said = delta.get("thinking") or delta.get("partial_json") or delta.get("content")
            if type(said) is str:
                self.other_text.append(said)

    def _stop(self, index: int, event: Json) -> None:
        self._open.discard(index)
        if event.get("incomplete") and index in self._block_at:
            # Clients drop its text and reuse its index. Older ones would still run its call.
            self._block_at[index].text.clear()
            self._next_index = index

    def _overlay(self, usage: Any) -> None:
        """Later numbers are totals so far. Gateways fill those they don't know with 0 or null."""
        if type(usage) is dict:
            self._usage.update({key: value for key, value in usage.items() if value})

    def _text(self) -> str:
        return "".join(["".join(block.text) for block in self._blocks])


def _with_input(call: RawCall, fragments: list[str]) -> RawCall:
    """Fragments replace the `input` that a block starts with, which is usually `{}`."""
    text = "".join(fragments)
    return replace(call, arguments=text) if text.strip() else call


def _text_of(block: Json) -> str:
    return string(block.get("text"), "A text block's `text`") if block.get("type") == "text" else ""


def encode_event(kind: str, **fields: Any) -> bytes:
    return sse.encode({"type": kind, **fields}, kind)


def _envelope(reply: ModelReply, content: list[Json], stop_reason: str | None = None) -> Json:
    return {
        "id": reply.id,
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": _report(reply),
    }


def _read_usage(report: Any) -> Usage | None:
    if type(report) is not dict:
        return None
    terms = terms_of(service_tier=report.get("service_tier"), speed=report.get("speed"))
    whole, steps = _sampling(report, terms), report.get("iterations")
    if type(steps) is not list:
        return whole
    # The numbers at the top leave out a compaction and an advisor, which are billed too.
    steps = [step for step in steps if type(step) is dict]
    parts = [part for step in steps if (part := _sampling(step, terms))]
    if whole and not any(type_of(step) not in _BESIDE for step in steps):
        parts.append(whole)
    elif not any(step.get("server_tool_use") for step in steps):
        searches = token_count(report.get("server_tool_use"), "web_search_requests")
        parts += [Usage(units={"web_searches": searches})] if searches else []
    return replace(whole or Usage(), parts=tuple(parts)) if parts else whole


def _sampling(report: Json, terms: tuple[tuple[str, str], ...]) -> Usage | None:
    read = token_count(report, "cache_read_input_tokens")
    written = token_count(report, "cache_creation_input_tokens")
    model = report.get("model")
    return nonzero_usage(
        token_count(report, "input_tokens") + read + written,
        token_count(report, "output_tokens"),
        read,
        written,
        report=UsageReport("anthropic", "default", {"usage": _NO_TOKENS | report}),
        terms=terms,
        model=model if type(model) is str else "",
    )


def _report(reply: ModelReply) -> Json:
    usage = reply.usage or Usage()
    return {
        "input_tokens": usage.input - usage.cache_read - usage.cache_write,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "output_tokens": usage.output,
    }
