"""A whole Mayday in the running event loop: store, guard and both listeners."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Self

from proxy.cli.common import Side
from proxy.cli.sockets import Sockets, bind, url_of
from proxy.config.policy import Policy
from proxy.guard import Guard
from proxy.review.background import Background
from proxy.store.folder import STATE_FOLDER, write_gitignore
from proxy.store.open import open_store

DRAIN_SECONDS = 22
CLOSE_SECONDS = 2  # after the drain, which leaves 1 s to exit within 25 s

log = logging.getLogger(__name__)


class Service:
    """`async with Service(policy) as mayday:` listens where the policy says."""

    guard: Guard

    def __init__(
        self, policy: Policy, *, only: Side | None = None, sockets: Sockets | None = None
    ) -> None:
        self.policy = policy
        self.url = ""  # for agents
        self.review_url = ""
        self.generated_token: str | None = None
        self._only = only
        self._sockets = sockets
        self._started = AsyncExitStack()
        self._drains: list[Callable[[float], Awaitable[None]]] = []
        self._drain_seconds = 0.0
        self._deadline: float | None = None
        self._missed_deadline = False

    async def start(self) -> Self:
        """Raises ListenError or StoreUnusable, with nothing left open."""
        async with AsyncExitStack() as stack:
            sockets = self._sockets or bind(self.policy, self._only)
            stack.callback(sockets.close)
            write_gitignore(STATE_FOLDER)  # it may hold a token that this policy has no use for
            store = await open_store(self.policy.store)
            stack.push_async_callback(self._close_by_deadline, store.close)
            self.guard = Guard(self.policy, store)
            await self.guard.start()
            background = Background(self.guard, url_of(sockets.review) if sockets.review else None)
            stack.push_async_callback(self._close_by_deadline, background.close)
            stack.push_async_callback(self._close_by_deadline, self.guard.stop)
            stack.push_async_callback(self._drain)
            if sockets.review:
                from proxy.review.service import ReviewService

                review = ReviewService(self.guard)
                await review.start(sockets.review)
                self._drains.append(review.stop)
                self.review_url = url_of(sockets.review)
                self.generated_token = review.generated_token
            if sockets.agents:
                from proxy.server.listener import Listener

                listener = Listener(self.guard)
                await listener.start(sockets.agents)
                self._drains.append(listener.stop)
                self.url = url_of(sockets.agents)
            self._started = stack.pop_all()
        self.guard.tokens.start()  # last, since its thread would slow the imports above
        return self

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        self.guard.set_policy(policy)

    async def stop(self, seconds: float = DRAIN_SECONDS) -> None:
        """Requests in flight have `seconds` to finish."""
        self._drain_seconds = seconds
        self._deadline = asyncio.get_running_loop().time() + seconds + CLOSE_SECONDS
        await self._started.aclose()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def _drain(self) -> None:
        await asyncio.gather(*(drain(self._drain_seconds) for drain in self._drains))

    async def _close_by_deadline(self, close: Callable[[], Awaitable[None]]) -> None:
        """Past the deadline, each step does what it can without waiting."""
        try:
            async with asyncio.timeout_at(self._deadline):
                await close()
        except TimeoutError:
            if not self._missed_deadline:
                log.warning("Stopping without waiting any longer for the store")
            self._missed_deadline = True
