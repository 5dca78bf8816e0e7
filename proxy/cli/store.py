"""Commands that work on the store itself, with no Mayday in between."""

import re
from collections.abc import Coroutine, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from proxy.cli.common import PolicyOption, fail, load, printable

if TYPE_CHECKING:
    from proxy.store.backup_file import Saved

Result = TypeVar("Result")
StoreOption = Annotated[
    str | None, typer.Option(metavar="URL", help="The store. Without it: the policy's.")
]
FileArgument = Annotated[Path, typer.Argument(metavar="FILE")]


def backup(file: FileArgument, config: PolicyOption = None, store: StoreOption = None) -> None:
    """Copy the store to a file. Mayday can go on serving."""
    from proxy.store.backups import back_up

    _run(back_up(_store_url(store, config), file), file)
    print(printable(f"Backed up the store to {file}."))


def restore(file: FileArgument, config: PolicyOption = None, store: StoreOption = None) -> None:
    """Replace all that is in the store with a backup."""
    _run(restore_store(_store_url(store, config), file), file)
    print(printable(f"Restored {file}. All that happened since it was taken is forgotten."))


def accept_loss(config: PolicyOption = None, store: StoreOption = None) -> None:
    """Go on with a Redis that has lost data, as it now is."""
    from proxy.store import redis_admin
    from proxy.store.open import SQLITE_PREFIX

    if (url := _store_url(store, config)).startswith(SQLITE_PREFIX):
        fail("The store is SQLite, and this command is for Redis. Name that with --store.")
    if loss := _run(redis_admin.accept_loss(url)):
        print(f"Accepted that the store lost data: {loss}. Pause again any run that was paused.")
    else:
        print("No Mayday has found this store to have lost data. Nothing was changed.")


async def restore_store(url: str, file: Path) -> None:
    from proxy.store.backup_file import BackupError, read_backup
    from proxy.store.backups import replace_contents, sqlite_path, store_time
    from proxy.store.protocol import StoreUnusable

    is_sqlite = sqlite_path(url) is not None
    with read_backup(file) as entries:
        try:
            is_served = await _is_served(url)
        except StoreUnusable as error:
            advice = "To restore in its place, move it away, with its -wal and -shm files."
            raise BackupError(f"{error} {advice}" if is_sqlite else str(error)) from None
        if is_served:
            raise BackupError("The store is being served. Stop every Mayday that uses it first.")
        await replace_contents(url, _with_reads_until(await store_time(url), entries))


def _with_reads_until(now: float, entries: Iterable["Saved"]) -> Iterator["Saved"]:
    """A read that a faster clock dated would pass for one begun after writes still to come."""
    from proxy.core import keys
    from proxy.core.transaction import decode, encode
    from proxy.store.backup_file import SavedRecord

    is_read = re.compile(keys.read("[^/]+", "[^/]+")).fullmatch
    for entry in entries:
        if isinstance(entry, SavedRecord) and entry.value and is_read(entry.key):
            entry.value = encode(min(decode(entry.value, float), now))
        yield entry


async def _is_served(url: str) -> bool:
    """A process that crashed is still listed, but its heartbeat has stopped."""
    import asyncio
    import time

    from proxy.core import keys
    from proxy.core.leases import SILENT_SECONDS
    from proxy.store.backup_file import BackupError
    from proxy.store.open import open_store
    from proxy.store.protocol import Commit, Put, StoreLost, StoreUnavailable, new_commit_id

    store = await open_store(url)
    try:
        newest = partial(store.page, keys.REPLICAS, limit=10_000, descending=True)
        first, deadline = await newest(), time.monotonic() + SILENT_SECONDS
        while first and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
            if await newest() != first:
                return True
        try:  # silence proves nothing where no heartbeat could have been stored
            nothing = Put(keys.replica(keys.new_id("rep")), None)
            await store.commit(Commit(new_commit_id(), puts=[nothing]))
        except StoreLost:
            raise
        except StoreUnavailable as error:
            raise BackupError(
                f"{str(error).rstrip('.')}. While the store takes no commit, there is no telling "
                "whether it is being served. Nothing was changed."
            ) from None
    except StoreLost:  # every process is refusing it, and waits for this
        pass
    finally:
        await store.close()
    return False


def _store_url(given: str | None, config: Path | None) -> str:
    from proxy.config.addresses import checked_store_url

    try:
        return load(config).store if given is None else checked_store_url(given)
    except ValueError as error:
        fail(f"--store: {error}")


def _run(work: Coroutine[Any, Any, Result], file: Path | None = None) -> Result:
    import asyncio
    import logging

    from proxy.store.backup_file import BackupError
    from proxy.store.protocol import StoreUnavailable, StoreUnusable

    logging.disable(logging.WARNING)  # a server's warnings, which would repeat the error
    try:
        return asyncio.run(_until_stopped(work))
    except (BackupError, StoreUnavailable, StoreUnusable) as error:
        fail(str(error))
    except OSError as error:
        fail(f"{file}: {error.strerror or error}")


async def _until_stopped(work: Coroutine[Any, Any, Result]) -> Result:
    """A signal cancels the work, so that it tidies up. Work that ends first is reported as done."""
    import asyncio
    import signal

    loop, task, received = asyncio.get_running_loop(), asyncio.create_task(work), []

    def stop(number: int) -> None:
        received.append(number)
        task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(number, stop, number)
    try:
        return await task
    except asyncio.CancelledError:
        fail("Stopped before it had finished.", 128 + (received or [signal.SIGINT])[0])
