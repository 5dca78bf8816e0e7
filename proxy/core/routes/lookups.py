"""Finding out whether a write was applied, with the read that its contract declares."""

import re
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from proxy.config.contracts import Conditions, Contract, LookupRule
from proxy.config.selectors import PLACEHOLDER, request_pattern
from proxy.core.routes.exchange import HttpExchange, as_text
from proxy.core.routes.types import HttpReply, HttpRequest

MAX_VALUE = 1000
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")
_FOUND: Conditions = {"status": [200]}
_NOT_FOUND: Conditions = {"status": [404, 410]}

LookupResult = Literal["present", "absent", "unknown"]


class Lookup(Struct, frozen=True):
    target: str  # percent-encoded path and query for a GET, below the upstream's url
    present: Conditions
    absent: Conditions


def lookup_for(contract: Contract | None, request: HttpRequest) -> Lookup | None:
    """None if no lookup is declared for this write, or the write lacks a value that it needs."""
    exchange = HttpExchange(request)
    for rule in contract.lookups if contract else ():
        matches = map(request_pattern(rule.request).fullmatch, exchange.names)
        match = next(filter(None, matches), None)
        if match and (target := _target(rule, exchange, match.groupdict())):
            if rule.present and rule.absent:
                return Lookup(target, _FOUND | rule.present, _FOUND | rule.absent)
            if request.method == "DELETE":
                return Lookup(target, present=_NOT_FOUND, absent=_FOUND)
            return Lookup(target, present=_FOUND, absent=_NOT_FOUND)
    return None


def read_lookup(lookup: Lookup, reply: HttpReply) -> LookupResult:
    exchange = HttpExchange(HttpRequest("GET", writes=False), reply)
    present, absent = exchange.matches(lookup.present), exchange.matches(lookup.absent)
    if present == absent:
        return "unknown"
    if present:
        return "present"
    # "Absent" lets the write go again, so it is never concluded from a body that wasn't read.
    needs_body = any(key.startswith("$") for key in lookup.absent)
    return "unknown" if needs_body and (not reply.whole or exchange.document is None) else "absent"


def _target(rule: LookupRule, exchange: HttpExchange, segments: dict[str, str]) -> str | None:
    parts = PLACEHOLDER.split(rule.get)
    in_query = False
    for index, part in enumerate(parts):
        if index % 2 == 0:
            in_query = in_query or "?" in part
            parts[index] = quote(part, safe="/?&=%:@!$'()*+,;")
            continue
        found = [segments[part]] if part in segments else exchange.find(part)
        value = as_text(found[0]) if len(found) == 1 else ""
        if not 0 < len(value) <= MAX_VALUE or not value.isprintable():
            return None
        # Some servers decode %2F before they resolve dots, so escaping alone would not do.
        if not in_query and _DOT_SEGMENT.search(value):
            return None
        parts[index] = quote(value, safe="")
    return "".join(parts)
