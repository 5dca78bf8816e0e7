"""What one process needs to judge calls: the policy, the store, and its background work."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from proxy.config.policy import Policy
from proxy.core.redaction import remember_secrets
from proxy.guard import keys
from proxy.guard.changes import Changes
from proxy.guard.events import Event
from proxy.guard.txn import Records
from proxy.metering.prices import Prices
from proxy.metering.request_cache import RequestCache
from proxy.metering.tokens import TokenCounter
from proxy.store.protocol import Store, StoreUnavailable

_RETRY_SECONDS = 0.5

log = logging.getLogger(__name__)


class Guard:
    """`start` it before the first call, and `stop` it after the last. The store stays open."""

    def __init__(self, policy: Policy, store: Store, clock: Callable[[], float] = time.time):
        self.store = store
        self.clock = clock
        self.replica = keys.new_id("rep")
        self.listeners: list[Callable[[Event], None]] = []
        self.records = Records(store, clock, self.tell)
        self.changes = Changes(store)
        self.request_cache = RequestCache()
        self.tokens = TokenCounter(policy.tokenizer)
        self.alive_until = 0.0  # as the store last heard from this replica
        self.told_windows: set[str] = set()
        self.owed: deque[Callable[[], Awaitable[object]]] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._warned: deque[tuple[str, float]] = deque(maxlen=8)
        self.use(policy)

    def use(self, policy: Policy) -> None:
        """Calls that begin from now on follow this policy."""
        remember_secrets(policy.secrets())
        self.policy = policy
        self._retention = policy.retention.days * 86400
        self.prices = Prices(policy.prices)
        self.mcp_upstreams = [name for name, one in policy.upstreams.items() if one.kind == "mcp"]

    async def start(self) -> None:
        from proxy.guard.upkeep import start_upkeep

        await start_upkeep(self)

    async def stop(self) -> None:
        from proxy.guard.upkeep import retire

        self.changes.release_all()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await retire(self)

    def kept_until(self, now: float) -> float:
        return now + self._retention

    def tell(self, event: Event) -> None:
        for listener in self.listeners:
            try:
                listener(event)
            except Exception:  # what is committed must still be answered
                log.exception("A listener failed on a %s event", event.kind)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run it in the background until it ends, or until the guard stops."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def every(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                try:
                    await work()
                except StoreUnavailable as error:
                    self._warn_of(error)
                except Exception:
                    log.exception("Background work failed")

        self.spawn(repeat())

    def insist(self, work: Callable[[], Awaitable[object]]) -> None:
        """Try in the background until the store takes it. One task tries for all."""
        self.owed.append(work)
        if len(self.owed) == 1:
            self.spawn(self._catch_up())

    async def _catch_up(self) -> None:
        await asyncio.sleep(_RETRY_SECONDS)
        while self.owed:
            try:
                await self.owed[0]()
            except StoreUnavailable:
                self.owed.rotate(-1)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            except Exception:
                log.exception("Background work failed")
            self.owed.popleft()

    def _warn_of(self, error: StoreUnavailable) -> None:
        """Once a minute for each cause. A replica that isn't ready gets no request to log it."""
        if (warning := (str(error), self.clock() // 60)) not in self._warned:
            self._warned.append(warning)
            log.warning("Background work waits for the store. %s", str(error))

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Background work failed", exc_info=error)
