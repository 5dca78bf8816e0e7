"""Backups of either store. The file is the same for both."""

import time
from collections.abc import Iterable
from contextlib import aclosing
from pathlib import Path

from proxy.store import redis_backup, sqlite_backup
from proxy.store.backup_file import BackupError, Saved, write_backup
from proxy.store.open import SQLITE_PREFIX
from proxy.store.redis_admin import server_time
from proxy.store.sqlite_file import MEMORY


async def back_up(url: str, file: Path) -> None:
    """The store as it stood at one moment, even while it is served."""
    if path := sqlite_path(url):
        _check_is_not_the_store(file, path)
    async with aclosing(sqlite_backup.dump(path) if path else redis_backup.dump(url)) as entries:
        await write_backup(file, entries)


async def replace_contents(url: str, entries: Iterable[Saved]) -> None:
    """The caller makes sure that nobody serves the store."""
    path = sqlite_path(url)
    await (sqlite_backup.load(path, entries) if path else redis_backup.load(url, entries))


async def store_time(url: str) -> float:
    """By the store's clock, even if it has lost its data."""
    return time.time() if sqlite_path(url) else await server_time(url)


def sqlite_path(url: str) -> str | None:
    if url == SQLITE_PREFIX + MEMORY:
        raise BackupError("A store in memory can't be reached from another process.")
    return url.removeprefix(SQLITE_PREFIX) if url.startswith(SQLITE_PREFIX) else None


def _check_is_not_the_store(file: Path, path: str) -> None:
    if str(file.resolve()) in (f"{Path(path).resolve()}{end}" for end in ("", "-wal", "-shm")):
        raise BackupError(f"{file} is the store's own file. Give the backup another name.")
