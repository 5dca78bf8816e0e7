"""Converse replies, whole and streamed. They have no id, and don't name their model."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.conversation import ModelReply, ModelRequest, RawCall, Usage, UsageReport
from proxy.core.errors import BadInput
from proxy.wire.framing import aws_event_stream
from proxy.wire.framing.aws_event_stream import encode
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
from proxy.wire.stream_reader import StreamReader, StreamSnapshot
from proxy.wire.usage import IMAGE_TOKENS, nonzero_usage, terms_of, token_count


def read_reply(document: Any) -> ModelReply:
    body = require_object(document, "The reply")
    message = mapping(body.get("output"), "The reply's `output`").get("message")
    failed = "__type" in body
    if message is None and not failed:
        raise BadInput("The reply has no `output.message`.")
    blocks = objects(mapping(message, "`message`").get("content"), "The reply's `content`")
    return ModelReply(
        text="".join(map(text_of, blocks)),
        calls=[call for block in blocks if (call := call_of(block))],
        usage=_read_usage(body),
        failed=failed,
    )


def write_reply(request: ModelRequest, reply: ModelReply) -> Json:
    message = {"role": "assistant", "content": [{"text": reply.text}]}
    return {"output": {"message": message}, "stopReason": "end_turn", **_metadata(reply)}


def call_of(block: Json) -> RawCall | None:
    """The call in a content block, or in a block's start, if it is the client's to run."""
    if block.get("toolUse") is None:
        kind = next((key for key in block if key.endswith(("Use", "Call")) and block[key]), None)
        return RawCall("", kind, arguments_text(block[kind]), "unknown") if kind else None
    use = require_object(block["toolUse"], "`toolUse`")
    if use.get("type") == "server_tool_use":
        return None
    call_id = string(use.get("toolUseId"), "A call's `toolUseId`")
    name = string(use.get("name"), "A call's `name`")
    return RawCall(call_id, name, arguments_text(use.get("input")))


def text_of(block: Json) -> str:
    cited = mapping(block.get("citationsContent"), "`citationsContent`").get("content")
    parts = (block, *objects(cited, "The cited `content`"))
    return "".join(string(part.get("text"), "A block's `text`") for part in parts)


class _StreamedBlock(Struct):
    call: RawCall | None = None
    is_use: bool = False  # of a tool, whoever runs it
    input: list[str] = []


class _ConverseSnapshot(StreamSnapshot):
    started: bool
    open: list[int]
    next_index: int


class ConverseReader(StreamReader[_ConverseSnapshot]):
    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._started = False
        self._text: list[str] = []
        self._calls: list[_StreamedBlock] = []
        self._block_at: dict[int, _StreamedBlock] = {}
        self._open: set[int] = set()
        self._usage: Usage | None = None

    def read(self, name: str, event: Json) -> bool:
        if self.recorded:  # only its header says what an event is
            self.recorded[-1] = {name: event}
        index = integer(event.get("contentBlockIndex"), "`contentBlockIndex`")
        if name == "contentBlockDelta":
            self._read_delta(index, mapping(event.get("delta"), "`delta`"))
        elif name == "contentBlockStart":
            self._start(index, mapping(event.get("start"), "`start`"))
        elif name == "contentBlockStop":
            self._open.discard(index)
        elif name == "messageStart":
            self._started = True
        elif name == "metadata":
            self.start_buffering()
            self._usage = _read_usage(event)
        elif name in ("messageStop", "error") or name.endswith("Exception"):
            self.finish(failed=name != "messageStop")
        return True

    def snapshot(self) -> _ConverseSnapshot:
        next_index = max(self._block_at, default=-1) + 1
        return _ConverseSnapshot("".join(self._text), self._started, sorted(self._open), next_index)

    def reply(self) -> ModelReply:
        calls = [_with_input(block.call, block.input) for block in self._calls if block.call]
        return self.build_reply("".join(self._text), calls, self._usage)

    def write_ending(self, before: _ConverseSnapshot, added: str, shown: ModelReply) -> bytes:
        events = [] if before.started else [encode("messageStart", {"role": "assistant"})]
        events += [finish_block(index, []) for index in before.open]
        events.append(finish_block(before.next_index, [{"text": added}]))
        events.append(encode("messageStop", {"stopReason": "end_turn"}))
        return b"".join(events) + encode("metadata", _metadata(shown))

    def error(self, problem: Json, retryable: bool) -> bytes:
        return aws_event_stream.encode_error(problem, retryable)

    def keep_alive(self) -> bytes:
        return aws_event_stream.keep_alive()

    def _start(self, index: int, start: Json) -> None:
        block = _StreamedBlock(call_of(start), "toolUse" in start)
        if block.call:
            self.start_buffering()
            self._calls.append(block)
        self.media_tokens += IMAGE_TOKENS * ("image" in start)
        self._block_at[index] = block
        self._open.add(index)

    def _read_delta(self, index: int, delta: Json) -> None:
        block = self._block_at.get(index)
        if delta.get("toolUse") is not None:
            if not (block and block.is_use):
                raise BadInput("The stream has input for a call that never started.")
            use = require_object(delta["toolUse"], "`toolUse`")
            fragments = block.input if block.call else self.other_text
            fragments.append(string(use.get("input"), "A delta's `input`"))
        elif block is None:  # text and reasoning have no start
            self._start(index, delta)
        reasoning = mapping(delta.get("reasoningContent"), "`reasoningContent`")
        self.other_text.append(string(reasoning.get("text"), "The reasoning's `text`"))
        self._text.append(string(delta.get("text"), "A delta's `text`"))


def finish_block(index: int, deltas: list[Json]) -> bytes:
    at = {"contentBlockIndex": index}
    events = [encode("contentBlockDelta", at | {"delta": delta}) for delta in deltas]
    return b"".join(events) + encode("contentBlockStop", at)


def _with_input(call: RawCall, fragments: list[str]) -> RawCall:
    text = "".join(fragments)
    return replace(call, arguments=text) if text.strip() else call


def _read_usage(holder: Json) -> Usage | None:
    report = holder.get("usage")
    made, read, written = (
        token_count(report, f"{kind}Tokens")
        for kind in ("output", "cacheReadInput", "cacheWriteInput")
    )
    # `inputTokens` leaves out the cached ones, and the total has them.
    total = (
        token_count(report, "totalTokens")
        or token_count(report, "inputTokens") + read + written + made
    )
    return nonzero_usage(
        max(total - made, read + written),
        made,
        read,
        written,
        report=UsageReport("aws", "default", {"usage": report}),
        terms=terms_of(service_tier=type_of(holder.get("serviceTier")) or None),
    )


def _metadata(reply: ModelReply) -> Json:
    usage = reply.usage or Usage()
    report = {
        "inputTokens": usage.input - usage.cache_read - usage.cache_write,
        "outputTokens": usage.output,
        "totalTokens": usage.tokens,
        "cacheReadInputTokens": usage.cache_read,
        "cacheWriteInputTokens": usage.cache_write,
    }
    return {"usage": report, "metrics": {"latencyMs": 0}}
