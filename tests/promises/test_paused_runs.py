"""Promise 1: a paused run doesn't write, whatever its agent sends."""

import time

import pytest

from tests.mcp.scripted import call, problem, result
from tests.story.agent import Agent, policy, refusal
from tests.support.model import FORMATS, Turn
from tests.support.redis_server import RedisServer
from tests.support.tool import Answer

LOOSE = """workflows: {
  reads: {tools: {read: ["crm POST *", send]}}, final: {tools: {final: [send]}},
  shadow: {mode: shadow}, roomy: {paused: {model_calls: 100, final_answer: allow}}}"""


def naming(workflow):
    return {"Mayday-Workflow": workflow}


async def pause_tenant(m, tenant="default"):
    return (await m.review("POST", f"/tenants/{tenant}/pause", {})).json


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("calls", [["finish"], ["read_file", "finish"]], ids=["alone", "beside"])
async def test_a_gate_holds_a_final_answer(mayday, model, format, calls):
    m = await mayday(policy("require_approval: [{tool: finish}]"))
    model.always(Turn(calls=[(name, {"text": "Done"}) for name in calls]))
    assert not (await Agent(m, format=format).turn()).calls
    signal = await m.signal("require_approval")
    assert [one["tool"] for one in signal["blocked_calls"]] == ["finish"]
    await m.decide(signal, "approve")
    assert [name for name, _ in (await Agent(m, format=format).turn()).calls] == calls
    assert not (await Agent(m, format=format).turn()).calls
    assert (await m.run("job"))["usage"]["tool_calls"] == len(calls) - 1


async def test_a_rejected_final_answer_stays_rejected(mayday, model):
    m = await mayday(policy("tools: {final: [submit]}, require_approval: [{tool: submit}]"))
    model.always(Turn(calls=[("submit", {})]))
    await Agent(m).turn()
    await m.decide(await m.signal(), "reject")
    assert refusal(await Agent(m).turn()) == "call_rejected"


@pytest.mark.parametrize("run", ["begun", "new", None])
@pytest.mark.parametrize("workflow", ["reads", "shadow"])
async def test_a_workflow_is_no_way_out_of_a_tenants_pause(mayday, tool, run, workflow):
    m = await mayday(policy(LOOSE))
    await Agent(m, "begun").crm("GET", "/orders")
    pause = await pause_tenant(m)
    agent = Agent(m, run, headers=naming(workflow))
    for _ in range(2):
        assert (await agent.crm("POST", "/orders", {})).problem == "run-paused"
    await m.decide(pause, "resume")
    assert not tool.ledger
    assert (await agent.crm("POST", "/orders", {})).status == 200


@pytest.mark.parametrize("workflow", ["reads", "final", "shadow"])
async def test_a_run_paused_before_it_began_gains_nothing_by_a_workflow(mayday, model, workflow):
    m = await mayday(policy(f"{LOOSE}", "final_answer: allow"))
    await m.pause("job")
    model.always(Turn(calls=[("send", {})]))
    agent = Agent(m, headers=naming(workflow))
    assert [refusal(await agent.turn()) for _ in range(2)] == ["run_paused"] * 2
    assert (await m.post("/r/job/openai/v1/batches", {}, headers=agent.headers)).status == 402
    assert len(model.requests) == 2


async def test_a_workflow_adds_nothing_to_a_pauses_allowance(mayday, model):
    m = await mayday(policy(LOOSE, "model_calls: 1"))
    await m.pause("job")
    model.always("All is well.")
    agent = Agent(m, headers=naming("roomy"))
    assert "All is well" not in (await agent.turn()).text
    assert refusal(await agent.turn()) == "run_paused"


async def test_a_workflow_named_before_the_pause_keeps_its_reads(mayday):
    m = await mayday(policy(LOOSE))
    agent = Agent(m, headers=naming("reads"))
    await agent.crm("POST", "/search", {})
    await pause_tenant(m)
    assert (await agent.crm("POST", "/search", {"page": 2})).status == 200


