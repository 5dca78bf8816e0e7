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
from proxy.server.fields import joined
from proxy.server.incoming import Incoming
from proxy.server.upstream import Reply, UpstreamFailed
from proxy.wire.codings import decode_start
from proxy.wire.format import Format
from proxy.wire.http import credentials_of
from proxy.wire.http_bodies import pairs_in

_ERROR_READ = 64 * 1024
_JSON = "application/json"


def may_be_unjudged(incoming: Incoming, reservation: ModelReservation) -> bool:
    """Once the turn is admitted its rules are its run's, whatever workflow the request names."""
    path = incoming.path or "/"
    names = (path, path[1:], f"{incoming.method} {path}")
    is_shadow = reservation.rules.mode == "shadow"
    return is_shadow or first_match(incoming.target.upstream.allow_unjudged, names) is not None


def unjudged(
    incoming: Incoming, cause: str, run_id: str | None = None, status: int | None = None
) -> Refusal:
    key = f"upstreams.{incoming.target.name}.allow_unjudged"
    detail = f"{cause} To let it pass unjudged, list its path under `{key}` in the policy."
    return Refusal("unjudged", detail, run_id=run_id or incoming.caller.run, status=status)


async def note_error(
    incoming: Incoming,
    format: Format | None,
    reservation: ModelReservation,
    reply: Reply,
    recorded: bool = True,
) -> tuple[Outcome, bytes]:
    """The verdict on a provider's error, and the start of its body as it came."""
    start = await reply.start(_ERROR_READ)
    body, whole = decode_start(start, reply.coding, _ERROR_READ)
    answer = HttpReply(reply.status, joined(reply.headers), body, whole and reply.ended)
    outcome = _classify(incoming, format, answer)
    if recorded:
        outcome.route = await _record(incoming, reservation, outcome, body, free=True)
    return outcome, start


async def note_error_inside(
    incoming: Incoming, format: Format, reservation: ModelReservation, error: bytes
) -> Route:
    """A reply that began as a success, and then reported `error`, a JSON document."""
    if incoming.method == "GET":  # a stored reply that failed was fetched well enough
        return "ok"
    outcome = _classify(incoming, format, HttpReply(200, {"content-type": _JSON}, error))
    if outcome.route == "ok":  # it failed, but in no words that the contract knows
        outcome = classify_transport("http_response_incomplete", writes=False)
    return await _record(incoming, reservation, outcome, error[:_ERROR_READ], free=False)


def _classify(incoming: Incoming, format: Format | None, answer: HttpReply) -> Outcome:
    target = incoming.target
    # A gateway on a host of its own usually passes its provider's errors on.
    vendor = (format or Format).vendor
    request = HttpRequest(
        incoming.method,
        target.upstream.url,
        target.prefix + incoming.path,
        incoming.path,
        writes=False,
    )
    contract = target.contract or contract_named(vendor, {})
    return classify_http(request, answer, contract, time.time())


def destination(incoming: Incoming) -> str:
    return digest(incoming.path, incoming.query, _credentials(incoming))


def _credentials(incoming: Incoming) -> str:
    headers = joined(incoming.headers)
    headers.pop("cookie", None)  # a load balancer's may change with every reply
    return credentials_of(headers, pairs_in(incoming.query))


async def _record(
    incoming: Incoming, reservation: ModelReservation, outcome: Outcome, body: bytes, *, free: bool
) -> Route:
    text = body.decode(errors="replace")
    report = await reservation.record_error(outcome, text, _credentials(incoming), free=free)
    return report.route


async def answer_error(
    incoming: Incoming,
    format: Format | None,
    reservation: ModelReservation,
    reply: Reply,
    recorded: bool = True,
) -> web.StreamResponse:
    outcome, start = await note_error(incoming, format, reservation, reply, recorded)
    return await incoming.relay(reply, reservation.headers(outcome.route), start)


async def no_reply(reservation: ModelReservation, failure: UpstreamFailed) -> Refusal:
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
