"""Each way of steering, on every format, against a provider that checks each history."""

from tests.steering.scenes import WORDS, amounts, begun, goes_on, held, policy, refund
from tests.support.model import Turn


async def test_the_model_is_told_once_at_the_same_place(mayday, model, agent_on):
    m = await mayday(policy())
    agent = await begun(agent_on(m), model)
    await m.decide(await m.pause("job"), "resume", tell=WORDS)
    places = [one.transcript.places(WORDS) for one in await goes_on(agent, model, 3)]
    assert len(places[0]) == 1 and places == [places[0]] * 3
    assert b"relayed by Mayday" in model.requests[1].body
    await begun(agent_on(m, "another"), model)
    assert not model.requests[-1].transcript.places(WORDS)


async def test_a_rejection_with_words_ends_in_the_corrected_call(mayday, model, agent_on):
    m = await mayday(policy())
    agent = await begun(agent_on(m), model)
    model.says(refund(6000), refund(6000, text="Once more."), refund(4000, text="A smaller one."))
    turn, signal = await held(m, agent)
    await m.decide(signal, "reject", tell=WORDS)
    heard = await turn
    assert (amounts(heard), heard.finished, heard.error) == ([4000], True, None)
    assert heard.text == "Let me refund it.\n\n" * agent.stream + "A smaller one."
    assert (await m.run("job"))["usage"]["tokens"] == 4 * 15
    corrected = model.requests[-1].transcript
    assert len(corrected.places(WORDS)) == 2
    agent.answer(heard)
    for request in await goes_on(agent, model):
        assert request.transcript[: len(corrected)] == corrected
        assert len(request.transcript.places("Let me refund it.")) == 1


async def test_a_slow_approval_delivers_the_same_reply(mayday, model, agent_on):
    m = await mayday(policy("error"))
    agent = await begun(agent_on(m), model)
    model.says(refund(6000))
    assert (await agent.turn()).error
    await m.decide(await m.signal(), "approve")
    heard = await agent.turn()
    assert (amounts(heard), heard.text, len(model.requests)) == ([6000], "Let me refund it.", 2)
    assert (await m.run("job"))["usage"]["tokens"] == 2 * 15
    agent.answer(heard)
    assert b"Mayday" not in (await goes_on(agent, model))[0].body


async def test_a_request_that_only_adds_the_safe_message_gets_it_too(mayday, model, agent_on):
    m = await mayday(policy("message"))
    agent = await begun(agent_on(m), model)
    model.says(refund(6000))
    assert "asked a person" in (await agent.turn()).text
    await m.decide(await m.signal(), "approve")
    heard = await agent.turn()
    assert (amounts(heard), len(model.requests)) == ([6000], 2)
    agent.answer(heard)
    await goes_on(agent, model)


async def test_once_the_user_has_said_more_the_model_is_told_instead(mayday, model, agent_on):
    m = await mayday(policy("message"))
    agent = await begun(agent_on(m), model)
    model.says(refund(6000), refund(6000, text="It was approved."))
    await agent.turn()
    await m.decide(await m.signal(), "approve")
    agent.user("Any news?")
    heard = await agent.turn()
    assert (amounts(heard), heard.text) == ([6000], "It was approved.")
    assert len(model.requests[-1].transcript.places("approved the call refund(")) == 1
    agent.answer(heard)
    await goes_on(agent, model)


async def test_after_an_error_a_rejections_words_reach_the_model(mayday, model, agent_on):
    m = await mayday(policy("error"))
    agent = await begun(agent_on(m), model)
    model.says(refund(6000), refund(4000))
    assert not (await agent.turn()).calls
    await m.decide(await m.signal(), "reject", tell=WORDS)
    heard = await agent.turn()
    assert amounts(heard) == [4000]
    agent.answer(heard)
    for request in await goes_on(agent, model):
        assert len(request.transcript.places(WORDS)) == 1


async def test_the_agent_gets_the_edited_call(mayday, model, agent_on):
    m = await mayday(policy())
    agent = await begun(agent_on(m), model)
    model.says(refund(6000))
    turn, signal = await held(m, agent)
    await m.decide(signal, "approve", arguments={"amount": 5500})
    heard = await turn
    assert heard.calls == [("refund", {"order": 7, "amount": 5500})]
    assert heard.text == "Let me refund it."
    agent.answer(heard)
    for request in await goes_on(agent, model):
        assert "5500" in str(request.transcript)


async def test_a_correction_may_end_in_an_answer(mayday, model, agent_on):
    m = await mayday(policy())
    agent = await begun(agent_on(m), model)
    model.says(refund(6000), Turn("I can't refund that much.", thinking="They said no."))
    turn, signal = await held(m, agent)
    await m.decide(signal, "reject", tell=WORDS)
    heard = await turn
    assert heard.finished and not heard.calls and heard.text.endswith("I can't refund that much.")
    agent.user("Why not?")
    await goes_on(agent, model)
