"""Sending an HTTP tool request, classifying what comes back, and looking an outcome up."""

import asyncio
import random
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from proxy.config.rules import Wait
from proxy.core.routes import (
    HttpReply,
    HttpRequest,
    Lookup,
    Outcome,
    classify_http,
    classify_transport,
    read_lookup,
)
from proxy.core.routes.lookups import LookupResult
from proxy.server.headers import flatten_headers
from proxy.server.memory_budget import SMALL
from proxy.server.request_context import RequestContext
from proxy.server.uploads import INLINE_BYTES, Upload
from proxy.server.upstream import UpstreamFailed, UpstreamReply
from proxy.wire.codings import decode_start
from proxy.wire.http import lookup_query

CLASSIFIED_BYTES = 1024 * 1024
FEED_SECONDS = 1  # a read's 2xx that is still trickling in after this is a feed
FIRST_BACKOFF_SECONDS = 0.2
LOOKUP_SECONDS = 10

# They belong to the write, and would change what a read of its outcome answers.
_WRITE_ONLY = ("content-", "if-", "idempotency-", "x-http-method", "x-method-", "range", "prefer")


@dataclass(slots=True)
class SendResult:
    outcome: Outcome
    reply: UpstreamReply | UpstreamFailed
    start: bytes = b""  # as much of the body as was read, still in its coding
    decoded: bytes = b""
    whole: bool = False  # `decoded` is all of it

    def take_start(self) -> bytes:
        """For a reply that streams on, and so must not keep what has been sent."""
        start, self.start, self.decoded = self.start, b"", b""
        return start

    def close(self) -> None:
        if isinstance(self.reply, UpstreamReply):
            self.reply.close()


async def send_once(ctx: RequestContext, request: HttpRequest, upload: Upload) -> SendResult:
    """A read ends in a ConnectionError if the agent leaves, so it can't count as a look."""
    try:
        length = {"Content-Length": str(upload.size)} if upload.size else None
        reply = await ctx.send(upload.content(), length)
        try:
            with nullcontext() if request.writes else ctx.on_hang_up(reply.close):
                await reply.read_head()
                start = await _start_of(ctx, reply, request.writes)
            ctx.count_reply(len(start))
            if len(start) <= INLINE_BYTES and not reply.coding:
                return _classified(ctx, request, reply, start)
            result = await asyncio.to_thread(_classified, ctx, request, reply, start)
            ctx.count_reply(max(len(start), len(result.decoded)))
            return result
        except BaseException:
            reply.close()
            raise
    except UpstreamFailed as failure:
        if ctx.gone and not request.writes:  # no failure of the tool's
            raise ConnectionResetError from None
        return SendResult(classify_transport(failure.error, request.writes), failure)


async def send_read(
    ctx: RequestContext, request: HttpRequest, upload: Upload, wait: Wait
) -> SendResult:
    """Resend while it may work unchanged. The time counts from the first attempt."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + wait.seconds
    result = await send_once(ctx, request, upload)
    for number in range(wait.attempts):
        outcome, reply = result.outcome, result.reply
        # A 202 is a `wait` too, but sending it again would start the work again.
        if outcome.route != "wait" or not outcome.failure:
            break
        backoff = FIRST_BACKOFF_SECONDS * 2 ** min(number, 5)
        pause = (outcome.retry_after or 0) + random.uniform(backoff / 2, backoff)
        if loop.time() + pause >= deadline or (
            isinstance(reply, UpstreamReply) and not reply.ended
        ):
            break
        ends = (ctx.hung_up, ctx.draining)
        ended, _ = await asyncio.wait(ends, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
        if ended:
            break
        try:
            async with asyncio.timeout_at(deadline):
                result = await send_once(ctx, request, upload)
        except TimeoutError:
            break
    return result


async def look_up(ctx: RequestContext, lookup: Lookup) -> LookupResult:
    headers = ctx.headers.copy()
    for name in ctx.headers:
        if name.lower().startswith(_WRITE_ONLY):
            headers.popall(name, None)
    headers["Cache-Control"] = "no-cache"
    path, _, query = lookup.target.partition("?")
    target, query = ctx.target, lookup_query(query, ctx.query)
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            location = target.locate(f"/{path.removeprefix('/')}", query)
            with await ctx.client.send(target, "GET", location, headers, b"") as reply:
                await reply.read_head()
                start = await reply.start(CLASSIFIED_BYTES)
                return await asyncio.to_thread(lambda: read_lookup(lookup, _decoded(reply, start)))
    except (UpstreamFailed, TimeoutError):
        return "unknown"


async def _start_of(ctx: RequestContext, reply: UpstreamReply, writes: bool) -> bytes:
    """Enough to classify by, without holding up what is meant to arrive bit by bit."""
    if reply.status >= 300 or "Content-Length" in reply.headers:
        # A write's outcome is recorded from this much, so that doesn't wait for memory.
        return await reply.start(CLASSIFIED_BYTES, None if writes else ctx.reserve_reply_memory)
    if reply.media_type == "text/event-stream":
        return b""
    if writes:
        return await reply.start(CLASSIFIED_BYTES)
    start = bytearray()
    with suppress(TimeoutError):
        async with asyncio.timeout(FEED_SECONDS):
            while len(start) <= CLASSIFIED_BYTES and not reply.ended:
                start += await reply.chunk()
                if len(start) > SMALL:
                    await ctx.reserve_reply_memory(len(start))
    return bytes(start)


def _classified(
    ctx: RequestContext, request: HttpRequest, reply: UpstreamReply, start: bytes
) -> SendResult:
    read = _decoded(reply, start)
    outcome = classify_http(request, read, ctx.target.contract, ctx.guard.clock())
    return SendResult(outcome, reply, start, read.body, read.whole)


def _decoded(reply: UpstreamReply, start: bytes) -> HttpReply:
    body, whole = decode_start(start, reply.coding, CLASSIFIED_BYTES)
    return HttpReply(reply.status, flatten_headers(reply.headers), body, whole and reply.ended)
