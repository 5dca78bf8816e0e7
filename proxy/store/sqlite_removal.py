"""Removing records and counters from SQLite. The caller rolls back a transaction left open."""

from collections.abc import Sequence
from sqlite3 import Cursor

from msgspec import msgpack

_PURGE_BATCH = 500

_decode_lists = msgpack.Decoder(dict[str, float]).decode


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
