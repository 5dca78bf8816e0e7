"""Which signals become messages, which share one, and when a message is tried again."""

import pytest

from proxy.core import keys
from proxy.core.problems import Refusal
from proxy.core.signals.notifications import (
    Delivery,
    claim_delivery,
    group_notices,
    resend_or_discard,
    retry_delivery,
)
from tests.rules.harness import NOON, World, post

NOTIFY = "notify: {engineering: {command: [page], group_after: 2, give_up_after: 60}}\n"


def messages(world):
    world.transact(group_notices, world.keys_in(keys.NOTICES))
    return world.listed(keys.DELIVERIES, Delivery)


def schedule(world):
    """When each message is due, and how many signals it has."""
    return [(one.due - NOON, len(one.signals)) for one in messages(world)]


def raise_in(world, runs, **said):
    for run in runs:
        world.agent(run).call_for_help(**said)
    return messages(world)


def test_repeats_shadows_and_other_routes_send_nothing():
    world = World(NOTIFY + "tenants: {default: {}, trial: {mode: shadow}}")
    world.agent(tenant="trial").call_for_help()
    world.agent("other").call_for_help(type="missing_authority")
    (signal_id,) = {world.agent().call_for_help().id for _ in range(3)}
    assert [list(one.signals) for one in messages(world)] == [[signal_id]]


def test_a_further_call_at_a_gate_and_an_escalation_are_news():
    gate = "require_approval: [{tool: crm POST /refunds, route: engineering}]"
    world = World(NOTIFY + f"defaults: {{{gate}, on_timeout: {{after: 9, action: escalate}}}}")
    for amount in (1, 1, 2):
        world.agent().send(post("/refunds", {"amount": amount}))
    world.wait(9)
    assert [one.news for one in messages(world)] == ["raised", "updated", "escalated"]


def test_the_first_go_alone_the_rest_together_and_another_kind_at_once():
    world = World(NOTIFY)
    raise_in(world, "abcde")
    raise_in(world, "f", severity="critical")
    assert schedule(world) == [(0, 1), (0, 1), (0, 1), (10, 3)]


def test_messages_thin_out_while_the_trouble_lasts_and_not_after():
    world = World(NOTIFY)
    for number in range(36):
        raise_in(world, [f"job-{number}"])
        world.wait(5)
    assert [due for due, _ in schedule(world)] == [0, 5, 20, 40, 80, 140, 200]
    world.wait(120)
    assert raise_in(world, ["later"])[-1].due == world.now


def test_with_no_group_seconds_each_goes_alone():
    world = World("notify: {engineering: {command: [page], group_seconds: 0}}")
    raise_in(world, "abcde")
    assert schedule(world) == [(0, 1)] * 5


def test_one_replica_claims_a_message_until_its_attempt_must_be_over():
    world = World(NOTIFY)
    (message,) = raise_in(world, "a")
    first = world.transact(claim_delivery, message.id)
    assert world.transact(claim_delivery, message.id) is None
    world.wait(8)
    assert world.transact(claim_delivery, message.id).attempts == 2
    world.transact(retry_delivery, first, NOON, "Too late.", final=True)
    assert world.keys_in(keys.DEAD_LETTERS) == []


def test_a_message_that_keeps_failing_is_a_dead_letter_and_can_be_resent():
    world = World(NOTIFY)
    (message,) = raise_in(world, "a")
    for seconds, is_dead in ((0, False), (60, True)):
        world.wait(seconds)
        tried = world.transact(claim_delivery, message.id)
        assert world.transact(retry_delivery, tried, world.now, "No queue.", final=False) == is_dead
    assert messages(world) == []
    world.transact(resend_or_discard, message.id, resend=True)
    assert schedule(world) == [(60, 1)]
    with pytest.raises(Refusal, match="is being sent"):
        world.transact(resend_or_discard, message.id, resend=False)
