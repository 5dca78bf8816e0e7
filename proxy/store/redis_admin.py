"""An operator's work on Redis, over one connection that is never remade."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis import exceptions

from proxy.store.protocol import StoreUnavailable
from proxy.store.redis_address import RedisAddress, execute
from proxy.store.redis_identity import LOSSES, new_store_id, store_lost
from proxy.store.redis_pipeline import error_message
from proxy.store.redis_setup import connect, run_script

_STEP_SECONDS = 30


class RedisAdmin:
    def __init__(self, url: str) -> None:
        self.address = RedisAddress(url)
        self.has_store = False

    async def run(self, script: str, *arguments: Any) -> Any:
        async with asyncio.timeout(_STEP_SECONDS):
            return await run_script(self.address.connection, script, *arguments)


@asynccontextmanager
async def administer(url: str) -> AsyncIterator[RedisAdmin]:
    admin = RedisAdmin(url)
    label = admin.address.label
    try:
        async with asyncio.timeout(_STEP_SECONDS):
            admin.has_store = await connect(admin.address)
        yield admin
    except TimeoutError:
        raise StoreUnavailable(f"{label}: no answer within {_STEP_SECONDS} seconds") from None
    except exceptions.RedisError as error:
        raise StoreUnavailable(error_message(label, error)) from error
    finally:
        await admin.address.disconnect()


async def server_time(url: str) -> float:
    async with administer(url) as admin, asyncio.timeout(_STEP_SECONDS):
        seconds, microseconds = await execute(admin.address.connection, "TIME")
    return int(seconds) + int(microseconds) / 1e6


async def accept_loss(url: str) -> str | None:
    """What had happened to the store. None if no process has noticed a loss."""
    async with administer(url) as admin:
        lost = (await admin.run("accept", new_store_id(), *LOSSES)).decode()
    if lost and lost not in LOSSES:
        raise store_lost(admin.address.label, lost)
    return LOSSES.get(lost)
