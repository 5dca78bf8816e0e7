"""The memory that the requests in flight take together, with their replies.

what doesn't fit      what happens
a large request       it is refused with `too-early`, unless no other is large
a small request       it takes one of `SPARE_PLACES`, and is refused if none is left
a small reply         it is only counted, since it has arrived already
a large reply         it waits, unread. One at a time goes on, so that they can't all wait
"""

import asyncio

from proxy.core.problems import Refusal
from proxy.metering.malloc_trim import malloc_trim

SMALL = 128 * 1024  # a body, or a reply
REQUEST_BYTES = 48 * 1024  # for any request: its two connections, its task and its records
BYTES_PER_VALUE = 64  # of parsed JSON
SPARE_PLACES = 500
TRIM_SECONDS = 2
_WORTH_TRIMMING = 64 * 1024 * 1024
_COPIES = 2  # `limits.buffered_bytes` is of bodies, which are in memory as bytes and parsed
_PARSED_AT_ONCE = 4
_STORE_WAIT_SECONDS = 0.5  # that a parsed request keeps its turn for
_SMALL_REQUEST = REQUEST_BYTES + _COPIES * SMALL


class MemoryBudget:
    def __init__(self) -> None:
        self.decompressing = asyncio.Lock()
        self.parsing = asyncio.Semaphore(_PARSED_AT_ONCE)
        self.taken = 0
        self.replies = 0  # their part of it
        self.peak = 0  # since the last trim
        self.large: set[MemoryClaim] = set()
        self.spare_places = SPARE_PLACES
        self.over_limit: MemoryClaim | None = None  # the one whose reply goes on regardless
        self.waiting: dict[MemoryClaim, tuple[int, asyncio.Future[None]]] = {}

    async def trim(self) -> None:
        """Give back to the system what a crowd has left free."""
        if self.peak > 2 * self.taken + _WORTH_TRIMMING:
            self.peak = self.taken
            await asyncio.to_thread(malloc_trim)

    def wake(self) -> None:
        for claim, (size, granted) in list(self.waiting.items()):
            if claim.try_reply(size):
                del self.waiting[claim]
                granted.set_result(None)


class MemoryClaim:
    """One request's part of the budget."""

    __slots__ = ("_is_spare", "_limit", "budget", "is_parsing", "reply", "request")

    def __init__(self, budget: MemoryBudget, buffered_bytes: int) -> None:
        self.budget = budget
        self.request = 0
        self.reply = 0
        self._limit = _COPIES * buffered_bytes
        self._is_spare = False
        self.is_parsing = False

    @property
    def is_waited_for(self) -> bool:
        return self.budget.over_limit is self and bool(self.budget.waiting)

    def check(self, size: int) -> None:
        """Raises a Refusal unless the request may grow by `size`."""
        budget = self.budget
        if budget.taken + size <= self._limit:
            return
        if self.request + size > _SMALL_REQUEST:
            if budget.large <= {self}:
                return
        elif self._is_spare or budget.spare_places:
            budget.spare_places -= not self._is_spare
            self._is_spare = True
            return
        most = f"{self._limit // _COPIES:,} bytes (limits.buffered_bytes)"
        detail = f"With the requests and replies in flight, this one is over the limit of {most}."
        raise Refusal("too-early", detail, retry_after=1)

    def take(self, size: int) -> None:
        self.check(size)
        self.resize(self.request + size, self.reply)

    def resize(self, request: int, reply: int) -> None:
        """For what is in memory already, or has left it."""
        budget, change = self.budget, request + reply - self.request - self.reply
        budget.replies += reply - self.reply
        self.request, self.reply = request, reply
        budget.taken += change
        if request + reply > _SMALL_REQUEST:
            budget.large.add(self)
            budget.peak = max(budget.peak, budget.taken)
        else:
            budget.large.discard(self)
        if self._is_spare and not 0 < request <= _SMALL_REQUEST:
            self._is_spare = False
            budget.spare_places += 1
        if change < 0 and budget.over_limit:
            if self._fits_reply(0) or (budget.over_limit is self and not reply):
                budget.over_limit = None
            budget.wake()

    def try_reply(self, size: int) -> bool:
        budget = self.budget
        if size > self.reply and not self._fits_reply(size - self.reply):
            budget.over_limit = budget.over_limit or self
            if budget.over_limit is not self:
                return False
        self.resize(self.request, size)
        return True

    async def wait_for_reply(
        self, size: int, until: asyncio.Future[None] | None, timeout: float | None
    ) -> bool:
        """After `try_reply` has failed. False if `until` or the timeout came first."""
        granted = asyncio.get_running_loop().create_future()
        self.budget.waiting[self] = size, granted
        try:
            ends = [granted, until] if until else [granted]
            await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.budget.waiting.pop(self, None)
        return granted.done()

    async def begin_parsing(self) -> None:
        """Large requests take turns, so that a crowd of them waits as bytes alone."""
        if not self.is_parsing:
            await self.budget.parsing.acquire()
            self.is_parsing = True

    def end_parsing_soon(self) -> None:
        """It now waits for the store. If that is silent, the others must not wait in turns."""
        asyncio.get_running_loop().call_later(_STORE_WAIT_SECONDS, self.end_parsing)

    def end_parsing(self) -> None:
        if self.is_parsing:
            self.is_parsing = False
            self.budget.parsing.release()

    def release(self) -> None:
        self.end_parsing()
        self.resize(0, 0)

    def _fits_reply(self, more: int) -> bool:
        """Replies take half at most, and have an eighth that requests can't take."""
        budget, limit = self.budget, self._limit
        return budget.replies + more <= limit // 2 and budget.taken + more <= limit + limit // 8
