"""What is still reserved, read straight from the store."""

import time
from contextlib import suppress

from proxy.core import keys
from proxy.core.budgets import DIMENSIONS, periods, window_name
from proxy.core.leases import Replica
from proxy.core.run import Run
from proxy.core.transaction import decode
from proxy.store.open import open_store
from tests.support.mayday import until

ALL = 100_000


async def reserved_in(store):
    found = []
    for listed in await store.page(keys.REPLICAS, limit=ALL):
        leases = keys.listed("leases", decode(listed.record.value, Replica).id)
        found += [one.record.key for one in await store.page(leases, limit=ALL)]
    for listed in await store.page(keys.listed("runs"), limit=ALL):
        run = decode(listed.record.value, Run)
        found += [listed.record.key] * bool(run.held_tokens or run.held_nanos)
    windows = [
        keys.window("default", window_name("tenant", stamp, dimension))
        for _, stamp, _ in periods(time.time())
        for dimension in DIMENSIONS
    ]
    counts = await store.counts(windows)
    return found + [key for key, count in zip(windows, counts, strict=True) if count.held]


async def nothing_stays_reserved(store_url):
    store = await open_store(store_url)

    async def settled():
        return not await reserved_in(store)

    try:
        with suppress(TimeoutError):
            await until(settled, 20)
        assert await reserved_in(store) == []
    finally:
        await store.close()
