"""What agents and reviewers do. Each episode is one run, and holds its outcome to a promise.

No check rests on timing: each follows from what had been acknowledged when a request was made.
"""

import asyncio
import json
import re
from contextlib import suppress
from datetime import UTC, datetime

from tests.faults.world import OUTPUT, TOKENS, TOOL_CALLS
from tests.support.model import Turn
from tests.support.tool import Answer

MISHAPS = {
    "dropped before the commit": Answer(drop="before"),
    "dropped after the commit": Answer(drop="after"),
    "dropped in the answer": Answer(drop="during"),
    "failed after the commit": Answer(500, commits=True),
    "stalled": Answer(delay=2),
}


async def until_done_or(task, condition):
    """True if the condition came to hold while the task was still running."""
    while not (task.done() or condition()):
        await asyncio.wait([task], timeout=0.02)
    return not task.done()


async def retry_blindly(world, rng, run, path, upstream="crm"):
    """Repeat a write until it works, then as a careful agent would: look, and send if absent."""
    for _ in range(rng.randint(1, 3)):
        got = await world.write(rng, run, path, upstream=upstream)
        if got and got.status == 200:
            return
    got = await world.request(rng, "GET", f"/r/{run}/{upstream}{path}")
    if got and got.status == 200 and not got.json["exists"]:
        got = await world.write(rng, run, path, upstream=upstream)
        world.seen["sent again after a look"] += bool(got and got.status == 200)


def check_sent_once(world, path):
    methods = "".join(one.method[0] for one in world.visits[path])
    world.check("no duplicate", "PP" not in methods, f"{path} was repeated unseen: {methods}")


async def unlucky_write(world, rng):
    run, mishap = world.run("unlucky"), rng.choice(sorted(MISHAPS))
    path, upstream = f"/orders/{run}", "hasty" if mishap == "stalled" else "crm"
    world.plans[path].append(MISHAPS[mishap])
    got = await world.write(rng, run, path, upstream=upstream)
    world.seen[mishap] += bool(world.visits[path])
    if not (got and got.status == 200):
        await retry_blindly(world, rng, run, path, upstream)
    check_sent_once(world, path)


async def unlucky_mcp_write(world, rng):
    run = world.run("mcp")
    world.plans[f"/mcp/{run}"].append(MISHAPS[rng.choice(sorted(MISHAPS.keys() - {"stalled"}))])
    for _ in range(3):
        if await world.call_mcp(rng, run, f"/{run}"):
            break
    world.seen["MCP write lost"] += bool(world.visits[f"/mcp/{run}"])
    check_sent_once(world, f"/mcp/{run}")


async def new_key_each_time(world, rng):
    """A lost write is retried under new idempotency keys, in its body or its MCP arguments."""
    run, is_mcp = world.run("rekeyed"), rng.random() < 0.5
    path = f"/mcp/{run}" if is_mcp else f"/orders/{run}"
    world.plans[path].append(MISHAPS["dropped after the commit"])
    for _ in range(3):
        world.seen["retried under a new key"] += bool(world.visits[path])
        if is_mcp:
            await world.call_mcp(rng, run, f"/{run}", key=world.name("key"))
        else:
            await world.write(rng, run, path, key=world.name("key"))
    check_sent_once(world, path)


async def another_run_reads(world, rng):
    run, other = world.run("writer"), world.run("reader")
    world.plans[path := f"/orders/{run}"].append(MISHAPS["dropped after the commit"])
    await world.write(rng, run, path)
    got = await world.request(rng, "GET", f"/r/{other}/crm{path}")
    world.seen["another run read"] += bool(got and got.status == 200 and got.json["exists"])
    await world.write(rng, run, path)  # the ledger shows a duplicate


