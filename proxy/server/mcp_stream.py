"""An MCP server's event stream, relayed event by event so that each answer is routed first."""

import asyncio
import sys
from contextlib import suppress
from math import inf

from aiohttp import web

from proxy.core.errors import BadInput
from proxy.server.delivery import deliver
from proxy.server.mcp_calls import McpCallHandler
from proxy.server.mcp_exchange import McpExchange, UnreadableReply
from proxy.server.memory_budget import SMALL
from proxy.server.request_context import RequestContext
from proxy.server.upstream import UpstreamFailed, UpstreamReply
from proxy.wire import mcp
from proxy.wire.codings import Decoder
from proxy.wire.framing import sse

FIRST_EVENT_SECONDS = 0.5  # an answer that comes this soon has its route in the headers


class EventRelay:
    def __init__(self, ctx: RequestContext, reply: UpstreamReply, exchange: McpExchange) -> None:
        self._ctx = ctx
        self._reply = reply
        self._exchange = exchange
        self._give_up_at = inf
        self._splitter = sse.EventSplitter(ctx.policy.limits.event_bytes)
        self._held: tuple[bytes, list[McpCallHandler]] = (b"", [])
        self._response = web.StreamResponse(
            status=reply.status, reason=reply.reason, headers=reply.headers
        )
        for name in ("Content-Length", "Content-Encoding"):
            self._response.headers.popall(name, None)

    async def run(self, start: bytes = b"") -> web.StreamResponse:
        exchange = self._exchange
        exchange.readers += 1
        try:
            with self._ctx.on_hang_up(self._stop_if_unwanted):
                broke = await self._read(start)
        finally:
            exchange.readers -= 1
        if self._ctx.gone and not exchange.awaits_write:
            return self._response
        if exchange.unanswered and not exchange.resume_keys:
            calls = exchange.unanswered
            broke = broke or UpstreamFailed(self._ctx.target.name, "http_response_incomplete")
            answers = await exchange.fail(broke)
            await self._send(b"".join(sse.encode(one, "message") for one in answers), calls)
        elif broke:
            if self._held[1]:
                await self._send(b"", [])
            self._ctx.abort()
        else:
            await self._send(self._splitter.rest(), [])
        return self._response

    async def _read(self, chunk: bytes) -> UpstreamFailed | None:
        reply, exchange = self._reply, self._exchange
        if exchange.answers:
            own, exchange.answers = exchange.answers, []
            replayed = [call for call in exchange.calls.values() if call.report]
            await self._send(b"".join(sse.encode(one, "message") for one in own), replayed)
        try:
            decoder = Decoder(reply.coding, sys.maxsize)  # it is each event that has a limit
            unpassed = 0
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_EVENT_SECONDS):
                    chunk = chunk or await reply.chunk()
            while True:
                for piece in decoder.pieces(chunk) if chunk else ():
                    unpassed += len(piece)
                    if unpassed > SMALL:
                        await self._reserve_memory(unpassed)
                    for event in self._splitter.events(piece):
                        await self._pass(event)
                        unpassed -= len(event.raw)
                        del event  # or it would stay until the next one
                    if self._ctx.memory.reply:
                        self._ctx.count_reply(unpassed + len(self._held[0]))
                is_last = reply.ended and not (exchange.unanswered or self._splitter.rest())
                await self._send(b"", [], ends=is_last and bool(self._held[1]))
                self._stop_if_unwanted()
                if not (chunk := await reply.chunk()):
                    break
            if self._splitter.rest():
                await self._pass_last(self._splitter.last_event())
        except UpstreamFailed as failure:
            return failure
        except ConnectionError:  # the agent left while an event waited for memory
            return UpstreamFailed(self._ctx.target.name, "http_response_incomplete")
        except BadInput as error:
            return UnreadableReply(self._ctx, error)
        return None

    async def _reserve_memory(self, size: int) -> None:
        clock = asyncio.get_running_loop().time
        began = clock()
        await self._exchange.reserve_memory(self._ctx, size)
        self._give_up_at += clock() - began  # that wait was not the server's

    async def _pass_last(self, event: sse.ServerSentEvent) -> None:
        """Half an event would run into the one that Mayday adds in place of the answer."""
        exchange = self._exchange
        if not exchange.unanswered or exchange.read(event.data) is not None:
            await self._pass(event)
            await self._send(b"\n\n" if exchange.unanswered else b"", [])

    async def _pass(self, event: sse.ServerSentEvent) -> None:
        if event_id := mcp.event_id(event):
            self._exchange.note_event(event_id)
        # Clients take no message from an event of another name.
        document = self._exchange.read(event.data) if event.name in ("", "message") else None
        answered, changed = await self._exchange.record_response(document)
        data = mcp.with_data(event, document) if changed else event.raw
        if any(call.writes for call in answered):
            # It goes out with the rest of this chunk. A reset shows an unread answer only if
            # nothing was written after it, and that includes the stream's end.
            self._held = (self._held[0] + data, self._held[1] + answered)
        else:
            await self._send(data, answered)

    async def _send(
        self, data: bytes, answered: list[McpCallHandler], *, ends: bool = False
    ) -> None:
        data, answered = self._held[0] + data, self._held[1] + answered
        self._held, response = (b"", []), self._response

        async def write() -> None:
            if not response.prepared:
                response.headers.update(self._exchange.fields())
                await response.prepare(self._ctx.request)
            if data:
                await (response.write_eof(data) if ends else response.write(data))

        if await deliver(self._ctx, write, [one.reservation for one in answered]):
            for one in answered:
                await one.close()

    def _stop_if_unwanted(self) -> None:
        """To hang up on a server cancels its work, which must not happen to a write."""
        if not self._ctx.gone:
            return
        now = asyncio.get_running_loop().time()
        # Keep-alives could go on for ever, and hold the write in flight.
        self._give_up_at = min(self._give_up_at, now + self._ctx.target.silence)
        if now >= self._give_up_at or not self._exchange.awaits_write:
            self._reply.close()
