"""A request to an MCP server. Calls are judged, lists are read, the rest passes until `close`."""

import asyncio
from contextlib import closing
from functools import partial
from typing import Any

from aiohttp import web

from proxy.core.errors import BadInput, TooLarge
from proxy.core.problems import Refusal, mayday_headers
from proxy.core.routes import HttpReply, HttpRequest, classify_http
from proxy.core.run import SHARED
from proxy.server.delivery import deliver_whole
from proxy.server.headers import drop_body_headers, flatten_headers
from proxy.server.http_sending import CLASSIFIED_BYTES, SendResult, send_once, send_read
from proxy.server.mcp_exchange import McpExchange, UnreadableReply
from proxy.server.mcp_replies import invalid, json_reply
from proxy.server.mcp_stream import EventRelay
from proxy.server.request_context import RequestContext, WhenDone
from proxy.server.uploads import INLINE_BYTES, Upload
from proxy.server.upstream import UpstreamFailed, UpstreamReply
from proxy.wire import mcp
from proxy.wire.codings import decode_start
from proxy.wire.json_access import dump


async def handle_mcp(ctx: RequestContext) -> web.StreamResponse:
    body = await ctx.body()
    admit = partial(ctx.guard.admit_mcp_message, ctx.caller, ctx.target.name)
    if ctx.method != "POST" and not body:
        _check_method(ctx)
        is_ending = ctx.method == "DELETE" or McpExchange.resumed_by(ctx) is not None
        fields = await admit(even_closed=is_ending)
        return await _pass(ctx, body, fields, None)
    try:
        await ctx.reserve_parse_memory(content := await ctx.content())
        if len(content) > INLINE_BYTES:
            posted = await asyncio.to_thread(mcp.read_post, content)
        else:
            posted = mcp.read_post(content)
    except mcp.InvalidMessage as fault:
        return invalid(fault)
    methods = posted.methods
    fields, closed = mayday_headers(ctx.caller.run or SHARED), None
    if methods != {"tools/call"}:
        try:
            is_ending = all(map(mcp.is_ending, posted.messages))
            fields = await admit(even_closed=is_ending)
        except Refusal as refusal:
            closed = refusal.with_traceback(None)
    if not (closed or methods & {"tools/call", "tools/list"}):
        return await _pass(ctx, body, fields, posted)
    return await _PostHandler(ctx, posted, closed).answer(body, fields)


def _check_method(ctx: RequestContext) -> None:
    """What else is below the server's url might take such a request for a write."""
    ends_session = ctx.method == "DELETE" and "Mcp-Session-Id" in ctx.headers
    if ctx.path and not ends_session and ctx.method not in ("GET", "HEAD", "OPTIONS"):
        detail = f"{ctx.method} is no part of MCP. Give other APIs an upstream of kind http."
        raise Refusal("method-not-allowed", detail)


async def _pass(
    ctx: RequestContext, body: bytes, fields: dict[str, str], posted: mcp.PostBody | None
) -> web.StreamResponse:
    request = _as_http(ctx, posted, writes=False)
    result = await send_once(ctx, request, Upload.of(ctx, body))
    if isinstance(reply := result.reply, UpstreamFailed):
        raise reply
    reply.headers.update(fields | _route_field(result))
    listens = posted and "subscriptions/listen" in posted.methods
    endless = listens or ctx.method == "GET"
    with reply, WhenDone([ctx.draining] if endless else [], reply.close):
        resumed = McpExchange.resumed_by(ctx)
        if resumed and _is_stream(reply):
            return await EventRelay(ctx, reply, resumed).run(result.start)
        return await ctx.relay(reply, {}, result.take_start(), keeps_start=False)


def _route_field(result: SendResult) -> dict[str, str]:
    """In MCP a 202 means that all is done, and not that work goes on."""
    return {"Mayday-Route": result.outcome.route if result.outcome.failure else "ok"}