async def unread_answer(world, rng):
    """Only the process that saw the reset knows of it at once, so the repeat goes to that one."""
    run, replica = world.run("unread"), rng.choice(world.up)
    process, path = replica.process, f"/orders/{run}"
    if await world.write_and_do_not_read(replica, run, path) and replica.process is process:
        got = await world.write(rng, run, path, on=replica)
        world.seen["unread answer given again"] += bool(got and "Mayday-Replayed" in got.headers)
    check_sent_once(world, path)


async def impatient_write(world, rng):
    """The agent sends the write a second time while it waits, and then hangs up."""
    run, release = world.run("impatient"), asyncio.Event()
    path = f"/orders/{run}"
    world.plans[path].append(Answer(after=release))
    first = asyncio.create_task(world.write(rng, run, path))
    if await until_done_or(first, lambda: world.visits[path]):
        await world.write(rng, run, path)
        world.seen["hung up on a write"] += first.cancel()
        await asyncio.wait([first])
        await asyncio.sleep(0.02)  # lets this loop close the socket before the tool answers
    release.set()
    await retry_blindly(world, rng, run, path)
    check_sent_once(world, path)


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
    """Whichever replica a later turn reaches, the words are there once, at the same place."""
    run = world.run("told")
    path, words = f"/tenants/default/runs/{run}/pause", f"Be brief, {run}."
    got = await world.request(rng, "POST", path, json={"reason": "A look"}, review=True)
    if not (got and got.status < 300):
        return
    if await world.decide(rng, got.json["id"], "resume", tell=words) != 200:
        return
    talk, exchange = world.plan_turn(rng, Turn("Yes."))
    exchange.is_steered, places = True, []
    for topic in ("the order", "its price", "a gift card"):
        exchange.sent, exchange.received = json.dumps(talk.body).encode(), None
        heard = await world.ask(rng, run, talk, exchange)
        places += [exchange.received.transcript.places(words)] if exchange.received else []
        if heard and heard.finished and not heard.error:
            talk.add(heard)
            talk.user(f"Now {topic}.")
    world.check("told", all(len(one) == 1 and one == places[0] for one in places), (run, places))
    world.seen["told on three turns"] += len(places) == 3


async def spender(world, rng):
    """Calls race for one run's budget, or several runs' calls for one user's."""
    runs = [world.run("spender") for _ in range(rng.choice((1, 3)))]
    whose = "run" if len(runs) == 1 else "user"
    headers = {"Mayday-Workflow": "frugal"} if whose == "run" else {"Mayday-User": runs[0]}
    month, exchanges = datetime.now(UTC).month, []
    more = {"budget": {"tokens": 10 * TOKENS}}  # an agent can only lower its budget
    await world.request(
        rng, "PUT", f"/r/{runs[0]}/mayday/v1/run/limits", json=more, headers=headers
    )

    async def spend():
        for _ in range(3):
            turn = Turn("Done.", usage=(1, OUTPUT), delay=rng.random() / 10)
            talk, exchange = world.plan_turn(rng, turn)
            exchanges.append(exchange)
            await world.ask(rng, rng.choice(runs), talk, exchange, headers=headers)

    await asyncio.gather(*(spend() for _ in range(9)))
    billed = sum(1 + OUTPUT for exchange in exchanges if exchange.received)
    if month == datetime.now(UTC).month:
        world.check("budget", billed <= TOKENS, f"{runs} were billed {billed} tokens")
    world.seen[f"{whose}'s tokens spent"] += billed > TOKENS - 2 * OUTPUT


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


async def caught_in_flight(world, rng, replica, fault):
    """Run `fault` while the replica has a write and a model call in flight.

    Gives whether both were, and what the agent does next.
    """
    run, release = world.run("caught"), asyncio.Event()
    path = f"/orders/{run}"
    world.plans[path].append(Answer(after=release))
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


EPISODES = (
    *(unlucky_write,) * 4,
    *(unlucky_mcp_write, new_key_each_time, another_run_reads, unread_answer),
    *(impatient_write, paused_run, gated_write, held_reply, spender, caller, broken_turn),
    *(slow_approval, correction, told_run),
)
