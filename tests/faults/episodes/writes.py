"""Writes whose answers are lost, and agents that repeat them."""

import asyncio
import time

from tests.faults.world import until_done_or
from tests.support.mayday import until
from tests.support.model import Turn
from tests.support.tool import Answer

MISHAPS = {
    "dropped before the commit": Answer(drop="before"),
    "dropped after the commit": Answer(drop="after"),
    "dropped in the answer": Answer(drop="during"),
    "failed after the commit": Answer(500, commits=True),
    "stalled": Answer(delay=2),
}


async def retry_blindly(world, rng, run, path, upstream="crm"):
    """Repeat a write until it works, then as a careful agent would: look, and send if absent."""
    for _ in range(rng.randint(1, 3)):
        got = await world.write(rng, run, path, upstream=upstream)
        if got and got.status == 200:
            return
    world.plans.pop(path, None)  # if no write got as far as the tool, it is not for the read
    got = await world.request(rng, "GET", f"/r/{run}/{upstream}{path}")
    if got and got.status == 200 and not got.json["exists"]:
        got = await world.write(rng, run, path, upstream=upstream)
        world.seen["sent again after a look"] += bool(got and got.status == 200)


def check_sent_once(world, path):
    methods = world.visits[path]
    world.check("no duplicate", "PP" not in methods, f"{path} was repeated unseen: {methods}")


async def unlucky_write(world, rng):
    run, mishap = world.run("unlucky"), rng.choice(sorted(MISHAPS))
    path, upstream = f"/orders/{run}", "hasty" if mishap == "stalled" else "crm"
    world.plans[path] = MISHAPS[mishap]
    got = await world.write(rng, run, path, upstream=upstream)
    world.seen[mishap] += bool(world.visits[path])
    if not (got and got.status == 200):
        await retry_blindly(world, rng, run, path, upstream)
    check_sent_once(world, path)


async def unlucky_mcp_write(world, rng):
    run = world.run("mcp")
    world.plans[f"/mcp/{run}"] = MISHAPS[rng.choice(sorted(MISHAPS.keys() - {"stalled"}))]
    for _ in range(3):
        if await world.call_mcp(rng, run, f"/{run}"):
            break
    world.seen["MCP write lost"] += bool(world.visits[f"/mcp/{run}"])
    check_sent_once(world, f"/mcp/{run}")


async def new_key_each_time(world, rng):
    """A lost write is retried under new idempotency keys, in its body or its MCP arguments."""
    run, is_mcp = world.run("rekeyed"), rng.random() < 0.5
    path = f"/mcp/{run}" if is_mcp else f"/orders/{run}"
    world.plans[path] = MISHAPS["dropped after the commit"]
    for _ in range(3):
        world.seen["retried under a new key"] += bool(world.visits[path])
        if is_mcp:
            await world.call_mcp(rng, run, f"/{run}", key=world.name("key"))
        else:
            await world.write(rng, run, path, key=world.name("key"))
    check_sent_once(world, path)


async def another_run_reads(world, rng):
    run, other = world.run("writer"), world.run("reader")
    world.plans[path := f"/orders/{run}"] = MISHAPS["dropped after the commit"]
    await world.write(rng, run, path)
    got = await world.request(rng, "GET", f"/r/{other}/crm{path}")
    world.seen["another run read"] += bool(got and got.status == 200 and got.json["exists"])
    await world.write(rng, run, path)


async def early_read(world, rng):
    """The read begins before the write and ends after it. Its replica's clock says otherwise."""
    await until(lambda: len(world.up) > 1, 120)
    run, release = world.run("early"), asyncio.Event()
    by_clock = sorted(world.up, key=lambda one: one.skew)
    behind, ahead, path = by_clock[0], by_clock[-1], f"/orders/{run}"
    lead, began = ahead.skew - behind.skew, time.monotonic()
    world.plans[path] = Answer(after=release)
    reading = asyncio.create_task(world.request(rng, "GET", f"/r/{run}/crm{path}", on=ahead))
    if has_begun := await until_done_or(reading, lambda: world.visits[path]):
        world.plans[path] = MISHAPS["dropped after the commit"]
        await world.write(rng, run, path, on=behind)
    seems_later = time.monotonic() - began < lead
    release.set()
    got = await reading
    if has_begun and got and got.status == 200 and world.visits[path] == "GP":
        world.seen["early read on a clock that is ahead"] += seems_later
        await world.write(rng, run, path)
        check_sent_once(world, path)


async def unread_answer(world, rng):
    """Only the process that saw the reset knows of it at once, so the repeat goes to that one."""
    run, replica = world.run("unread"), rng.choice(world.up)
    process, path = replica.process, f"/orders/{run}"
    async with world.write_and_do_not_read(replica, run, path) as sock:
        was_answered = sock is not None
    if was_answered and replica.process is process:
        got = await world.write(rng, run, path, on=replica)
        world.seen["unread answer given again"] += bool(got and "Mayday-Replayed" in got.headers)
    check_sent_once(world, path)


async def impatient_write(world, rng):
    """The agent sends the write a second time while it waits, and then hangs up."""
    run, release = world.run("impatient"), asyncio.Event()
    path = f"/orders/{run}"
    world.plans[path] = Answer(after=release)
    first = asyncio.create_task(world.write(rng, run, path))
    if await until_done_or(first, lambda: world.visits[path]):
        await world.write(rng, run, path)
        world.seen["hung up on a write"] += first.cancel()
        await asyncio.wait([first])
        await asyncio.sleep(0.02)  # lets this loop close the socket before the tool answers
    release.set()
    await retry_blindly(world, rng, run, path)
    check_sent_once(world, path)


async def caught_in_flight(world, rng, replica, fault):
    """Run `fault` while the replica has a write and a model call in flight.

    Gives whether both were, and what the agent does next.
    """
    run, release = world.run("caught"), asyncio.Event()
    path = f"/orders/{run}"
    world.plans[path] = Answer(after=release)
    talk, exchange = world.plan_turn(rng, Turn("Saving.", [("save", {})], middle=release))
    writing = asyncio.create_task(world.write(rng, run, path, on=replica))
    asking = asyncio.create_task(world.ask(rng, run, talk, exchange, on=replica))
    caught = await until_done_or(writing, lambda: world.visits[path])
    caught &= await until_done_or(asking, exchange.arrived.is_set)
    await fault()
    release.set()
    got, _ = await asyncio.gather(writing, asking)

    async def carry_on():
        if not (got and got.status == 200):
            await retry_blindly(world, rng, run, path)
        check_sent_once(world, path)

    return caught, carry_on
