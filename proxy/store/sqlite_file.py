"""Opening a SQLite file: who may read it, its settings, its tables and its format."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from proxy.store.folder import make_folder
from proxy.store.protocol import FORMAT, StoreUnusable, check_format

MEMORY = ":memory:"
_APPLICATION_ID = int.from_bytes(b"MAYD")

# Each page that a commit touches is a write, so two columns of `records` each spare an index:
# `lists` repeats its rows in `entries`, and `review_at`, never later than `expires_at`, is when a
# sweep next looks at it. Putting an expiry off, as every turn does, then changes no index.
_TABLES = (
    """CREATE TABLE records (key TEXT NOT NULL UNIQUE, version INTEGER NOT NULL, expires_at REAL,
        review_at REAL, lists BLOB, value BLOB NOT NULL)""",
    "CREATE INDEX records_by_review ON records (review_at) WHERE review_at IS NOT NULL",
    """CREATE TABLE entries (list TEXT, score REAL, key TEXT, PRIMARY KEY (list, score, key))
        WITHOUT ROWID""",
    """CREATE TABLE counters (key TEXT PRIMARY KEY, used INTEGER NOT NULL, held INTEGER NOT NULL,
        expires_at REAL) WITHOUT ROWID""",
    "CREATE INDEX counters_by_expiry ON counters (expires_at) WHERE expires_at IS NOT NULL",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

_SETTINGS = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",
    "PRAGMA fullfsync = ON",  # on macOS a plain fsync stops at the drive's cache
    "PRAGMA secure_delete = ON",
    "PRAGMA wal_autocheckpoint = 4000",  # each one syncs the disk while the event loop waits
    "PRAGMA journal_size_limit = 67108864",
)


def connect(path: str) -> sqlite3.Connection:
    """A connection that never waits for a lock: its caller waits, without blocking the loop."""
    if path != MEMORY:
        make_folder(Path(path).parent)
        # Only a new file is opened here: closing one in use would drop this process's locks on
        # it. SQLite gives its side files the same mode.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    return sqlite3.connect(path, timeout=0, isolation_level=None, cached_statements=256)


def prepare(db: sqlite3.Cursor, path: str) -> None:
    """Check whose file it is before changing anything, and give an empty one its tables."""
    empty = _is_empty(db, path)
    for setting in _SETTINGS:
        db.execute(setting).fetchall()
    if empty:
        db.execute("BEGIN IMMEDIATE")
        if _is_empty(db, path):  # another process may have been quicker
            for statement in _TABLES:
                db.execute(statement)
        db.execute("COMMIT")


def location(db: sqlite3.Cursor) -> str:
    """The file's absolute path, which is empty for a store in memory."""
    return str(db.execute("PRAGMA database_list").fetchall()[0][2])


def rewrite(path: str) -> None:
    """Drop what `secure_delete` misses: the copies that a row leaves behind when it moves between
    pages, and old pages in the write-ahead log. It takes seconds, so it is meant for a thread.
    """
    with closing(sqlite3.connect(path, timeout=10, isolation_level=None)) as db:
        db.execute("VACUUM")
        [(busy, _, _)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if busy:
        raise sqlite3.OperationalError("another process keeps the write-ahead log in use")


def _is_empty(db: sqlite3.Cursor, path: str) -> bool:
    [(application, found, tables)] = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    )
    if application == _APPLICATION_ID:
        check_format(found, path)
        return False
    if application or found or tables:
        raise StoreUnusable(f"{path} is another program's database, not a Mayday store.")
    return True
