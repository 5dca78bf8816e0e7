"""Waiting for records to change, whichever replica changes them. One poll serves all waiters."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from proxy.store.protocol import Store

POLL_SECONDS = 0.2
_KEYS_PER_POLL = 500


class VersionWatcher:
    def __init__(self, store: Store) -> None:
        self.draining = False
        self.holds = 0  # the waiters that keep a model call in memory
        self._store = store
        self._waiters: dict[asyncio.Future[None], Mapping[str, int]] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    async def wait(self, versions: Mapping[str, int], timeout: float | None) -> bool:
        """True once any of the records has left its version, or the process is draining."""
        if self.draining:
            return True
        changed = asyncio.get_running_loop().create_future()
        self._waiters[changed] = versions
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await changed
                return True
            return False
        finally:
            del self._waiters[changed]

    def release_all(self) -> None:
        """The process is stopping: nothing waits any more."""
        self.draining = True
        for changed in self._waiters:
            if not changed.done():
                changed.set_result(None)

    async def poll(self) -> None:
        waiters = dict(self._waiters)
        watched = list({key for versions in waiters.values() for key in versions})
        current: dict[str, int] = {}
        for start in range(0, len(watched), _KEYS_PER_POLL):
            some = watched[start : start + _KEYS_PER_POLL]
            current.update(zip(some, await self._store.versions(some), strict=True))
        for changed, versions in waiters.items():
            if not changed.done() and any(current[key] != seen for key, seen in versions.items()):
                changed.set_result(None)
