"""What an agent gets when a model upstream fails, or gives what Mayday can't judge."""

import time

from aiohttp import web

from proxy.config.vendors import contract_named
from proxy.core.globs import first_match
from proxy.core.hashing import digest
from proxy.core.problems import Refusal
from proxy.core.routes import (
    HttpReply,
    HttpRequest,
    Outcome,
    Route,
    classify_http,
    classify_transport,
)
from proxy.guard import ModelReservation
from proxy.server.headers import flatten_headers
from proxy.server.request_context import RequestContext
from proxy.server.upstream import UpstreamFailed, UpstreamReply
from proxy.wire.codings import decode_start
from proxy.wire.format import Format
from proxy.wire.http import credentials_of
from proxy.wire.http_bodies import pairs_in

_ERROR_READ = 64 * 1024
_JSON = "application/json"


def may_be_unjudged(ctx: RequestContext, reservation: ModelReservation) -> bool:
    """Once the turn is admitted its rules are its run's, whatever workflow the request names."""
    path = ctx.path or "/"
    names = (path, path[1:], f"{ctx.method} {path}")
    is_shadow = reservation.rules.mode == "shadow"
    return is_shadow or first_match(ctx.target.upstream.allow_unjudged, names) is not None


def unjudged(
    ctx: RequestContext, cause: str, run_id: str | None = None, status: int | None = None
) -> Refusal:
    key = f"upstreams.{ctx.target.name}.allow_unjudged"
    detail = f"{cause} To let it pass unjudged, list its path under `{key}` in the policy."
    return Refusal("unjudged", detail, run_id=run_id or ctx.caller.run, status=status)


async def note_error(
    ctx: RequestContext,
    format: Format | None,
    reservation: ModelReservation,
    reply: UpstreamReply,
    recorded: bool = True,
) -> tuple[Outcome, bytes]:
    """The verdict on a provider's error, and the start of its body as it came."""
    start = await reply.start(_ERROR_READ)
    body, whole = decode_start(start, reply.coding, _ERROR_READ)
    answer = HttpReply(reply.status, flatten_headers(reply.headers), body, whole and reply.ended)
    outcome = _classify(ctx, format, answer)
    if recorded:
        outcome.route = await _record(ctx, reservation, outcome, body, free=True)
    return outcome, start


async def note_error_inside(
    ctx: RequestContext, format: Format, reservation: ModelReservation, error: bytes
) -> Route:
    """A reply that began as a success, and then reported `error`, a JSON document."""
    if ctx.method == "GET":  # a stored reply that failed was fetched well enough
        return "ok"
    outcome = _classify(ctx, format, HttpReply(200, {"content-type": _JSON}, error))
    if outcome.route == "ok":  # it failed, but in no words that the contract knows
        outcome = classify_transport("http_response_incomplete", writes=False)
    return await _record(ctx, reservation, outcome, error[:_ERROR_READ], free=False)


def _classify(ctx: RequestContext, format: Format | None, answer: HttpReply) -> Outcome:
    target = ctx.target
    # A gateway on a host of its own usually passes its provider's errors on.
    vendor = (format or Format).vendor
    request = HttpRequest(
        ctx.method,
        target.upstream.url,
        target.prefix + ctx.path,
        ctx.path,
        writes=False,
    )
    contract = target.contract or contract_named(vendor, {})
    return classify_http(request, answer, contract, time.time())


def destination(ctx: RequestContext) -> str:
    return digest(ctx.path, ctx.query)


def credentials_in(ctx: RequestContext) -> str:
    headers = flatten_headers(ctx.headers)
    headers.pop("cookie", None)  # a load balancer's may change with every reply
    return credentials_of(headers, pairs_in(ctx.query))


async def _record(
    ctx: RequestContext, reservation: ModelReservation, outcome: Outcome, body: bytes, *, free: bool
) -> Route:
    text = body.decode(errors="replace")
    report = await reservation.record_error(outcome, text, credentials_in(ctx), free=free)
    return report.route


async def answer_error(
    ctx: RequestContext,
    format: Format | None,
    reservation: ModelReservation,
    reply: UpstreamReply,
    recorded: bool = True,
) -> web.StreamResponse:
    outcome, start = await note_error(ctx, format, reservation, reply, recorded)
    return await ctx.relay(reply, reservation.headers(outcome.route), start)


async def no_reply(
    ctx: RequestContext, reservation: ModelReservation, failure: UpstreamFailed
) -> Refusal | ConnectionError:
    """What to raise. If the agent has left, the call was given up and the upstream didn't fail."""
    if ctx.gone:
        reservation.abandon(was_sent=failure.may_have_left)
        return ConnectionResetError()
    outcome = classify_transport(failure.error, writes=False)
    report = await reservation.record_error(outcome, "", "", free=not failure.may_have_left)
    return Refusal(
        "upstream-failed",
        str(failure),
        run_id=reservation.run_id,
        signal_id=report.signal_id,
        route=report.route,
        recovery=report.recovery,
        status=failure.status,
        proxy_error=failure.error,
    )
