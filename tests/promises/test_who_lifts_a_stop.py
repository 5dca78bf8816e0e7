"""Promise 5: only the policy, or a reviewer who may decide a stop, lifts it."""

import asyncio

import pytest

from tests.story.agent import Agent, policy, refusal
from tests.support.mayday import TOKEN
from tests.support.model import Turn
from tests.support.tool import Answer

REVIEWERS = f"""
admin:
  reviewers:
    ops: {{token: {TOKEN}}}
    billing: {{token: token-of-billing, routes: [billing]}}
    security: {{token: token-of-security, routes: [security]}}
    owner: {{token: token-of-owner, tenants: [default]}}
"""
MONEY = '{tool: ["crm POST /wires", wire], reason: Money, route: billing}'
ABROAD = "{when: {country: KP}, reason: Abroad, route: security}"
GATES = f"require_approval: [{MONEY}, {ABROAD}]"
WIRE = {"country": "KP"}


async def act(m, reviewer, method, path, body=None):
    headers = {"Authorization": f"Bearer token-of-{reviewer}"}
    got = await m.review(method, path, body, headers=headers)
    assert got.status == 200, got.body
    return got.json


async def decide(m, route, decision, **body):
    """As that route's reviewer, on its newest unresolved signal and that one's latest call."""
    signal = await m.signal(route=route)
    if decision in ("approve", "reject"):
        body["call"] = signal["blocked_calls"][-1]["id"]
    return await act(m, route, "POST", f"/signals/{signal['id']}/{decision}", body)


async def wire(m, arguments=WIRE):
    return (await Agent(m).crm("POST", "/wires", arguments)).problem


@pytest.mark.parametrize("order", [("billing", "security"), ("security", "billing")])
@pytest.mark.parametrize("lift", [{}, {"for": "run"}], ids=["once", "for the run"])
async def test_each_routes_gate_needs_its_decision(mayday, tool, order, lift):
    m = await mayday(policy(GATES, more=REVIEWERS))
    assert await wire(m) == "approval-required"
    assert {one["recommended_route"] for one in await m.signals()} == {"billing", "security"}
    await decide(m, order[0], "approve", **lift)
    assert await wire(m) == "approval-required"
    await decide(m, order[1], "approve")
    assert [await wire(m), await wire(m)] == [None, "approval-required"]
    assert len(tool.ledger) == 1


async def test_a_held_reply_waits_for_both_routes(mayday, model):
    m = await mayday(f"defaults: {{{GATES}}}\n{REVIEWERS}")
    model.says(Turn(calls=[("wire", WIRE)]))
    turn = asyncio.create_task(Agent(m).turn())
    await decide(m, "billing", "approve")
    await decide(m, "security", "reject")
    assert refusal(await turn) == "call_rejected"


async def test_one_routes_approval_does_not_undo_anothers_rejection(mayday):
    m = await mayday(policy(GATES, more=REVIEWERS))
    await wire(m)
    await decide(m, "security", "reject")
    await decide(m, "billing", "approve")
    assert await wire(m) == "call-rejected"


async def test_rules_of_one_route_need_one_approval(mayday):
    m = await mayday(policy(GATES.replace("security", "billing"), more=REVIEWERS))
    await wire(m)
    await decide(m, "billing", "approve")
    assert (await wire(m), len(await m.signals())) == (None, 1)


async def test_one_rule_that_is_routed_by_tool_needs_each_route(mayday, tool):
    rules = """require_approval: [{tool: "crm POST *", action: block}],
      routing: [{tool: "*/wires", route: billing}, {tool: "*/keys", route: security}]"""
    m = await mayday(policy(rules, more=REVIEWERS))
    await wire(m), await Agent(m).crm("POST", "/keys", {})
    await decide(m, "billing", "approve", **{"for": "run"})
    assert await wire(m) is None
    assert (await Agent(m).crm("POST", "/keys", {})).problem == "approval-required"
    assert len((await m.signal(route="security"))["blocked_calls"]) == 1


