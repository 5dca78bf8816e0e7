"""Slowing down an address that keeps sending wrong tokens. Nobody is ever locked out."""

from ipaddress import IPv6Address, IPv6Network
from typing import Any

from proxy.core.hashing import digest
from proxy.review.access import Access

FREE_FAILURES = 5
FIRST_DELAY, MAX_DELAY = 0.125, 2.0
RESET_SECONDS = 15 * 60
MAX_ENTRIES = 4096


class Throttle:
    def __init__(self) -> None:
        self._failures: dict[str, tuple[int, float]] = {}  # how many, and when the last was
        self._signed_in: dict[tuple[str, bytes], bool] = {}
        self._refused: dict[str, bool] = {}

    def delay(self, address: str | None, attempt: Access | str, now: float) -> float:
        """Record an attempt (the access granted, or the wrong token), and return its delay.

        A right token waits too, the first time that an address sends it. Otherwise a guesser could
        take any delay for a no, and hang up.
        """
        sender = _client_key(address)
        count, last = self._failures.get(sender, (0, now))
        if now - last > RESET_SECONDS:
            count = 0
        max_delay = MAX_DELAY
        if isinstance(attempt, str):
            _lru_put(self._failures, sender, (count + 1, now))
            if _lru_put(self._refused, digest(sender, attempt), True):
                max_delay = FIRST_DELAY  # a client with a stale token, which learns nothing new
        elif _lru_put(self._signed_in, (sender, attempt.secret), True):
            return 0
        if count < FREE_FAILURES:
            return 0
        return min(FIRST_DELAY * 2.0 ** min(count - FREE_FAILURES, 16), max_delay)


def _client_key(address: str | None) -> str:
    """One IPv6 host has a whole /64 to choose from."""
    if not address or ":" not in address:
        return address or ""
    found = IPv6Address(address)
    return str(found.ipv4_mapped or IPv6Network((int(found), 64), strict=False))


def _lru_put(table: dict[Any, Any], key: object, value: object) -> bool:
    """True if the key was there already."""
    was_there = table.pop(key, None) is not None
    table[key] = value
    if len(table) > MAX_ENTRIES:
        del table[next(iter(table))]
    return was_there
