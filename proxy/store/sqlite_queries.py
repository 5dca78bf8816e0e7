"""The store's reads and removals in SQL. The caller rolls back a transaction left open."""

import math
from collections.abc import Mapping, Sequence
from sqlite3 import Cursor
from typing import Any

from msgspec import msgpack

from proxy.store.protocol import ABSENT, APPLIED, STALE, CommitResult, Count, ListEntry, Record

_PURGE_BATCH = 500

_decode_lists = msgpack.Decoder(dict[str, float]).decode


def get(db: Cursor, keys: Sequence[str]) -> list[Record | None]:
    rows = _rows(db, "SELECT key, value, version FROM records WHERE key = ?", keys)
    return [Record(*row) if row else None for row in rows]


def versions(db: Cursor, keys: Sequence[str]) -> list[int]:
    rows = _rows(db, "SELECT version FROM records WHERE key = ?", keys)
    return [row[0] if row else ABSENT for row in rows]


def counts(db: Cursor, keys: Sequence[str]) -> list[Count]:
    rows = _rows(db, "SELECT used, held FROM counters WHERE key = ?", keys)
    return [Count(*row) if row else Count() for row in rows]


def _rows(db: Cursor, select: str, keys: Sequence[str]) -> list[Any]:
    if len(keys) > 1:
        db.execute("BEGIN")  # all as of one moment
    return [db.execute(select, (key,)).fetchone() for key in keys]


def page(
    db: Cursor,
    name: str,
    limit: int,
    after: tuple[float, str] | None,
    until: float | None,
    descending: bool,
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
    rows = db.execute(
        "SELECT key, value, version, score FROM entries CROSS JOIN records USING (key) "
        f"WHERE list = ? AND {where} ORDER BY score {order}, key {order} LIMIT ?",
        (name, *bounds, max(limit, 0)),
    )
    return [ListEntry(Record(key, value, version), score) for key, value, version, score in rows]


def size(db: Cursor, name: str) -> int:
    return int(db.execute("SELECT count(*) FROM entries WHERE list = ?", (name,)).fetchone()[0])


def check(db: Cursor, expect: Mapping[str, int]) -> CommitResult:
    return APPLIED if versions(db, list(expect)) == list(expect.values()) else STALE


def delete(db: Cursor, rowid: int, key: str, lists: bytes | None) -> None:
    unlist(db, key, lists)
    db.execute("DELETE FROM records WHERE rowid = ?", (rowid,))


def unlist(db: Cursor, key: str, lists: bytes | None) -> None:
    if lists:
        for name, score in _decode_lists(lists).items():
            db.execute(
                "DELETE FROM entries WHERE list = ? AND score = ? AND key = ?", (name, score, key)
            )


def sweep(db: Cursor, now: float, limit: int) -> int:
    db.execute("BEGIN IMMEDIATE")
    removed = 0
    select = "SELECT rowid, key, lists, expires_at FROM records WHERE review_at <= ? LIMIT ?"
    while removed < limit and (due := db.execute(select, (now, limit - removed)).fetchall()):
        for rowid, key, lists, expires_at in due:
            if expires_at is not None and expires_at <= now:
                delete(db, rowid, key, lists)
                removed += 1
            else:
                db.execute("UPDATE records SET review_at = expires_at WHERE rowid = ?", (rowid,))
    removed += _delete_counters(db, "expires_at <= ?", (now, max(limit - removed, 0)))
    db.execute("COMMIT")
    return removed


def purge_batch(db: Cursor, prefix: str, keep: Sequence[str]) -> int:
    where = "key >= ? AND key < CAST(? AS TEXT)" + " AND instr(key, ?) != 1" * len(keep)
    end = prefix.encode() + b"\xff"  # no UTF-8 text holds that byte
    bounds = (prefix, end, *keep, _PURGE_BATCH)
    db.execute("BEGIN IMMEDIATE")
    select = f"SELECT rowid, key, lists FROM records WHERE {where} LIMIT ?"
    records = db.execute(select, bounds).fetchall()
    for record in records:
        delete(db, *record)
    counters = _delete_counters(db, where, bounds)
    db.execute("COMMIT")
    return len(records) + counters


def _delete_counters(db: Cursor, where: str, bounds_and_limit: tuple[object, ...]) -> int:
    select = f"SELECT key FROM counters WHERE {where} LIMIT ?"
    return db.execute(f"DELETE FROM counters WHERE key IN ({select})", bounds_and_limit).rowcount
