"""The work that every process does beside serving, whichever listeners it has."""

from contextlib import suppress

import aiohttp

from proxy.guard.erasure import forget_idle_tenants
from proxy.guard.guard import Guard
from proxy.guard.reports.totals import Totals
from proxy.guard.signals.outages import Outages
from proxy.guard.signals.timeouts import end_overdue
from proxy.review.notify.dispatcher import NotificationDispatcher
from proxy.review.summarizer import start_summaries
from proxy.store.protocol import StoreUnavailable

_STOP_SECONDS = 1


class Background:
    """Close it after the guard has stopped, and before the store is closed."""

    def __init__(self, guard: Guard, review_url: str | None) -> None:
        self._http = http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "mayday"},
            timeout=aiohttp.ClientTimeout(),  # each use has its own
        )
        self._dispatcher = NotificationDispatcher(guard, http, review_url)
        self._totals = Totals(guard)
        outages = Outages(guard)
        guard.listeners += [self._totals, outages.hear]
        guard.every(0.2, self._dispatcher.poll)
        guard.every(0.5, lambda: end_overdue(guard))
        guard.every(0.5, lambda: start_summaries(guard, http))
        guard.every(1, outages.end_past_ones)
        guard.every(2, self._totals.flush)
        guard.every(600, lambda: forget_idle_tenants(guard))

    async def close(self) -> None:
        async with self._http:
            await self._dispatcher.stop(_STOP_SECONDS)
        with suppress(StoreUnavailable):
            await self._totals.flush()
