"""From a reply to its verdict, asking the most specific evidence first."""

import re
from typing import Any

from proxy.config.contracts import Contract
from proxy.core.routes.categories import UNCERTAIN, Diagnosis, verdict_of
from proxy.core.routes.contracts import (
    by_batches,
    by_codes,
    by_rules,
    idempotency_key,
    marks_failure,
)
from proxy.core.routes.details import add_details
from proxy.core.routes.exchange import HttpExchange, as_dict
from proxy.core.routes.headers import by_headers
from proxy.core.routes.problems import PROBLEM_MEDIA_TYPES, by_problem, normalize_problem
from proxy.core.routes.protocols import by_protocol, by_result, by_rpc
from proxy.core.routes.statuses import NEVER_SENT, status_category, transport_category
from proxy.core.routes.types import HttpReply, HttpRequest, Outcome

_FAILURE_HINT = re.compile(rb'"(?:(?:ok|success)"\s*:\s*false|error")')
_ENVELOPE = {"error", "error_description", "message", "code", "status", "request_id"}


def classify_http(
    request: HttpRequest, reply: HttpReply, contract: Contract | None, now: float
) -> Outcome:
    exchange = HttpExchange(request, reply, contract)
    if exchange.media_type in PROBLEM_MEDIA_TYPES:
        normalize_problem(exchange)
    diagnosis = (
        by_rules(exchange)
        or by_batches(exchange)
        or by_protocol(exchange)
        or _by_error_code(exchange)
        or by_problem(exchange)
        or by_headers(exchange)
        or _by_false_success(exchange)
        or _by_status(exchange)
    )
    return add_details(_verdict_with_idempotency(diagnosis, exchange), exchange, now)


def classify_transport(error: str, writes: bool) -> Outcome:
    """A failure with no reply, named by its RFC 9209 token."""
    category = transport_category(error)
    unsent = error in NEVER_SENT
    evidence = f"{error}, so nothing was sent" if unsent else error
    outcome = verdict_of(Diagnosis(category, f"The request met {evidence}", error), writes)
    outcome.timeout = error.endswith("_timeout")
    outcome.unsent = unsent
    outcome.message = error
    return outcome


def classify_mcp(message: Any, writes: bool, contract: Contract | None, tool: str = "") -> Outcome:
    """The JSON-RPC response to a call. A contract's `request` conditions match `tool`."""
    exchange = HttpExchange.of_tool(tool, writes, contract)
    response = as_dict(message)
    diagnosis = by_rpc(exchange, response, mcp=True)
    if diagnosis is None and "result" not in response:
        diagnosis = Diagnosis("uncertain", "The reply has no result", "jsonrpc:malformed")
    diagnosis = diagnosis or Diagnosis("ok", "The tool reported no error", "tool_result")
    return add_details(verdict_of(diagnosis, writes), exchange, 0)


def classify_result(
    text: str, writes: bool, contract: Contract | None, tool: str = ""
) -> Outcome | None:
    """A local tool's result. None if the contract has nothing to say of it."""
    exchange = HttpExchange.of_tool(tool, writes, contract, text)
    diagnosis = by_result(exchange, flagged=False)
    return add_details(verdict_of(diagnosis, writes), exchange, 0) if diagnosis else None


def _by_error_code(exchange: HttpExchange) -> Diagnosis | None:
    if not exchange.succeeded:
        return by_codes(exchange) if exchange.reply.status >= 300 else None
    if exchange.contract and marks_failure(exchange):
        name = exchange.contract.name
        evidence = f"The {name} contract finds an error inside the success"
        return by_codes(exchange) or Diagnosis("failed", evidence, f"{name}:error")
    return by_codes(exchange) if exchange.media_type in PROBLEM_MEDIA_TYPES else None


def _by_false_success(exchange: HttpExchange) -> Diagnosis | None:
    """A 2xx whose body shows a failure, whatever the API."""
    request, reply = exchange.request, exchange.reply
    if not exchange.succeeded or reply.status == 206:
        return None
    accepted = request.headers.get("accept", "")
    wants_json = "json" in accepted and "*" not in accepted and "html" not in accepted
    if wants_json and exchange.media_type == "text/html" and reply.body.lstrip().startswith(b"<"):
        return Diagnosis("inspect", "A web page came where JSON was asked for", "unexpected_page")
    if exchange.media_type == "application/json" and reply.whole and _is_truncated_json(reply.body):
        return Diagnosis("uncertain", "The JSON body breaks off", "broken_json")
    # To a read, a body that denies success may be the very data that was asked for.
    if request.writes and not exchange.contract and _FAILURE_HINT.search(reply.body):
        return _by_failure_flag(as_dict(exchange.document), as_dict(request.document))
    return None


def _by_failure_flag(body: dict[str, Any], sent: dict[str, Any]) -> Diagnosis | None:
    """A member that was sent may only have been echoed."""
    for flag in ("ok", "success"):
        if body.get(flag) is False and flag not in sent:
            return Diagnosis("failed", f"The body says {flag}: false", f"{flag}_false")
    error = body.get("error")
    is_envelope = error and isinstance(error, str | dict) and body.keys() <= _ENVELOPE
    if is_envelope and "error" not in sent:
        return Diagnosis("failed", "The body holds nothing but an error", "error_body")
    return None


def _is_truncated_json(body: bytes) -> bool:
    return body[:1] in (b"{", b"[") and body[-64:].rstrip()[-1:] not in (b"}", b"]", b"")


def _by_status(exchange: HttpExchange) -> Diagnosis:
    status = exchange.reply.status
    category = status_category(status, exchange.request.writes)
    return Diagnosis(category, f"Status {status}", f"http_{status}", partial=status == 207)


def _verdict_with_idempotency(diagnosis: Diagnosis, exchange: HttpExchange) -> Outcome:
    """A write whose outcome is unknown may still be one that is safe to repeat."""
    request = exchange.request
    if not request.writes or diagnosis.category == "ok":
        return verdict_of(diagnosis, request.writes)
    if request.method in ("PUT", "DELETE"):
        return verdict_of(diagnosis, True, f"{request.method} is idempotent")
    if not idempotency_key(exchange.contract, request):
        return verdict_of(diagnosis, True)
    outcome = verdict_of(diagnosis, True, "the service honours its idempotency key")
    # Under a key, a 409 can mean that the first attempt is still running.
    may_have_run = diagnosis.category in UNCERTAIN or exchange.reply.status == 409
    outcome.same_key_only = outcome.route == "wait" and may_have_run
    return outcome
