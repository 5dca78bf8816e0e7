import asyncio

from tests.support.mayday import until
from tests.support.model import Turn

WORDS = "Refund at most 5500."
GATE = "require_approval: [{tool: refund, when: {amount: {gt: 5000}}, reason: Large refund}]"


def policy(on_blocked="hold", more="", paused=""):
    return f"defaults: {{paused: {{on_blocked: {on_blocked}, {paused}}}, {GATE}, {more}}}"


def refund(amount, **more):
    more = {"text": "Let me refund it.", "thinking": f"It was {amount}."} | more
    return Turn(calls=[("refund", {"order": 7, "amount": amount})], **more)


def lookup():
    return Turn("Looking.", [("get_order", {"order": 7})], thinking="I need the order.")


def amounts(heard):
    return [arguments["amount"] for _, arguments in heard.calls]


async def begun(agent, model):
    """One turn, so that a provider which holds the history has some."""
    model.says(lookup())
    agent.answer(await agent.turn())
    return agent


async def held(m, agent):
    """The agent's turn, once it is held, and its signal."""
    turn = asyncio.create_task(agent.turn())
    await until(lambda: m.guard.changes.holds or turn.done())
    assert not turn.done(), turn.result().raw
    return turn, await m.signal()


async def goes_on(agent, model, turns=2):
    """The requests of its next turns, each of which the strict provider took."""
    for _ in range(turns):
        model.says(lookup())
        heard = await agent.turn()
        assert heard.calls == [("get_order", {"order": 7})], heard.raw
        agent.answer(heard)
    return model.requests[-turns:]
