"""Reading out a whole Redis store, and replacing one, in steps that keep nobody waiting long."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import msgpack
from redis import exceptions

from proxy.store.backup_file import BackupError, Saved, SavedCounter, SavedRecord
from proxy.store.protocol import Count
from proxy.store.redis import COUNT, stamped, to_record
from proxy.store.redis_admin import RedisAdmin, administer
from proxy.store.redis_identity import RESTORING, new_store_id, store_lost
from proxy.store.redis_setup import set_format

_BATCH = 200
_BATCH_BYTES = 1 << 20
_END_SECONDS = 2

_decode_lists = msgpack.Decoder(dict[str, float]).decode


async def dump(url: str) -> AsyncGenerator[Saved, None]:
    """Everything, and then whatever has changed meanwhile, until a step leaves no change behind.

    So the entries add up to the store as it stood at that last step.
    """
    async with administer(url) as admin:
        backup_id = new_store_id()
        try:
            await _step(admin, backup_id, "begin")
            if not admin.has_store:
                raise BackupError(f"{admin.address.label} holds no Mayday store.")
            cursor = None
            while cursor != b"0":
                cursor, rows = await _step(admin, backup_id, "scan", _BATCH, cursor or b"0")
                for row in rows:
                    yield _entry(*row)
            batch, left = _BATCH, True
            while left:
                left, rows = await _step(admin, backup_id, "changed", batch)
                batch += 10  # so that it catches up with any rate of commits
                for row in rows:
                    yield _entry(*row)
        finally:
            # A step that is cancelled closes the connection. This one alone is safe on a new one.
            with suppress(exceptions.RedisError, TimeoutError):
                async with asyncio.timeout(_END_SECONDS):
                    await admin.run("dump", backup_id, "end")


async def load(url: str, entries: Iterable[Saved]) -> None:
    """Until it has finished, the store is marked so that no process serves it."""
    async with administer(url) as admin:
        restore_id, cursor = new_store_id(), None
        await admin.run("load", restore_id, "begin")
        while cursor != b"0":
            cursor = await admin.run("load", restore_id, "clear", cursor or b"0")
        for batch in _batches(entries):
            await admin.run("load", restore_id, "set", *batch)
        await set_format(admin.address.connection)
        await admin.run("load", restore_id, "set")  # it fails if another restore has begun
        await admin.run("accept", restore_id, RESTORING)


async def _step(admin: RedisAdmin, *arguments: Any) -> Any:
    lost, *reply = await admin.run("dump", *arguments)
    if lost:
        raise store_lost(admin.address.label, lost.decode())
    return reply


def _entry(item: bytes, stored: bytes | None, expiry: bytes | None, lists: bytes | None) -> Saved:
    key, expires_at = item[2:].decode(), None if expiry is None else float(expiry)
    if item.startswith(b"c"):
        count = Count(*map(int, COUNT.unpack(stored))) if stored else None
        return SavedCounter(key, count, expires_at)
    if stored is None:
        return SavedRecord(key, None)
    record = to_record(key, stored)
    return SavedRecord(
        key, record.value, record.version, expires_at, _decode_lists(lists) if lists else {}
    )


def _batches(entries: Iterable[Saved]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for entry in entries:
        if isinstance(entry, SavedRecord):
            about = (f"r:{entry.key}", entry.lists, entry.expires_at)
            stored = b"" if entry.value is None else stamped(entry.value, entry.version)
        else:
            about = (f"c:{entry.key}", {}, entry.expires_at)
            stored = COUNT.pack(entry.count.used, entry.count.held) if entry.count else b""
        batch += msgpack.encode(about), stored
        if (size := size + len(stored)) > _BATCH_BYTES or len(batch) >= 2 * _BATCH:
            yield batch
            batch, size = [], 0
    yield batch
