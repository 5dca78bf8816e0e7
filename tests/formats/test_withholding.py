"""A call that may not go on, under each `on_blocked`."""

import asyncio

import pytest

from tests.formats.agents import (
    LOOKUP,
    REFUND,
    REFUNDS,
    SAFE_MESSAGE,
    WRITE,
    Agent,
    policy,
    withheld,
)
from tests.support.conversation import readable
from tests.support.mayday import until
from tests.support.model import Turn
from tests.support.sdks import ask_sdk, sdk_error

FORCES_A_CALL = {
    "chat": {"tool_choice": "required"},
    "responses": {"tool_choice": "required"},
    "messages": {"tool_choice": {"type": "any"}},
    "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
    "converse": {"toolConfig": {"toolChoice": {"any": {}}}},
    "invoke": {"tool_choice": {"type": "any"}},
    "interactions": {"generation_config": {"tool_choice": "any"}},
}


async def paused(m, model, format, stream, **extra):
    """An agent whose run a person has paused after its first turn."""
    model.says("Hello.")
    agent = Agent(m, format, stream, **extra)
    await agent.turn()
    agent.user("Go on.")
    return agent, await m.pause("job")


async def test_one_forbidden_call_withholds_the_replys_others(mayday, model, format, stream):
    agent = Agent(await mayday(policy(on_blocked="error")), format, stream)
    model.says(Turn("One moment.", [LOOKUP, REFUND]))
    heard = await agent.turn()
    assert withheld(heard, LOOKUP, REFUND)
    assert (heard.status, heard.text) == ((200, "One moment.") if stream else (402, ""))
    assert (await agent.m.signal())["id"] in heard.error["message"]
    usage = await agent.usage()
    assert (usage["tokens"], usage["tool_calls"]) == (15, 0)


async def test_an_sdk_raises_the_refusal_after_one_request(mayday, model, format, stream):
    agent = Agent(await mayday(policy(on_blocked="error")), format)
    model.always(REFUNDS)
    with pytest.raises(sdk_error(format), match="Refunds are checked"):
        await ask_sdk(format, agent.url, stream)
    assert len(model.requests) == 1


async def test_three_calls_with_one_left_in_the_budget(mayday, model, format, stream):
    agent = Agent(await mayday(policy({"tool_calls": 2}, on_blocked="error")), format, stream)
    three = [("get_order", {"order": f"B-{number}"}) for number in range(3)]
    model.says(Turn(calls=[LOOKUP]), Turn(calls=three))
    agent.answer(await agent.turn())
    heard = await agent.turn()
    assert heard.error and withheld(heard, *three)
    assert (await agent.usage())["tool_calls"] == 1
    assert (await agent.m.signal())["type"] == "budget_pressure"


async def test_a_hold_ends_in_the_original_reply(mayday, model, format, stream):
    agent = Agent(await mayday(policy()), format, stream)
    model.says(REFUNDS, "Refunded.")
    turn = await agent.held()
    await agent.m.decide(await agent.m.signal(), "approve")
    heard = await turn
    assert (heard.text, heard.calls, len(model.requests)) == ("One moment.", [REFUND], 1)
    assert stream or heard.raw == model.requests[0].sent
    agent.answer(heard)
    assert (await agent.turn()).text == "Refunded."
    usage = await agent.usage()
    assert (usage["tokens"], usage["tool_calls"]) == (30, 1)


@pytest.mark.parametrize(
    ("decision", "body", "said"),
    [
        ("reject", {"note": "Not this one."}, "Not this one."),
        ("close", {"reason": "other"}, "ended"),
    ],
)
async def test_a_hold_ends_in_an_error(mayday, model, format, stream, decision, body, said):
    agent = Agent(await mayday(policy()), format, stream)
    model.says(REFUNDS)
    turn = await agent.held()
    await agent.m.decide(await agent.m.signal(), decision, **body)
    heard = await turn
    assert withheld(heard, REFUND) and said in heard.error["message"]


async def test_a_hold_runs_out(mayday, model, format, stream):
    agent = Agent(await mayday(policy(hold_seconds=0.1)), format, stream)
    model.says(REFUNDS)
    heard = await agent.turn()
    assert withheld(heard, REFUND) and "approval" in heard.error["message"]
    assert (await agent.m.run("job"))["status"] == "paused"


async def test_a_hold_wakes_on_another_replicas_decision(mayday_on_each_store, model, format):
    here, there = await mayday_on_each_store(policy()), await mayday_on_each_store(policy())
    model.says(REFUNDS)
    turn = await Agent(here, format, True).held()
    await there.decide(await there.signal(), "approve")
    assert (await turn).calls == [REFUND]


@pytest.mark.parametrize("run", ["job", None], ids=["named", "inferred"])
async def test_a_retry_takes_the_place_of_a_hold(mayday, model, format, stream, run):
    m = await mayday(policy())
    model.always(REFUNDS)
    first = await Agent(m, format, stream, run=run).held()
    again = Agent(m, format, stream, run=run, headers={"x-stainless-retry-count": "1"})
    second = asyncio.create_task(again.turn())
    gave_way = await first
    assert withheld(gave_way, REFUND) and "sent again" in gave_way.error["message"]
    await until(lambda: m.guard.changes.holds)
    [signal] = await m.signals()
    await m.decide(signal, "approve")
    assert (await second).calls == [REFUND]
    assert (await m.run(signal["run_id"]))["usage"]["tool_calls"] == 1


