"""Notifications and summaries, which every process sends, whichever listeners it has."""

from contextlib import suppress

import aiohttp
from yarl import URL

from proxy.config.web_proxy import web_proxy_for
from proxy.guard import Guard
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
            middlewares=[_through_web_proxy],
        )
        self._dispatcher = NotificationDispatcher(guard, http, review_url)
        self._totals = guard.totals
        guard.tasks.every(0.2, self._dispatcher.poll)
        guard.tasks.every(0.5, lambda: start_summaries(guard, http))

    async def close(self) -> None:
        async with self._http:
            await self._dispatcher.stop(_STOP_SECONDS)
        with suppress(StoreUnavailable):
            await self._totals.flush()  # last, so that it has those attempts too


async def _through_web_proxy(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Not `trust_env`, which sends loopback through the proxy and adds ~/.netrc's passwords."""
    if proxy := web_proxy_for(str(request.url)):
        request.proxy = URL(proxy)
    return await send(request)
