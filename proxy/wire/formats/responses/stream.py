"""A streamed reply of OpenAI Responses."""

from typing import Any

from msgspec import Struct

from proxy.core.conversation import ModelReply, ModelRequest, Usage
from proxy.wire.formats.responses.calls import StreamedCalls
from proxy.wire.formats.responses.events import encode, item_event, item_events
from proxy.wire.formats.responses.items import call_of, ids_of, text_of
from proxy.wire.formats.responses.reply import envelope, message_item, read_reply, searches_in
from proxy.wire.framing import sse
from proxy.wire.json_access import Json, integer, mapping, require_object, string, type_of
from proxy.wire.stream_reader import StreamReader, StreamSnapshot, error_of, substitute_reply
from proxy.wire.usage import IMAGE_TOKENS

# The type of the part that each kind of delta adds to.
_TEXT_DELTAS = {
    "response.output_text.delta": "output_text",
    "response.refusal.delta": "refusal",
    "response.reasoning_text.delta": "reasoning_text",
    "response.reasoning_summary_text.delta": "summary_text",
}
_REASONING = ("reasoning_text", "summary_text")
_PROVIDER_DELTAS = (
    "response.code_interpreter_call_code.delta",
    "response.mcp_call_arguments.delta",
)
_PARTS_ADDED = ("response.content_part.added", "response.reasoning_summary_part.added")
_ARGUMENTS = ("response.function_call_arguments.", "response.custom_tool_call_input.")
_ENDINGS = ("completed", "incomplete", "failed", "cancelled", "done")
_LAST_EVENTS = frozenset(f"response.{ending}" for ending in _ENDINGS)


class _OutputItem(Struct):
    """One output item. Until it is done, its parts are as the deltas have built them."""

    item: Json
    done: bool = False
    parts: dict[tuple[int, str], list[str]] = {}


class _ResponsesSnapshot(StreamSnapshot):
    created: bool
    sequence: int
    items: dict[int, Json]
    open: list[int]


