"""Calls that race for a budget, and calls that end badly while they hold a part of one."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tests.faults.skew import MAX_SKEW
from tests.faults.world import OUTPUT, TOKENS, TOOL_CALLS, until_done_or
from tests.support.model import Turn


async def spender(world, rng):
    """Calls race for one run's budget, or several runs' calls for one user's."""
    runs = [world.run("spender") for _ in range(rng.choice((1, 3)))]
    whose = "run" if len(runs) == 1 else "user"
    headers = {"Mayday-Workflow": "frugal"} if whose == "run" else {"Mayday-User": runs[0]}
    month, exchanges = _month_in(-MAX_SKEW), []
    more = {"budget": {"tokens": 10 * TOKENS}}  # an agent can only lower its budget
    await world.request(
        rng, "PUT", f"/r/{runs[0]}/mayday/v1/run/limits", json=more, headers=headers
    )

    async def spend():
        for _ in range(3):
            turn = Turn("Done.", usage=(1, OUTPUT), delay=rng.random() / 10)
            talk, exchange = world.plan_turn(rng, turn)
            exchange.may_be_stopped = True
            exchanges.append(exchange)
            await world.ask(rng, rng.choice(runs), talk, exchange, headers=headers)

    await asyncio.gather(*(spend() for _ in range(9)))
    made = [exchange for exchange in exchanges if exchange.received]
    billed = len(made) * (1 + OUTPUT)
    excused = sum(map(world.failover_may_forget, made)) * (1 + OUTPUT)
    if whose == "run" or month == _month_in(MAX_SKEW):  # on every replica's clock
        world.check("budget", billed - excused <= TOKENS, f"{runs} were billed {billed} tokens")
        world.seen["budget passed at a failover"] += billed - excused <= TOKENS < billed
    world.seen[f"{whose}'s tokens spent"] += billed > TOKENS - 2 * OUTPUT


def _month_in(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).month


async def caller(world, rng):
    run, headers = world.run("caller"), {"Mayday-Workflow": "frugal"}
    paths = [f"/notes/{run}-{number}" for number in range(2 * TOOL_CALLS)]
    await asyncio.gather(*(world.write(rng, run, path, headers=headers) for path in paths))
    sent = sum(len(world.visits[path]) for path in paths)
    world.check("budget", sent <= TOOL_CALLS, f"{run} made {sent} tool calls")
    world.seen["tool calls spent"] += sent == TOOL_CALLS


async def broken_turn(world, rng):
    """The model fails or drops, or the agent leaves in mid-reply. All must be settled."""
    run, middle, how = world.run("broken"), asyncio.Event(), rng.choice(("drop", "leave", "fail"))
    turn = Turn("Well", [("save", {})], middle=middle, drop=how == "drop")
    talk, exchange = world.plan_turn(rng, Turn(status=529) if how == "fail" else turn)
    asking = asyncio.create_task(world.ask(rng, run, talk, exchange))
    if await until_done_or(asking, exchange.arrived.is_set) and how == "leave":
        asking.cancel()
    middle.set()
    await asyncio.wait([asking])
    with suppress(asyncio.CancelledError):
        heard = asking.result()
        world.check("gate", not (heard and heard.calls), f"{run} got a call of a broken reply")
    world.seen[f"model call: {how}"] += exchange.arrived.is_set()
