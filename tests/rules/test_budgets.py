"""Reserving, settling and counting against budgets."""

import pytest
from msgspec.structs import replace

from proxy.core import keys
from proxy.core.budgets import Amount
from proxy.core.leases import SILENT_SECONDS, Lease, Replica, heartbeat, remove_replica, settle
from proxy.core.signals.remains import what_remains
from tests.rules.harness import World, call, get, post


def budgeted(budgets, more=""):
    world = World(f"defaults: {{budgets: {{{budgets}}}, {more}}}\ntenants: {{'*': {{}}}}")
    return world, world.agent(user="alice")


def reads(count):
    return [call("get_order", id=n) for n in range(count)]


@pytest.mark.parametrize(
    "budget",
    [
        "run: {tokens: 150}",
        "run: {usd: 0.00015}",
        "tenant: {month: {tokens: 150}}",
        "user: {hour: {usd: 0.00015}}",
    ],
)
def test_what_one_call_has_reserved_another_cannot_spend(budget):
    world, agent = budgeted(budget)
    first = agent.ask(reserves=100)
    assert agent.turn(reserves=100) == "too-early" and not world.signals()
    first.reply(uses=50)
    assert agent.turn(reserves=100, uses=1) == "ok"
    assert agent.turn(reserves=100) == "budget-exhausted"


def test_a_lease_is_settled_once():
    world, agent = budgeted("tenant: {month: {tokens: 1000}}")
    exchange = agent.ask(reserves=100)
    assert agent.run.held_tokens == 100
    for _ in range(2):
        agent.apply(settle, exchange.call.lease, Amount(30))
    assert (agent.run.tokens, agent.run.held_tokens) == (30, 0)
    assert world.counters[keys.window("default", "tenant/2030-01/tokens")] == (30, 0)
    assert world.listed(keys.listed("leases", world.replica), Lease) == []


def test_an_unknown_cost_is_charged_in_full_until_the_real_one_comes():
    world, agent = budgeted("tenant: {month: {tokens: 1000}}")
    exchange = agent.ask(reserves=100)
    for _ in range(2):
        exchange.interrupt()
        assert (agent.run.tokens, agent.run.held_tokens) == (100, 0)
    agent.apply(settle, exchange.call.lease, Amount(30))
    assert agent.run.tokens == 30
    assert world.counters[keys.window("default", "tenant/2030-01/tokens")] == (30, 0)


def test_a_lease_lists_its_replica_which_stays_while_it_is_heard_from():
    world, agent = budgeted("")
    agent.ask()
    (silent,) = world.listed(keys.REPLICAS, Replica, until=world.now + SILENT_SECONDS)
    world.wait(1)
    world.transact(heartbeat)
    world.transact(remove_replica, silent)
    (heard,) = world.listed(keys.REPLICAS, Replica)
    world.transact(remove_replica, heard)
    assert world.listed(keys.REPLICAS, Replica) == []


def test_a_warning_becomes_the_exhaustion_and_a_top_up_ends_it():
    world, agent = budgeted("run: {tokens: 1000}")
    assert agent.turn(text="Nearly there.", uses=900) == "ok"
    warning = world.signal("budget_warning")
    assert agent.turn(reserves=101) == "budget-exhausted"
    assert world.signal("budget_exhausted").id == warning.id
    world.decide("resume", budget={"tokens": 100})
    assert (agent.turn(reserves=101), agent.status) == ("ok", "active")


def test_a_spent_budget_stored_without_its_shortfall_still_remains():
    world, agent = budgeted("run: {tokens: 1000}")
    assert agent.turn(reserves=1001) == "budget-exhausted"
    stored = replace(world.signal("budget_exhausted"), shortfall={})
    assert "stays spent" in what_remains(stored, {}, [])[0]
    assert what_remains(stored, {"tokens": 500}, []) == []


def test_a_fallback_model_takes_the_place_of_the_warnings_pause():
    world, agent = budgeted("run: {tokens: 1000}", "fallback_model: small")
    agent.turn(uses=800)
    assert [one.decision for one in world.signal(resolved_too=True).decisions] == ["fallback_model"]
    assert agent.ask().call.model == "small"
    assert agent.turn(reserves=201) == "budget-exhausted"


@pytest.mark.parametrize(
    ("budget", "verdict"), [("usd: 5", "unknown-price"), ("tokens: 500", "ok")]
)
def test_only_a_dollar_budget_needs_a_price(budget, verdict):
    _, agent = budgeted(f"run: {{{budget}}}")
    assert agent.turn(model="home-made") == verdict


