"""The promises, while replicas and Redis are killed under many agents.

MAYDAY_FAULT_SECONDS is how long it lasts at least. MAYDAY_FAULT_SEED repeats the agents' choices
and the faults' order, though not how the machine interleaves them.
"""

import asyncio
import os
import random
import signal
import time
from collections import Counter
from functools import partial

import pytest

from proxy.store.open import open_store
from tests.faults import episodes
from tests.faults.world import POLICY, World
from tests.support.mayday import until
from tests.support.redis_server import RedisServer

SECONDS = float(os.environ.get("MAYDAY_FAULT_SECONDS", 10))
OVERTIME = 150  # for a slow machine to see enough
AGENTS = 12

ENOUGH = Counter(
    {
        "replica killed in flight": 2,
        "Redis killed in flight": 2,
        "store-unavailable": 2,
        "request cut off": 2,
        **dict.fromkeys(episodes.MISHAPS, 2),
        "MCP write lost": 2,
        "outcome-unknown": 10,
        "sent again after a look": 1,
        "hung up on a write": 2,
        "late answer": 1,
        "retried under a new key": 2,
        "another run read": 2,
        "unread answer given again": 2,
        "pause overtook a reply": 2,
        "run-paused": 10,
        "race decided": 5,
        "approval spent": 1,
        "held reply released": 1,
        "kept reply delivered": 1,
        "kept reply delivered with an edit": 1,
        "rejection corrected": 1,
        "told on three turns": 1,
        "run's tokens spent": 1,
        "user's tokens spent": 1,
        "tool calls spent": 1,
        "too-early": 1,
        "model call: drop": 1,
        "model call: leave": 1,
        "model call: fail": 1,
        "reply compared": 5,
    }
)


async def agent(world, rng, going):
    while going():
        await rng.choice(episodes.EPISODES)(world, rng)


async def kill_replicas(world, rng, going):
    async def kill(replica):
        world.up.remove(replica)
        await replica.kill()

    while going():
        await asyncio.sleep(rng.uniform(0.5, 1.5))
        replica = rng.choice(world.up)
        caught, carry_on = await episodes.caught_in_flight(
            world, rng, replica, partial(kill, replica)
        )
        world.seen["replica killed"] += 1
        world.seen["replica killed in flight"] += caught
        await asyncio.gather(carry_on(), replica.start())
        world.up.append(replica)


async def upset_redis(world, rng, going):
    async def kill():
        world.redis.kill()

    async def freeze():
        """Past the store's timeout, so that commits go through after their callers gave up."""
        world.redis.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(rng.uniform(3.5, 5))
        world.redis.process.send_signal(signal.SIGCONT)

    while going():
        await asyncio.sleep(rng.uniform(2, 5))
        freezes = world.seen["Redis killed"] > 2 and rng.random() < 0.3
        caught, carry_on = await episodes.caught_in_flight(
            world, rng, rng.choice(world.up), freeze if freezes else kill
        )
        world.seen["Redis frozen" if freezes else "Redis killed"] += 1
        if not freezes:
            world.seen["Redis killed in flight"] += caught
            await asyncio.sleep(rng.uniform(0, 0.5))
            await asyncio.to_thread(world.redis.start)
        await carry_on()


async def left_reserved(world):
    """The leases, and the window counters that still hold something, straight from the store."""
    leases = world.redis.command("KEYS", "mayday:l:leases/*")
    names = [key[len("mayday:c:") :].decode() for key in world.redis.command("KEYS", "mayday:c:*")]
    store = await open_store(world.redis.url)
    counts = await store.counts(names)
    await store.close()
    return leases + [(name, count) for name, count in zip(names, counts, strict=True) if count.held]


async def audit(world):
    replica = world.up[0]

    async def settled():
        await asyncio.sleep(0.2)
        return not await left_reserved(world)

    try:
        await until(settled)
    except TimeoutError:
        world.check("nothing reserved", False, await left_reserved(world))
    for run in world.runs:
        got = await replica.review("GET", f"/tenants/default/runs/{run}")
        reserved = got.json["reserved"] if got.status == 200 else {}
        world.check("nothing reserved", not any(reserved.values()), f"{run}: {reserved}")

    stored = {}
    for key in world.signals | {key for key, _ in world.decisions}:
        got = await replica.review("GET", f"/signals/{key}")
        world.check("nothing lost", got.status == 200, f"signal {key}")
        stored[key] = [one["decision"] for one in got.json.get("decisions", [])]
    for key, decision in world.decisions:
        world.check("nothing lost", stored[key] == [decision], f"{decision}: {stored[key]}")

    world.check("told", not world.model.refusals, world.model.refusals)
    for path, times in Counter(one.path for one in world.tool.ledger).items():
        world.check("no duplicate", times == 1, f"{path} was applied {times} times")
    for one in world.replicas:
        for line in one.log:
            world.check("no internal error", line["level"].lower() != "error", line)


@pytest.mark.timeout(2 * SECONDS + OVERTIME + 180)
async def test_the_promises_hold_under_faults(mayday, model, tool, tmp_path):
    seed = os.environ.get("MAYDAY_FAULT_SEED") or str(random.randrange(10**9))
    print(f"MAYDAY_FAULT_SEED={seed}")
    with RedisServer(tmp_path / "redis") as redis:
        world = World(model, tool, redis)
        starting = (mayday(POLICY, store=redis.url, process=True) for _ in range(2))
        world.replicas = await asyncio.gather(*starting)
        world.up = list(world.replicas)
        began = time.monotonic()

        def going():
            spent = time.monotonic() - began
            wanted = spent < SECONDS or (ENOUGH - world.seen and spent < SECONDS + OVERTIME)
            return wanted and not world.broken

        async with asyncio.TaskGroup() as group:
            for number, actor in enumerate((kill_replicas, upset_redis, *[agent] * AGENTS)):
                group.create_task(actor(world, random.Random(f"{seed} {number}"), going))
        seconds = time.monotonic() - began
        await audit(world)

    print(
        f"{seconds:.0f} s: {len(world.runs)} runs, {len(model.requests)} model calls, "
        f"{len(tool.ledger)} writes applied, {len(world.signals)} signals, "
        f"{len(world.decisions)} decisions"
    )
    print(*(f"{times:8} {kind}" for kind, times in sorted(world.seen.items())), sep="\n")
    assert {promise: found[:3] for promise, found in world.broken.items()} == {}
    assert not ENOUGH - world.seen, "too little happened for the checks to mean much"
