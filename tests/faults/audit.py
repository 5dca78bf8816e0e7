"""After the faults: what the store, the tool's ledger and the replicas' logs must show."""

import asyncio
import time
from collections import defaultdict

from proxy.core import keys
from proxy.core.run import Run
from proxy.core.transaction import decode
from proxy.store.open import open_store

_SETTLE_SECONDS = 30


async def audit(world, redis):
    store = await open_store(redis.url)
    try:
        await _check_nothing_reserved(world, redis, store)
    finally:
        await store.close()
    await _check_signals(world)
    world.drop_old_requests()
    for path, times in world.applied.items():
        world.check("no duplicate", times == 1, f"{path} was applied {times} times")
    for replica in world.replicas:
        for line in replica.read_log():
            world.check("no internal error", line["level"].lower() != "error", line)
            world.seen["loss of commits that didn't wait"] += "lost recent" in line["message"]


async def _check_nothing_reserved(world, redis, store):
    deadline = time.monotonic() + _SETTLE_SECONDS
    while (left := await _leases_and_held_counters(redis, store)) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    world.check("nothing reserved", not left, left)
    for names in _batches(world.runs, 500):
        for record in filter(None, await store.get([keys.run("default", one) for one in names])):
            run = decode(record.value, Run)
            world.seen["run audited"] += 1
            world.check("nothing reserved", not (run.held_tokens or run.held_nanos), run.id)


async def _leases_and_held_counters(redis, store):
    # In small steps, since Sentinel would replace a primary that is busy for long.
    with redis.client() as client:
        found = list(client.scan_iter("mayday:l:leases/*", 10_000))
        counters = list(client.scan_iter("mayday:c:*", 10_000))
    for batch in _batches(counters, 500):
        names = [key.decode().removeprefix("mayday:c:") for key in batch]
        counts = zip(names, await store.counts(names), strict=True)
        found += [(name, count) for name, count in counts if count.held]
    return found


async def _check_signals(world):
    """Each signal that anyone was told of is there, with just the decision that was confirmed."""
    confirmed = defaultdict(list)
    for signal, decision in world.decisions:
        confirmed[signal].append(decision)

    async def check(signal, replica):
        got = await replica.review("GET", f"/signals/{signal}")
        world.check("nothing lost", got.status == 200, f"signal {signal}: {got.status}")
        stored = [one["decision"] for one in got.json.get("decisions", [])]
        for decision in confirmed.get(signal, ()):
            world.check("nothing lost", stored == [decision], f"{decision} of {signal}: {stored}")

    for batch in _batches(world.signals | confirmed.keys(), 32):
        await asyncio.gather(*(check(one, world.up[at % 2]) for at, one in enumerate(batch)))


def _batches(items, size):
    items = list(items)
    return (items[start : start + size] for start in range(0, len(items), size))
