"""An approval in a model's reply also passes the HTTP request that its tool sends, and no other."""

import pytest

from tests.rules.harness import World, call, get, http, post

GATED = """
defaults:
  require_approval: [{tool: [refund, crm POST /refunds, crm DELETE /orders]}]
"""
BILLING = frozenset({"billing"})
ORDER = {"order": "A"}


def approved(policy=GATED, **decision):
    world = World(policy)
    agent = world.agent()
    assert agent.turn(call("refund", **ORDER)) == "approval-required"
    world.decide("approve", **decision)
    return world, agent


@pytest.mark.parametrize("edit", [None, {"order": "B"}])
@pytest.mark.parametrize(("route", "then"), [("billing", "ok"), ("security", "approval-required")])
def test_one_gate_with_two_routes_needs_both(edit, route, then):
    rows = f"  routing: [{{tool: refund, route: billing}}, {{tool: crm *, route: {route}}}]"
    _, agent = approved(GATED + rows, routes=BILLING, arguments=edit)
    assert agent.turn(call("refund", **edit or ORDER)) == "ok"
    assert agent.send(post("/refunds", edit or ORDER)) == then


def test_a_later_tool_with_the_same_arguments_does_not_get_it():
    _, agent = approved()
    refund = call("refund", **ORDER)
    assert agent.turn(refund) == "ok"
    agent.result(refund, "Nothing to refund.")
    assert agent.turn(call("delete_order", **ORDER)) == "ok"
    assert agent.send(http("DELETE", "/orders", ORDER)) == "approval-required"


@pytest.mark.parametrize("gates_stop", ["run", "call"])
def test_a_read_that_needs_no_approval_does_not_use_it_up(gates_stop):
    _, agent = approved(GATED + f"  paused: {{gates_stop: {gates_stop}}}")
    assert agent.turn(call("refund", order="Z")) == "approval-required"
    assert agent.turn(call("refund", **ORDER)) == "ok"
    assert [agent.send(get("/orders", ORDER)), agent.send(post("/refunds", ORDER))] == ["ok", "ok"]


def test_a_read_past_the_allowance_of_a_pause_may_use_it():
    world = World("defaults: {paused: {reads: 0}}")
    agent, read = world.agent(), get("/orders", ORDER)
    world.pause()
    assert agent.turn(call("get_order", **ORDER)) == "run-paused"
    world.decide("approve")
    assert agent.turn(call("get_order", **ORDER)) == "ok"
    assert [agent.send(read), agent.send(read)] == ["ok", "run-paused"]
