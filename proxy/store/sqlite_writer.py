"""Applying commits to SQLite. The caller rolls back any transaction that is left open."""

from collections.abc import Sequence
from operator import attrgetter
from sqlite3 import Cursor
from typing import Any

from msgspec import msgpack

from proxy.store.protocol import ABSENT, MAX_COUNT, STALE, Commit, CommitResult, Count, Put
from proxy.store.sqlite_removal import delete, unlist

_MAX_CACHED = 8192  # rows and counters
_MAX_REMEMBERED_COMMITS = 1024
_NO_COUNTER = (0, 0, None)
_NO_RECORD = (ABSENT, 0, None, None)

_encode_lists = msgpack.Encoder(enc_hook=dict).encode  # the hook takes other mappings
_is_durable = attrgetter("durable")

_Counter = tuple[int, int, float | None]


class Writer:
    """Caches the rows that it reads and writes, until another connection changes the file."""

    def __init__(self) -> None:
        self._data_version: int | None = None
        self._rows: dict[str, tuple[int, Any, float | None, Any]] = {}  # all but the values
        self._counters: dict[str, _Counter] = {}
        # No reply is lost between here and the file, so a repeat can only be this process's own.
        self._applied: dict[int, CommitResult] = {}
        self._applied_before: dict[int, CommitResult] = {}

    def invalidate_cache(self) -> None:
        """Call it before anything else writes through the same connection."""
        self._data_version = None

    def apply(self, db: Cursor, commits: Sequence[Commit]) -> list[CommitResult]:
        """Each in turn, all or nothing, and all in one transaction."""
        if not any(map(_is_durable, commits)):
            return self._apply_all(db, commits)
        db.execute("PRAGMA synchronous = FULL")
        try:
            return self._apply_all(db, commits)
        finally:
            db.connection.rollback()  # the setting can't change inside a transaction
            db.execute("PRAGMA synchronous = NORMAL")

    def _apply_all(self, db: Cursor, commits: Sequence[Commit]) -> list[CommitResult]:
        db.execute("BEGIN IMMEDIATE")
        [data_version] = db.execute("PRAGMA data_version").fetchone()
        is_full = len(self._rows) + len(self._counters) > _MAX_CACHED
        if data_version != self._data_version or is_full:
            self._rows, self._counters = {}, {}
        self.invalidate_cache()  # unless the transaction commits
        results: list[CommitResult] = []
        applied: dict[int, CommitResult] = {}
        changed: dict[str, _Counter] = {}  # commits share counters, so each is written once
        for commit in commits:
            result = self._applied.get(commit.id) or self._applied_before.get(commit.id)
            result = result or applied.get(commit.id) or self._apply(db, commit, changed)
            if not result.stale and result.over is None:
                applied[commit.id] = result
            results.append(result)
        for key, counter in changed.items():
            self._set_counter(db, key, counter)
        db.execute("COMMIT")
        self._data_version = data_version
        if len(self._applied) >= _MAX_REMEMBERED_COMMITS:
            self._applied_before, self._applied = self._applied, {}
        self._applied |= applied
        return results

    def _apply(self, db: Cursor, commit: Commit, changed: dict[str, _Counter]) -> CommitResult:
        rows = self._rows
        for key, version in commit.expect.items():
            if (rows.get(key) or self._row(db, key))[0] != version:
                return STALE
        after, counts = {}, {}
        for add in commit.adds:
            key = add.key
            used_before, held_before, expires_at = changed.get(key) or self._counter(db, key)
            used, held = used_before + add.used, held_before + add.held
            if not (-MAX_COUNT <= used <= MAX_COUNT and -MAX_COUNT <= held <= MAX_COUNT):
                used, held = (max(-MAX_COUNT, min(count, MAX_COUNT)) for count in (used, held))
            if add.limit is not None and used + held > add.limit:
                return CommitResult(over=key, counts={key: Count(used_before, held_before)})
            after[key] = (used, held, expires_at if add.expires_at is None else add.expires_at)
            counts[key] = Count(used, held)
        changed |= after
        for put in commit.puts:
            self._put(db, put, commit.id)
        return CommitResult(False, None, counts)

    def _row(self, db: Cursor, key: str) -> tuple[int, Any, float | None, Any]:
        select = "SELECT version, rowid, review_at, lists FROM records WHERE key = ?"
        self._rows[key] = db.execute(select, (key,)).fetchone() or _NO_RECORD
        return self._rows[key]

    def _counter(self, db: Cursor, key: str) -> _Counter:
        if key not in self._counters:
            select = "SELECT used, held, expires_at FROM counters WHERE key = ?"
            self._counters[key] = db.execute(select, (key,)).fetchone() or _NO_COUNTER
        return self._counters[key]

    def _set_counter(self, db: Cursor, key: str, counter: _Counter) -> None:
        (used, held, expires_at), before = counter, self._counters[key]
        if before is not _NO_COUNTER and before[2] == expires_at:
            db.execute("UPDATE counters SET used = ?, held = ? WHERE key = ?", (used, held, key))
        else:
            db.execute("REPLACE INTO counters VALUES (?, ?, ?, ?)", (key, *counter))
        self._counters[key] = counter

    def _put(self, db: Cursor, put: Put, version: int) -> None:
        key, expires_at = put.key, put.expires_at
        found, rowid, review_at, lists = self._rows.get(key) or self._row(db, key)
        if put.value is None:
            if found != ABSENT:
                delete(db, rowid, key, lists)
            del self._rows[key]
            return
        value = bytearray(put.value)  # sqlite3 binds it directly, but seeks an adapter for bytes
        reviewed_in_time = expires_at is None or (review_at is not None and review_at <= expires_at)
        if found != ABSENT and put.lists is None and reviewed_in_time:
            update = "UPDATE records SET version = ?, expires_at = ?, value = ? WHERE rowid = ?"
            db.execute(update, (version, expires_at, value, rowid))
            self._rows[key] = (version, rowid, review_at, lists)
            return
        if put.lists is not None:
            if lists:
                unlist(db, key, lists)
            for name, score in put.lists.items():
                db.execute("INSERT INTO entries VALUES (?, ?, ?)", (name, score, key))
            lists = bytearray(_encode_lists(put.lists))
        if found != ABSENT:
            db.execute(
                "UPDATE records SET version = ?1, expires_at = ?2, review_at = ?2, lists = ?3, "
                "value = ?4 WHERE rowid = ?5",
                (version, expires_at, lists, value, rowid),
            )
        else:
            insert = "INSERT INTO records VALUES (?1, ?2, ?3, ?3, ?4, ?5)"
            rowid = db.execute(insert, (key, version, expires_at, lists, value)).lastrowid
        self._rows[key] = (version, rowid, expires_at, lists)