class _PostHandler:
    """A POST that has a call or a list in it, or that is for a run which has been `closed`."""

    def __init__(self, ctx: RequestContext, posted: mcp.PostBody, closed: Refusal | None) -> None:
        self._ctx, self._posted, self._closed = ctx, posted, closed
        self._exchange = McpExchange(ctx, closed)

    async def answer(self, body: bytes, fields: dict[str, str]) -> web.StreamResponse:
        exchange, messages = self._exchange, self._posted.messages
        try:
            onward = [message for message in messages if await exchange.admit(message)]
            if self._closed and not (onward or exchange.answers):
                raise self._closed  # a notification has no answer but the status
            if not onward:
                return await self._answer_locally()
            if len(onward) < len(messages):
                body = dump(onward)
                drop_body_headers(self._ctx.headers)
            with closing(await self._send(body)) as result:
                return await self._relay(result, fields)
        finally:
            await exchange.end()

    async def _send(self, body: bytes) -> SendResult:
        ctx, calls = self._ctx, self._exchange.unanswered
        request = _as_http(ctx, self._posted, writes=self._exchange.awaits_write)
        upload = Upload.of(ctx, body)
        is_one_read = calls and not (request.writes or self._posted.is_batch)
        if is_one_read and (rules := calls[0].reservation.rules).mode == "enforce":
            return await send_read(ctx, request, upload, rules.wait)
        return await send_once(ctx, request, upload)

    async def _relay(self, result: SendResult, fields: dict[str, str]) -> web.StreamResponse:
        ctx, exchange, reply = self._ctx, self._exchange, result.reply
        try:
            if isinstance(reply, UpstreamFailed):
                raise reply
            reply.headers.update(fields if exchange.calls else fields | _route_field(result))
            if _is_stream(reply):
                return await EventRelay(ctx, reply, exchange).run(result.start)
            limit = ctx.policy.limits.body_bytes
            rest = limit - len(result.start)
            body = result.start + await reply.start(rest, self._reserve_memory)
            if len(body) > limit:
                cause = TooLarge(f"The body is over the limit of {limit:,} bytes.")
                raise UnreadableReply(ctx, cause)
            return await self._answer_whole(reply, body)
        except UpstreamFailed as failure:
            if not (exchange.unanswered or exchange.answers):
                raise
            failure.__traceback__ = None  # or a cycle through this frame would keep the body
            exchange.answers += await exchange.fail(failure)
            return await self._answer_locally(str(failure))

    async def _answer_whole(self, reply: UpstreamReply, body: bytes) -> web.StreamResponse:
        exchange, document, changed = self._exchange, None, False
        if reply.status == 200:
            document = await self._parse(body, reply.coding)
            changed = (await exchange.record_response(document))[1]
        if reply.status >= 300 or mcp.is_general_error(document):
            await self._route_by_http(reply, body)
        if reply.status < 300 and (exchange.answers or exchange.unanswered):
            cause = BadInput("It has no JSON-RPC response to the call.")
            failure = UnreadableReply(self._ctx, cause, "http_response_incomplete")
            exchange.answers += await exchange.fail(failure)
            exchange.answers += mcp.responses_in(document) if self._posted.is_batch else []
            return await self._answer_locally()
        if changed:
            body = dump(document)
            drop_body_headers(reply.headers)
        response = self._ctx.answer(reply, body, exchange.fields())
        # An HTTP error stands for the whole batch, so a late answer in it is kept for another try.
        return await self._deliver(response, whole=not exchange.answers)

    async def _parse(self, body: bytes, coding: str) -> Any:
        try:
            if coding:
                body = await self._ctx.decode_reply(body, coding, self._reserve_memory)
            return self._exchange.read(body)
        except BadInput as error:
            raise UnreadableReply(self._ctx, error) from None

    async def _reserve_memory(self, size: int) -> None:
        await self._exchange.reserve_memory(self._ctx, size)

    async def _route_by_http(self, reply: UpstreamReply, body: bytes) -> None:
        """The request failed as a whole, so the reply speaks for each of its calls."""
        ctx, (start, whole) = self._ctx, decode_start(body, reply.coding, CLASSIFIED_BYTES)
        read = HttpReply(reply.status, flatten_headers(reply.headers), start, whole)
        for call in self._exchange.unanswered:
            request = _as_http(ctx, self._posted, writes=call.writes)
            outcome = classify_http(request, read, ctx.target.contract, ctx.guard.clock())
            await call.ended_by(outcome, outcome.message or start.decode(errors="replace"))

    async def _answer_locally(self, cause: str = "No answer came.") -> web.Response:
        answers = self._exchange.answers
        answered = {mcp.id_of(answer) for answer in answers}
        others = [
            mcp.error(message["id"], mcp.INTERNAL_ERROR, f"Mayday: {cause}")
            for message in self._posted.messages
            if mcp.is_request(message) and message["id"] not in answered
        ]
        document: Any = answers + others if self._posted.is_batch else answers[0]
        return await self._deliver(json_reply(document, self._exchange.fields()))

    async def _deliver(self, response: web.Response, *, whole: bool = True) -> web.Response:
        calls = self._exchange.calls.values()
        if await deliver_whole(self._ctx, response, [one.reservation for one in calls if whole]):
            for one in calls:
                await one.close()
        return response


def _as_http(ctx: RequestContext, posted: mcp.PostBody | None, *, writes: bool) -> HttpRequest:
    return HttpRequest(
        "POST",
        path=ctx.target.prefix + ctx.path,
        rest=ctx.path,
        headers=flatten_headers(ctx.headers),
        document=posted and (posted.messages if posted.is_batch else posted.messages[0]),
        writes=writes,
    )


def _is_stream(reply: UpstreamReply) -> bool:
    return reply.status == 200 and reply.media_type == "text/event-stream"
