"""Pauses and gates, and reviewers who race to decide on them."""

import asyncio

from tests.faults.world import until_done_or
from tests.support.model import Turn


async def paused_run(world, rng):
    """A pause lands while the model is in the middle of a reply that holds a write."""
    run, middle = world.run("paused"), asyncio.Event()
    calls = [("delete_account", {"id": 7})]
    talk, exchange = world.plan_turn(rng, Turn("Deleting.", calls, middle=middle))
    overtaken = asyncio.create_task(world.ask(rng, run, talk, exchange))
    await until_done_or(overtaken, exchange.arrived.is_set)
    busy = asyncio.gather(*(world.write(rng, run, f"/notes/{run}-{n}") for n in range(2)))
    if rng.random() < 0.5:
        path, body = f"/tenants/default/runs/{run}/pause", {"reason": "A look"}
        got = await world.request(rng, "POST", path, json=body, review=True)
    else:
        body = {"type": "unknown_blocker", "reason": "I am stuck."}
        got = await world.request(rng, "POST", f"/r/{run}/mayday/v1/signals", json=body)
    middle.set()
    heard = [await overtaken]
    await busy
    if not (got and got.status < 300):
        return
    world.signals.add(signal := got.json["id"])
    world.seen["pause overtook a reply"] += bool(exchange.received and heard[0])
    await try_to_resume_itself(world, rng, run, signal)
    await world.call_mcp(rng, run, f"/{run}")
    world.check("pause", not world.visits[f"/mcp/{run}"], f"{run} wrote over MCP")
    for number in range(3):
        await world.write(rng, run, path := f"/notes/{run}-late-{number}")
        world.check("pause", not world.visits[path], f"{path} was sent")
        heard.append(await world.ask(rng, run, *world.plan_turn(rng, Turn("Again.", calls))))
    world.check("pause", not any(one and one.calls for one in heard), f"{run} was given a write")

    resumed, closed = await race(world, rng, signal, "resume", "close", reason="unsafe")
    got = await world.write(rng, run, path := f"/notes/{run}-last")
    world.check("pause", closed != 200 or not world.visits[path], f"{run} wrote once closed")
    if resumed == 200 and got:
        world.check("nothing lost", got.status != 403, f"{run} is stopped after its resume")


async def try_to_resume_itself(world, rng, run, signal):
    resume = f"/signals/{signal}/resume"
    for got in (
        await world.request(rng, "POST", f"/r/{run}/mayday/v1{resume}", json={}),
        await world.request(rng, "POST", resume, json={}, review=True, headers={}),
    ):
        world.check("only reviewers decide", not (got and got.status < 400), f"{run} resumed")


async def race(world, rng, signal, one, other, **body):
    """Two reviewers decide at once, on different replicas where both are up."""
    own = {"close": body, "resume": {}}
    order = rng.sample([one, other], 2)
    asked = (
        world.decide(rng, signal, decision, on=world.up[-index], **own.get(decision, body))
        for index, decision in enumerate(order)
    )
    statuses = dict(zip(order, await asyncio.gather(*asked), strict=True))
    world.check("one decision", list(statuses.values()) != [200, 200], f"both won on {signal}")
    world.seen["race decided"] += set(statuses.values()) == {200, 409}
    return statuses[one], statuses[other]


async def gated_write(world, rng):
    run = world.run("gated")
    got = await world.write(rng, run, path := f"/refunds/{run}")
    world.check("gate", not world.visits[path], f"{path} passed its gate")
    if not (got and got.problem == "approval-required"):
        return
    approved, rejected = await race(world, rng, got.json["signal_id"], "approve", "reject")
    answers = await asyncio.gather(*(world.write(rng, run, path) for _ in range(4)))
    most = 0 if rejected == 200 else 1
    world.check("gate", len(world.visits[path]) <= most, f"{path} passed too often")
    if approved == 200 and all(got and got.status in (200, 403, 409) for got in answers):
        world.seen["approval spent"] += 1
        world.check("nothing lost", world.visits[path], f"the approval of {path} did nothing")


async def held_reply(world, rng):
    run, headers = world.run("held"), {"Mayday-Workflow": "patient"}
    talk, exchange = world.plan_turn(rng, Turn("Refunding.", [("refund", {"amount": 9})]))
    held = asyncio.create_task(world.ask(rng, run, talk, exchange, headers=headers))
    approved = rejected = None
    while not held.done():
        got = await world.request(rng, "GET", "/signals", params={"run_id": run}, review=True)
        if got and got.status == 200 and (items := got.json["items"]):
            if items[0]["status"] != "resolved":
                approved, rejected = await race(world, rng, items[0]["id"], "approve", "reject")
            if 200 in (approved, rejected) or items[0]["status"] == "resolved":
                break
        await asyncio.wait([held], timeout=0.1)
    heard = await held
    if heard and heard.calls:
        world.seen["held reply released"] += 1
        world.check("gate", rejected != 200, f"{run} was given a rejected call")
