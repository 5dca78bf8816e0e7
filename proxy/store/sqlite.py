"""The embedded store. It runs on the event loop: a transaction costs less than a thread hop."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Self, TypeVar, TypeVarTuple

from proxy.store import sqlite_file, sqlite_removal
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
from proxy.store.sqlite_writer import Writer

_LOCK_WAIT_SECONDS = 3.0
_QUICK_RETRIES = 8  # most locks are gone sooner than the loop's shortest timer
_PERMANENT_ERRORS = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CANTOPEN)

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
_Waiting = list[tuple[Commit, "asyncio.Future[CommitResult]"]]


class SqliteStore:
    generation = 0

    def __init__(self, connection: sqlite3.Connection, path: str) -> None:
        self._connection = connection
        self._db = connection.cursor()
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._holds_purged_data = False  # stays set if a purge fails, so that a retry finishes it
        self._waiting: _Waiting = []
        self._writing: asyncio.Task[None] | None = None
        self._writer = Writer()

    @classmethod
    async def open(cls, path: str) -> Self:
        try:
            store = cls(sqlite_file.connect(path), path)
        except (OSError, ValueError, sqlite3.Error) as error:
            raise StoreUnusable(f"The store {path} can't be opened: {error}.") from error
        try:
            await store._run(sqlite_file.prepare, path)
        except BaseException as error:
            await store.close()
            if (cause := error.__cause__) and _code(cause) in _PERMANENT_ERRORS:
                raise StoreUnusable(f"{path} is not a usable Mayday store: {cause}.") from cause
            raise
        return store

    @property
    def known_time(self) -> float:
        return time.time()  # all that share the file are on one machine

    async def time(self) -> float:
        return self.known_time

    async def get(self, keys: Sequence[str]) -> list[Record | None]:
        rows = await self._run(_rows, "SELECT key, value, version FROM records WHERE key = ?", keys)
        return [Record(*row) if row else None for row in rows]

    async def versions(self, keys: Sequence[str]) -> list[int]:
        rows = await self._run(_rows, "SELECT version FROM records WHERE key = ?", keys)
        return [row[0] if row else ABSENT for row in rows]

    async def counts(self, keys: Sequence[str]) -> list[Count]:
        rows = await self._run(_rows, "SELECT used, held FROM counters WHERE key = ?", keys)
        return [Count(*row) if row else Count() for row in rows]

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
        bounds: tuple[float | str, ...]
        if after and not descending:
            where, bounds = "(score, key) > (?, ?) AND score <= ?", (*after, top)
        elif after and after[0] <= top:
            where, bounds = "(score, key) < (?, ?)", after
        else:
            where, bounds = "score <= ?", (top,)
        order = "DESC" if descending else "ASC"
        select = (
            "SELECT key, value, version, score FROM entries CROSS JOIN records USING (key) "
            f"WHERE list = ? AND {where} ORDER BY score {order}, key {order} LIMIT ?"
        )
        rows = await self._run(lambda db: list(db.execute(select, (name, *bounds, max(limit, 0)))))
        return [ListEntry(Record(*row[:3]), row[3]) for row in rows]

    async def size(self, name: str) -> int:
        [(size,)] = await self._run(_rows, "SELECT count(*) FROM entries WHERE list = ?", [name])
        return int(size)

    async def commit(self, commit: Commit) -> CommitResult:
        if not commit.puts and not commit.adds:
            found = await self.versions(list(commit.expect))
            return APPLIED if found == list(commit.expect.values()) else STALE
        result: asyncio.Future[CommitResult] = self._loop.create_future()
        self._waiting.append((commit, result))
        if len(self._waiting) == 1:
            self._writing = asyncio.create_task(self._write_waiting())
        return await result

    async def sweep(self, now: float, limit: int) -> int:
        return await self._run(self._remove, lambda db: sqlite_removal.sweep(db, now, limit))

    async def purge(self, prefix: str, keep: Sequence[str] = ()) -> int:
        removed = 0
        while batch := await self._run(
            self._remove, lambda db: sqlite_removal.purge_batch(db, prefix, keep)
        ):
            removed += batch
            self._holds_purged_data = True
            await asyncio.sleep(0)
        if self._holds_purged_data and (file := await self._run(sqlite_file.location)):
            try:
                await asyncio.to_thread(sqlite_file.rewrite, file)
            except sqlite3.Error as error:
                raise StoreUnavailable(self._error_message(error)) from error
            self._holds_purged_data = False
        return removed

    async def ping(self) -> None:
        await self.versions([""])

    async def close(self) -> None:
        with closing(self._connection):
            if self._writing:
                await self._writing

    async def _write_waiting(self) -> None:
        """Commits that come together share a transaction, and a sync. No timer delays them."""
        await asyncio.sleep(0)  # for the handlers of what this pass of the loop has read
        waiting, self._waiting = self._waiting, []
        await self._write(waiting)

    async def _write(self, waiting: _Waiting) -> None:
        try:
            results = await self._run(self._writer.apply, [commit for commit, _ in waiting])
        except Exception as error:
            if len(waiting) > 1 and not isinstance(error, StoreUnavailable):
                for one in waiting:  # so that only the commit at fault fails
                    await self._write([one])
                return
            for _, future in waiting:
                if not future.cancelled():
                    future.set_exception(error)
            return
        for (_, future), result in zip(waiting, results, strict=True):
            if not future.cancelled():
                future.set_result(result)

    def _remove(self, db: sqlite3.Cursor, removal: Callable[[sqlite3.Cursor], int]) -> int:
        self._writer.invalidate_cache()
        return removal(db)

    async def _run(
        self, query: Callable[[sqlite3.Cursor, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Run a query, and again while another process has the lock. No transaction stays open."""
        attempts = 0
        deadline = 0.0
        while True:
            try:
                try:
                    return query(self._db, *arguments)
                finally:
                    if self._connection.in_transaction:
                        self._connection.rollback()
            except sqlite3.Error as error:
                deadline = deadline or time.monotonic() + _LOCK_WAIT_SECONDS
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    failure = StoreUnavailable(self._error_message(error))
                    failure.may_have_arrived = False  # it was rolled back
                    raise failure from error
            attempts += 1
            await asyncio.sleep(0 if attempts <= _QUICK_RETRIES else 0.001)

    def _error_message(self, error: sqlite3.Error) -> str:
        hint = " (is the disk full?)" if _code(error) == sqlite3.SQLITE_IOERR else ""
        return f"SQLite store {self._path}: {error}{hint}"


def _rows(db: sqlite3.Cursor, select: str, keys: Sequence[str]) -> list[Any]:
    if len(keys) > 1:
        db.execute("BEGIN")  # all as of one moment
    return [db.execute(select, (key,)).fetchone() for key in keys]


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
