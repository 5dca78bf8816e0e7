"""Standard fields: Retry-After, RateLimit, Proxy-Status and WWW-Authenticate."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from proxy.core.routes.categories import Diagnosis, most_severe
from proxy.core.routes.exchange import HttpExchange, one_line
from proxy.core.routes.statuses import transport_category

MAX_FIELD = 4096
_SECONDS = re.compile(r"(\d{1,15}(?:\.\d{1,15})?)s?", re.ASCII)
_DATE_LAG = 2  # `Date` is cut to whole seconds, and is a little old when it arrives
_EPOCH = 10**9  # no one asks for a wait of 31 years
_RFC_850_YEAR = re.compile(r"(?<=-[A-Za-z]{3}-)\d\d(?= )", re.ASCII)
_AUTH_PARAMETER = re.compile(r'(?<![\w-])([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))')

# RFC 6750, RFC 9449 and RFC 9470.
_CHALLENGES = {
    "invalid_request": "repair",
    "invalid_token": "credentials",
    "insufficient_scope": "permission",
    "insufficient_user_authentication": "credentials",
    "use_dpop_nonce": "repair",
}
# Refusals that a stated delay shows to be temporary. No delay mends a 401, a 402 or a 451, and
# none shows that a write which met a 500, 502 or 504 was left undone.
_DELAYABLE = {403: "wait", 409: "wait", 413: "wait", 423: "wait", 429: "wait", 503: "unavailable"}


def by_headers(exchange: HttpExchange) -> Diagnosis | None:
    status, headers = exchange.reply.status, exchange.reply.headers
    if status < 400:
        return None
    if diagnosis := _by_proxy_status(headers, status) or _by_challenge(headers, status):
        return diagnosis
    # Some servers put `Retry-After: 0` on every reply, so only a real delay is evidence.
    if status in _DELAYABLE and _retry_after(headers, 0):
        return Diagnosis(_DELAYABLE[status], f"Status {status} with Retry-After", f"http_{status}")
    if status == 403 and (_spent_quotas(headers) or _legacy_quota_spent(headers)):
        return Diagnosis("wait", "Status 403 with no rate limit left", "http_403")
    return None


def stated_delay(headers: Mapping[str, str], now: float) -> float | None:
    """Seconds to wait. Dates count from the server's own clock, which may differ from ours."""
    clock = _parse_date(headers.get("date", ""), now) or now
    if 0 <= now - clock < _DATE_LAG:  # then the clocks agree, and ours is the finer one
        clock = now
    if (delay := _retry_after(headers, clock)) is not None:
        return delay
    resets = [quota["t"] for quota in _spent_quotas(headers) if _is_count(quota.get("t"))]
    if resets:
        return float(max(resets))
    if _legacy_quota_spent(headers):
        reset = headers.get("ratelimit-reset") or headers.get("x-ratelimit-reset", "")
        return read_delay(reset, clock)
    return None


def read_delay(text: str, clock: float) -> float | None:
    """Seconds, a Unix time in seconds or milliseconds, or a date."""
    text = text.strip()
    if not (number := _SECONDS.fullmatch(text)):
        moment = _parse_date(text, clock)
        return None if moment is None else max(moment - clock, 0.0)
    seconds = float(number[1])
    if seconds < _EPOCH:
        return seconds
    return max((seconds / 1000 if seconds >= 1000 * _EPOCH else seconds) - clock, 0.0)


def _retry_after(headers: Mapping[str, str], clock: float) -> float | None:
    if milliseconds := _SECONDS.fullmatch(headers.get("retry-after-ms", "")):
        return float(milliseconds[1]) / 1000
    text = headers.get("retry-after", "")[:MAX_FIELD]
    repeats = [_SECONDS.fullmatch(part.strip()) for part in text.split(",")]
    if all(repeats):
        return max(float(number[1]) for number in repeats if number)
    return read_delay(text, clock)


def _parse_date(text: str, now: float) -> float | None:
    if not text:
        return None
    try:
        if text[:4].isdecimal():
            moment = datetime.fromisoformat(text)
        else:
            whole_year = _RFC_850_YEAR.sub(lambda year: _century(int(year[0]), now), text)
            moment = parsedate_to_datetime(whole_year)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def _century(two_digits: int, now: float) -> str:
    """RFC 9110 5.6.7: the latest such year that is at most 50 years ahead."""
    latest = datetime.fromtimestamp(now, UTC).year + 50
    return str(latest - (latest - two_digits) % 100)


def _by_proxy_status(headers: Mapping[str, str], status: int) -> Diagnosis | None:
    categories = {}
    for hop in _parameters(headers.get("proxy-status")):
        error = hop.get("error")
        if not isinstance(error, str) or error == "http_request_error":
            continue
        if error != "proxy_internal_response":
            categories[transport_category(error)] = one_line(str(error), 60)
        elif status in (500, 502, 503, 504):
            categories["unavailable"] = str(error)
    if not categories:
        return None
    category = most_severe(categories)
    return Diagnosis(category, f"Proxy-Status says {categories[category]}", categories[category])


def _by_challenge(headers: Mapping[str, str], status: int) -> Diagnosis | None:
    challenge = headers.get("www-authenticate", "")[:MAX_FIELD] if status < 500 else ""
    for name, quoted, bare in _AUTH_PARAMETER.findall(challenge):
        if name.lower() == "error" and (error := quoted or bare) in _CHALLENGES:
            return Diagnosis(_CHALLENGES[error], f"WWW-Authenticate says {error}", error, error)
    return None


def _spent_quotas(headers: Mapping[str, str]) -> list[dict[str, Any]]:
    quotas = _parameters(headers.get("ratelimit"))
    return [quota for quota in quotas if _is_count(quota.get("r")) and quota["r"] == 0]


def _legacy_quota_spent(headers: Mapping[str, str]) -> bool:
    """The fields that came before RateLimit, which most APIs still send."""
    return "0" in (headers.get("ratelimit-remaining"), headers.get("x-ratelimit-remaining"))


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _parameters(field: str | None) -> list[dict[str, Any]]:
    """Each member's parameters in a Structured Fields list. A malformed field is ignored."""
    if not field or len(field) > MAX_FIELD:
        return []
    from http_sfv.list import List

    parsed = List()
    try:
        parsed.parse(field.encode())
    except ValueError:
        return []
    return [dict(member.params) for member in parsed]
