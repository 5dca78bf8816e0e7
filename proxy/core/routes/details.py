"""What a verdict carries besides its route: the code, the text, the fields and the ids."""

import re
from typing import Any

from proxy.core.routes.exchange import HttpExchange, as_text, one_line
from proxy.core.routes.headers import read_delay, stated_delay
from proxy.core.routes.types import Outcome

MAX_MESSAGE = 300
MAX_FIELDS = 20
_TAG = re.compile(r"<[^<>]*>")

# Where APIs without a contract commonly keep these things.
_MESSAGES = (
    "$.detail",
    "$.error.message",
    "$.message",
    "$.error_description",
    "$.title",
    "$.error",
    "$.errors[0].message",
    "$.errors[0].detail",
)
_FIELDS = (
    "$.errors[*].pointer",
    "$.errors[*].source.pointer",
    "$.errors[*].field",
    "$['invalid-params'][*].name",
    "$.detail[*].loc",
)
_OPERATION_IDS = ("$.instance", "header.x-request-id", "header.request-id")
_LOCATIONS = ("header.operation-location", "header.location")


def add_details(outcome: Outcome, exchange: HttpExchange, now: float) -> Outcome:
    if location := exchange.first_text(_LOCATIONS):
        outcome.location = one_line(location, 2000)
    if outcome.route == "ok":
        return outcome
    contract = exchange.contract
    _add_code(outcome, exchange)
    if outcome.unmapped and outcome.code:
        outcome.why = f"{outcome.why.removesuffix('.')} (no contract maps {outcome.code})."
    outcome.message = _message(exchange)
    operation = exchange.first_text([*(contract.operation_id if contract else ()), *_OPERATION_IDS])
    outcome.operation_id = one_line(operation) if operation else None
    outcome.retry_after = stated_delay(exchange.reply.headers, now)
    if outcome.retry_after is None and contract:
        outcome.retry_after = read_delay(exchange.first_text(contract.retry_after) or "", now)
    if outcome.route == "repair":
        outcome.fields = _fields(exchange)
    return outcome


def _add_code(outcome: Outcome, exchange: HttpExchange) -> None:
    """Name the reply's most specific code where the route had to do without it."""
    if outcome.code or not exchange.codes or not exchange.codes[0][0]:
        return
    codes, contract = exchange.codes[0], exchange.contract
    outcome.code = codes[0]
    if contract and any(map(contract.category_of, codes)):
        outcome.response_class = f"{contract.name}:{outcome.code}"
    else:
        outcome.unmapped = True


def _message(exchange: HttpExchange) -> str:
    own = exchange.contract.message if exchange.contract else ()
    text = exchange.first_text([*own, *_MESSAGES])
    if text is None:
        text = exchange.reply.body[: 8 * MAX_MESSAGE].decode(errors="replace")
        text = _TAG.sub(" ", text) if text.lstrip().startswith("<") else text
    return one_line(text, MAX_MESSAGE)


def _fields(exchange: HttpExchange) -> list[str]:
    found = exchange.find_all(exchange.contract.fields) if exchange.contract else []
    found = found or exchange.find_all(_FIELDS)
    found = found or [errors for errors in exchange.find("$.errors") if isinstance(errors, dict)]
    names = (one_line(name, 100) for value in found[:MAX_FIELDS] for name in _names(value))
    return list(dict.fromkeys(filter(None, names)))[:MAX_FIELDS]


def _names(value: Any) -> list[str]:
    """A map is keyed by the fields at fault, and a list is the path to one."""
    if isinstance(value, dict):
        return list(value)[:MAX_FIELDS]
    return [".".join(map(as_text, value)) if isinstance(value, list) else as_text(value)]
