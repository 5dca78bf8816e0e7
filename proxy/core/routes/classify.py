"""From a reply to its verdict, asking the most specific evidence first."""

import re
from typing import Any

from proxy.config.contracts import Contract
from proxy.core.routes import contracts, problems, protocols
from proxy.core.routes.details import add_details
from proxy.core.routes.exchange import Exchange, members
from proxy.core.routes.headers import by_headers
from proxy.core.routes.outcomes import UNCERTAIN, Reading, verdict_of
from proxy.core.routes.records import HttpReply, HttpRequest, Verdict
from proxy.core.routes.statuses import status_outcome, transport_outcome, was_never_sent

_DENIAL = re.compile(rb'"(?:(?:ok|success)"\s*:\s*false|error")')
_ENVELOPE = {"error", "error_description", "message", "code", "status", "request_id"}


def classify_http(
    request: HttpRequest, reply: HttpReply, contract: Contract | None, now: float
) -> Verdict:
    exchange = Exchange(request, reply, contract)
    if exchange.media_type in problems.MEDIA_TYPES:
        problems.normalise_problem(exchange)
    reading = (
        contracts.by_rules(exchange)
        or contracts.by_batches(exchange)
        or protocols.by_protocol(exchange)
        or _by_error_code(exchange)
        or problems.by_problem(exchange)
        or by_headers(exchange)
        or _by_false_success(exchange)
        or _by_status(exchange)
    )
    return add_details(_weigh_repeat(reading, exchange), exchange, now)


def classify_transport(error: str, writes: bool) -> Verdict:
    """A failure with no reply, named by its RFC 9209 token."""
    outcome = transport_outcome(error)
    unsent = was_never_sent(error)
    evidence = f"{error}, so nothing was sent" if unsent else error
    verdict = verdict_of(Reading(outcome, f"The request met {evidence}", error), writes)
    verdict.timeout = error.endswith("_timeout")
    verdict.unsent = unsent
    verdict.message = error
    return verdict


def classify_mcp(message: Any, writes: bool, contract: Contract | None, tool: str = "") -> Verdict:
    """The JSON-RPC response to a call. A contract's `request` conditions match `tool`."""
    exchange = Exchange.of_tool(tool, writes, contract)
    response = members(message)
    reading = protocols.by_rpc(exchange, response, mcp=True)
    if reading is None and "result" not in response:
        reading = Reading("uncertain", "The reply has no result", "jsonrpc:malformed")
    reading = reading or Reading("ok", "The tool reported no error", "tool_result")
    return add_details(verdict_of(reading, writes), exchange, 0)


def classify_result(
    text: str, writes: bool, contract: Contract | None, tool: str = ""
) -> Verdict | None:
    """A local tool's result. None if the contract has nothing to say of it."""
    exchange = Exchange.of_tool(tool, writes, contract, text)
    reading = protocols.by_result(exchange, flagged=False)
    return add_details(verdict_of(reading, writes), exchange, 0) if reading else None


def _by_error_code(exchange: Exchange) -> Reading | None:
    if not exchange.succeeded:
        return contracts.by_codes(exchange) if exchange.reply.status >= 300 else None
    if exchange.contract and contracts.marks_failure(exchange):
        name = exchange.contract.name
        evidence = f"The {name} contract finds an error inside the success"
        return contracts.by_codes(exchange) or Reading("failed", evidence, f"{name}:error")
    return contracts.by_codes(exchange) if exchange.media_type in problems.MEDIA_TYPES else None


def _by_false_success(exchange: Exchange) -> Reading | None:
    """A 2xx that can't be taken at its word, whatever the API."""
    request, reply = exchange.request, exchange.reply
    if not exchange.succeeded or reply.status == 206:
        return None
    accepted = request.headers.get("accept", "")
    wants_json = "json" in accepted and "*" not in accepted and "html" not in accepted
    if wants_json and exchange.media_type == "text/html" and reply.body.lstrip().startswith(b"<"):
        return Reading("inspect", "A web page came where JSON was asked for", "unexpected_page")
    if exchange.media_type == "application/json" and reply.whole and _breaks_off(reply.body):
        return Reading("uncertain", "The JSON body breaks off", "broken_json")
    # To a read, a body that denies success may be the very data that was asked for.
    if request.writes and not exchange.contract and _DENIAL.search(reply.body):
        return _by_denial(members(exchange.document), members(request.document))
    return None


def _by_denial(body: dict[str, Any], sent: dict[str, Any]) -> Reading | None:
    """A member that was sent may only have been echoed."""
    for flag in ("ok", "success"):
        if body.get(flag) is False and flag not in sent:
            return Reading("failed", f"The body says {flag}: false", f"{flag}_false")
    error = body.get("error")
    is_envelope = error and isinstance(error, str | dict) and body.keys() <= _ENVELOPE
    if is_envelope and "error" not in sent:
        return Reading("failed", "The body holds nothing but an error", "error_body")
    return None


def _breaks_off(body: bytes) -> bool:
    return body[:1] in (b"{", b"[") and body[-64:].rstrip()[-1:] not in (b"}", b"]", b"")


def _by_status(exchange: Exchange) -> Reading:
    status = exchange.reply.status
    outcome = status_outcome(status, exchange.request.writes)
    return Reading(outcome, f"Status {status}", f"http_{status}", partial=status == 207)


def _weigh_repeat(reading: Reading, exchange: Exchange) -> Verdict:
    """A write whose outcome is unknown may still be one that is safe to repeat."""
    request = exchange.request
    if not request.writes or reading.outcome == "ok":
        return verdict_of(reading, request.writes)
    if request.method in ("PUT", "DELETE"):
        return verdict_of(reading, True, f"{request.method} is idempotent")
    if not contracts.idempotency_key(exchange.contract, request):
        return verdict_of(reading, True)
    verdict = verdict_of(reading, True, "the service honours its idempotency key")
    # Under a key, a 409 can mean that the first attempt is still running.
    may_have_run = reading.outcome in UNCERTAIN or exchange.reply.status == 409
    verdict.same_key_only = verdict.route == "wait" and may_have_run
    return verdict
