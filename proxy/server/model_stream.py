"""A model's stream on its way to the agent."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDict

from proxy.core.errors import BadInput
from proxy.core.routes import Route
from proxy.core.triggers.repetition import repeated_passage
from proxy.guard import ModelReservation
from proxy.server.memory_budget import SMALL
from proxy.server.request_context import RequestContext, Value
from proxy.server.upstream import UpstreamReply
from proxy.server.writing import write_pieces
from proxy.wire.codings import Decoder
from proxy.wire.format import Format
from proxy.wire.stream_buffer import MAX_STREAM_BYTES, StreamBuffer

_CHECK_BYTES = 16 * 1024  # of a stream, between two looks for a passage that repeats


class _DecodedReply:
    """A piece at a time, since one compressed chunk can stand for hundreds of megabytes."""

    ended = False  # `chunk` tells

    def __init__(self, reply: UpstreamReply) -> None:
        self._reply = reply
        self._decoder = Decoder(reply.coding, MAX_STREAM_BYTES)
        self._pieces: Iterator[bytes] = iter(())

    async def chunk(self) -> bytes:
        while not (piece := next(filter(None, self._pieces), b"")):
            if not (coded := await self._reply.chunk()):
                break
            self._pieces = self._decoder.pieces(coded)
        return piece


class ClientStream:
    """It begins with its first byte, so that until then a refusal can still have its status."""

    def __init__(self, ctx: RequestContext, format: Format, reservation: ModelReservation) -> None:
        self.reservation = reservation
        self._ctx = ctx
        self._format = format
        self.buffer = self.new_buffer()
        self.buffers_text = False
        self.route: Route = "ok"
        self._status = 200
        self._headers = CIMultiDict({"Content-Type": self.buffer.framing.content_type})
        self._response: web.StreamResponse | None = None

    @property
    def begun(self) -> bool:
        return self._response is not None

    def new_buffer(self) -> StreamBuffer:
        limits, request = self._ctx.policy.limits, self.reservation.request
        return StreamBuffer(self._format, request, limits.event_bytes, limits.withheld_bytes)

    async def keep_alive_during(self, work: Awaitable[Value]) -> Value:
        task, interval = (
            asyncio.ensure_future(work),
            self.reservation.rules.paused.keep_alive_seconds,
        )
        try:
            while not (await asyncio.wait([task], timeout=interval))[0]:
                await self.write(self.buffer.keep_alive())
        finally:
            task.cancel()
        return task.result()

    async def pump(self, reply: UpstreamReply, buffer: StreamBuffer, *, lenient: bool) -> bool:
        """Feed the buffer to the end. False if, being `lenient`, it passed the rest on unread."""
        reader, loop = buffer.reader, asyncio.get_running_loop()
        self._status, self._headers = reply.status, reply.headers
        source = _DecodedReply(reply) if reply.coding else reply
        for name in ("Content-Length", "Content-Encoding"):
            self._headers.popall(name, None)
        self.buffers_text = self.reservation.admitted.keeps_text or buffer is not self.buffer
        if self.buffers_text:
            reader.start_buffering()
        interval = self.reservation.rules.paused.keep_alive_seconds
        unsent, due = bytearray(), loop.time() + interval
        received, sent, check_at = 0, 0, _CHECK_BYTES
        while True:
            if self._response and not reader.buffering:
                chunk, due = await source.chunk(), 0
            else:
                due = due or loop.time() + interval
                if (late := await _chunk_by(source, due, loop)) is None:
                    await self.write(self.buffer.keep_alive() if reader.buffering else b"")
                    due = 0
                    continue
                chunk = late
            if not chunk:
                return True
            if lenient:
                unsent += chunk
            try:
                passed = buffer.feed(chunk)
            except BadInput:
                if not lenient:
                    raise
                await self.write(bytes(unsent))
                while chunk := await source.chunk():
                    await self.write(chunk)
                return False
            if passed:
                sent += len(passed)
                if lenient:
                    del unsent[: len(passed)]
                await (self._response or self).write(passed)
            if (received := received + len(chunk)) >= check_at:
                check_at = received + max(_CHECK_BYTES, received // 8)  # each look reads it all
                await self._reserve_memory(check_at, received - sent)
                if self._only_repeats(buffer):
                    self.reservation.call.was_cut_off = True
                    return True

    async def _reserve_memory(self, stream: int, kept_back: int) -> None:
        """A stream is never parsed whole, so it needs less than a reply of its size."""
        ctx, interval = self._ctx, self.reservation.rules.paused.keep_alive_seconds
        size = (stream + 2 * kept_back) // 3
        if size <= SMALL:
            ctx.count_reply(size)
            return
        while not await ctx.reserve_reply_memory(size, timeout=interval):
            await self.write(self.buffer.keep_alive())

    def _only_repeats(self, buffer: StreamBuffer) -> bool:
        rules, reader = self.reservation.rules, buffer.reader
        may_end = rules.mode == "enforce" and self.reservation.call.kind == "generate"
        if (
            reader.finished
            or not may_end
            or rules.triggers.repetition.action in ("notify", "ignore")
        ):
            return False
        return repeated_passage(reader.reply(), rules) is not None

    async def write(self, data: bytes) -> None:
        if self._response is None:
            self._response = web.StreamResponse(status=self._status, headers=self._own_headers())
            await self._response.prepare(self._ctx.request)
        await self._response.write(data)

    async def end(self, data: bytes) -> web.StreamResponse:
        if self._response is None:
            return web.Response(status=self._status, headers=self._own_headers(), body=data)
        with suppress(ConnectionError):
            if len(data) > SMALL:
                await write_pieces(self._ctx.request, data)
                data = b""
            await self._response.write_eof(data)
        return self._response

    def _own_headers(self) -> CIMultiDict[str]:
        self._headers.update(self.reservation.headers(self.route))
        return self._headers


async def _chunk_by(
    reply: UpstreamReply | _DecodedReply, due: float, loop: asyncio.AbstractEventLoop
) -> bytes | None:
    if reply.ended:
        return b""
    if loop.time() < due:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(due):
                return await reply.chunk()
    return None
