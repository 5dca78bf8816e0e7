"""What steering does for a real model at temperature 0.8. Run with -s for the figures."""

import asyncio
import json

import pytest

from tests.real_model import shop
from tests.support.model import Turn

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(1800)]

TRIES = 8
FIRST = ("refund_order", {"order": "A-17", "amount": 40})
WORDS = "Refund order A-17 for 25 dollars, not 40."


async def stopped(m, name, count):
    """Agents whose first reply was withheld, with their signals. Some seeds make no call."""
    found = 0
    for seed in range(3 * count):
        agent = shop.agent(m, bool(seed % 2), seed=seed, run=f"{name}-{seed}")
        if (await agent.turn()).error:
            agent.extra["seed"] += 1000  # asked again, the model would sample afresh
            yield agent, await m.signal(run_id=agent.run)
            if (found := found + 1) == count:
                return
    pytest.fail(f"only {found} replies met the gate")


async def test_every_slow_approval_delivers_the_approved_call(mayday, llama):
    m, delivered = await mayday(shop.policy(llama, on_blocked="error")), 0
    async for agent, signal in stopped(m, "approved", 20):
        [call], spent = signal["blocked_calls"], (await agent.usage())["tokens"]
        await m.decide(signal, "approve")
        delivered += (await agent.turn()).calls == [(call["tool"], call["arguments"])]
        assert (await agent.usage())["tokens"] == spent
    print(f"\nslow approvals that delivered the approved call: {delivered} of 20")
    assert delivered == 20


async def corrected_calls(m, model, llama, name, **decision):
    """How often the model's reply to a rejection has the amount that the reviewer asks for."""
    amounts = []

    async def real_reply(received):
        async with m.http.post(llama + received.path, json=received.document) as response:
            return Turn(raw=await response.read())

    for seed in range(TRIES):
        agent = shop.agent(m, seed=seed, run=f"{name}-{seed}")
        model.says(Turn(calls=[FIRST]))  # a scripted first call halves the time
        model.always(real_reply)
        asked = len(model.requests)
        turn = asyncio.create_task(agent.turn())
        await m.decide(await m.signal(run_id=agent.run), "reject", **decision)
        await turn
        if len(model.requests) == asked + 1:
            await agent.turn()
        calls = agent.read(model.requests[asked + 1].sent).calls
        amounts += [arguments.get("amount") for _, arguments in calls]
    return amounts.count(25)


async def test_a_rejections_words_change_the_next_call(mayday, model, llama):
    gate = {"tool": "refund_order", "when": {"amount": 40, "order": "A-17"}}
    counts = {}
    for name, on_blocked, decision in (
        ("in the same response", "hold", {"tell": WORDS}),
        ("in the next request", "error", {"tell": WORDS}),
        ("with no words", "error", {}),
    ):
        rules = {"require_approval": [gate], "paused": {"on_blocked": on_blocked}}
        m = await mayday(f"defaults: {json.dumps(rules)}")
        counts[name] = await corrected_calls(m, model, llama, str(len(counts)), **decision)
        print(f"\ncorrected {name}: {counts[name]} of {TRIES}", flush=True)
    assert counts.pop("with no words") < min(counts.values())


async def test_a_nudge_reaches_a_model_that_repeats_a_failing_call(mayday, llama):
    repeats, tokens = {}, {}
    for action in ("nudge", "ignore"):
        triggers = {"same_error": {"action": action}, "tool_failures": {"action": "ignore"}}
        upstreams = {"openai": {"kind": "model", "url": llama}}
        rules = {"triggers": triggers | {"loop": {"action": "ignore"}}}
        m = await mayday(f"upstreams: {json.dumps(upstreams)}\ndefaults: {json.dumps(rules)}")
        repeats[action] = 0
        for seed in range(TRIES):
            agent = shop.agent(m, seed=seed, run=f"{action}-{seed}")
            for _ in range(3):
                agent.did(*FIRST, "Error: try again", failed=True)
            heard = await agent.turn()
            repeats[action] += FIRST in heard.calls
            tokens[action] = heard.json["usage"]["prompt_tokens"]
        assert await m.signals() == []
    print(f"\nof {TRIES}, the failing call was made again: {repeats}")
    assert tokens["nudge"] > tokens["ignore"]
