"""What one run, upstream, signal or call must not do to the one beside it."""

import asyncio
import time

import pytest

from tests.story.agent import Agent, policy, refusal
from tests.support.mayday import until
from tests.support.model import Turn
from tests.support.tool import Answer

TWO_TOOLS = """
upstreams:
  crm: {kind: http, url: "{tool}"}
  shop: {kind: http, url: "{tool}"}
"""
HELP = {"type": "unknown_blocker", "reason": "Ada's diagnosis is missing"}


async def pause_tenant(m):
    return (await m.review("POST", "/tenants/default/pause", {"reason": "Incident"})).json


async def test_a_wide_pause_keeps_its_reason_from_other_runs(mayday, model):
    m = await mayday(policy(paused="scope: tenant, model_calls: 2"))
    signal = (await m.post("/r/ada/mayday/v1/signals", HELP)).json
    model.says(Turn(calls=[("save", {})]), Turn(calls=[("final_result", {})]))
    other = Agent(m, "bob")
    got = await other.crm("POST", "/notes", {})
    assert (got.problem, got.json["signal_id"]) == ("run-paused", signal["id"])
    heard = [await other.turn() for _ in range(3)]
    assert [refusal(one) for one in heard] == ["run_paused"] * 3
    assert b"diagnosis" not in b"".join([got.body, *(one.raw for one in heard)])
    assert b"diagnosis" in (await Agent(m, "ada").crm("POST", "/notes", {})).body
    assert len((await m.get("/r/ada/mayday/v1/run")).json["signals"]) == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_meets_the_wide_pause_of_the_moment_it_ends(mayday, model, stream):
    m = await mayday(policy())
    ends = [asyncio.Event(), asyncio.Event()]
    model.says(*(Turn("All done.", before=end) for end in ends), "All done.")
    for run in ("one", "two"):
        await Agent(m, run).crm("GET", "/orders")
    signal = await pause_tenant(m)
    outlasting = asyncio.create_task(Agent(m, "one", stream=stream).turn())
    await model.asked(1)
    overtaken = asyncio.create_task(Agent(m, "two", stream=stream).turn())
    await model.asked(2)
    await m.decide(signal, "resume")
    ends[0].set()
    assert (await outlasting).text == "All done."
    signal = await pause_tenant(m)
    ends[1].set()
    assert (await overtaken).text == signal["safe_user_message"]
    await m.decide(signal, "resume")
    assert (await Agent(m, "two", stream=stream).turn()).text == "All done."


async def test_a_held_reply_waits_for_the_last_of_overlapping_wide_pauses(mayday, model):
    m = await mayday("defaults: {paused: {scope: user}}")
    user = {"Mayday-User": "ada"}
    await Agent(m, headers=user).crm("GET", "/orders")
    first = await pause_tenant(m)
    model.says(Turn(calls=[("save", {})]))
    held = asyncio.create_task(Agent(m, headers=user).turn())
    await until(lambda: m.guard.changes.holds)
    second = (await m.post("/r/other/mayday/v1/signals", HELP, headers=user)).json
    stops = []
    m.guard.listeners.append(lambda event: event.kind == "refusal" and stops.append(event))
    await m.decide(first, "resume")
    await until(lambda: stops)
    assert not held.done()
    await m.decide(second, "resume")
    assert len((await held).calls) == 1


async def test_each_upstream_of_the_shared_run_has_its_own_pause(mayday, tool):
    m = await mayday(policy(paused="reads: 2", more=TWO_TOOLS))
    tool.always("POST /orders", 403)
    await m.post("/crm/orders", {})
    assert "Mayday-Signal" not in (await m.get("/shop/stock")).headers
    await m.post("/shop/orders", {})
    reads = [await m.get(f"/{name}/items/{n}") for n in range(3) for name in ("crm", "shop")]
    assert [got.problem for got in reads] == [None] * 4 + ["run-paused"] * 2


