"""A request to an MCP server. Calls are judged, lists are read, the rest passes until `close`."""

import asyncio
from contextlib import closing
from typing import Any

from aiohttp import web

from proxy.core.errors import BadInput, TooLarge
from proxy.core.problems import Refusal, mayday_headers
from proxy.core.routes import HttpReply, HttpRequest, classify_http
from proxy.core.run import SHARED
from proxy.server.agent_input import unless_gone
from proxy.server.delivery import deliver_whole
from proxy.server.fields import OF_THE_BODY, joined
from proxy.server.http_sending import CLASSIFIED_BYTES, Result, send_once, send_read
from proxy.server.incoming import Incoming, when_done
from proxy.server.mcp_exchange import Exchange, Unreadable
from proxy.server.mcp_replies import invalid, json_reply
from proxy.server.mcp_stream import EventRelay
from proxy.server.uploads import INLINE_BYTES, Upload
from proxy.server.upstream import Reply, UpstreamFailed
from proxy.wire import mcp
from proxy.wire.codings import decode, decode_start
from proxy.wire.json_access import dump

_EVENTS = "text/event-stream"


async def handle_mcp(incoming: Incoming) -> web.StreamResponse:
    body = await incoming.body()
    if incoming.method != "POST" and not body:
        _check_method(incoming)
        winds_up = incoming.method == "DELETE" or Exchange.resumed_by(incoming) is not None
        fields = await incoming.guard.admit_mcp_message(
            incoming.caller, incoming.target.name, even_closed=winds_up
        )
        return await _pass(incoming, body, fields, None)
    try:
        await incoming.weigh(content := await incoming.content())
        if len(content) > INLINE_BYTES:
            posted = await asyncio.to_thread(mcp.read_post, content)
        else:
            posted = mcp.read_post(content)
    except mcp.Invalid as fault:
        return invalid(fault)
    methods = posted.methods
    fields, closed = mayday_headers(incoming.caller.run or SHARED), None
    if methods != {"tools/call"}:
        try:
            winds_up = all(map(mcp.is_ending, posted.messages))
            fields = await incoming.guard.admit_mcp_message(
                incoming.caller, incoming.target.name, even_closed=winds_up
            )
        except Refusal as refusal:
            closed = refusal.with_traceback(None)
    if not (closed or methods & {"tools/call", "tools/list"}):
        return await _pass(incoming, body, fields, posted)
    exchange = Exchange(incoming, closed)
    try:
        onward = [message for message in posted.messages if await exchange.admit(message)]
        if closed and not (onward or exchange.answers):
            raise closed  # a notification has no answer but the status
        if not onward:
            return await _answer_alone(incoming, exchange, posted)
        if len(onward) < len(posted.messages):
            body = dump(onward)
            for name in OF_THE_BODY:
                incoming.headers.popall(name, None)
        return await _forward(incoming, exchange, posted, body, fields)
    finally:
        await exchange.end()


def _check_method(incoming: Incoming) -> None:
    """What else is below the server's url might take such a request for a write."""
    ends_session = incoming.method == "DELETE" and "Mcp-Session-Id" in incoming.headers
    if incoming.path and not ends_session and incoming.method not in ("GET", "HEAD", "OPTIONS"):
        detail = f"{incoming.method} is no part of MCP. Give other APIs an upstream of kind http."
        raise Refusal("method-not-allowed", detail)


async def _pass(
    incoming: Incoming, body: bytes, fields: dict[str, str], posted: mcp.Posted | None
) -> web.StreamResponse:
    request = _as_http(incoming, posted, writes=False)
    result = await unless_gone(incoming, send_once(incoming, request, Upload.of(incoming, body)))
    if isinstance(reply := result.reply, UpstreamFailed):
        raise reply
    reply.headers.update(fields | _route_field(result))
    listens = posted and "subscriptions/listen" in posted.methods
    endless = listens or incoming.method == "GET"
    with reply, when_done([incoming.draining] if endless else [], reply.close):
        resumed = Exchange.resumed_by(incoming)
        if resumed and _is_stream(reply):
            return await EventRelay(incoming, reply, resumed).run(result.start)
        return await incoming.relay(reply, {}, result.start)


def _route_field(result: Result) -> dict[str, str]:
    """In MCP a 202 means that all is done, and not that work goes on."""
    return {"Mayday-Route": result.outcome.route if result.outcome.failure else "ok"}


async def _forward(
    incoming: Incoming, exchange: Exchange, posted: mcp.Posted, body: bytes, fields: dict[str, str]
) -> web.StreamResponse:
    with closing(await _send(incoming, exchange, posted, body)) as result:
        reply = result.reply
        try:
            if isinstance(reply, UpstreamFailed):
                raise reply
            reply.headers.update(fields if exchange.calls else fields | _route_field(result))
            if _is_stream(reply):
                return await EventRelay(incoming, reply, exchange).run(result.start)
            body = await _whole_body(incoming, reply, result.start)
            return await _answer_whole(incoming, exchange, posted, reply, body)
        except UpstreamFailed as failure:
            if not (exchange.unanswered or exchange.answers):
                raise
            failure.__traceback__ = None  # or a cycle through this frame would keep the body
            exchange.answers += await exchange.fail(failure)
            return await _answer_alone(incoming, exchange, posted, str(failure))


