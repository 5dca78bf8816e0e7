"""A request that has been addressed and authenticated: all that a handler needs."""

import asyncio
from collections.abc import AsyncIterable, Callable, Coroutine, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from proxy.config.policy import Policy
from proxy.core.caller import Caller
from proxy.core.errors import BadInput, TooLarge
from proxy.core.json import count_values
from proxy.guard import Guard
from proxy.server.memory_budget import BYTES_PER_VALUE, REQUEST_BYTES, SMALL, MemoryClaim
from proxy.server.upstream import Reserve, Target, UpstreamClient, UpstreamFailed, UpstreamReply
from proxy.wire.codings import Decoder, decode

BODY_SILENCE_SECONDS = 60
_MAX_INLINE_JOIN = 8 * 1024 * 1024
_REPLY_COPIES = 4  # as it came, parsed, its text, and as it is written

Value = TypeVar("Value")


@dataclass(slots=True)
class RequestContext:
    request: web.BaseRequest
    guard: Guard
    policy: Policy
    caller: Caller
    client: UpstreamClient
    memory: MemoryClaim
    upstream: Target | None  # None under /mayday
    path: str  # decoded, below the upstream's url or /mayday: "" or "/…"
    raw_path: str
    query: str  # as it was sent, less a tenant's key
    headers: CIMultiDict[str]  # what goes upstream
    # Shared futures: wait on them with `asyncio.wait`, which never cancels them.
    hung_up: asyncio.Future[None]  # done once the agent's connection has closed
    draining: asyncio.Future[None]  # done once Mayday has been told to stop
    _body: bytes | None = None
    _continued: bool = False
    parsed_bytes: int = 0  # the estimate for the JSON that was parsed last

    @property
    def method(self) -> str:
        return self.request.method

    @property
    def target(self) -> Target:
        assert self.upstream is not None
        return self.upstream

    @property
    def gone(self) -> bool:
        transport = self.request.transport
        return transport is None or transport.is_closing()

    @property
    def coding(self) -> str:
        return ",".join(self.request.headers.getall("Content-Encoding", ()))

    async def chunk(self) -> bytes:
        """The next piece of the request's body, or b"" at its end."""
        request = self.request
        try:
            if request.content.is_eof():
                return request.content.read_nowait()
            if not self._continued:
                self._continued = True
                expects = request.headers.get("Expect", "").lower() == "100-continue"
                if expects and request.version == HttpVersion11 and request.transport:
                    request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async with asyncio.timeout(BODY_SILENCE_SECONDS):
                return await request.content.readany()
        except (web.RequestPayloadError, HttpProcessingError, OSError):
            raise BadInput("The request's body broke off, so nothing was sent.") from None

    async def body(self, limit: int | None = None) -> bytes:
        """The whole body as it was sent, within `limits.body_bytes` or a `limit` of one's own."""
        if self._body is None:
            limit = limit or self.policy.limits.body_bytes
            chunks, size, declared = [], 0, self.request.content_length or 0
            check_size(declared, limit)
            if declared > SMALL:  # only what arrives is counted, or a silent sender could fill it
                self.memory.check(declared)
            while not self.request.content.at_eof():
                chunks.append(await self.chunk())
                size += len(chunks[-1])
                check_size(size, limit)
                self.memory.take(len(chunks[-1]))
            join = b"".join  # which lets other threads run while it copies
            is_long = size > _MAX_INLINE_JOIN
            self._body = await asyncio.to_thread(join, chunks) if is_long else join(chunks)
        return self._body

    def forget_body(self) -> None:
        """It has been sent, and the handler keeps nothing of it."""
        self._body = b""
        self.memory.resize(REQUEST_BYTES, self.memory.reply)

    def keep_only(self, content: bytes, more: int) -> None:
        """Of the request, the handler now has its `content` and `more` bytes besides."""
        sent = 0 if content is self._body else len(self._body or b"")
        self.memory.resize(REQUEST_BYTES + sent + len(content) + more, self.memory.reply)

    async def content(self, limit: int | None = None) -> bytes:
        """The whole body, decompressed."""
        body = await self.body(limit)
        if not (coding := self.coding):
            return body
        limit = limit or self.policy.limits.decompressed_bytes
        async with self.memory.budget.decompressing:  # how much it needs shows only afterwards
            content = await asyncio.to_thread(decode, body, coding, limit)
            self.memory.take(len(content))
        return content

    async def reserve_parse_memory(self, data: bytes) -> None:
        """Reserve memory for JSON that is about to be parsed."""
        size = len(data)
        for values in count_values(data) if size > SMALL else ():
            size += BYTES_PER_VALUE * values
            await asyncio.sleep(0)
        self.memory.take(size)
        self.parsed_bytes = size

    async def reserve_reply_memory(
        self, size: int, *, outlast: bool = False, timeout: float | None = None
    ) -> bool:
        """Wait for room to work on this much of a reply. False once the timeout has passed.

        If the agent leaves, it raises a ConnectionError, unless the reply is to `outlast` it.
        """
        memory, size = self.memory, size * _REPLY_COPIES
        if memory.try_reply(size):
            return True
        if await memory.wait_for_reply(size, None if outlast else self.hung_up, timeout):
            return True
        if self.hung_up.done() and not outlast:
            raise ConnectionResetError
        return False

    def count_reply(self, size: int) -> None:
        """As `reserve_reply_memory`, for a reply that is not to wait."""
        self.memory.resize(self.memory.request, size * _REPLY_COPIES)

    async def decode_reply(self, body: bytes, coding: str, reserve: Reserve) -> bytes:
        """Piece by piece, since a small reply may stand for a large one."""
        decoder = Decoder(coding, self.policy.limits.decompressed_bytes)
        pieces, size = [], 0
        for piece in decoder.pieces(body):
            pieces.append(piece)
            if (size := size + len(piece)) > SMALL:
                await reserve(max(size, len(body)))
                await asyncio.sleep(0)
        decoder.finish()
        return b"".join(pieces)

    async def send(
        self, body: bytes | AsyncIterable[bytes], changes: Mapping[str, str | None] | None = None
    ) -> UpstreamReply:
        """Send the request on, once. `changes` sets header fields, or removes those with None.

        The reply's `read_head` comes next.
        """
        headers, target = self.headers, self.target
        if changes:
            headers = headers.copy()
            for name, value in changes.items():
                headers.popall(name, None)
                if value is not None:
                    headers[name] = value
        location = target.locate(self.raw_path, self.query)
        return await self.client.send(target, self.request.method, location, headers, body)

    def on_hang_up(self, action: Callable[[], object]) -> AbstractContextManager[None]:
        """Within the block, call `action` if the agent leaves. `reply.close` is the usual one."""
        return WhenDone([self.hung_up], action)

    async def cancel_on_hang_up(self, work: Coroutine[Any, Any, Value]) -> Value:
        """The work's result. If the agent leaves first, it is cancelled for a ConnectionError."""
        task = asyncio.create_task(work)
        try:
            with self.on_hang_up(task.cancel):
                await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            raise ConnectionResetError
        return task.result()

    def abort(self) -> None:
        """Close the connection, so that a reply which has begun isn't taken for a whole one."""
        if transport := self.request.transport:
            transport.close()

    def answer(self, reply: UpstreamReply, body: bytes, extra: Mapping[str, str]) -> web.Response:
        """The upstream's reply, from a body that was read whole."""
        if self.request.method != "HEAD":
            reply.headers.popall("Content-Length", None)
        reply.headers.update(extra)
        return web.Response(
            status=reply.status, reason=reply.reason, headers=reply.headers, body=body
        )

    async def relay(
        self,
        reply: UpstreamReply,
        extra: Mapping[str, str],
        start: bytes = b"",
        outlast: bool = False,
        on_chunk: Callable[[bytes], None] | None = None,
        keeps_start: bool = True,
    ) -> web.StreamResponse:
        """Stream the reply untouched, after the `start` of it that was already read.

        If the agent leaves, the upstream is hung up on, unless the reply is to `outlast` it.
        Unless the caller `keeps_start`, the reply counts for no memory once that is written.
        """
        if reply.ended:
            return self.answer(reply, start, extra)
        reply.headers.update(extra)
        response = web.StreamResponse(
            status=reply.status, reason=reply.reason, headers=reply.headers
        )
        ends = [] if outlast else [self.hung_up]
        if ends and self.method == "GET" and reply.media_type == "text/event-stream":
            ends.append(self.draining)  # it may never end, and its client reconnects
        with WhenDone(ends, reply.close):
            try:
                await response.prepare(self.request)
                await response.write(start)
                if not keeps_start:  # the rest may never end, and other replies would wait for it
                    del start
                    self.count_reply(0)
                while chunk := await reply.chunk():
                    if on_chunk:
                        on_chunk(chunk)
                    await response.write(chunk)
            except (UpstreamFailed, ConnectionError):
                self.abort()
        return response


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"The request's body is over the limit of {limit:,} bytes.")


class WhenDone:
    """Within the block, calls `action` when any of the futures is done."""

    __slots__ = ("_action", "_futures")

    def __init__(self, futures: list[asyncio.Future[None]], action: Callable[[], object]) -> None:
        self._futures, self._action = futures, action

    def __enter__(self) -> None:
        for future in self._futures:
            future.add_done_callback(self)

    def __exit__(self, *_: object) -> None:
        for future in self._futures:
            future.remove_done_callback(self)

    def __call__(self, _: object) -> None:
        self._action()
