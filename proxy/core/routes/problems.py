"""Problem details (RFC 9457), in JSON or XML. `title` and `detail` are never routed on."""

from typing import Any
from urllib.parse import urljoin

from proxy.core.routes.categories import Diagnosis
from proxy.core.routes.exchange import HttpExchange, as_dict, one_line
from proxy.core.routes.statuses import status_category

PROBLEM_MEDIA_TYPES = ("application/problem+json", "application/problem+xml")
_IANA = "https://iana.org/assignments/http-problem-types#"
_REGISTERED = {
    _IANA + "quota-exceeded": "wait",
    _IANA + "temporary-reduced-capacity": "unavailable",
    _IANA + "abnormal-usage-detected": "policy",
}


def normalize_problem(exchange: HttpExchange) -> None:
    """Give both media types one shape, and drop members of the wrong type as the RFC demands."""
    problem = as_dict(exchange.document)
    if exchange.media_type.endswith("xml"):
        problem = as_dict(problem.get("problem"))
        status = problem.get("status")
        if isinstance(status, str) and len(status) == 3 and status.isdecimal():
            problem["status"] = int(status)
    kinds = {"type": str, "title": str, "detail": str, "instance": str, "status": int}
    exchange.document = {
        key: value
        for key, value in problem.items()
        if key not in kinds or type(value) is kinds[key]
    }
    if written := _written_type(exchange.document):
        # A contract may name the type as the RFC resolves it, or as the API writes it.
        spellings = dict.fromkeys((_resolved(written, exchange.request.url), one_line(written)))
        if not any(one_line(written) in codes for codes in exchange.codes):
            exchange.codes.append(list(spellings))


def by_problem(exchange: HttpExchange) -> Diagnosis | None:
    if exchange.media_type not in PROBLEM_MEDIA_TYPES:
        return None
    written = _written_type(exchange.document)
    kind = _resolved(written, exchange.request.url) if written else None
    if kind in _REGISTERED:
        name = kind.removeprefix(_IANA)
        return Diagnosis(_REGISTERED[kind], f"The problem type is {name}", name, kind)
    if not exchange.succeeded:
        return None  # the `status` member is advisory, and the HTTP status wins
    status = exchange.document.get("status", 0)
    if 400 <= status < 600:
        category = status_category(status, exchange.request.writes)
        evidence = f"A problem document with status {status} inside a success"
        return Diagnosis(category, evidence, f"problem_{status}", kind)
    return Diagnosis("failed", "A problem document inside a success", "problem", kind)


def _written_type(problem: dict[str, Any]) -> str | None:
    written = problem.get("type")
    return None if written == "about:blank" else written


def _resolved(written: str, base: str) -> str:
    try:
        return one_line(urljoin(base, written))
    except ValueError:
        return one_line(written)
