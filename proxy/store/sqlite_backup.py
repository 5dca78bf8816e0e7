"""Reading out a whole SQLite store, and replacing one. Each is one transaction."""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from msgspec import msgpack

from proxy.store import sqlite_file
from proxy.store.backup_file import BackupError, Saved, SavedCounter, SavedRecord
from proxy.store.protocol import Count
from proxy.store.sqlite_removal import delete

_LOCK_WAIT_MS = 10_000
_BATCH = 200

Item = TypeVar("Item")


async def dump(path: str) -> AsyncGenerator[Saved, None]:
    with _connected(path, create=False) as db:
        db.execute("BEGIN")
        records = "SELECT key, value, version, expires_at, lists FROM records"
        async for key, value, version, expires_at, lists in _cancellable(db.execute(records)):
            yield SavedRecord(
                key, value, version, expires_at, msgpack.decode(lists) if lists else {}
            )
        async for key, used, held, expires_at in _cancellable(db.execute("SELECT * FROM counters")):
            yield SavedCounter(key, Count(used, held), expires_at)


async def load(path: str, entries: Iterable[Saved]) -> None:
    with _connected(path, create=True) as db:
        db.execute("PRAGMA synchronous = FULL")
        db.execute("BEGIN IMMEDIATE")
        for table in ("records", "entries", "counters"):
            db.execute(f"DELETE FROM {table}")
        async for entry in _cancellable(entries):
            if isinstance(entry, SavedRecord):
                _set_record(db, entry)
            elif count := entry.count:
                row = (entry.key, count.used, count.held, entry.expires_at)
                db.execute("REPLACE INTO counters VALUES (?, ?, ?, ?)", row)
            else:
                db.execute("DELETE FROM counters WHERE key = ?", (entry.key,))
        db.execute("COMMIT")


async def _cancellable(items: Iterable[Item]) -> AsyncIterator[Item]:
    """SQLite never yields to the loop, so Ctrl-C would otherwise wait for the end."""
    for number, item in enumerate(items):
        if number % _BATCH == 0:
            await asyncio.sleep(0)
        yield item


def _set_record(db: sqlite3.Cursor, record: SavedRecord) -> None:
    key = record.key
    select = "SELECT rowid, key, lists FROM records WHERE key = ?"
    if earlier := db.execute(select, (key,)).fetchone():
        delete(db, *earlier)
    if record.value is not None:
        row = (key, record.version, record.expires_at, msgpack.encode(record.lists), record.value)
        db.execute("INSERT INTO records VALUES (?1, ?2, ?3, ?3, ?4, ?5)", row)
        listed = [(name, score, key) for name, score in record.lists.items()]
        db.executemany("INSERT INTO entries VALUES (?, ?, ?)", listed)


@contextmanager
def _connected(path: str, *, create: bool) -> Iterator[sqlite3.Cursor]:
    if not (create or (Path(path).is_file() and Path(path).stat().st_size)):
        raise BackupError(f"There is no store at {path}.")
    try:
        with closing(sqlite_file.connect(path)) as connection:
            db = connection.cursor()
            db.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_MS}").fetchall()
            sqlite_file.prepare(db, path)
            yield db
    except sqlite3.Error as error:
        raise BackupError(f"SQLite store {path}: {error}.") from error
