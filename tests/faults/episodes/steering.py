"""Late approvals, edits, corrections, and messages to the model."""

import asyncio
import json
import re

from tests.faults.world import NUDGE
from tests.support.model import Turn


async def slow_approval(world, rng):
    """The approval comes after the refusal, and then copies of the request race for the reply."""
    run, amount = world.run("slow"), rng.choice((9, 5))
    talk, exchange = world.plan_turn(rng, Turn("Refunding.", [("refund", {"amount": 9})]))
    exchange.is_steered = True
    if not (signal := await withheld(world, rng, run, talk, exchange)):
        return
    edit = {"arguments": {"amount": 5}} if amount == 5 else {}
    approved = await world.decide(rng, signal, "approve", **edit)
    exchange.turn = Turn("Something else.")
    heard = await asyncio.gather(*(world.ask(rng, run, talk, exchange) for _ in range(3)))
    calls = [call for one in heard if one for call in one.calls]
    world.check("gate", calls in ([], [("refund", {"amount": amount})]), f"{run} got {calls}")
    is_calm = all(one and (not one.error or "takes the place" in str(one.error)) for one in heard)
    world.check("nothing lost", calls or not (approved == 200 and is_calm), f"{run} got nothing")
    world.seen["kept reply delivered" + " with an edit" * bool(edit)] += bool(calls)


async def withheld(world, rng, run, talk, exchange):
    """The id of the signal that stopped this turn's reply, if the agent heard of one."""
    heard = await world.ask(rng, run, talk, exchange)
    found = heard and "approval" in str(heard.error) and re.search(rb"sig_\w+", heard.raw)
    return found[0].decode() if found else None


async def correction(world, rng):
    run, headers = world.run("corrected"), {"Mayday-Workflow": "patient"}
    talk, exchange = world.plan_turn(rng, Turn("Refunding.", [("refund", {"amount": 9})]))
    exchange.is_steered, words = True, f"Send a voucher, {run}."
    held = asyncio.create_task(world.ask(rng, run, talk, exchange, headers=headers))
    while not held.done():
        got = await world.request(rng, "GET", "/signals", params={"run_id": run}, review=True)
        if got and got.status == 200 and (items := got.json["items"]):
            exchange.turn = Turn("A voucher.", [("send_voucher", {})])
            if await world.decide(rng, items[0]["id"], "reject", tell=words) in (200, 409):
                break
        await asyncio.wait([held], timeout=0.1)
    if (heard := await held) and heard.calls:
        world.seen["rejection corrected"] += 1
        world.check("gate", heard.calls == [("send_voucher", {})], f"{run} got {heard.calls}")
        times = len(exchange.received.transcript.places(words))
        world.check("told", times == 1, f"{run} was told {times} times")


async def told_run(world, rng):
    run = world.run("told")
    path, words = f"/tenants/default/runs/{run}/pause", f"Be brief, {run}."
    got = await world.request(rng, "POST", path, json={"reason": "A look"}, review=True)
    if not (got and got.status < 300):
        return
    if await world.decide(rng, got.json["id"], "resume", tell=words) != 200:
        return
    talk, exchange = world.plan_turn(rng, Turn("Yes."))
    world.seen["told on three turns"] += await three_turns(world, rng, run, talk, exchange, words)


async def nudged_run(world, rng):
    """The same error three times brings a nudge, which stays in the run's later turns."""
    run, headers = world.run("nudged"), {"Mayday-Workflow": "nudged"}
    talk, exchange = world.plan_turn(rng, Turn("Yes."))
    for _ in range(3):
        talk.did("get_account", {"id": 42}, "Error: account 42 is locked", failed=True)
    world.seen["nudged on three turns"] += await three_turns(
        world, rng, run, talk, exchange, NUDGE, headers=headers
    )


async def three_turns(world, rng, run, talk, exchange, words, **options):
    """Whichever replica a turn reaches, the words are there once, at the same place.

    True if all three reached the model.
    """
    exchange.is_steered, expected, arrived = True, None, 0
    for topic in ("the order", "its price", "a gift card"):
        exchange.sent, exchange.received = json.dumps(talk.body).encode(), None
        heard = await world.ask(rng, run, talk, exchange, **options)
        if exchange.received:
            arrived += 1
            places = exchange.received.transcript.places(words)
            holds = len(places) == 1 and expected in (None, places)
            world.check("told", holds, f"{run} was told at {places}, and before at {expected}")
            # The commit that gives a message its place waits for no Redis replica.
            if expected is None and not world.failover_may_forget(exchange):
                expected = places
        if heard and heard.finished and not heard.error:
            talk.add(heard)
            talk.user(f"Now {topic}.")
    return arrived == 3
