"""Which decisions a signal takes, what each does, and what the audit log keeps of them."""

import pytest

from proxy.core import keys
from proxy.core.audit import AuditEntry
from proxy.core.problems import Refusal
from tests.rules.harness import NOON, World, get, post

POLICY = """
defaults:
  require_approval: [{tool: crm POST /refunds, route: billing}, {tool: crm POST /wipe}]
  budgets: {tools: {crm GET /quota: {day: 0}}}
"""


def refunds(world, *amounts):
    for amount in amounts:
        world.agent().send(post("/refunds", {"amount": amount}))


SITUATIONS = {
    "a gate": lambda world: refunds(world, 1),
    "two calls": lambda world: refunds(world, 1, 2),
    "a pause": World.pause,
    "a listed call": lambda world: (world.pause(), refunds(world, 1)),
    "resolved": lambda world: world.decide("resume", world.pause()),
    "a tenant": lambda world: world.pause(run=None),
    "the shared run": lambda world: world.agent(None).send(post("/a"), 403),
    "a window": lambda world: world.agent().send(get("/quota")),
}


@pytest.mark.parametrize(
    ("situation", "decision", "more", "kind", "words"),
    [
        ("a gate", "resume", {}, "conflict", "can't be resumed"),
        ("a gate", "approve", {"call": "nope"}, "bad-request", "no blocked call nope"),
        ("a gate", "approve", {"routes": {"support"}}, "not-found", "no signal"),
        ("a gate", "approve", {"tenants": {"other"}}, "not-found", "no signal"),
        ("two calls", "approve", {}, "bad-request", "Say which"),
        ("two calls", "close", {"version": 1}, "conflict", "at version 2"),
        ("a pause", "approve", {}, "conflict", "no blocked call"),
        ("a pause", "resume", {"answers": {"q1": "eu"}}, "bad-request", "no question q1"),
        ("a listed call", "resume", {"shown_calls": frozenset()}, "conflict", "did not show"),
        ("a listed call", "approve", {"for_run": True}, "conflict", "No gate"),
        ("resolved", "close", {}, "conflict", "resume by ada"),
        ("a tenant", "close", {}, "conflict", "can't be closed"),
        ("the shared run", "close", {}, "conflict", "can't be closed"),
        ("a window", "resume", {"budget": {"seconds": 5}}, "bad-request", "Give only"),
    ],
)
def test_a_refused_decision_leaves_the_signal_as_it_was(situation, decision, more, kind, words):
    world = World(POLICY)
    SITUATIONS[situation](world)
    before = world.signal(resolved_too=True)
    with pytest.raises(Refusal, match=words) as refusal:
        world.decide(decision, before, **more)
    assert (refusal.value.kind, world.signal(resolved_too=True)) == (kind, before)


@pytest.mark.parametrize(
    ("decision", "status", "read", "write"),
    [
        ("ack", "acknowledged", "ok", "run-paused"),
        ("approve", "open", "ok", "ok"),
        ("reject", "open", "ok", "call-rejected"),
        ("resume", "resolved", "ok", "ok"),
        ("close", "resolved", "run-closed", "run-closed"),
    ],
)
def test_each_decision_on_a_pause(decision, status, read, write):
    world = World()
    agent = world.agent()
    world.pause()
    agent.send(post("/orders"))
    assert world.decide(decision).status == status and world.committed.durable
    assert [agent.send(get("/orders")), agent.send(post("/orders"))] == [read, write]


def test_an_approval_for_the_run_settles_that_gates_calls_and_lifts_no_other():
    world = World(POLICY)
    refunds(world, 1, 2)
    assert world.decide("approve", for_run=True).status == "resolved"
    assert world.agent().send(post("/wipe")) == "approval-required"


@pytest.mark.parametrize(("routes", "left"), [(None, []), ({"human_reviewer"}, ["billing"])])
def test_a_close_ends_the_signals_that_its_reviewer_may_decide(routes, left):
    world = World(POLICY)
    refunds(world, 1)
    world.decide("close", world.pause(), routes=routes)
    assert [signal.recommended_route for signal in world.signals()] == left
    with pytest.raises(Refusal, match="closed already"):
        world.pause()


def test_the_audit_log_has_signals_decisions_and_outcomes_and_nothing_else():
    world = World(POLICY)
    world.agent().turn(uses=7)
    refunds(world, 1, 1)
    world.wait(30)
    signal = world.decide("close", note="password=hunter2hunter2", reason="wrong_task")
    raised, decided, closed = world.listed(keys.listed("events", "default", "job"), AuditEntry)
    assert (raised.kind, raised.signal_id, raised.data["route"]) == ("signal", signal.id, "billing")
    assert (decided.kind, decided.at) == ("decision", NOON + 30)
    expected = {"decision": "close", "by": "ada", "note": "password=[redacted]", "age": 30}
    assert decided.data.items() >= expected.items() and "call" not in decided.data
    assert (closed.kind, closed.data["reason"]) == ("outcome", "wrong_task")
    assert closed.data["usage"]["tokens"] == 7
