"""A request to an MCP server. Calls are judged, lists are read, the rest passes until `close`."""

import asyncio
from contextlib import closing
from typing import Any

from aiohttp import web

from proxy.core.errors import BadInput, TooLarge
from proxy.core.problems import Refusal, mayday_headers
from proxy.core.routes import HttpReply, HttpRequest, classify_http
from proxy.core.run import SHARED
from proxy.server.agent_input import cancel_on_hang_up
from proxy.server.delivery import deliver_whole
from proxy.server.headers import BODY_HEADERS, flatten_headers
from proxy.server.http_sending import CLASSIFIED_BYTES, SendResult, send_once, send_read
from proxy.server.mcp_exchange import McpExchange, UnreadableReply
from proxy.server.mcp_replies import invalid, json_reply
from proxy.server.mcp_stream import EventRelay
from proxy.server.request_context import RequestContext, when_done
from proxy.server.uploads import INLINE_BYTES, Upload
from proxy.server.upstream import UpstreamFailed, UpstreamReply
from proxy.wire import mcp
from proxy.wire.codings import decode, decode_start
from proxy.wire.json_access import dump

_EVENTS = "text/event-stream"


async def handle_mcp(ctx: RequestContext) -> web.StreamResponse:
    body = await ctx.body()
    if ctx.method != "POST" and not body:
        _check_method(ctx)
        is_ending = ctx.method == "DELETE" or McpExchange.resumed_by(ctx) is not None
        fields = await ctx.guard.admit_mcp_message(
            ctx.caller, ctx.target.name, even_closed=is_ending
        )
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
            fields = await ctx.guard.admit_mcp_message(
                ctx.caller, ctx.target.name, even_closed=is_ending
            )
        except Refusal as refusal:
            closed = refusal.with_traceback(None)
    if not (closed or methods & {"tools/call", "tools/list"}):
        return await _pass(ctx, body, fields, posted)
    exchange = McpExchange(ctx, closed)
    try:
        onward = [message for message in posted.messages if await exchange.admit(message)]
        if closed and not (onward or exchange.answers):
            raise closed  # a notification has no answer but the status
        if not onward:
            return await _answer_locally(ctx, exchange, posted)
        if len(onward) < len(posted.messages):
            body = dump(onward)
            for name in BODY_HEADERS:
                ctx.headers.popall(name, None)
        return await _forward(ctx, exchange, posted, body, fields)
    finally:
        await exchange.end()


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
    result = await cancel_on_hang_up(ctx, send_once(ctx, request, Upload.of(ctx, body)))
    if isinstance(reply := result.reply, UpstreamFailed):
        raise reply
    reply.headers.update(fields | _route_field(result))
    listens = posted and "subscriptions/listen" in posted.methods
    endless = listens or ctx.method == "GET"
    with reply, when_done([ctx.draining] if endless else [], reply.close):
        resumed = McpExchange.resumed_by(ctx)
        if resumed and _is_stream(reply):
            return await EventRelay(ctx, reply, resumed).run(result.start)
        return await ctx.relay(reply, {}, result.start)


def _route_field(result: SendResult) -> dict[str, str]:
    """In MCP a 202 means that all is done, and not that work goes on."""
    return {"Mayday-Route": result.outcome.route if result.outcome.failure else "ok"}


async def _forward(
    ctx: RequestContext,
    exchange: McpExchange,
    posted: mcp.PostBody,
    body: bytes,
    fields: dict[str, str],
) -> web.StreamResponse:
    with closing(await _send(ctx, exchange, posted, body)) as result:
        reply = result.reply
        try:
            if isinstance(reply, UpstreamFailed):
                raise reply
            reply.headers.update(fields if exchange.calls else fields | _route_field(result))
            if _is_stream(reply):
                return await EventRelay(ctx, reply, exchange).run(result.start)
            body = await _whole_body(ctx, reply, result.start)
            return await _answer_whole(ctx, exchange, posted, reply, body)
        except UpstreamFailed as failure:
            if not (exchange.unanswered or exchange.answers):
                raise
            failure.__traceback__ = None  # or a cycle through this frame would keep the body
            exchange.answers += await exchange.fail(failure)
            return await _answer_locally(ctx, exchange, posted, str(failure))