def test_calls_that_do_not_all_fit_are_all_withheld_and_their_reply_is_charged():
    _, agent = budgeted("run: {tool_calls: 2}")
    assert [agent.turn(*reads(1)), agent.turn(*reads(3))] == ["ok", "budget-exhausted"]
    assert (agent.run.calls.count, agent.run.tokens) == (1, 20)


def test_a_call_seen_in_a_reply_and_at_its_endpoint_counts_once():
    _, agent = budgeted("run: {tool_calls: 1}")
    assert [agent.turn(*reads(1)), agent.send(get("/orders/0"))] == ["ok", "ok"]
    assert agent.send(get("/orders/1")) == "budget-exhausted"


def test_an_approval_lets_one_call_past_the_budget():
    world, agent = budgeted("run: {tool_calls: 0}")
    assert agent.send(get("/orders")) == "budget-exhausted"
    world.decide("approve")
    assert [agent.send(get("/orders")) for _ in range(2)] == ["ok", "budget-exhausted"]


def test_a_tool_has_budgets_for_the_run_and_for_the_tenant():
    world, agent = budgeted('tools: {"crm POST /mail*": {run: 2, month: 3}}')
    sent = [agent.send(post("/mail", {"n": n})) for n in range(3)]
    assert sent == ["ok", "ok", "budget-exhausted"]
    world.decide("resume", budget={"tool_calls": 1})
    assert agent.send(post("/mail", {"n": 2})) == "ok"
    other = world.agent("other")
    assert [other.send(post("/mail")), other.send(post("/notes"))] == ["budget-exhausted", "ok"]


def test_a_window_has_one_signal_pauses_nobody_and_rolls_over():
    world, agent = budgeted("tenant: {hour: {tokens: 1000}}")
    agent.turn(uses=850)
    assert (world.signal().action, world.signal().severity) == ("notify", "medium")
    for run in "ab":
        assert world.agent(run).turn(reserves=200) == "budget-exhausted"
    assert (world.signal().severity, world.agent("a").status) == ("high", "active")
    world.wait(3599)
    assert agent.turn(reserves=200) == "budget-exhausted"
    world.wait(1)
    assert agent.turn(reserves=200) == "ok"


def test_a_call_larger_than_a_window_is_not_told_to_wait_for_the_next():
    world, agent = budgeted("tenant: {month: {tokens: 5}}")
    assert agent.turn() == "budget-exhausted"
    assert "it can never fit" in agent.refusal.next_step
    assert "has no room for a call" in world.signal().reason


@pytest.mark.parametrize(
    ("tenant", "user", "verdict"),
    [("default", "alice", "budget-exhausted"), ("default", "bob", "ok"), ("other", "alice", "ok")],
)
def test_users_and_tenants_spend_apart(tenant, user, verdict):
    world, agent = budgeted("user: {month: {tokens: 200}}")
    agent.turn(uses=150)
    assert world.agent("next", tenant, user=user).turn() == verdict


def test_the_shared_run_has_no_run_budget():
    world, _ = budgeted("run: {tool_calls: 1}")
    assert [world.agent(None).send(get(f"/orders/{n}")) for n in range(3)] == ["ok"] * 3


@pytest.mark.parametrize("paused", ["job", None], ids=["the run", "the tenant"])
def test_seconds_leave_out_pauses_and_the_users_turn(paused):
    world, agent = budgeted("run: {seconds: 100}")
    agent.turn(text="Your turn.")
    world.wait(1000)
    agent.turn(*reads(1))
    world.wait(50)
    world.pause(paused)
    world.wait(1000)
    world.decide("resume")
    assert agent.turn(*reads(2)) == "ok"
    world.wait(35)
    agent.turn(*reads(3))
    assert world.signal("budget_warning").budget["seconds"].used == 85
    world.decide("resume")
    assert agent.turn(*reads(4)) == "ok"
    world.wait(15)
    assert agent.turn(*reads(1)) == "budget-exhausted"


def test_a_write_after_all_the_time_is_used_is_over_budget():
    world, agent = budgeted("run: {seconds: 100}")
    agent.send(get("/orders"))
    world.wait(150)
    assert agent.send(post("/orders")) == "budget-exhausted"
    assert [one.tool for one in world.signal().blocked_calls] == ["crm POST /orders"]
    world.decide("resume", budget={"seconds": 900})
    assert agent.send(post("/orders")) == "ok"


def test_shadow_mode_counts_and_refuses_nothing():
    world, agent = budgeted("run: {tokens: 1}, tenant: {day: {tool_calls: 1}}", "mode: shadow")
    assert (agent.turn(*reads(3)), agent.run.tokens) == ("ok", 10)
    assert world.signal("budget_exhausted").shadow
