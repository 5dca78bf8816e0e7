"""Weeks, time zones, and the models that cost nothing or have no price."""

from datetime import datetime

import pytest

from proxy.config.errors import PolicyError
from proxy.core import keys
from proxy.core.budgets import Amount, overlaps_day, periods
from proxy.core.leases import settle
from proxy.core.model_spend import MAX_MODELS, OTHER_MODELS, ModelSpend
from proxy.core.usage_records import UsageRecord
from tests.rules.harness import World
from tests.rules.test_budgets import budgeted


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("day", "overlapping"),
    [
        ("2027-01-01", "minute hour day week month"),
        ("2026-12-28", "week"),
        ("2027-01-10", "month"),
        ("2026-12-27", ""),
    ],
)
def test_which_windows_a_day_is_in(day, overlapping):
    windows = periods(at("2027-01-01T12:00Z"))
    found = [period for period, stamp, _ in windows if overlaps_day(f"tenant/{stamp}/usd", day)]
    assert found == overlapping.split()


def test_windows_in_utc_keep_their_names():
    assert periods(at("2027-01-01T23:59:30Z")) == (
        ("minute", "2027-01-01T23:59", at("2027-01-02T00:00Z")),
        ("hour", "2027-01-01T23", at("2027-01-02T00:00Z")),
        ("day", "2027-01-01", at("2027-01-02T00:00Z")),
        ("week", "2026-W53", at("2027-01-04T00:00Z")),
        ("month", "2027-01", at("2027-02-01T00:00Z")),
    )


def test_windows_follow_a_zones_clocks():
    first, second = (periods(at(f"2026-10-25T0{h}:30Z"), "Europe/Berlin") for h in (0, 1))
    assert first[1][1] != second[1][1]  # both are 02:30 there
    assert first[2] == second[2] == ("day", "2026-10-25", at("2026-10-25T23:00Z"))
    india = periods(at("2026-12-31T18:45Z"), "Asia/Kolkata")
    assert (india[1][2], india[-1][1]) == (at("2026-12-31T19:30Z"), "2027-01")


def test_a_week_rolls_over_on_the_tenants_monday():
    world, agent = budgeted("tenant: {week: {tokens: 150}}, timezone: Asia/Tokyo")
    assert agent.turn(uses=100) == "ok"
    world.now = at("2030-01-20T23:59+09:00")
    assert agent.turn() == "budget-exhausted"
    world.wait(60)
    assert agent.turn() == "ok"


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("budgets: {timezone: Mars/Olympus}", "IANA name"),
        ("budgets: {timezone: ../zone}", "IANA name"),
        ("workflows: {night: {budgets: {timezone: UTC}}}", "is the tenant's"),
    ],
)
def test_a_wrong_time_zone_is_refused(rules, cause):
    with pytest.raises(PolicyError, match=cause):
        World(f"defaults: {{{rules}}}")


@pytest.mark.parametrize("owner", ["tenant", "user"])
def test_a_free_model_answers_when_a_window_of_dollars_is_spent(owner):
    _, agent = budgeted(f"{owner}: {{day: {{usd: 0.0001, tokens: 400}}}}")
    assert [agent.turn(uses=200), agent.turn()] == ["ok", "budget-exhausted"]
    assert agent.turn(model="free") == "ok"
    assert agent.turn(model="free", reserves=300) == "budget-exhausted"


def test_a_free_model_gets_only_a_pauses_allowance_once_the_runs_dollars_are_spent():
    _, agent = budgeted("run: {usd: 0.0001}", "paused: {model_calls: 1, final_answer: allow}")
    agent.turn(uses=200)
    assert [agent.turn(model="free") for _ in range(2)] == ["ok", "run-paused"]


def test_a_correction_moves_spend_to_the_model_that_answered_in_the_month_of_the_call():
    world, agent = budgeted("")
    exchange = agent.ask(model="home-made")
    world.wait(20 * 86400)
    exchange.interrupt()
    assert agent.run.by_model == {"home-made": ModelSpend(100, 0, 100)}
    agent.apply(settle, exchange.call.lease, Amount(30, 7, 0, "large"))
    [record] = world.listed(keys.listed("usage"), UsageRecord)
    assert agent.run.by_model == record.by_model == {"large": ModelSpend(30, 7)}
    assert (record.month, record.user, agent.run.unpriced_tokens) == ("2030-01", "alice", 0)
    assert world.counters[keys.window("default", "tenant/2030-01-15/unpriced_tokens")] == (0, 0)


def test_a_run_keeps_few_models_and_all_of_their_spend():
    _, agent = budgeted("")
    for number in range(MAX_MODELS + 3):
        agent.turn(model=f"model-{number}")
    assert len(agent.run.by_model) == MAX_MODELS + 1
    assert agent.run.by_model[OTHER_MODELS] == ModelSpend(30, 0, 30)
    assert sum(agent.run.by_model.values(), ModelSpend()).tokens == agent.run.tokens