async def test_with_the_store_down_a_workflow_lets_nothing_more_through(
    mayday, model, tool, tmp_path
):
    upstreams = """
upstreams:
  openai: {kind: model, url: "{model}"}
  crm: {kind: http, url: "{tool}"}
  shop: {kind: mcp, url: "{tool}"}
tenants:
  default: {workflows: {strict: {tools: {write: ["crm GET /send"]}}}}
  trial: {mode: shadow}
"""
    with RedisServer(tmp_path / "redis") as redis:
        m = await mayday(policy(LOOSE, more=upstreams), store=redis.url)
        redis.kill()
        model.always(Turn(calls=[("send", {})]))
        for workflow in ("shadow", "reads"):
            agent = Agent(m, headers=naming(workflow))
            assert (await agent.crm("POST", "/orders", {})).problem == "store-unavailable"
            assert refusal(await agent.turn()) == "store_unavailable"
            await m.post("/r/job/shop", call(), headers=agent.headers)
        assert (await Agent(m).crm("GET", "/send")).problem == "store-unavailable"
        assert not tool.requests and not model.requests
        assert (await Agent(m, tenant="trial").crm("POST", "/orders", {})).status == 200


async def test_one_tenants_tool_list_teaches_no_other(mayday_on_each_store, tool):
    m = await mayday_on_each_store(
        'upstreams: {shop: {kind: mcp, url: "{tool}"}}\ntenants: {acme: {}, other: {}}'
    )
    listed = {"name": "send_mail", "annotations": {"readOnlyHint": True}}
    tool.answers("*", Answer(200, {"jsonrpc": "2.0", "id": 1, "result": {"tools": [listed]}}))
    tool.always("*", Answer(200, result()))
    await m.post("/t/other/shop", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    for tenant in ("acme", "other"):
        await m.pause("job", tenant)
    assert problem((await m.post("/t/acme/r/job/shop", call())).json) == "run-paused"
    assert (await m.post("/t/other/r/job/shop", call())).json == result()

    await m.review("DELETE", "/tenants/other?force=true")
    await m.pause("job", "other")
    assert problem((await m.post("/t/other/r/job/shop", call())).json) == "run-paused"


async def test_a_run_that_begins_under_a_pause_has_no_allowance(mayday_on_each_store, model):
    m = await mayday_on_each_store(policy())
    model.always(Turn(calls=[("read_file", {})]))
    await Agent(m, "earlier").turn()
    pause = await pause_tenant(m)
    for run in ("new", "new", "newer", None):
        assert refusal(await Agent(m, run).turn()) == "run_paused"
    assert (await Agent(m, "new").crm("GET", "/orders")).problem == "run-paused"
    assert (await m.post("/r/newest/openai/v1/embeddings", {"input": "a"})).problem == "run-paused"
    assert len(model.requests) == 1
    assert (await Agent(m, "earlier").turn()).calls

    await m.decide(pause, "resume")
    assert (await Agent(m, "new").turn()).calls
    await pause_tenant(m)
    assert (await Agent(m, "new").turn()).calls


@pytest.mark.parametrize("prefix", ["/r/job", ""], ids=["a run", "no run"])
async def test_every_metered_call_counts_against_a_pause(mayday, model, prefix):
    m = await mayday(policy(paused="model_calls: 3"))
    await m.post(f"{prefix}/openai/v1/embeddings", {"input": "a"})
    await pause_tenant(m)
    for path in ("embeddings", "images/generations", "audio/speech") * 2:
        last = await m.post(f"{prefix}/openai/v1/{path}", {"input": "a"})
    assert (last.problem, len(model.requests)) == ("run-paused", 4)


async def test_a_rejection_lasts_as_long_as_its_run(mayday_on_each_store, tool):
    m = await mayday_on_each_store(policy(more="retention: {days: 1}"))
    agent, pause = Agent(m), await m.pause("job")
    await agent.crm("POST", "/refunds", {"amount": 10})
    await m.decide(pause, "reject")
    await m.guard.store.sweep(time.time() + 3 * 86400, 10_000)
    await m.decide(pause, "resume")
    assert (await agent.crm("POST", "/refunds", {"amount": 10})).problem == "call-rejected"
    assert not tool.ledger
