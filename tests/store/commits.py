"""Short ways to write commits in tests."""

import random
from contextlib import asynccontextmanager

from proxy.store.open import open_store
from proxy.store.protocol import Commit, Put


@asynccontextmanager
async def opened(url):
    store = await open_store(url)
    try:
        yield store
    finally:
        await store.close()


def commit(*changes, expect=None, durable=False):
    return Commit(
        id=random.SystemRandom().randint(1, 2**62),
        expect=expect or {},
        puts=[change for change in changes if isinstance(change, Put)],
        adds=[change for change in changes if not isinstance(change, Put)],
        durable=durable,
    )


async def values(store, *keys):
    return [record and record.value for record in await store.get(keys)]


async def listed(store, name, limit=1000, **bounds):
    return [(item.score, item.record.key) for item in await store.page(name, limit=limit, **bounds)]
