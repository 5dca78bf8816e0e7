"""A lock for each key, which costs next to nothing while nobody else wants that key."""

import asyncio
from collections import deque


class KeyedLock:
    """First come, first served. A key takes memory only while it is held."""

    def __init__(self) -> None:
        self._waiters: dict[str, deque[asyncio.Future[None]] | None] = {}

    async def acquire(self, key: str) -> None:
        if key not in self._waiters:
            self._waiters[key] = None
            return
        turn = asyncio.get_running_loop().create_future()
        waiters = self._waiters[key] = self._waiters[key] or deque()
        waiters.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # its turn had just come
                self.release(key)
            raise

    def release(self, key: str) -> None:
        waiters = self._waiters[key]
        while waiters:
            if not (turn := waiters.popleft()).cancelled():
                turn.set_result(None)
                return
        del self._waiters[key]
