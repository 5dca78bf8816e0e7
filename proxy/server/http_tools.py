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
from proxy.core.problems import MEDIA_TYPE, URN
from proxy.core.routes import idempotency_key, lookup_for
from proxy.guard.tools.attempts import Answer, Attempt, Report
from proxy.guard.tools.tool_calls import ToolCall
from proxy.server.delivery import confirm, deliver_whole
from proxy.server.fields import OF_THE_BODY, joined
from proxy.server.http_sending import Result, look_up, send_once, send_read
from proxy.server.incoming import Incoming
from proxy.server.refusals import render, unanswered
from proxy.server.uploads import Upload
from proxy.server.upstream import Reply, UpstreamFailed
from proxy.wire.http import ToolRequest, plain_path, read_request
from proxy.wire.http_bodies import Body


async def handle_http_tool(incoming: Incoming) -> web.StreamResponse:
    with closing(Upload(incoming)) as upload:
        request = _read(incoming, await upload.take())
        attempt = _attempt(incoming, request)
        async with await ToolCall.begin(incoming.guard, incoming.caller, attempt) as call:
            if call.late_answer:
                return await _deliver(incoming, call, _replayed(call, call.late_answer))
            request.http.writes = call.effect == "write"
            if request.http.writes or call.rules.mode == "shadow":
                result = await send_once(incoming, request.http, upload)
            else:
                result = await send_read(incoming, request.http, upload, call.rules.wait)
            with closing(result):
                return await _finish(incoming, call, result)


def _read(incoming: Incoming, body: Body) -> ToolRequest:
    target = incoming.target
    return read_request(
        target.name,
        target.contract,
        method=incoming.method,
        url=target.url(incoming.raw_path),
        prefix=target.prefix,
        rest=incoming.path,
        query=incoming.query,
        headers=joined(incoming.headers),
        body=body,
    )


def _attempt(incoming: Incoming, request: ToolRequest) -> Attempt:
    contract = incoming.target.contract
    lookup = lookup_for(contract, request.http)
    return Attempt(
        use=request.use,
        upstream=incoming.target.name,
        tool=request.group,
        identity=request.identity,
        former_identity=request.former_identity,
        path=plain_path(request.http.path),
        credentials=request.credentials,
        idempotency_key=idempotency_key(contract, request.http),
        lookup=partial(look_up, incoming, lookup) if lookup else None,
    )


async def _finish(incoming: Incoming, call: ToolCall, result: Result) -> web.StreamResponse:
    reply = result.reply
    report = await call.finish(result.verdict, result.decoded.decode(errors="replace"))
    if isinstance(reply, UpstreamFailed):
        return await _deliver(incoming, call, render(unanswered(reply, report, "request")))
    fields = _fields(report)
    if not reply.ended:
        return await _stream(incoming, call, reply, fields, result.start)
    body = result.start
    if _wants_advice(incoming, result, reply, report):
        body = _advice(result, reply, report)
        fields["Content-Type"] = MEDIA_TYPE
        for name in OF_THE_BODY:
            reply.headers.popall(name, None)
    return await _deliver(incoming, call, incoming.answer(reply, body, fields))


async def _deliver(incoming: Incoming, call: ToolCall, response: web.Response) -> web.Response:
    if call.effect == "write":  # the fields are taken before those of this connection are added
        headers = [(str(name), _storable(value)) for name, value in response.headers.items()]
        body = response.body if isinstance(response.body, bytes) else b""
        call.undelivered(Answer(response.status, headers, body))
    await deliver_whole(incoming, response, [call])
    return response


async def _stream(
    incoming: Incoming, call: ToolCall, reply: Reply, fields: dict[str, str], start: bytes
) -> web.StreamResponse:
    """Too long to keep for a repeat: a write whose answer doesn't all arrive stays unknown."""
    writes = call.effect == "write"
    response = await incoming.relay(reply, fields, start, outlast=writes)
    call.undelivered(None)
    if not writes or confirm(incoming, [call]):
        return response
    with suppress(UpstreamFailed, TimeoutError):  # to hang up might cancel the write
        async with asyncio.timeout(incoming.target.silence):
            while await reply.chunk():
                pass
    return response


def _storable(value: str) -> str:
    return value.encode(errors="ignore").decode()


def _replayed(call: ToolCall, answer: Answer) -> web.Response:
    headers = CIMultiDict(answer.headers)
    headers.popall("Mayday-Signal", None)
    headers.update({"Mayday-Run": call.run_id, "Mayday-Replayed": "true"})
    if call.signal_id:
        headers["Mayday-Signal"] = call.signal_id
    return web.Response(status=answer.status, headers=headers, body=answer.body)


def _fields(report: Report) -> dict[str, str]:
    fields = {"Mayday-Run": report.run_id, "Mayday-Route": report.route}
    if report.signal_id:
        fields["Mayday-Signal"] = report.signal_id
    if report.route != "ok":  # it may quote the upstream, so it is made fit for a header
        fields["Mayday-Next-Step"] = report.next_step[:1000].encode("unicode_escape").decode()
    return fields


def _wants_advice(incoming: Incoming, result: Result, reply: Reply, report: Report) -> bool:
    if incoming.target.upstream.advice != "body" or report.route == "ok" or not result.whole:
        return False
    fixed = incoming.method == "HEAD" or "no-transform" in reply.headers.get("Cache-Control", "")
    return not fixed and (reply.status >= 400 or result.verdict.failure)


def _advice(result: Result, reply: Reply, report: Report) -> bytes:
    body: Any
    try:
        body = parse_exact(result.decoded)
    except BadInput:
        body = result.decoded.decode(errors="replace")
    document = {
        "type": f"{URN}tool-failed",
        "title": "Tool failed",
        "status": reply.status,
        "detail": result.verdict.why,
        "route": report.route,
        "run_id": report.run_id,
        "signal_id": report.signal_id,
        "next_step": report.next_step,
        "fields": result.verdict.fields,
        "recovery": report.recovery,
        "upstream_body": body,
    }
    return json.dumps(document).encode()