async def _send(incoming: Incoming, exchange: Exchange, posted: mcp.Posted, body: bytes) -> Result:
    request = _as_http(incoming, posted, writes=exchange.awaits_write)
    upload, calls = Upload.of(incoming, body), exchange.unanswered
    if request.writes:
        return await send_once(incoming, request, upload)
    if calls and not posted.is_batch and calls[0].reservation.rules.mode == "enforce":
        return await unless_gone(
            incoming, send_read(incoming, request, upload, calls[0].reservation.rules.wait)
        )
    return await unless_gone(incoming, send_once(incoming, request, upload))


async def _answer_whole(
    incoming: Incoming, exchange: Exchange, posted: mcp.Posted, reply: Reply, body: bytes
) -> web.StreamResponse:
    document, changed = None, False
    if reply.status == 200:
        document = await _document(incoming, exchange, reply, body)
        changed = (await exchange.hear(document))[1]
    if reply.status >= 300 or mcp.is_general_error(document):
        await _route_by_http(incoming, exchange, posted, reply, body)
    if reply.status < 300 and (exchange.answers or exchange.unanswered):
        cause = BadInput("It has no JSON-RPC response to the call.")
        failure = Unreadable(incoming, cause, "http_response_incomplete")
        exchange.answers += await exchange.fail(failure)
        exchange.answers += mcp.responses_in(document) if posted.is_batch else []
        return await _answer_alone(incoming, exchange, posted)
    if changed:
        body = dump(document)
        for name in OF_THE_BODY:
            reply.headers.popall(name, None)
    response = incoming.answer(reply, body, exchange.fields())
    # An HTTP error stands for the whole batch, so a late answer in it is kept for another try.
    return await _deliver(incoming, exchange, response, whole=not exchange.answers)


async def _route_by_http(
    incoming: Incoming, exchange: Exchange, posted: mcp.Posted, reply: Reply, body: bytes
) -> None:
    """The request failed as a whole, so the reply speaks for each of its calls."""
    start, whole = decode_start(body, reply.coding, CLASSIFIED_BYTES)
    for call in exchange.unanswered:
        outcome = classify_http(
            _as_http(incoming, posted, writes=call.writes),
            HttpReply(reply.status, joined(reply.headers), start, whole),
            incoming.target.contract,
            incoming.guard.clock(),
        )
        await call.ended_by(outcome, outcome.message or start.decode(errors="replace"))


async def _answer_alone(
    incoming: Incoming, exchange: Exchange, posted: mcp.Posted, cause: str = "No answer came."
) -> web.Response:
    answered = {mcp.id_of(answer) for answer in exchange.answers}
    others = [
        mcp.error(message["id"], mcp.INTERNAL_ERROR, f"Mayday: {cause}")
        for message in posted.messages
        if mcp.is_request(message) and message["id"] not in answered
    ]
    document: Any = exchange.answers + others if posted.is_batch else exchange.answers[0]
    return await _deliver(incoming, exchange, json_reply(document, exchange.fields()))


async def _deliver(
    incoming: Incoming, exchange: Exchange, response: web.Response, *, whole: bool = True
) -> web.Response:
    calls = exchange.calls.values()
    if await deliver_whole(incoming, response, [one.reservation for one in calls if whole]):
        for one in calls:
            await one.close()
    return response


async def _whole_body(incoming: Incoming, reply: Reply, start: bytes) -> bytes:
    limit = incoming.policy.limits.body_bytes
    body = start + await reply.start(limit - len(start))
    if len(body) > limit:
        raise Unreadable(incoming, TooLarge(f"The body is over the limit of {limit:,} bytes."))
    return body


async def _document(incoming: Incoming, exchange: Exchange, reply: Reply, body: bytes) -> Any:
    limit = incoming.policy.limits.decompressed_bytes
    try:
        if reply.coding:
            body = await asyncio.to_thread(decode, body, reply.coding, limit)
        return exchange.read(body)
    except BadInput as error:
        raise Unreadable(incoming, error) from None


def _as_http(incoming: Incoming, posted: mcp.Posted | None, *, writes: bool) -> HttpRequest:
    return HttpRequest(
        "POST",
        path=incoming.target.prefix + incoming.path,
        rest=incoming.path,
        headers=joined(incoming.headers),
        document=posted and (posted.messages if posted.is_batch else posted.messages[0]),
        writes=writes,
    )


def _is_stream(reply: Reply) -> bool:
    return reply.status == 200 and reply.media_type == _EVENTS
