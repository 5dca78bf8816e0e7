"""Agents that stop reading, or leave, and must not keep what Mayday holds for them."""

import asyncio
import select
import time

from tests.faults.episodes.writes import check_sent_once
from tests.faults.world import until_done_or
from tests.support.model import Turn
from tests.support.tool import Answer

# Far more than the upstreams' timeout and a failover, and less than any timeout of Mayday's own.
_PATIENCE_SECONDS = 40
_PIECE, _PIECES = 256 * 1024, 24  # more than the sockets' buffers hold


async def stalled_stream(world, rng):
    run, replica = world.run("stalled"), rng.choice(world.up)
    turn = Turn(" ".join(["x" * _PIECE] * _PIECES))
    talk, exchange = world.plan_turn(rng, turn, stream=True, formats=("chat", "messages"))
    process, path = replica.process, f"/r/{run}/brief-model{talk.path}"
    async with world.post_and_do_not_read(replica, path, exchange.sent) as sock:
        if sock:
            world.seen["stalled stream cut off"] += await _is_cut_off(world, run, sock, process)
            await _check_settled(world, rng, run)


async def stalled_answer(world, rng):
    """The write has happened, and the agent that was cut off repeats it."""
    run, replica = world.run("stalled"), rng.choice(world.up)
    process, path = replica.process, f"/orders/{run}"
    world.plans[path] = Answer(body=b"x" * _PIECE * _PIECES)
    async with world.write_and_do_not_read(replica, run, path, "brief-crm") as sock:
        if sock:
            world.seen["stalled answer cut off"] += await _is_cut_off(world, run, sock, process)
    world.plans.pop(path, None)
    await world.write(rng, run, path, upstream="brief-crm")
    check_sent_once(world, path)


async def abandoned_call(world, rng):
    """The model never answers, so only Mayday can end its request."""
    run, cancelled = world.run("abandoned"), asyncio.Event()

    async def think():
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    talk, exchange = world.plan_turn(rng, think, stream=False)
    asking = asyncio.create_task(world.ask(rng, run, talk, exchange))
    if not await until_done_or(asking, exchange.arrived.is_set):
        return
    asking.cancel()
    was_cancelled = await _in_time(cancelled.is_set)
    world.check("lost clients", was_cancelled, f"the model still works for {run}")
    world.seen["abandoned call cancelled"] += was_cancelled
    await _check_settled(world, rng, run)


async def _is_cut_off(world, run, sock, process):
    """False if the replica was killed first."""
    resets = select.poll()
    resets.register(sock, select.POLLHUP)
    has_ended = await _in_time(lambda: resets.poll(0) or process.returncode is not None)
    world.check("lost clients", has_ended, f"{run} stalled and was not cut off")
    return has_ended and process.returncode is None


async def _check_settled(world, rng, run):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        got = await world.request(rng, "GET", f"/tenants/default/runs/{run}", review=True)
        # A failover may have lost the run's only commit, and the reservation with it.
        if got and (
            got.status == 404 or (got.status == 200 and not got.json["reserved"]["tokens"])
        ):
            return
        await asyncio.sleep(0.5)
    world.check("nothing reserved", False, f"{run} is gone and still has its reservation")


async def _in_time(condition):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True
