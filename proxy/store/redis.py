"""The store that replicas share. `lua/shared.lua` lists its keys."""

import logging
import math
import re
import struct
from collections.abc import Sequence
from typing import Self

from msgspec import msgpack
from redis import exceptions

from proxy.store.protocol import (
    ABSENT,
    APPLIED,
    STALE,
    Commit,
    CommitResult,
    Count,
    ListEntry,
    Record,
    StoreUnavailable,
    StoreUnusable,
)
from proxy.store.redis_pipeline import RedisPipeline

log = logging.getLogger(__name__)

_VERSION_DIGITS = 16
COUNT = struct.Struct("<dd")
_OVER = struct.Struct("<xIdd")
_TIME = struct.Struct("<d")

_encode = msgpack.Encoder(enc_hook=dict).encode  # the hook takes mappings that aren't dicts


class RedisStore:
    def __init__(self, pipeline: RedisPipeline) -> None:
        self.known_time = 0.0
        self._redis = pipeline

    @classmethod
    async def open(cls, url: str) -> Self:
        store = cls(RedisPipeline(url))
        try:
            await store.ping()
        except StoreUnavailable as error:
            if _is_permanent(error.__cause__):
                await store.close()
                raise StoreUnusable(str(error)) from error
            log.warning("The store is not available yet. %s", error)
        return store

    @property
    def generation(self) -> int:
        return self._redis.identity.generation

    async def time(self) -> float:
        return int(await self._redis.run("time")) / 1e6

    async def get(self, keys: Sequence[str]) -> list[Record | None]:
        found = await self._read_all("r:", keys)
        return [
            to_record(key, stored) if stored else None
            for key, stored in zip(keys, found, strict=True)
        ]

    async def versions(self, keys: Sequence[str]) -> list[int]:
        found = await self._redis.run("versions", *map(str.encode, keys))
        return [int(version, 16) if version else ABSENT for version in found]

    async def counts(self, keys: Sequence[str]) -> list[Count]:
        found = await self._read_all("c:", keys)
        return [Count(*map(int, COUNT.unpack(stored))) if stored else Count() for stored in found]

    async def page(
        self,
        name: str,
        *,
        limit: int,
        after: tuple[float, str] | None = None,
        until: float | None = None,
        descending: bool = False,
    ) -> list[ListEntry]:
        top = math.inf if until is None else until
        direction = b"down" if descending else b"up"
        cursor = (after[0], after[1].encode()) if after else ()
        rows = await self._redis.run("page", name.encode(), limit, top, direction, *cursor)
        return [
            ListEntry(to_record(key.decode(), stored), float(score))
            for key, score, stored in (reversed(rows) if descending else rows)
            if stored  # unless Redis was allowed to evict it
        ]

    async def size(self, name: str) -> int:
        return int(await self._redis.run("size", name.encode()))

    async def commit(self, commit: Commit) -> CommitResult:
        """With `appendfsync always` every commit is on disk, so `durable` is about replicas."""
        writes = bool(commit.puts or commit.adds)
        durable = writes and (commit.durable or commit.replicated)
        reply = await self._redis.run("commit", *_pack(commit), writes=writes, durable=durable)
        if reply == b"s":
            return STALE
        if reply.startswith(b"o"):
            index, used, held = _OVER.unpack(reply)
            key = commit.adds[index].key
            return CommitResult(over=key, counts={key: Count(int(used), int(held))})
        self.known_time = _TIME.unpack(reply[-_TIME.size :])[0] / 1e6
        if not commit.adds:
            return APPLIED
        counts = zip(commit.adds, COUNT.iter_unpack(reply[1 : -_TIME.size]), strict=True)
        return CommitResult(
            counts={add.key: Count(int(used), int(held)) for add, (used, held) in counts}
        )

    async def sweep(self, now: float, limit: int) -> int:
        return int(await self._redis.run("sweep", now, max(limit, 0)))

    async def purge(self, prefix: str, keep: Sequence[str] = ()) -> int:
        pattern = "mayday:[rc]:" + re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
        kept = tuple(f"mayday:{kind}:{start}".encode() for start in keep for kind in "rc")
        removed, cursor = 0, b"0"
        while True:
            cursor, keys = await self._redis.scan(cursor, pattern.encode())
            if items := [key.removeprefix(b"mayday:") for key in keys if not key.startswith(kept)]:
                removed += await self._redis.run("remove", *items)
            if cursor == b"0":
                return removed

    async def ping(self) -> None:
        await self.time()

    async def close(self) -> None:
        await self._redis.close()

    async def _read_all(self, prefix: str, keys: Sequence[str]) -> list[bytes | None]:
        items = [(prefix + key).encode() for key in keys]
        return await self._redis.run("read", *items) if items else []


def _pack(commit: Commit) -> tuple[bytes, ...]:
    """All but the values goes in one argument. Values stay apart, so that Lua never parses them."""
    version = f"{commit.id:016x}"
    expect = {key: f"{seen:016x}" if seen else "" for key, seen in commit.expect.items()}
    puts, values = [], []
    for put in commit.puts:
        puts.append((put.key, put.value is not None, put.expires_at, put.lists))
        if put.value is not None:
            values.append(stamped(put.value, commit.id))
    adds = [
        (
            add.key,
            float(add.used),
            float(add.held),
            None if add.limit is None else float(add.limit),
            add.expires_at,
        )
        for add in commit.adds
    ]
    return (_encode((version, expect, puts, adds)), *values)


def stamped(value: bytes, version: int) -> bytes:
    return b"%016x" % version + value


def to_record(key: str, stored: bytes) -> Record:
    return Record(key, stored[_VERSION_DIGITS:], int(stored[:_VERSION_DIGITS], 16))


def _is_permanent(cause: BaseException | None) -> bool:
    refused = (StoreUnusable, exceptions.AuthenticationError, exceptions.NoPermissionError)
    return isinstance(cause, refused) or "DB index is out of range" in str(cause)
