"""Commands that work on the store itself, with no Mayday in between."""

from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from proxy.cli.common import PolicyOption, fail, load

Result = TypeVar("Result")
StoreOption = Annotated[
    str | None, typer.Option(metavar="URL", help="The store. Without it: the policy's.")
]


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


def _store_url(given: str | None, config: Path | None) -> str:
    from proxy.config.addresses import checked_store_url

    try:
        return load(config).store if given is None else checked_store_url(given)
    except ValueError as error:
        fail(f"--store: {error}")


def _run(work: Coroutine[Any, Any, Result]) -> Result:
    import asyncio

    from proxy.store.protocol import StoreUnavailable, StoreUnusable

    try:
        return asyncio.run(work)
    except (StoreUnavailable, StoreUnusable) as error:
        fail(str(error))
