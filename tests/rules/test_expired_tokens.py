import pytest

from tests.rules.harness import World, post

EXPIRED = (401, None, {"www-authenticate": 'Bearer error="invalid_token"'})


def write(token, path="/orders", **document):
    return post(path, document, {"authorization": f"Bearer {token}"})


@pytest.mark.parametrize("answer", [EXPIRED, (401, {"error": "invalid_token"})])
def test_a_refreshed_token_needs_nobody_however_often_it_expires(answer):
    world = World()
    agent = world.agent()
    for old, new in ("ab", "bc"):
        assert agent.send(write(old), *answer) == "decide"
        assert agent.send(write(new)) == "ok"
    assert not world.signals()


def test_the_same_credentials_again_are_not_sent():
    world = World()
    agent = world.agent()
    agent.send(write("a"), *EXPIRED)
    assert agent.send(write("a")) == "run-paused"
    assert world.signal().trigger == "decide"


@pytest.mark.parametrize("again", [write("b"), write("b", note="reworded"), write("a", "/notes")])
def test_a_second_failure_asks_a_person(again):
    world = World()
    agent = world.agent()
    agent.send(write("a"), *EXPIRED)
    assert agent.send(post("/oauth/token")) == "ok"
    agent.send(again, *EXPIRED)
    assert (world.signal().trigger, agent.status) == ("decide", "paused")


def test_writes_that_meet_one_expiry_together_count_once():
    world = World()
    for exchange in [world.agent().begin(write("a", n=n)) for n in range(2)]:
        exchange.finish(*EXPIRED)
    assert not world.signals()


def test_an_approval_outlasts_the_refresh_and_is_still_used_once():
    world = World("defaults: {require_approval: [{tool: crm POST /orders}]}")
    agent = world.agent()
    agent.send(write("a"))
    world.decide("approve")
    assert agent.send(write("a"), *EXPIRED) == "decide"
    assert [agent.send(write("b")) for _ in range(2)] == ["ok", "approval-required"]


def test_a_refusal_that_no_refresh_mends_asks_at_once():
    world = World()
    world.agent().send(write("a"), 401)
    assert world.signal().trigger == "decide"
