"""Optimistic transactions over typed records.

Work runs on what this process last saw, and the commit checks that all it read still stands. So
a call usually costs the store one round trip, and a stale view can never let anything through.
"""

import asyncio
import os
import random
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec

from proxy.core.problems import Refusal
from proxy.guard.events import Event
from proxy.store.protocol import ABSENT, Add, Commit, Count, Put, Store, StoreUnavailable

Value = TypeVar("Value")

_GENERATION = 2048  # records; two generations are remembered
_LARGEST_REMEMBERED = 64 * 1024
_OBJECTS_KEPT = 512
_MOST_TRIES = 100
_NOTHING: tuple[int, bytes | None] = (ABSENT, None)
_NOTHING_KEPT = (None, None)

_ids = random.Random()  # its own, since a seeded one would make new commits pass for repeats
os.register_at_fork(after_in_child=_ids.seed)

encode = msgspec.msgpack.Encoder().encode


_decoder: Callable[[Any], "msgspec.msgpack.Decoder[Any]"] = cache(msgspec.msgpack.Decoder)


def decode(value: bytes, kind: type[Value]) -> Value:
    decoded: Value = _decoder(kind).decode(value)
    return decoded


class Txn:
    """One try at a piece of work. A Refusal commits what was done before it, then propagates."""

    def __init__(
        self,
        records: "Records",
        now: float,
        over: dict[str, Count],
        fresh: dict[str, tuple[int, bytes | None]] | None,
    ) -> None:
        self.now = now
        self.over = over  # the counters at whose limit an earlier try failed
        self.is_stale = False
        self.durable = False
        self.events: list[Event] = []
        self.counts: Mapping[str, Count] = {}  # the added counters, once committed
        self.versions: dict[str, int] = {}  # of all that was read; of what was put, once committed
        self.committed: list[Callable[[], None]] = []
        self._records = records
        self._fresh = fresh
        self._read: dict[str, bytes | None] = {}
        self._values: dict[str, Any] = {}
        self._puts: dict[str, tuple[float | None, Mapping[str, float] | None]] = {}
        self._appended: list[Put] = []
        self._adds: dict[str, Add] = {}
        self._handed_on: list[str] = []

    async def load(self, key: str, kind: type[Value], *, rare: bool = False) -> Value | None:
        """The same object each time. A `rare` record is presumed absent on the first try."""
        values, records = self._values, self._records
        if key not in values:
            if self._fresh is None:
                found = records.remembered(key) or (_NOTHING if rare else None)
            else:
                found = self._fresh.get(key)
            version, data = found or (await records.read([key]))[key]
            self.versions[key], self._read[key] = version, data
            values[key] = data and (records.take_over(key, data) or decode(data, kind))
        value: Value | None = values[key]
        return value

    def hand_on(self, key: str) -> None:
        """The object that was put goes to the next transaction that loads it, to save decoding.

        So nobody may change it after this commit, or read it once they have awaited anything.
        """
        self._handed_on.append(key)

    def put(
        self,
        key: str,
        value: Any,
        expires_at: float | None = None,
        lists: Mapping[str, float] | None = None,
    ) -> None:
        """The value is encoded at the commit, so later changes to it count. None deletes."""
        self._values[key] = value
        if lists is None and key in self._puts:
            lists = self._puts[key][1]
        self._puts[key] = (expires_at, lists)

    def append(
        self, key: str, value: Any, expires_at: float, lists: Mapping[str, float] | None = None
    ) -> None:
        """A record under a new key, which this process is unlikely to read again."""
        self._appended.append(Put(key, encode(value), expires_at, lists))

    def add(
        self,
        key: str,
        used: int = 0,
        held: int = 0,
        limit: int | None = None,
        expires_at: float | None = None,
    ) -> None:
        if earlier := self._adds.get(key):
            if limit is None and earlier.limit is not None:
                limit = earlier.limit + used + held  # a limit binds only the add that gave it
            used, held = used + earlier.used, held + earlier.held
        self._adds[key] = Add(key, used, held, limit, expires_at)

    def commit_of(self) -> Commit:
        puts = []
        for key, (expires_at, lists) in self._puts.items():
            value = self._values[key]
            data = None if value is None else encode(value)
            if lists is not None or key not in self._read or data != self._read[key]:
                puts.append(Put(key, data, expires_at, lists))
        return Commit(
            _ids.getrandbits(62) + 1,
            self.versions.copy(),
            puts + self._appended,
            list(self._adds.values()),
            self.durable,
        )

    def finish(self, commit: Commit, counts: Mapping[str, Count]) -> None:
        self.counts = counts
        for put in commit.puts:
            if put.key in self._puts:
                self.versions[put.key] = ABSENT if put.value is None else commit.id
                self._records.remember(put.key, commit.id, put.value)
                if put.key in self._handed_on:
                    self._records.keep(put.key, put.value, self._values[put.key])
        for action in self.committed:
            action()


