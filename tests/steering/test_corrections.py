"""What can go wrong once a rejection has the model asked again."""

import asyncio

import pytest

from proxy.core.model.call import MAX_CORRECTIONS
from tests.steering.scenes import WORDS, amounts, goes_on, held, policy, refund
from tests.story.agent import Agent
from tests.support.mayday import until
from tests.support.model import Turn

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


async def rejected(m, stream=False, format="messages", **options):
    """An agent whose held turn has been rejected with words, and that turn."""
    agent = Agent(m, format=format, stream=stream, **options)
    turn, signal = await held(m, agent)
    await m.decide(signal, "reject", tell=WORDS)
    return agent, turn


@both_ways
async def test_a_model_that_insists_gets_the_rejection_in_the_end(mayday, model, stream):
    m = await mayday(policy())
    model.always(refund(6000))
    agent, turn = await rejected(m, stream)
    heard = await turn
    assert (heard.error["type"], heard.calls) == ("call_rejected", [])
    assert len(model.requests) == 1 + MAX_CORRECTIONS
    assert (await agent.view())["usage"]["tokens"] == 15 * len(model.requests)


async def test_a_rejected_call_that_comes_back_in_a_later_turn_is_corrected_too(mayday, model):
    m = await mayday(policy())
    model.says(refund(6000), refund(4000), refund(6000), "That is all I may refund.")
    agent, turn = await rejected(m, True)
    assert amounts(await turn) == [4000]
    assert (await agent.turn()).text.endswith("That is all I may refund.")


@pytest.mark.parametrize("format", ["chat", "responses", "messages", "gemini"])
async def test_every_call_of_a_withheld_reply_is_answered(mayday, model, format):
    m = await mayday(policy())
    calls = [("get_order", {"order": 7}), ("refund", {"amount": 6000}), ("mail", {"to": "ada"})]
    model.says(Turn("All at once.", calls), refund(4000))
    agent, turn = await rejected(m, True, format)
    assert amounts(await turn) == [4000]
    results = [text for role, text in model.requests[1].transcript if role == "result"]
    assert len(results) == 3 and all("not run" in text and WORDS in text for text in results)
    await goes_on(agent, model)


async def test_the_new_reply_is_judged_like_any_other(mayday, model):
    m = await mayday(policy())
    model.says(refund(6000), refund(5500))
    agent, turn = await rejected(m, True)
    signal = await m.signal()
    assert signal["blocked_calls"][0]["arguments"]["amount"] == 5500 and not turn.done()
    await m.decide(signal, "approve")
    assert amounts(await turn) == [5500]
    await goes_on(agent, model)


@both_ways
async def test_the_second_round_waits_for_budget(mayday, model, stream):
    m = await mayday(
        policy(more="budgets: {run: {tokens: 1000}}, triggers: {budget_warning: {action: ignore}}")
    )
    model.says(refund(6000, usage=(900, 50)), refund(4000))
    _, turn = await rejected(m, stream)
    signal = await m.signal("budget_exhausted")
    assert len(model.requests) == 1
    await m.decide(signal, "resume", budget={"tokens": 1000})
    assert amounts(await turn) == [4000]
    assert len(model.requests[1].transcript.places(WORDS)) == 1


@both_ways
@pytest.mark.parametrize(
    ("failure", "held_by"),
    [(Turn(status=529), None), (refund(1, drop=True), None), (Turn(status=529), "conversation")],
    ids=["529", "drop", "529-conversation"],
)
async def test_after_a_failed_second_round_the_retry_is_still_corrected(
    mayday, model, stream, failure, held_by
):
    m = await mayday(policy())
    model.says(refund(6000), failure, refund(4000))
    agent, turn = await rejected(m, stream, "responses", held_by=held_by)
    heard = await turn
    assert heard.error and not heard.calls
    assert not any((await agent.view())["reserved"].values())
    assert amounts(await agent.turn()) == [4000], model.refusals
    assert model.requests[-1].transcript.places(WORDS)
    await goes_on(agent, model)


@both_ways
async def test_a_client_that_leaves_in_the_second_round_can_ask_again(mayday, model, stream):
    m = await mayday(policy())
    model.says(refund(6000), refund(1, middle=(middle := asyncio.Event())), refund(4000))
    agent, turn = await rejected(m, stream)
    await model.asked(2)
    turn.cancel()
    await asyncio.wait([turn])
    middle.set()

    async def is_settled():
        return not any((await agent.view())["reserved"].values())

    await until(is_settled)
    assert amounts(await agent.turn()) == [4000]
    assert len(model.requests[-1].transcript.places(WORDS)) == 1
    await goes_on(agent, model)