async def test_past_32_open_signals_a_gate_still_reaches_its_route(mayday, tool):
    many = "".join(f'{{tool: "crm POST /x{n}", route: billing}}, ' for n in range(34))
    m = await mayday(policy(f"require_approval: [{many}{ABROAD}]", more=REVIEWERS))
    for n in range(34):
        await Agent(m).crm("POST", f"/x{n}", {})
    await wire(m)
    assert len(await m.signals(route="billing")) == 32
    (call,) = (await m.signal(route="security"))["blocked_calls"]
    assert call["arguments"] == WIRE


async def test_approving_under_a_pause_passes_no_other_routes_gate(mayday, tool):
    rules = f"require_approval: [{ABROAD}], routing: [{{trigger: decide, route: billing}}]"
    m = await mayday(policy(rules, more=REVIEWERS))
    tool.answers("POST /charges", 402)
    await Agent(m).crm("POST", "/charges", {})
    assert await wire(m) == "run-paused"
    await decide(m, "billing", "approve")
    assert await wire(m) == "approval-required"
    await decide(m, "security", "approve")
    assert [await wire(m), await wire(m)] == [None, "run-paused"]


async def test_an_approval_passes_only_pauses_that_its_reviewer_may_decide(mayday, tool):
    m = await mayday(policy("routing: [{trigger: decide, route: billing}]", more=REVIEWERS))
    tool.answers("POST /charges", 402)
    await Agent(m).crm("POST", "/charges", {})
    await wire(m)
    pause = await m.pause("job")
    await decide(m, "billing", "approve")
    assert await wire(m) == "run-paused"
    await m.decide(pause, "resume")
    assert await wire(m) is None


async def test_an_approved_call_waits_while_another_routes_gate_pauses_the_run(mayday):
    m = await mayday(policy(GATES, more=REVIEWERS))
    await wire(m, {})
    await Agent(m).crm("POST", "/mail", WIRE)
    await decide(m, "billing", "approve")
    assert await wire(m, {}) == "run-paused"
    await decide(m, "security", "reject")
    assert await wire(m, {}) is None


async def test_closing_a_run_leaves_other_routes_signals(mayday):
    m = await mayday(policy(GATES, "scope: tenant", more=REVIEWERS))
    await Agent(m, "neighbour").crm("GET", "/orders")
    await wire(m)
    await decide(m, "billing", "close")
    assert (await m.run("job"))["status"] == "closed"
    assert [one["recommended_route"] for one in await m.signals(status="open")] == ["security"]
    assert (await Agent(m, "neighbour").crm("POST", "/orders", {})).problem == "run-paused"
    await decide(m, "security", "reject")
    assert (await Agent(m, "neighbour").crm("POST", "/orders", {})).status == 200


async def test_an_agents_outcome_leaves_a_reviewers_pause_open(mayday):
    m = await mayday(policy())
    pause = await m.pause("job")
    view = (await m.post("/r/job/mayday/v1/run/outcome", {"outcome": "succeeded"})).json
    assert (view["status"], view["closed_while_paused"]) == ("closed", True)
    assert [one["id"] for one in await m.signals(status="open")] == [pause["id"]]
    assert (await m.decide(pause, "resume"))["status"] == "resolved"


async def test_a_tenants_own_reviewer_erases_all_but_its_spend(mayday_on_each_store, model, tool):
    m = await mayday_on_each_store(
        policy("budgets: {tenant: {day: {tokens: 1000}}}", more=REVIEWERS)
    )
    tool.answers("GET /orders", Answer(500))
    await Agent(m).crm("GET", "/orders")
    answer = asyncio.Event()
    model.says(Turn("Done", usage=(500, 0)), Turn("Done", usage=(450, 0), before=answer))
    await Agent(m).turn()
    in_flight = asyncio.create_task(Agent(m, "other").turn())
    await model.asked(2)
    await act(m, "owner", "DELETE", "/tenants/default")
    assert (await m.review("GET", "/tenants/default/runs/job")).status == 404
    answer.set()
    await in_flight
    assert refusal(await Agent(m).turn()) == "budget_exhausted"

    await m.review("DELETE", "/tenants/default")
    model.says("Again")
    assert (await Agent(m).turn()).text == "Again"