async def test_a_run_cant_borrow_a_shadow_workflow_to_pass_unjudged(mayday, model):
    m = await mayday(policy("workflows: {trial: {mode: shadow}}"))
    await Agent(m, headers={"Mayday-Workflow": "billing"}).crm("GET", "/orders")
    trial = {"Mayday-Workflow": "trial"}
    got = await m.post("/r/job/openai/v1/threads/runs", {}, headers=trial)
    assert (got.problem, model.requests) == ("unjudged", [])
    model.always(Turn(raw=b'data: {"choices": "unreadable"}\n\n'))
    for stream in (False, True):
        assert refusal(await Agent(m, stream=stream, headers=trial).turn()) == "unjudged"


async def test_one_runs_late_answer_does_not_settle_anothers_doubt(mayday, tool):
    m = await mayday(policy())
    release = asyncio.Event()
    tool.answers("POST /credits", Answer(after=release), Answer(drop="after"))
    leaving = asyncio.create_task(Agent(m, "one").crm("POST", "/credits", {}))
    await tool.asked(1)
    assert (await Agent(m, "two").crm("POST", "/credits", {})).route == "inspect"
    leaving.cancel()
    await asyncio.wait([leaving])
    await m.get("/healthz")  # by its answer, Mayday has seen the agent leave
    release.set()
    await until(lambda: settled(m))
    for run in ("one", "two"):
        await Agent(m, run).crm("POST", "/credits", {})
    assert len(tool.ledger) == 2


async def settled(m):
    return not await m.guard.store.size(f"leases/{m.guard.replica}")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_conversations_items_dont_show_a_withheld_call(mayday, model, stream):
    m = await mayday(policy())
    agent = Agent(m, format="responses", stream=stream, conversation="conv_1")
    model.strict = False  # this agent answers no call

    async def listings(conversation="conv_1"):
        path = f"/openai/v1/conversations/{conversation}/items"
        return [(await m.get(path + item)).problem for item in ("", "/fc_1")]

    model.says(Turn(calls=[("get_order", {})]), Turn(calls=[("save", {})]), "Done.")
    await agent.turn()
    assert await listings() == [None, None]
    agent.history, signal = [{"role": "user", "content": "Go on."}], await m.pause("job")
    assert refusal(await agent.turn()) == "run_paused"
    assert await listings() == ["unjudged", "unjudged"]
    assert await listings("conv_2") == [None, None]
    await m.decide(signal, "resume")
    assert (await agent.turn()).text == "Done."
    assert await listings() == [None, None]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_with_too_many_calls_is_refused_and_charged(mayday, model, stream):
    m = await mayday(policy())
    for calls in (256, 257):
        model.says(Turn(calls=[("get_order", {"id": n}) for n in range(calls)], fragment=99))
    assert len((await Agent(m, stream=stream).turn()).calls) == 256
    heard = await Agent(m, stream=stream).turn()
    assert (refusal(heard), heard.calls) == ("upstream_failed", [])
    assert "limits.reply_calls" in heard.error["message"]
    usage = (await m.run("job"))["usage"]
    assert (usage["tokens"], usage["tool_calls"]) == (30, 256)


async def test_a_rejection_covers_other_spellings_of_the_path(mayday, tool):
    m = await mayday(policy())
    agent, signal = Agent(m), await m.pause("job")
    await agent.crm("POST", "/orders/7/cancel", {})
    await m.decide(signal, "reject")
    await m.decide(signal, "resume")
    for path in ("/orders/7/cancel/", "/orders//7/cancel"):
        assert (await agent.crm("POST", path, {})).problem == "call-rejected"
    assert (await agent.crm("POST", "/orders/8/cancel", {})).status == 200


@pytest.mark.parametrize("ending", [Turn(status=529), Turn("Let me", drop=True)])
async def test_waiting_for_the_user_after_a_broken_turn_is_not_counted(mayday, model, ending):
    m = await mayday(policy("budgets: {run: {seconds: 900}}"))
    agent = Agent(m, stream=True)
    model.says(ending, "Done.")
    assert (await agent.turn()).error
    m.guard.clock = lambda: time.time() + 3600
    agent.user("Back from lunch. Try again.")
    assert (await agent.turn()).text == "Done."
