"""Raising, joining and routing signals, and grouping them in the inbox."""

import pytest

from proxy.core import keys
from proxy.core.findings import Finding
from proxy.core.signals.endings import resume_after_outage
from proxy.core.signals.grouping import SignalSummary, inbox_rows
from proxy.core.signals.lifecycle import SignalDetails, raise_signal
from tests.rules.harness import World, call, get, post

ROUTED = """
defaults:
  routing:
    - {route: support}
    - {trigger: "same_*", tool: "crm GET /stock*", route: fallback_automation}
    - {severity: critical, route: security}
    - {tenant: "big-*", type: tool_failure, route: engineering}
tenants: {"*": {}, acme: {routing: [{route: human_reviewer}]}}
"""


def find(agent, trigger="same_error", target="search", action="pause", severity="medium", **more):
    finding = Finding(trigger, "tool_failure", action, target, "it failed", severity)
    return agent.apply(raise_signal, finding, SignalDetails(**more), upstream="crm")


def crowded(policy=""):
    """With so many open signals, further findings join one."""
    world = World(policy)
    agent = world.agent()
    for number in range(32):
        find(agent, target=f"tool {number}", action="notify")
    return world, agent


def test_a_signal_says_what_the_run_was_doing():
    world = World()
    agent = world.agent(user="alice")
    agent.turn(call("get_account"))
    agent.send(get("/accounts/42"))
    for _ in range(3):
        agent.send(post("/accounts/42"), 422, {"error": "Locked"})
    signal = world.signal()
    assert world.committed.durable and (signal.goal, signal.user_id) == ("Do the task.", "alice")
    assert "GET /accounts" in signal.last_safe_state
    assert [one.failed for one in signal.last_calls] == [False, True, True, True]
    assert signal.choices == ["resume", "close", "ack"]


def test_a_run_has_one_open_signal_for_a_trigger_and_target():
    world = World()
    agent = world.agent()
    first, repeat = find(agent), find(agent)
    assert (repeat.id, repeat.count) == (first.id, 2)
    others = [find(agent, "loop"), find(agent, target="fetch"), find(world.agent("other"))]
    world.decide("resume", first)
    assert len({one.id for one in (first, *others, find(agent))}) == 5


def test_a_repeated_call_does_not_stale_the_reviewers_version():
    world = World("defaults: {require_approval: [{tool: crm POST /refunds}]}")
    for amount, version in ((1, 1), (1, 1), (2, 2)):
        world.agent().send(post("/refunds", {"amount": amount}))
        assert world.signal().version == version
    assert (world.signal().count, len(world.signal().blocked_calls)) == (3, 2)


def test_a_block_with_no_call_only_notifies():
    signal = find(World().agent(), action="block")
    assert (signal.action, signal.stops) == ("notify", False)


def test_a_crowded_runs_finding_joins_only_a_signal_of_the_same_force():
    world, agent = crowded()
    find(agent, "loop", action="notify")
    assert len(world.signals()) == 32
    find(agent, "loop")
    assert (len(world.signals()), agent.status) == (33, "paused")


@pytest.mark.parametrize("other", [World.pause, lambda world: find(world.agent(), "loop")])
def test_nothing_joins_a_signal_that_ends_with_an_outage(other):
    world, agent = crowded()
    outage = find(agent, outage=True)
    other(world)
    ended = world.on_signal(outage.id, resume_after_outage)
    assert (ended.decisions[-1].decision, agent.status) == ("upstream_recovered", "paused")


def test_a_fallback_resolves_no_other_signal_of_a_crowded_run():
    world, agent = crowded("defaults: {fallback_model: small, budgets: {run: {tokens: 1000}}}")
    world.pause()
    agent.turn(call("get_order"), uses=850)
    assert (agent.run.on_fallback, agent.status) == (True, "paused")


@pytest.mark.parametrize(
    ("tenant", "finding", "route"),
    [
        ("default", {}, "support"),
        ("default", {"tool": "crm GET /stock"}, "fallback_automation"),
        ("default", {"tool": "crm GET /stock", "trigger": "loop"}, "support"),
        ("default", {"severity": "critical"}, "security"),
        ("big-co", {"severity": "critical"}, "engineering"),
        ("acme", {"severity": "critical"}, "human_reviewer"),
    ],
)
def test_the_last_routing_row_that_fits_wins(tenant, finding, route):
    assert find(World(ROUTED).agent(tenant=tenant), **finding).recommended_route == route


def test_a_gates_own_route_wins_over_every_row():
    gate = "require_approval: [{tool: refund, route: billing}]"
    world = World(f"defaults: {{{gate}, routing: [{{route: support}}]}}")
    world.agent().turn(call("refund"))
    assert world.signal().recommended_route == "billing"


@pytest.mark.parametrize(
    ("targets", "outage", "sizes"),
    [
        (["page 1", "page 2"], False, [1, 1]),
        (["page 1", "page 2", "page 3"], False, [3]),
        (["a", "b", "c"], False, [1, 1, 1]),
        (["a", "b", "c"], True, [3]),
    ],
)
def test_three_signals_with_one_cause_are_one_row(targets, outage, sizes):
    world = World()
    for number, target in enumerate(targets):
        find(world.agent(f"job-{number}"), target=target, outage=outage)
    rows = inbox_rows(world.listed(keys.listed("unresolved"), SignalSummary))
    assert [len(row.members) for row in rows] == sizes