async def _send(
    ctx: RequestContext, exchange: McpExchange, posted: mcp.PostBody, body: bytes
) -> SendResult:
    request = _as_http(ctx, posted, writes=exchange.awaits_write)
    upload, calls = Upload.of(ctx, body), exchange.unanswered
    if request.writes:
        return await send_once(ctx, request, upload)
    if calls and not posted.is_batch and calls[0].reservation.rules.mode == "enforce":
        return await cancel_on_hang_up(
            ctx, send_read(ctx, request, upload, calls[0].reservation.rules.wait)
        )
    return await cancel_on_hang_up(ctx, send_once(ctx, request, upload))


async def _answer_whole(
    ctx: RequestContext,
    exchange: McpExchange,
    posted: mcp.PostBody,
    reply: UpstreamReply,
    body: bytes,
) -> web.StreamResponse:
    document, changed = None, False
    if reply.status == 200:
        document = await _document(ctx, exchange, reply, body)
        changed = (await exchange.record_response(document))[1]
    if reply.status >= 300 or mcp.is_general_error(document):
        await _route_by_http(ctx, exchange, posted, reply, body)
    if reply.status < 300 and (exchange.answers or exchange.unanswered):
        cause = BadInput("It has no JSON-RPC response to the call.")
        failure = UnreadableReply(ctx, cause, "http_response_incomplete")
        exchange.answers += await exchange.fail(failure)
        exchange.answers += mcp.responses_in(document) if posted.is_batch else []
        return await _answer_locally(ctx, exchange, posted)
    if changed:
        body = dump(document)
        for name in BODY_HEADERS:
            reply.headers.popall(name, None)
    response = ctx.answer(reply, body, exchange.fields())
    # An HTTP error stands for the whole batch, so a late answer in it is kept for another try.
    return await _deliver(ctx, exchange, response, whole=not exchange.answers)


async def _route_by_http(
    ctx: RequestContext,
    exchange: McpExchange,
    posted: mcp.PostBody,
    reply: UpstreamReply,
    body: bytes,
) -> None:
    """The request failed as a whole, so the reply speaks for each of its calls."""
    start, whole = decode_start(body, reply.coding, CLASSIFIED_BYTES)
    for call in exchange.unanswered:
        outcome = classify_http(
            _as_http(ctx, posted, writes=call.writes),
            HttpReply(reply.status, flatten_headers(reply.headers), start, whole),
            ctx.target.contract,
            ctx.guard.clock(),
        )
        await call.ended_by(outcome, outcome.message or start.decode(errors="replace"))


async def _answer_locally(
    ctx: RequestContext, exchange: McpExchange, posted: mcp.PostBody, cause: str = "No answer came."
) -> web.Response:
    answered = {mcp.id_of(answer) for answer in exchange.answers}
    others = [
        mcp.error(message["id"], mcp.INTERNAL_ERROR, f"Mayday: {cause}")
        for message in posted.messages
        if mcp.is_request(message) and message["id"] not in answered
    ]
    document: Any = exchange.answers + others if posted.is_batch else exchange.answers[0]
    return await _deliver(ctx, exchange, json_reply(document, exchange.fields()))


async def _deliver(
    ctx: RequestContext, exchange: McpExchange, response: web.Response, *, whole: bool = True
) -> web.Response:
    calls = exchange.calls.values()
    if await deliver_whole(ctx, response, [one.reservation for one in calls if whole]):
        for one in calls:
            await one.close()
    return response


async def _whole_body(ctx: RequestContext, reply: UpstreamReply, start: bytes) -> bytes:
    limit = ctx.policy.limits.body_bytes
    body = start + await reply.start(limit - len(start))
    if len(body) > limit:
        raise UnreadableReply(ctx, TooLarge(f"The body is over the limit of {limit:,} bytes."))
    return body


async def _document(
    ctx: RequestContext, exchange: McpExchange, reply: UpstreamReply, body: bytes
) -> Any:
    limit = ctx.policy.limits.decompressed_bytes
    try:
        if reply.coding:
            body = await asyncio.to_thread(decode, body, reply.coding, limit)
        return exchange.read(body)
    except BadInput as error:
        raise UnreadableReply(ctx, error) from None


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
    return reply.status == 200 and reply.media_type == _EVENTS
