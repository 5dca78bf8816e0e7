"""The requests of one POST whose answers Mayday needs to see, on whichever stream they come."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any

from proxy.core.errors import BadInput, TooLarge
from proxy.core.json import parse_exact
from proxy.core.problems import Refusal
from proxy.server.mcp_calls import MAX_KEPT_BYTES, McpCallHandler
from proxy.server.mcp_replies import fields_of, refused, refused_other
from proxy.server.refusals import refusal_for
from proxy.server.request_context import RequestContext
from proxy.server.upstream import UpstreamFailed
from proxy.store.protocol import StoreUnavailable
from proxy.wire import mcp

RESUME_SECONDS = 30.0  # for a client to come back for an answer that nobody has seen
REPLAY_SECONDS = 1.5  # the same, once Mayday has the answer and can keep it for a repeat
_MAX_EVENT_IDS = 64
_POLL_SECONDS = 0.05

ResumeKey = tuple[str | bytes, ...]
_resumable: dict[ResumeKey, "McpExchange"] = {}


class UnreadableReply(UpstreamFailed):
    """The server answered, but with nothing that Mayday can route."""

    def __init__(
        self, ctx: RequestContext, cause: BadInput, error: str = "http_response_content_coding"
    ) -> None:
        name = ctx.target.name
        super().__init__(name, "http_response_body_size" if isinstance(cause, TooLarge) else error)
        self.args = (f"The answer of the upstream `{name}` can't be read. {cause}",)


class McpExchange:
    def __init__(self, ctx: RequestContext, closed: Refusal | None = None) -> None:
        self.calls: dict[mcp.Id, McpCallHandler] = {}
        self.lists: set[mcp.Id] = set()
        self.answers: list[mcp.Message] = []  # Mayday's own
        self.readers = 0
        self._ctx = ctx
        self._closed = self._refusal = closed
        self.resume_keys: deque[ResumeKey] = deque()  # empty unless a client can resume it

    @staticmethod
    def resumed_by(ctx: RequestContext) -> "McpExchange | None":
        last = ctx.headers.get("Last-Event-ID")
        return _resumable.get(_resume_key(ctx, last.encode(errors="replace"))) if last else None

    @property
    def unanswered(self) -> list[McpCallHandler]:
        return [call for call in self.calls.values() if not (call.report or call.is_over)]

    @property
    def awaits_write(self) -> bool:
        return any(call.writes for call in self.unanswered)

    async def admit(self, message: mcp.Message) -> bool:
        """Whether it goes upstream. If not, Mayday's answer to it is in `answers`."""
        if (request := mcp.call_message(message)) is None:
            return self._admit_other(message)
        try:
            call = self.calls[request.id] = await McpCallHandler.begin(self._ctx, request)
        except (Refusal, StoreUnavailable) as error:
            self._refusal = refusal_for(error).with_traceback(None)  # which would be a cycle
            self.answers.append(refused(request.id, self._refusal))
            return False
        if late := call.late_answer():
            self.answers.append(late)
        return late is None

    async def reserve_memory(self, ctx: RequestContext, size: int) -> None:
        """For an answer that `ctx` reads. A write's is never given up, and waits only if it is
        too large to keep for a repeat."""
        if not self.awaits_write:
            await ctx.reserve_reply_memory(size)
        elif size > MAX_KEPT_BYTES:
            await ctx.reserve_reply_memory(size, outlast=True)
        else:
            ctx.count_reply(size)

    def read(self, data: bytes) -> Any:
        """None if it is not JSON. Raises TooLarge if a call's answer may be nested too deep."""
        if self.unanswered:
            try:
                return parse_exact(data)
            except TooLarge:
                raise
            except BadInput:
                pass  # unlike a request, an answer may repeat a key
        return mcp.read_reply(data)

    async def record_response(self, document: Any) -> tuple[list[McpCallHandler], bool]:
        """The calls that the server's message answers, and whether it has been added to."""
        answered, changed = [], False
        for response in mcp.responses_in(document):
            if (request_id := mcp.id_of(response)) is None:
                continue
            if call := self.calls.get(request_id):
                answered.append(call)
                changed |= await call.record_response(response)
            elif request_id in self.lists:
                self.lists.remove(request_id)
                await self._learn_tools(mcp.member(response, "result").get("tools"))
        return answered, changed

    async def fail(self, failure: UpstreamFailed) -> list[mcp.Message]:
        return [await call.failed(failure) for call in self.unanswered]

    def note_event(self, event_id: bytes) -> None:
        """A client may break off, and ask for what follows this event."""
        if self.unanswered or self.lists:
            self.resume_keys.append(key := _resume_key(self._ctx, event_id))
            _resumable[key] = self
            if len(self.resume_keys) > _MAX_EVENT_IDS:
                _resumable.pop(self.resume_keys.popleft(), None)

    def fields(self) -> dict[str, str]:
        """A batch has one set of fields, so a call that went wrong speaks for it."""
        if self._refusal:
            return fields_of(self._refusal)
        each = [call.fields() for call in self.calls.values()]
        return min(each, key=lambda fields: fields.get("Mayday-Route") == "ok", default={})

    async def end(self) -> None:
        """The POST is over. What it leaves open ends now, unless the client can resume it."""
        if self.resume_keys and self._is_open:
            self._ctx.guard.tasks.spawn(self._await_resuming())
        else:
            await self._close()

    def _admit_other(self, message: mcp.Message) -> bool:
        if self._closed and not mcp.is_ending(message):
            if mcp.is_request(message):
                self.answers.append(refused_other(message["id"], self._closed))
            return False
        if message.get("method") == "tools/list" and mcp.is_request(message):
            self.lists.add(message["id"])
        return True

    @property
    def _is_open(self) -> bool:
        return bool(self.lists) or not all(call.is_over for call in self.calls.values())

    async def _await_resuming(self) -> None:
        clock = asyncio.get_running_loop().time
        read_at = clock()
        try:
            while self._is_open:
                read_at = clock() if self.readers else read_at
                patience = RESUME_SECONDS if self.unanswered or self.lists else REPLAY_SECONDS
                if clock() > read_at + patience:
                    break
                await asyncio.sleep(_POLL_SECONDS)
            if self.awaits_write:
                name = self._ctx.target.name
                await self.fail(UpstreamFailed(name, "http_response_incomplete"))
        finally:
            await self._close()

    async def _close(self) -> None:
        while self.resume_keys:
            _resumable.pop(self.resume_keys.pop(), None)
        await asyncio.gather(*(call.close() for call in self.calls.values() if not call.is_over))

    async def _learn_tools(self, tools: Any) -> None:
        ctx = self._ctx
        if isinstance(tools, list):
            with suppress(StoreUnavailable):  # until the next list, its names will have to do
                await ctx.guard.learn_tools(ctx.caller.tenant, ctx.target.name, tools)


def _resume_key(ctx: RequestContext, event_id: bytes) -> ResumeKey:
    session = ctx.headers.get("Mcp-Session-Id", "")
    return ctx.guard.replica, ctx.caller.tenant, ctx.target.name, session, event_id
