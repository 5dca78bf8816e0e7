"""The promises, while Sentinel replaces one killed or frozen primary after another under load.

Only `make test-faults` runs it, since each failover takes seconds.
"""

import asyncio
import os
import random
import signal
import time
from collections import Counter

import pytest

from tests.faults import episodes
from tests.faults.test_faults import AGENTS, SECONDS, agent, audit
from tests.faults.world import POLICY, World
from tests.support.mayday import until
from tests.support.sentinel import replicated

pytestmark = pytest.mark.skipif(
    "MAYDAY_FAULT_SECONDS" not in os.environ, reason="`make test-faults` runs it"
)


async def fail_over(world, group, rng, freezes):
    """Gives the seconds from the fault until a write passes again."""
    old, began = group.primary, None

    async def fault():
        nonlocal began
        began = time.monotonic()
        old.process.send_signal(signal.SIGSTOP if freezes else signal.SIGKILL)

    async def write_passes():
        run = world.run("probe")
        got = await world.write(rng, run, f"/notes/{run}")
        return got and got.status == 200

    caught, carry_on = await episodes.caught_in_flight(world, rng, rng.choice(world.up), fault)
    await until(write_passes, 60)
    seconds = time.monotonic() - began
    await until(lambda: group.primary is not old)
    world.redis = group.primary
    world.seen["primary frozen" if freezes else "primary killed"] += caught
    # It comes back believing that it is the primary, until a Sentinel tells it otherwise.
    if freezes:
        old.process.send_signal(signal.SIGCONT)
    else:
        await asyncio.to_thread(old.restart)
    await carry_on()
    await group.in_sync()
    return seconds


@pytest.mark.timeout(2 * SECONDS + 400)
async def test_a_failover_under_load_loses_nothing(mayday, model, tool, tmp_path):
    seed = os.environ.get("MAYDAY_FAULT_SEED") or str(random.randrange(10**9))
    print(f"MAYDAY_FAULT_SEED={seed}")
    async with replicated(tmp_path, replicas=2, sentinels=3) as group:
        world, url = World(model, tool, group.primary), f"{group.url}?wait_for_replicas=1"
        world.replicas = await asyncio.gather(
            *(mayday(POLICY, store=url, process=True) for _ in range(2))
        )
        world.up, outages, rng = list(world.replicas), [], random.Random(seed)
        began = time.monotonic()

        def going():
            return not world.broken and (len(outages) < 2 or time.monotonic() - began < SECONDS)

        async with asyncio.TaskGroup() as tasks:
            for number in range(AGENTS):
                tasks.create_task(agent(world, random.Random(f"{seed} {number}"), going))
            while going():
                await asyncio.sleep(rng.uniform(2, 4))
                outages.append(await fail_over(world, group, rng, freezes=len(outages) % 3 == 1))
        seconds = time.monotonic() - began
        await audit(world)

    logged = Counter("lost recent" in line["message"] for one in world.up for line in one.log)
    print(
        f"{seconds:.0f} s: {len(world.runs)} runs, {len(model.requests)} model calls, "
        f"{len(tool.ledger)} writes applied, {len(world.signals)} signals, "
        f"{len(world.decisions)} decisions, {logged[True]} losses of commits that didn't wait\n"
        f"Seconds without writes: {', '.join(f'{one:.1f}' for one in outages)}"
    )
    assert {promise: found[:3] for promise, found in world.broken.items()} == {}
    assert world.seen["primary killed"] and world.seen["primary frozen"] and world.decisions