class ResponsesReader(StreamReader[_ResponsesSnapshot]):
    id_prefix = "resp_"

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._events = 0
        self._created = False
        self._created_late = False  # `response.created` was buffered, and may have gone out since
        self._created_at: Any = 0
        self._sequence: Any = -1
        self._entries: dict[int, _OutputItem] = {}
        self._latest = 0
        self._calls = StreamedCalls()
        self._last = ModelReply()

    def read(self, name: str, event: Json) -> bool:
        kind = string(event.get("type"), "An event's `type`") or name
        self._events += 1
        if part_type := _TEXT_DELTAS.get(kind):
            self._part(event, part_type).append(
                said := string(event.get("delta"), "A text's `delta`")
            )
            if part_type in _REASONING:
                self.other_text.append(said)
        else:
            self._read_other(kind, name, event)
        self._sequence = event.get("sequence_number")
        return True

    def snapshot(self) -> _ResponsesSnapshot:
        sequence = self._sequence if type(self._sequence) is int else self._events - 1
        entries = sorted(self._entries.items())
        items = {index: _item_so_far(entry) for index, entry in entries}
        unfinished = [index for index, entry in entries if not entry.done]
        text = "".join(map(text_of, items.values()))
        return _ResponsesSnapshot(text, self._created, sequence, items, unfinished)

    def shown(self) -> _ResponsesSnapshot:
        opened = self._created_late and not self.first_event_buffered
        return _ResponsesSnapshot("", True, 0, {}, []) if opened else super().shown()

    def reply(self) -> ModelReply:
        calls, items = self._calls.collect()
        reply = self.build_reply(self._last.text or self.snapshot().text, calls, self._last.usage)
        reply.item_ids = self._last.item_ids or ids_of(self.snapshot().items.values())
        reply.call_items = items
        is_cut_short = not reply.usage and (self.failed or not self.finished)
        if is_cut_short and (searches := searches_in(self.snapshot().items.values())):
            reply.usage = Usage(units=searches)
        return reply

    def write_ending(self, before: _ResponsesSnapshot, added: str, shown: ModelReply) -> bytes:
        events: list[tuple[str, Json]] = []
        if not before.created:
            events.append(("response.created", self._response(shown, "in_progress", [])))
        items = dict(before.items)
        for index in before.open:
            items[index] = {**items[index], "status": "completed"}
            events.append(item_event("done", index, items[index]))
        index = max(items, default=-1) + 1
        items[index] = message_item(added)
        events += item_events(index, items[index])
        events.append(("response.completed", self._response(shown, "completed", [*items.values()])))
        return encode(events, before.sequence + 1)

    def error(self, problem: Json, retryable: bool) -> bytes:
        # Codex and OpenCode retry every error but these.
        kind, code = "invalid_request_error", "invalid_prompt"
        if retryable:
            kind = code = "server_error"
        error = {**error_of(problem), "type": kind, "code": code, "param": None}
        flat = {"code": code, "message": error["message"]}
        head = substitute_reply(self.request, "", self._head(), self.id_prefix)
        failed = self._response(head, "failed", [])
        failed["response"]["error"] = flat
        events = [("error", {**flat, "param": None, "error": error}), ("response.failed", failed)]
        return encode(events, self.shown().sequence + 1)

    def keep_alive(self) -> bytes:
        before = self.shown()
        if not before.created:
            return sse.COMMENT  # the SDKs' helpers take no event before `response.created`
        # With the output so far, for accumulators that put this response in place of their own.
        response = self._response(self._head(), "in_progress", [*before.items.values()])
        return encode([("response.in_progress", response)], before.sequence)

    def _read_other(self, kind: str, name: str, event: Json) -> None:
        if "error" in (kind, name) or event.get("error"):
            self.finish(failed=True)
        if kind in _LAST_EVENTS:
            self.finish(failed=kind == "response.failed")
        if event.get("response") is not None:
            self._read_response(kind, require_object(event["response"], "An event's `response`"))
        if event.get("item") is not None:
            self._read_item(kind, event, require_object(event["item"], "An event's `item`"))
        elif kind in _PARTS_ADDED:
            self._part(event, type_of(mapping(event.get("part"), "An event's `part`")))
        elif kind.startswith(_ARGUMENTS) or self._is_of_unseen_call(kind, event):
            self.start_buffering()
            self._calls.extend(self._index(event), event)
        elif kind == "response.image_generation_call.partial_image":
            self.media_tokens = IMAGE_TOKENS
        elif kind in _PROVIDER_DELTAS and type(said := event.get("delta")) is str:
            self.other_text.append(said)

    def _is_of_unseen_call(self, kind: str, event: Json) -> bool:
        """A stream that is fetched from its middle can begin inside a call."""
        return "_call" in kind and self._index(event) not in self._entries

    def _read_response(self, kind: str, response: Json) -> None:
        reply = read_reply({**response, "object": "response"})
        if reply.calls:
            self.start_buffering()
            self._calls.list_all(reply.calls, reply.call_items)
        self.id = self.id or reply.id
        self.model = reply.model or self.model
        self._created_at = response.get("created_at") or self._created_at
        if kind in _LAST_EVENTS:
            self._last = reply
        elif kind == "response.created":
            if self.buffering and self._events == 1 and not response.get("output"):
                self.first_event_buffered = self._created_late = True
            self._created = True

    def _read_item(self, kind: str, event: Json, item: Json) -> None:
        call, done = call_of(item), kind != "response.output_item.added"
        text_of(item)  # a wrong shape is refused now, and not when the reply is asked for
        if call:
            self.start_buffering()
        latest = self._entries.get(self._latest)
        follows = latest is not None and (latest.done or not done)
        index = integer(event.get("output_index"), "`output_index`", self._latest + follows)
        self._latest = index
        self._entries[index] = _OutputItem(item, done)
        if call and done:
            self._calls.finish(call, item)
        elif call:
            self._calls.begin(index, call, item)

    def _index(self, event: Json) -> int:
        return integer(event.get("output_index"), "`output_index`", self._latest)

    def _part(self, event: Json, part_type: str) -> list[str]:
        index = self._index(event)
        entry = self._entries.get(index)
        if entry is None:
            kind = "message" if part_type in ("output_text", "refusal") else "reasoning"
            item = {"id": event.get("item_id"), "type": kind, "role": "assistant"}
            entry = self._entries[index] = _OutputItem(item)
        position = event.get("summary_index" if part_type == "summary_text" else "content_index")
        return entry.parts.setdefault((integer(position, "A part's index"), part_type), [])

    def _head(self) -> ModelReply:
        return ModelReply(id=self.id, model=self.model)

    def _response(self, reply: ModelReply, status: str, output: list[Json]) -> Json:
        return {"response": envelope(reply, status, output, self._created_at)}


def _item_so_far(entry: _OutputItem) -> Json:
    if entry.done:
        return entry.item
    built: dict[str, list[Json]] = {}
    for (_, part_type), pieces in sorted(entry.parts.items()):
        part: Json = {"type": part_type}
        part["refusal" if part_type == "refusal" else "text"] = "".join(pieces)
        if part_type == "output_text":
            part["annotations"] = []
        built.setdefault("summary" if part_type == "summary_text" else "content", []).append(part)
    return {**entry.item, **built}
