"""An approval is for one call of one run, and is used once in a reply and once at an endpoint."""

import pytest

from tests.rules.harness import LOST, UNSENT, World, call, get, post

GATED = """
defaults:
  require_approval:
    - {tool: [refund, crm POST /refunds], when: {amount: {gt: 100}}, reason: Large}
"""
BLOCKED = GATED.replace("reason: Large", "action: block")
TWO_ROUTES = """
defaults:
  require_approval:
    - {tool: crm POST /refunds, route: billing}
    - {tool: crm POST /refunds, when: {amount: {gt: 100}}, route: support}
"""
LARGE = post("/refunds", {"order": "A", "amount": 500})


def gated(policy=GATED):
    world = World(policy)
    agent = world.agent()
    assert agent.send(LARGE) == "approval-required"
    return world, agent


def test_an_approval_is_used_once():
    world, agent = gated()
    assert world.decide("approve").status == "resolved"
    agent.begin(LARGE).finish()
    assert agent.send(LARGE) == "approval-required"


@pytest.mark.parametrize(
    ("run", "sent", "verdict"),
    [
        ("job", post("/refunds", {"amount": 500, "order": "A"}), "ok"),
        ("job", post("/refunds", {"order": "A", "amount": 501}), "approval-required"),
        ("job", post("/refunds", {"order": "B", "amount": 500}), "approval-required"),
        ("other", LARGE, "approval-required"),
    ],
)
def test_an_approval_is_bound_to_its_run_and_arguments(run, sent, verdict):
    world, _ = gated()
    world.decide("approve")
    assert world.agent(run).send(sent) == verdict


def test_a_call_in_a_reply_is_released_once():
    world = World(GATED)
    agent = world.agent()
    assert agent.turn(call("refund", amount=50)) == "ok"
    assert agent.turn(call("refund", amount=500)) == "approval-required"
    world.decide("approve")
    assert agent.turn(call("refund", amount=500)) == "ok"
    assert world.committed.durable
    assert agent.turn(call("refund", amount=500)) == "approval-required"


def test_two_copies_in_one_reply_need_two_approvals():
    world = World(GATED)
    agent = world.agent()
    twice = [call("refund", amount=500), call("refund", amount=500)]
    assert agent.turn(*twice) == "approval-required"
    first, second = world.signal().blocked_calls
    assert world.decide("approve", call=first.id).status == "open"
    assert agent.turn(*twice) == "approval-required"
    world.decide("approve", call=second.id)
    assert agent.turn(*twice) == "ok"


@pytest.mark.parametrize(
    "first", [{"decision": "reject"}, {"decision": "approve", "arguments": {"amount": 400}}]
)
def test_a_copy_that_was_rejected_or_edited_does_not_pass_with_the_other(first):
    world = World(BLOCKED)
    agent = world.agent()
    twice = [call("refund", amount=500), call("refund", amount=500)]
    assert agent.turn(*twice) == "approval-required"
    one, other = world.signal().blocked_calls
    world.decide(call=one.id, **first)
    world.decide("approve", call=other.id)
    assert [agent.turn(*twice), agent.turn(twice[1])] == ["approval-required", "ok"]


def test_a_rejection_lasts_and_gives_its_note():
    world, agent = gated()
    world.decide("reject", note="Offer a voucher.")
    assert [agent.send(LARGE), agent.send(LARGE)] == ["call-rejected"] * 2
    assert "Offer a voucher." in agent.refusal.detail and not world.signals()
    assert agent.send(post("//refunds/", {"order": "A", "amount": 500})) == "call-rejected"
    assert agent.send(post("/refunds", {"order": "A", "amount": 50})) == "ok"


def test_an_approval_for_the_run_lifts_the_gate_in_that_run_alone():
    world, agent = gated()
    world.decide("approve", for_run=True)
    assert [agent.send(post("/refunds", {"amount": n})) for n in (600, 700)] == ["ok", "ok"]
    assert world.agent("other").send(LARGE) == "approval-required"


@pytest.mark.parametrize(("ending", "then"), [(UNSENT, "ok"), (400, "approval-required")])
def test_only_a_call_that_never_left_gets_its_approval_back(ending, then):
    world, agent = gated()
    world.decide("approve")
    agent.send(LARGE, ending)
    assert agent.send(LARGE) == then


def test_an_approved_write_that_is_lost_is_not_sent_again_on_that_approval():
    world, agent = gated()
    world.decide("approve")
    assert [agent.send(LARGE, LOST), agent.send(LARGE)] == ["inspect", "outcome-unknown"]


@pytest.mark.parametrize(("policy", "other_write"), [(GATED, "run-paused"), (BLOCKED, "ok")])
def test_a_gate_pauses_other_writes_unless_it_only_blocks(policy, other_write):
    world, agent = gated(policy)
    assert [agent.send(post("/notes")), agent.send(get("/notes"))] == [other_write, "ok"]
    assert len(world.signal().blocked_calls) == 1


def test_an_approval_at_a_gate_does_not_pass_a_pause():
    world, agent = gated()
    gate, pause = world.signal(), world.pause()
    world.decide("approve", gate)
    assert agent.send(LARGE) == "run-paused"
    world.decide("resume", pause)
    assert agent.send(LARGE) == "ok"


def test_a_call_approved_in_a_pause_passes_and_the_pause_stays():
    world = World()
    agent = world.agent()
    world.pause()
    assert agent.send(LARGE) == "run-paused"
    world.decide("approve")
    assert [agent.send(LARGE), agent.send(LARGE)] == ["ok", "run-paused"]


def test_each_route_approves_for_itself():
    world, agent = gated(TWO_ROUTES)
    billing, support = world.signals()
    assert (billing.recommended_route, support.recommended_route) == ("billing", "support")
    world.decide("approve", billing, routes=frozenset({"billing"}))
    assert agent.send(LARGE) == "approval-required"
    world.decide("approve", support, routes=frozenset({"support"}))
    assert agent.send(LARGE) == "ok"