async def test_an_approval_is_not_spent_on_an_agent_that_left(mayday, model, format, stream):
    m = await mayday(policy(hold_seconds=60))
    model.always(REFUNDS)
    (await Agent(m, format, stream).held()).cancel()
    await until(lambda: not m.guard.changes.holds)
    await m.decide(await m.signal(), "approve")
    agent = Agent(m, format, stream)
    agent.answer(heard := await agent.turn())
    assert heard.calls == [REFUND]
    (await agent.held()).cancel()  # and it was good once


async def test_a_call_held_before_it_is_sent_goes_on_with_more_budget(
    mayday, model, format, stream
):
    agent = Agent(await mayday(policy({"tokens": 50})), format, stream)
    model.says("Hello.")
    turn = await agent.held()
    assert not model.requests
    await agent.m.decide(await agent.m.signal(), "resume", budget={"tokens": 1000})
    assert (await turn).text == "Hello."


async def test_a_pause_that_comes_in_mid_reply_stops_its_write(mayday, model, format, stream):
    agent, rest = Agent(await mayday(policy(on_blocked="error")), format, stream), asyncio.Event()
    model.says(Turn("One moment.", [WRITE], middle=rest))
    turn = asyncio.create_task(agent.turn())
    await model.asked()
    await agent.m.pause("job")
    rest.set()
    heard = await turn
    assert heard.error and withheld(heard, WRITE)


async def test_a_message_ends_the_turn_and_the_talk_goes_on(mayday, model, format, stream):
    agent = Agent(await mayday(policy(on_blocked="message")), format, stream, run=None)
    model.says(REFUNDS, REFUNDS)
    heard = await agent.turn()
    assert heard.finished and not heard.error and withheld(heard, REFUND)
    assert heard.text == (f"One moment.\n\n{SAFE_MESSAGE}" if stream else SAFE_MESSAGE)
    await agent.m.decide(await agent.m.signal(), "approve")
    agent.user("Any news?")
    assert (await agent.turn()).calls == [REFUND]


async def test_a_message_would_break_a_forced_call(mayday, model, format, stream):
    m = await mayday(policy(on_blocked="message"))
    model.says(REFUNDS)
    heard = await Agent(m, format, stream, **FORCES_A_CALL[format]).turn()
    assert heard.error and withheld(heard, REFUND)


@pytest.mark.parametrize("sent", [True, False], ids=["withheld", "never sent"])
async def test_previous_response_id_goes_on_after_a_message(mayday, model, stream, sent):
    m = await mayday(policy(None if sent else {"tokens": 50}, on_blocked="message"))
    model.says(*[REFUNDS] * sent, "Going on.", "Still here.")
    heard = await Agent(m, "responses", stream, run=None, prompt="Refund it.").turn()
    assert heard.text.endswith(SAFE_MESSAGE)
    signal = await m.signal()
    await (
        m.decide(signal, "reject") if sent else m.decide(signal, "resume", budget={"tokens": 999})
    )
    for expected in ("Going on.", "Still here."):
        heard = await Agent(m, "responses", stream, run=None, previous_response_id=heard.id).turn()
        assert (heard.text, heard.headers["Mayday-Run"]) == (expected, signal["run_id"])
    assert (b"was not run" if sent else b"Refund it.") in model.requests[-2].body


@pytest.mark.parametrize("final_answer", ["replace", "allow"])
async def test_a_paused_runs_final_answer(mayday, model, format, stream, final_answer):
    m = await mayday(policy(final_answer=final_answer))
    agent, _ = await paused(m, model, format, stream)
    model.says("All done!")
    heard = await agent.turn()
    assert heard.finished
    assert heard.text == (SAFE_MESSAGE if final_answer == "replace" else "All done!")
    assert (b"done!" in readable(heard.raw)) == (final_answer == "allow")


@pytest.mark.parametrize(
    ("allowance", "requests"), [({"reads": 2}, 4), ({"model_calls": 2}, 3)], ids=["reads", "calls"]
)
async def test_a_paused_run_may_read_a_little(mayday, model, format, stream, allowance, requests):
    m = await mayday(policy(on_blocked="error", **allowance))
    agent, signal = await paused(m, model, format, stream)
    model.always(lambda _: Turn("Looking.", [("get_order", {"order": len(model.requests)})]))
    for _ in range(2):
        heard = await agent.turn()
        assert (len(heard.calls), heard.headers["Mayday-Signal"]) == (1, signal["id"])
        agent.answer(heard, f"Order {len(model.requests)}")
    refused = await agent.turn()
    assert (refused.text, refused.calls, len(model.requests)) == ("", [], requests)
    assert "of a pause" in refused.error["message"]
    await m.decide(signal, "resume")
    assert (await agent.turn()).calls


async def test_a_paused_runs_write_waits_with_its_text(mayday, model, format, stream):
    agent, signal = await paused(await mayday(policy()), model, format, stream)
    model.says(Turn("Updating.", [WRITE]))
    turn = await agent.held()
    await agent.m.decide(signal, "resume")
    heard = await turn
    assert (heard.text, heard.calls) == ("Updating.", [WRITE])


async def test_shadow_mode_stops_nothing(mayday, model, format, stream):
    m = await mayday("defaults: {mode: shadow, require_approval: [{tool: 'refund_*', reason: R}]}")
    model.says(REFUNDS)
    assert (await Agent(m, format, stream).turn()).calls == [REFUND]
    assert len(await m.signals()) == 1