class Records:
    def __init__(
        self, store: Store, clock: Callable[[], float], tell: Callable[[Event], None]
    ) -> None:
        self.store = store
        self._clock = clock
        self._tell = tell
        self._recent: dict[str, tuple[int, bytes | None]] = {}
        self._older: dict[str, tuple[int, bytes | None]] = {}
        self._objects: dict[str, tuple[bytes | None, Any]] = {}
        self._queues: dict[str, tuple[asyncio.Lock, int]] = {}

    async def transact(self, queue: str, work: Callable[[Txn], Awaitable[Value]]) -> Value:
        """`work` may run several times. Work with the same `queue` takes turns in this process."""
        lock, waiting = self._queues.get(queue) or (asyncio.Lock(), 0)
        self._queues[queue] = (lock, waiting + 1)
        try:
            async with lock:
                return await self._until_committed(work)
        finally:
            waiting = self._queues.pop(queue)[1] - 1
            if waiting:
                self._queues[queue] = (lock, waiting)

    async def get(self, key: str, kind: type[Value]) -> Value | None:
        """The record as it stands now, outside any transaction."""
        data = (await self.read([key]))[key][1]
        return None if data is None else decode(data, kind)

    async def read(self, keys: list[str]) -> dict[str, tuple[int, bytes | None]]:
        found = {}
        for key, record in zip(keys, await self.store.get(keys), strict=True):
            found[key] = (record.version, record.value) if record else _NOTHING
            self.remember(key, *found[key])
        return found

    def remembered(self, key: str) -> tuple[int, bytes | None] | None:
        return self._recent.get(key) or self._older.get(key)

    def remember(self, key: str, version: int, data: bytes | None) -> None:
        self._older.pop(key, None)
        if data is None or len(data) > _LARGEST_REMEMBERED:
            self._recent.pop(key, None)
            return
        if len(self._recent) >= _GENERATION:
            self._older, self._recent = self._recent, {}
        self._recent[key] = (version, data)

    def keep(self, key: str, data: bytes | None, value: Any) -> None:
        if len(self._objects) >= _OBJECTS_KEPT:
            del self._objects[next(iter(self._objects))]
        self._objects[key] = (data, value)

    def take_over(self, key: str, data: bytes) -> Any:
        """The object that `data` was made from, once. A try that fails may have changed it."""
        made, value = self._objects.pop(key, _NOTHING_KEPT)
        return value if made is data else None

    async def _until_committed(self, work: Callable[[Txn], Awaitable[Value]]) -> Value:
        over: dict[str, Count] = {}
        fresh = None
        for tries in range(_MOST_TRIES):
            txn = Txn(self, self._clock(), over, fresh)
            try:
                result = await work(txn)
            except Refusal:
                if await self._commit(txn):
                    raise
            else:
                if await self._commit(txn):
                    return result
            if txn.is_stale:
                if tries > 1:
                    await asyncio.sleep(random.random() * min(tries, 25) / 500)
                fresh = await self.read(list(txn.versions))
        raise StoreUnavailable("Other replicas keep changing the same records.")

    async def _commit(self, txn: Txn) -> bool:
        outcome = await self.store.commit(commit := txn.commit_of())
        if outcome.stale:
            txn.is_stale = True
            return False
        if outcome.over:
            txn.over[outcome.over] = outcome.counts[outcome.over]
            return False
        txn.finish(commit, outcome.counts)
        for event in txn.events:
            self._tell(event)
        return True
