"""What an agent names while it is stopped lifts nothing, and an unsent call loses nothing."""

import pytest

from tests.rules.harness import UNSENT, World, call, post

BLOCKS = """
defaults:
  read_only: true
  triggers: {read_only_write: {action: block}}
  workflows:
    writable: {read_only: false}
    lenient: {triggers: {read_only_write: {action: notify}}}
"""
TWO_ROUTES = """
defaults:
  require_approval:
    - {when: {order: A}, route: billing}
    - {when: {order: {matches: A}}, route: security}
"""


@pytest.mark.parametrize("run", ["job", None])
@pytest.mark.parametrize("workflow", ["writable", "lenient"])
def test_a_workflow_is_no_way_past_a_block(run, workflow):
    world = World(BLOCKS)
    assert world.agent(run).send(post("/orders")) == "approval-required"
    assert world.agent(run, workflow=workflow).send(post("/orders")) == "approval-required"


def test_a_request_that_never_left_keeps_every_routes_approval():
    world = World(TWO_ROUTES)
    agent, refund, request = (
        world.agent(),
        call("refund", order="A"),
        post("/refunds", {"order": "A"}),
    )
    agent.turn(refund)
    for signal in world.signals():
        world.decide("approve", signal)
    assert agent.turn(refund) == "ok"
    sent = [agent.send(request, UNSENT), agent.send(request), agent.send(request)]
    assert sent == ["wait", "ok", "approval-required"]
