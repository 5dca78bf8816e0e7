"""A model's reply or error, and a reply that is held."""

import pytest

from proxy.core.conversation import Item
from proxy.core.model.admission import NeedPrice
from tests.rules.harness import ModelExchange, World, call

GATED = "defaults: {require_approval: [{tool: refund}]}"


def held(policy=GATED):
    world = World(policy)
    agent = world.agent()
    exchange = agent.ask()
    assert agent.verdict(exchange.reply, call("refund")) == "approval-required"
    return world, agent, exchange


@pytest.mark.parametrize(("status", "route"), [(400, "repair"), (429, "wait"), (500, "wait")])
def test_a_providers_errors_free_the_reservation_and_raise_nothing(status, route):
    world = World()
    agent = world.agent()
    assert [agent.ask().fail(status) for _ in range(8)] == [route] * 8
    assert (agent.run.tokens, agent.run.held_tokens, world.signals()) == (0, 0, [])


def test_retry_after_binds_only_the_same_request():
    world = World()
    agent = world.agent()
    agent.ask().fail(429, {"retry-after": "30"})
    assert [agent.turn(model="small"), agent.turn()] == ["ok", "too-early"]
    world.wait(30)
    assert agent.turn() == "ok"


@pytest.mark.parametrize(("second_key", "status"), [("key", "paused"), ("another", "active")])
def test_a_key_that_is_refused_twice_goes_to_a_person(second_key, status):
    agent = World().agent()
    assert (agent.ask().fail(401), agent.status) == ("decide", "active")
    agent.ask().fail(401, credentials=second_key)
    assert agent.status == status


def test_the_fallback_model_needs_a_price_of_its_own():
    agent = World("defaults: {budgets: {run: {tokens: 1000}}, fallback_model: tiny}").agent()
    agent.turn(uses=800)
    with pytest.raises(NeedPrice) as need:
        agent.ask()
    assert need.value.model == "tiny"


@pytest.mark.parametrize(
    ("final_answer", "text_shown", "verdict"),
    [("replace", False, "run-paused"), ("replace", True, "ok"), ("allow", False, "ok")],
)
def test_a_paused_runs_final_answer(final_answer, text_shown, verdict):
    world = World(f"defaults: {{paused: {{final_answer: {final_answer}}}}}")
    agent = world.agent()
    exchange = agent.ask()
    world.pause()
    assert agent.verdict(exchange.reply, text="Done.", text_shown=text_shown) == verdict
    assert not exchange.call.is_held


def test_a_reply_meets_the_pause_of_the_moment_it_ends():
    world = World()
    world.pause()
    exchange = world.agent().ask()
    assert exchange.keeps_text
    world.decide("resume")
    assert exchange.reply(call("save_order")) == "ok"


def test_a_reply_with_too_many_calls_is_refused_and_charged():
    agent = World("limits: {reply_calls: 2}").agent()
    calls = [call("get_order", id=n) for n in range(3)]
    assert [agent.turn(*calls[:2]), agent.turn(*calls)] == ["ok", "upstream-failed"]
    assert (agent.run.tokens, agent.run.calls.count) == (20, 2)


def test_trouble_long_past_in_a_history_first_seen_raises_nothing():
    agent = World().agent()
    for _ in range(3):
        agent.result(call("update_account"), "Error: locked")
    for page in range(10):
        agent.result(call("list_orders", page=page), f"orders of page {page}")
    assert agent.turn(call("create_invoice")) == "ok"


def test_a_history_that_a_resume_has_seen_raises_nothing_until_it_fails_anew():
    world = World()
    agent = world.agent()
    for _ in range(2):
        for _ in range(3):
            agent.result(call("update_account"), "Error: locked")
        assert agent.turn(call("create_invoice")) == "run-paused"
        world.decide("resume")
        assert [agent.turn(call("create_invoice")) for _ in range(4)] == ["ok"] * 4


def test_the_wait_for_the_user_after_a_broken_turn_is_not_counted():
    world = World("defaults: {budgets: {run: {seconds: 900}}}")
    agent = world.agent()
    agent.ask().fail(529)
    world.wait(3600)
    agent.history.append(Item("user", "Back from lunch. Try again."))
    assert agent.turn(text="Done.") == "ok"


@pytest.mark.parametrize(
    ("decision", "verdict"),
    [
        ("approve", "ok"),
        ("ack", "approval-required"),
        ("reject", "call-rejected"),
        ("close", "run-closed"),
    ],
)
def test_a_held_reply_is_judged_again_and_is_neither_charged_nor_counted_twice(decision, verdict):
    world, agent, exchange = held()
    world.wait(200)
    world.decide(decision)
    assert agent.verdict(exchange.judge) == verdict
    assert (agent.run.tokens, agent.run.seconds(world.now)) == (10, 0)
    assert world.signal(resolved_too=True).count == 1


def test_a_retry_takes_the_place_of_the_held_request():
    world, agent, first = held()
    retry = agent.ask()
    agent.verdict(retry.reply, call("refund"))
    world.decide("approve")
    assert [agent.verdict(first.judge), agent.verdict(retry.judge)] == ["conflict", "ok"]


def test_a_request_held_before_it_was_sent_goes_after_a_top_up():
    world = World("defaults: {budgets: {run: {tokens: 50}}}")
    agent = world.agent()
    exchange = ModelExchange(agent, reserves=100)
    assert agent.verdict(exchange.admit) == "budget-exhausted" and exchange.call.is_held
    world.decide("resume", budget={"tokens": 50})
    exchange.admit()
    assert agent.run.held_tokens == 100


@pytest.mark.parametrize(("on_blocked", "holds"), [("hold", 1), ("error", 0), ("message", 0)])
def test_only_a_policy_that_holds_records_a_hold(on_blocked, holds):
    _, agent, _ = held(f"{GATED[:-1]}, paused: {{on_blocked: {on_blocked}}}}}")
    assert len(agent.run.holds) == holds
