"""Each trigger and gate, from a conversation to its signal."""

import pytest

from proxy.core.conversation import Item
from tests.rules.harness import World, call
from tests.triggers.scripts import CASES, Chat, Do, policy

each_case = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))


def play(agent, script):
    """The verdict on the first turn that is refused, or else on the last."""
    if not (script and isinstance(script[-1], Chat) and script[-1].user is None):
        script = [*script, Chat("All done.")]
    for step in script:
        calls = [call(step.name, **step.arguments)] if isinstance(step, Do) else []
        if (verdict := agent.turn(*calls, text="" if calls else step.answer)) != "ok":
            return verdict
        if calls:
            agent.result(calls[0], step.result)
        else:
            agent.history += [Item("assistant", step.answer), Item("user", step.user or "")]
    return "ok"


@each_case
def test_it_pauses_and_its_near_miss_does_not(case):
    world = World(policy(case.rules))
    assert play(world.agent("near"), case.near_miss) == "ok" and not world.signals()
    agent = world.agent()
    assert play(agent, case.fires) != "ok"
    signal = world.signal()
    assert (signal.trigger, signal.type, agent.status) == (case.trigger, case.type, "paused")
    assert case.route in (None, signal.recommended_route) and agent.refusal.signal_id == signal.id


@each_case
def test_shadow_mode_records_it_and_stops_nothing(case):
    world = World(policy(case.rules, "shadow"))
    agent = world.agent()
    assert [play(agent, case.fires), play(agent, [Do("send_email", {})])] == ["ok", "ok"]
    signal = world.signal(case.trigger)
    assert (signal.shadow, signal.action, signal.type) == (True, "pause", case.type)
