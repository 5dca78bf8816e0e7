"""A request to an HTTP tool: admitted by the guard, sent, classified, and answered."""

import asyncio
import json
from contextlib import closing, suppress
from functools import partial
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from proxy.core.errors import BadInput
from proxy.core.json import parse_exact
from proxy.core.problems import MEDIA_TYPE, URN, mayday_headers
from proxy.core.recoveries import OutcomeReport
from proxy.core.routes import lookup_for
from proxy.core.tools.late_answers import StoredResponse
from proxy.guard import ToolReservation
from proxy.server.delivery import confirm, deliver_whole
from proxy.server.headers import drop_body_headers, flatten_headers
from proxy.server.http_sending import SendResult, look_up, send_once, send_read
from proxy.server.refusals import render, unanswered
from proxy.server.request_context import RequestContext
from proxy.server.uploads import Upload
from proxy.server.upstream import UpstreamFailed, UpstreamReply
from proxy.wire.http import read_request


async def handle_http_tool(ctx: RequestContext) -> web.StreamResponse:
    with closing(Upload(ctx)) as upload:
        body, target = await upload.take(), ctx.target
        call, request = read_request(
            target.name,
            target.contract,
            method=ctx.method,
            url=target.url(ctx.raw_path),
            prefix=target.prefix,
            rest=ctx.path,
            query=ctx.query,
            headers=flatten_headers(ctx.headers),
            body=body,
            name_header=target.upstream.name_header,
        )
        declared = lookup_for(ctx.target.contract, request) if call.has_lookup else None
        lookup = partial(look_up, ctx, declared) if declared else None
        async with await ctx.guard.reserve_tool(ctx.caller, call, lookup) as reservation:
            if answer := reservation.late_answer:
                return await _deliver(ctx, reservation, _replayed(reservation, answer))
            request.writes = reservation.is_write
            if request.writes or reservation.rules.mode == "shadow":
                result = await send_once(ctx, request, upload)
            else:
                result = await send_read(ctx, request, upload, reservation.rules.wait)
            with closing(result):
                return await _finish(ctx, reservation, result)


async def _finish(
    ctx: RequestContext, reservation: ToolReservation, result: SendResult
) -> web.StreamResponse:
    reply = result.reply
    report = await reservation.finish(result.outcome, result.decoded.decode(errors="replace"))
    if isinstance(reply, UpstreamFailed):
        return await _deliver(ctx, reservation, render(unanswered(reply, report, "request")))
    fields = mayday_headers(report.run_id, report.route, report.signal_id)
    if report.route != "ok":  # it may quote the upstream, so it is made fit for a header
        fields["Mayday-Next-Step"] = report.next_step[:1000].encode("unicode_escape").decode()
    if not reply.ended:
        return await _stream(ctx, reservation, reply, fields, result)
    body = result.start
    if report.route != "ok" and _takes_advice(ctx, result, reply):
        body = _advice(result, reply, report)
        fields["Content-Type"] = MEDIA_TYPE
        drop_body_headers(reply.headers)
    return await _deliver(ctx, reservation, ctx.answer(reply, body, fields))


async def _deliver(
    ctx: RequestContext, reservation: ToolReservation, response: web.Response
) -> web.Response:
    if reservation.is_write:  # the fields are taken before those of this connection are added
        fields = response.headers.items()
        headers = [(str(name), value.encode(errors="ignore").decode()) for name, value in fields]
        body = response.body if isinstance(response.body, bytes) else b""
        reservation.keep_answer(StoredResponse(response.status, headers, body))
    await deliver_whole(ctx, response, [reservation])
    return response


async def _stream(
    ctx: RequestContext,
    reservation: ToolReservation,
    reply: UpstreamReply,
    fields: dict[str, str],
    result: SendResult,
) -> web.StreamResponse:
    """Too long to keep for a repeat: a write whose answer doesn't all arrive stays unknown."""
    writes = reservation.is_write
    response = await ctx.relay(
        reply, fields, result.take_start(), outlast=writes, keeps_start=False
    )
    reservation.keep_answer(None)
    if not writes or confirm(ctx, [reservation]):
        return response
    with suppress(UpstreamFailed, TimeoutError):  # to hang up might cancel the write
        async with asyncio.timeout(ctx.target.silence):
            while await reply.chunk():
                pass
    return response


def _replayed(reservation: ToolReservation, answer: StoredResponse) -> web.Response:
    headers = CIMultiDict(answer.headers)
    headers.popall("Mayday-Signal", None)
    headers.update(reservation.headers(None))
    return web.Response(status=answer.status, headers=headers, body=answer.body)


def _takes_advice(ctx: RequestContext, result: SendResult, reply: UpstreamReply) -> bool:
    if ctx.target.upstream.advice != "body" or not result.whole:
        return False
    fixed = ctx.method == "HEAD" or "no-transform" in reply.headers.get("Cache-Control", "")
    return not fixed and (reply.status >= 400 or result.outcome.failure)


def _advice(result: SendResult, reply: UpstreamReply, report: OutcomeReport) -> bytes:
    body: Any
    try:
        body = parse_exact(result.decoded)
    except BadInput:
        body = result.decoded.decode(errors="replace")
    document = {
        "type": f"{URN}tool-failed",
        "title": "Tool failed",
        "status": reply.status,
        "detail": result.outcome.why,
        "route": report.route,
        "run_id": report.run_id,
        "signal_id": report.signal_id,
        "next_step": report.next_step,
        "fields": result.outcome.fields,
        "recovery": report.recovery,
        "upstream_body": body,
    }
    return json.dumps(document).encode()
