"""One process's background work."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from proxy.store.protocol import StoreUnavailable

_RETRY_SECONDS = 0.5

Job = Callable[[], Awaitable[object]]

log = logging.getLogger(__name__)


class BackgroundTasks:
    def __init__(self) -> None:
        self.retries: deque[Job] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._warned: deque[tuple[str, float]] = deque(maxlen=8)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run it until it ends, or until `cancel`."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)

    def every(self, seconds: float, job: Job) -> None:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                await self._try(job)

        self.spawn(repeat())

    def retry_until_stored(self, job: Job) -> None:
        """One task tries for all."""
        self.retries.append(job)
        if len(self.retries) == 1:
            self.spawn(self._retry_all())

    async def run_until_stored(self, job: Job) -> None:
        """Try it now, and if the store can't take it, in the background."""
        if not await self._try(job):
            self.retry_until_stored(job)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _retry_all(self) -> None:
        await asyncio.sleep(_RETRY_SECONDS)
        while self.retries:
            if await self._try(self.retries[0]):
                self.retries.popleft()
            else:
                self.retries.rotate(-1)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _try(self, job: Job) -> bool:
        """False if the store was unavailable."""
        try:
            await job()
        except StoreUnavailable as error:
            # Once a minute for each cause. A replica that isn't ready gets no request to log it.
            if (warning := (str(error), time.time() // 60)) not in self._warned:
                self._warned.append(warning)
                log.warning("Background work waits for the store. %s", str(error))
            return False
        except Exception:
            log.exception("Background work failed")
        return True

    def _on_done(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Background work failed", exc_info=error)
