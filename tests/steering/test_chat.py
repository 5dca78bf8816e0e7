"""A customer's conversation under the `chat` preset, and Anthropic's `pause_turn`."""

import json

import pytest

from proxy.cli.policy import preset_path
from tests.steering.scenes import GATE, amounts, held, policy, refund
from tests.story.agent import Agent
from tests.support.model import Turn
from tests.support.model_replies import write

SAFE = "I have asked a person to look at this"


def chat():
    return preset_path("chat").read_text().replace("defaults:\n", f"defaults:\n  {GATE}\n")


async def say(agent, model, text, *turns):
    """The user's message, and the agent's turns until it has answered."""
    agent.user(text)
    model.says(*turns)
    while (heard := await agent.turn()).calls:
        agent.answer(heard, "Order 7 has shipped.")
    return heard.text


def times_told(model, text):
    return len(model.requests[-1].transcript.places(text))


@pytest.mark.parametrize("run", ["job", None])
async def test_only_the_refund_waits(mayday, model, agent_on, run):
    m = await mayday(chat())
    agent = agent_on(m, run)
    model.says(refund(6000))
    assert SAFE in (await agent.turn()).text
    for _ in range(2):
        assert await say(agent, model, "What are your opening hours?", "9 to 5.") == "9 to 5."
        assert times_told(model, "is pending") == 1
    await m.decide(await m.signal(), "approve")
    agent.user("And my refund?")
    model.says(refund(6000))
    assert amounts(await agent.turn()) == [6000]
    assert times_told(model, "approved the call") == 1

    assert SAFE in await say(agent, model, "Refund the other one too.", refund(9000))
    await m.decide(await m.signal(), "reject", tell="Offer a voucher.")
    assert await say(agent, model, "Well?", "Would a voucher do?") == "Would a voucher do?"
    assert times_told(model, "Offer a voucher.") == 1


async def test_a_long_chat_goes_on_while_a_refund_waits(mayday, model):
    m = await mayday(chat())
    agent, look = Agent(m, None), Turn(calls=[("get_order", {"order": 7})])
    model.says(refund(6000))
    await agent.turn()
    for _ in range(2):
        assert await say(agent, model, "Where is my order?", look, "On its way.") == "On its way."
    for topic in ("hours", "prices", "returns", "sizes", "colours", "parking", "gifts", "brands"):
        change = Turn(calls=[("save_interest", {"topic": topic})])
        assert await say(agent, model, f"{topic.title()}?", change, topic) == topic
    assert [one["trigger"] for one in await m.signals()] == ["require_approval"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_paused_runs_pause_turn_is_held_and_then_passes_as_it_came(mayday, model, stream):
    m = await mayday(policy())
    written = write("messages", Turn("Searching."), {"model": "claude-haiku-4-5"})
    raw = b"".join(written.opening + written.closing)
    raw = raw if stream else json.dumps(written.document).encode()
    model.says(Turn(raw=raw.replace(b"end_turn", b"pause_turn")))
    await m.pause("job")
    turn, signal = await held(m, Agent(m, format="messages", stream=stream))
    await m.decide(signal, "resume")
    heard = await turn
    assert heard.text == "Searching." and b"pause_turn" in heard.raw
