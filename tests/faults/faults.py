"""What is done to the replicas and to Redis, each time with calls in flight."""

import asyncio
import signal
import time

from tests.faults.episodes.writes import caught_in_flight
from tests.support.mayday import until

_PAST_THE_TIMEOUT = (3.5, 5)  # seconds, so that commits go through after their callers gave up
_LAST_MOMENT = 0.5  # seconds


async def kill_replica(world, rng, among):
    replica = rng.choice(among)

    async def kill():
        world.up.remove(replica)
        await replica.kill()

    caught, carry_on = await caught_in_flight(world, rng, replica, kill)
    world.seen["replica killed"] += 1
    world.seen["replica killed in flight"] += caught
    await asyncio.gather(carry_on(), replica.start())
    world.up.append(replica)


async def upset_redis(world, rng, redis):
    """Kill it and start it again, or freeze it."""

    async def kill():
        redis.kill()

    async def freeze():
        redis.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(rng.uniform(*_PAST_THE_TIMEOUT))
        redis.process.send_signal(signal.SIGCONT)

    freezes = world.seen["Redis killed"] > 2 and rng.random() < 0.3
    caught, carry_on = await caught_in_flight(
        world, rng, rng.choice(world.up), freeze if freezes else kill
    )
    world.seen["Redis frozen" if freezes else "Redis killed"] += 1
    if not freezes:
        world.seen["Redis killed in flight"] += caught
        await asyncio.sleep(rng.uniform(0, 0.5))
        await asyncio.to_thread(redis.start)
    await carry_on()


async def fail_over(world, rng, group):
    """Kill or freeze the primary until Sentinel has replaced it."""
    old, freezes, stopped_at = group.primary, len(world.outages) % 2 == 1, 0

    async def stop():
        nonlocal stopped_at
        old.process.send_signal(signal.SIGSTOP if freezes else signal.SIGKILL)
        stopped_at = time.monotonic()
        world.last_moments.append((stopped_at - _LAST_MOMENT, stopped_at))

    async def write_passes():
        run = world.run("probe")
        got = await world.write(rng, run, f"/notes/{run}")
        return got and got.status == 200

    caught, carry_on = await caught_in_flight(world, rng, rng.choice(world.up), stop)
    await until(write_passes, 90)
    world.outages.append(time.monotonic() - stopped_at)
    await until(lambda: group.primary is not old)
    world.seen["primary frozen" if freezes else "primary killed"] += 1
    world.seen["failover in flight"] += caught
    # It comes back believing that it is the primary, until a Sentinel tells it otherwise.
    if freezes:
        # A replica that was waiting for it uses it until a commit waits for Redis's replicas.
        world.last_moments.append((now := time.monotonic(), now + _LAST_MOMENT))
        old.process.send_signal(signal.SIGCONT)
    else:
        await asyncio.to_thread(old.restart)
    await carry_on()
    await group.in_sync()
