"""Who gets a withheld reply after a slow approval, and what the store has meanwhile."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing

import pytest

from tests.steering.scenes import WORDS, amounts, begun, goes_on, held, policy, refund
from tests.story.agent import Agent
from tests.support.conversation import events_of
from tests.support.mayday import until
from tests.support.model import Turn

SECRET = "sk-proj-4f9aB7cD2eF8gH1jK3mN5pQ6rS0tUvWx"
JSON = {"Content-Type": "application/json"}


async def approved_late(m, agent, **decision):
    assert (await agent.turn()).error
    return await m.decide(await m.signal(), "approve", **decision)


async def test_words_and_kept_replies_outlast_a_killed_replica(mayday, model, redis_server):
    redis_server.command("FLUSHALL")
    first = await mayday(policy(), store=redis_server.url, process=True)
    other = await mayday(policy(), store=redis_server.url)
    agent = await begun(Agent(first, format="messages", stream=True), model)
    await first.decide(await first.pause("job"), "resume", tell=WORDS)
    model.says(refund(6000))
    turn = asyncio.create_task(agent.turn())
    signal = await other.signal()
    await first.kill()
    await asyncio.gather(turn, return_exceptions=True)
    await other.decide(signal, "approve")
    agent.mayday = other
    assert (amounts(await agent.turn()), len(model.requests)) == ([6000], 2)
    place = model.requests[1].transcript.places(WORDS)
    assert place and [one.transcript.places(WORDS) for one in await goes_on(agent, model, 1)] == [
        place
    ]


@pytest.mark.parametrize("run", ["job", None])
@pytest.mark.parametrize("stream", [False, True])
async def test_it_is_delivered_after_a_hold_ran_out_and_a_restart(mayday, model, run, stream):
    m = await mayday(policy(paused="hold_seconds: 0.05"))
    agent = Agent(m, run, "messages", stream)
    model.says(refund(6000))
    signal = await approved_late(m, agent)
    await m.restart()
    assert (amounts(await agent.turn()), len(model.requests)) == ([6000], 1)
    await goes_on(agent, model, 1)
    assert (await m.run(signal["run_id"]))["usage"]["tool_calls"] == 2


@pytest.mark.parametrize("format", ["chat", "responses", "messages", "gemini"])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_resent_request_takes_over_its_hold(mayday, model, format, stream):
    m = await mayday(policy())
    model.says(refund(6000))
    first, signal = await held(m, Agent(m, format=format, stream=stream))
    agent = Agent(m, format=format, stream=not stream)
    second = asyncio.create_task(agent.turn())
    assert "takes the place of this one" in (await first).error["message"]
    await m.decide(signal, "approve")
    assert (amounts(await second), len(model.requests)) == ([6000], 1)
    await goes_on(agent, model, 1)


@pytest.mark.parametrize("run", ["job", None])
async def test_of_many_copies_of_the_request_one_gets_it(mayday_on_each_store, model, run):
    replicas = [await mayday_on_each_store(policy("error")) for _ in range(2)]
    model.says(refund(6000))
    model.always("Something else.")
    await approved_late(replicas[0], Agent(replicas[0], run), **{"for": "run"})
    heard = await asyncio.gather(*(Agent(m, run).turn() for m in replicas * 4))
    assert [amount for one in heard for amount in amounts(one)] == [6000]


@pytest.mark.parametrize("run", ["job", None])
async def test_only_the_same_request_from_the_same_client_gets_it(mayday, model, run):
    m = await mayday(policy("error") + "\ntenants: {default: {}, rival: {}}")
    own = {"Authorization": "Bearer one", "Mayday-User": "ada"}
    model.says(refund(6000))
    model.always("Something else.")
    await approved_late(m, Agent(m, run, headers=own))
    for other in (
        Agent(m, run, headers=own | {"Authorization": "Bearer two"}),
        Agent(m, run, headers=own | {"Mayday-User": "bob"}),
        Agent(m, "another", headers=own),
        Agent(m, run, headers=own, tenant="rival"),
        Agent(m, run, headers=own, prompt="Please help me."),
    ):
        assert (await other.turn()).text == "Something else."
    assert amounts(await Agent(m, run, headers=own).turn()) == [6000]


def stored(m):
    with closing(sqlite3.connect(m.store_url.removeprefix("sqlite:///"))) as db:
        tables = [
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")
        ]
        return repr([db.execute(f"SELECT * FROM {name}").fetchall() for name in tables])


@pytest.mark.parametrize("ending", ["erasure", "retention"])
async def test_the_store_has_no_secret_and_keeps_nothing_for_good(mayday, model, ending):
    m = await mayday(policy())
    arguments = {"amount": 6000, "key": SECRET}
    model.says(*(Turn("A private remark.", [("refund", arguments | {"n": n})]) for n in (1, 2)))
    turn, signal = await held(m, Agent(m, None, "messages", True))
    await m.decide(signal, "reject", tell=WORDS)
    signal = await m.signal()
    turn.cancel()
    await until(lambda: not m.guard.changes.holds)
    await m.decide(signal, "approve")
    assert "/kept/" in stored(m) and "/steering/" in stored(m)
    assert SECRET not in stored(m) and "private remark" not in stored(m)
    if ending == "erasure":
        assert (await m.review("DELETE", "/tenants/default")).status == 200
    else:
        await m.guard.store.sweep(time.time() + (m.guard.policy.retention.days + 1) * 86400, 1000)
    assert not any(name in stored(m) for name in ("/kept/", "/steering/", "/link/"))


async def test_an_edit_is_delivered_late_and_the_audit_log_has_both_versions(mayday, model):
    m = await mayday(policy("error"))
    model.says(Turn(calls=[("refund", {"amount": 6000, "key": SECRET})]))
    await approved_late(m, agent := Agent(m), arguments={"amount": 5500})
    assert (await agent.turn()).calls == [("refund", {"amount": 5500, "key": SECRET})]
    events = [json.loads(line) for line in (await m.review("GET", "/audit")).body.splitlines()]
    [data] = [one for one in events if one["kind"] == "decision"]
    versions = data["original_arguments"], data["approved_arguments"]
    assert [one["amount"] for one in versions] == [6000, 5500] and SECRET not in str(events)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("mode", ["shadow", "enforce"])
async def test_a_run_that_is_told_nothing_crosses_unchanged(mayday, model, mode, stream):
    m = await mayday(policy(more=f"mode: {mode}"))
    agent = Agent(m, format="messages", stream=stream)
    model.says(refund(6000))
    turn = asyncio.create_task(agent.turn())
    await m.decide(await m.signal(), "approve" if mode == "enforce" else "ack", note=WORDS)
    agent.answer(await turn)
    body = b"\n " + json.dumps(agent.body, indent=3).encode()
    model.says("Done.")
    got = await m.post(f"/r/job/anthropic{agent.path}", data=body, headers=JSON)
    assert (model.requests[1].body, got.body) == (body, model.requests[1].sent)


async def test_a_client_that_adds_what_had_streamed_is_told_of_the_approval(mayday, model):
    m = await mayday(policy("error"))
    agent = Agent(m, format="responses", stream=True)
    model.says(refund(6000), refund(6000))
    await approved_late(m, agent)
    done = [one for one in events_of(model.requests[0].sent) if one["type"].endswith("item.done")]
    agent.history += [one["item"] for one in done[:-1]]
    assert amounts(await agent.turn()) == [6000]
    assert model.requests[1].transcript.places("approved the call")
