"""A signal ends without a person only where the policy says so."""

import pytest

from tests.rules.harness import World, post

QUESTION = {"type": "uncertainty", "options": ["eu", "us"], "default": "eu", "timeout": 10}
GATE = "require_approval: [{tool: crm POST /refunds}]"


def after(action):
    return f"on_timeout: {{after: 60, action: {action}}}"


def ruled(*rules):
    world = World(f"defaults: {{{', '.join(rules)}}}")
    return world, world.agent()


def decisions(world, trigger=None):
    return [one.decision for one in world.signal(trigger, resolved_too=True).decisions]


@pytest.mark.parametrize(
    ("rule", "said", "ending", "status"),
    [
        (after("escalate"), {}, ["escalate"], "paused"),
        (after("close"), {}, ["close"], "closed"),
        (after("default"), {}, ["escalate"], "paused"),
        (after("default"), QUESTION, ["default"], "active"),
        ("question_timeout: {shortest: 60}", QUESTION, ["default"], "active"),
        ("question_timeout: {shortest: 0}", QUESTION | {"timeout": 60}, ["default"], "active"),
        ("question_timeout: {shortest: 0}", {"type": "confusion"}, [], "paused"),
        ("", QUESTION, [], "paused"),
    ],
)
def test_what_happens_after_a_minute_and_no_sooner(rule, said, ending, status):
    world, agent = ruled(rule)
    agent.call_for_help(**said)
    world.wait(59)
    assert decisions(world) == []
    for seconds in (1, 86400):
        world.wait(seconds)
        assert (decisions(world), agent.status) == (ending, status)


def test_an_escalation_raises_the_severity_and_changes_the_route():
    world, agent = ruled(after("escalate, route: security"))
    agent.call_for_help()
    world.wait(60)
    assert (world.signal().severity, world.signal().recommended_route) == ("high", "security")


def test_what_a_person_paused_or_acknowledged_is_left_to_them():
    world, agent = ruled(after("close"))
    world.decide("ack", agent.call_for_help())
    world.pause()
    world.wait(60)
    assert (decisions(world, "agent"), decisions(world, "manual")) == (["ack"], [])


def test_closing_one_run_does_not_lift_a_wider_pause():
    world, agent = ruled(after("close"), "paused: {scope: tenant}")
    agent.call_for_help()
    world.wait(60)
    assert (decisions(world), agent.status) == (["escalate"], "closed")
    assert world.agent("other").send(post("/orders")) == "run-paused"


@pytest.mark.parametrize("rule", [after("default"), "question_timeout: {shortest: 60}"])
def test_a_default_passes_no_gate(rule):
    world, agent = ruled(rule, GATE)
    agent.send(post("/refunds"))
    agent.call_for_help(**QUESTION)
    world.wait(60)
    assert world.signal("question", resolved_too=True).questions[0].answer == "eu"
    assert agent.send(post("/refunds")) == "approval-required"


def test_a_default_resets_no_count_of_failures():
    world, agent = ruled("question_timeout: {shortest: 0}")
    for _ in range(2):
        agent.send(post("/a"), 422, {"error": "Locked"})
    agent.call_for_help(**QUESTION)
    world.wait(10)
    agent.send(post("/a"), 422, {"error": "Locked"})
    assert world.signal().trigger == "same_error"


@pytest.mark.parametrize(
    ("then", "ending"), [("{shortest: 600}", ["escalate", "default"]), ("null", ["escalate"])]
)
def test_after_an_escalation_a_default_is_taken_if_the_policy_still_allows(then, ending):
    world, agent = ruled(after("escalate"), "question_timeout: {shortest: 600}")
    agent.call_for_help(**QUESTION)
    world.wait(60)
    world.set_policy(f"defaults: {{{after('escalate')}, question_timeout: {then}}}")
    world.wait(540)
    assert (decisions(world), world.signal(resolved_too=True).severity) == (ending, "high")


def test_a_reload_can_put_off_a_timeout():
    world, agent = ruled(after("close"))
    agent.call_for_help()
    world.set_policy("defaults: {on_timeout: {after: 600, action: close}}")
    for seconds, status in ((60, "paused"), (540, "closed")):
        world.wait(seconds)
        assert agent.status == status
