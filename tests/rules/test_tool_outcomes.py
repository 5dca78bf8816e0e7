"""What a tool's answer does to its run: restrictions on a repeat, signals, recovery records."""

import pytest

from proxy.core import keys
from proxy.core.recoveries import RecoveryEntry
from tests.rules.harness import LOST, World, call, get, post

LOCKED = {"error": "The account is locked"}


def endings(world):
    entries = world.listed(keys.listed("recoveries", "default", "job"), RecoveryEntry)
    return [entry.recovery.end_condition for entry in entries]


@pytest.mark.parametrize("method", [get, post])
def test_a_repeat_waits_for_retry_after_even_past_a_resume(method):
    world = World()
    agent = world.agent()
    assert agent.send(method("/a"), 429, headers={"retry-after": "600"}) == "wait"
    world.wait(599)
    world.decide("resume", world.pause())
    assert (agent.send(method("/a")), agent.refusal.retry_after) == ("too-early", 1)
    assert agent.send(method("/b")) == "ok"
    world.wait(1)
    assert agent.send(method("/a")) == "ok"


@pytest.mark.parametrize(
    ("status", "headers", "kind", "route"),
    [
        (401, {}, "missing_authority", "support"),
        (403, {}, "missing_authority", "support"),
        (402, {}, "missing_authority", "billing"),
        (429, {"retry-after": "7200"}, "missing_authority", "billing"),
    ],
)
def test_a_write_that_needs_a_person_pauses_the_run(status, headers, kind, route):
    world = World()
    agent = world.agent()
    assert agent.send(post("/a"), status, headers=headers) == "decide"
    signal = world.signal("decide")
    assert (signal.type, signal.recommended_route, agent.status) == (kind, route, "paused")
    world.decide("resume")
    assert agent.send(post("/a")) == "ok"


@pytest.mark.parametrize(("key", "verdict"), [("old", "run-paused"), ("new", "ok")])
def test_a_denied_read_is_not_repeated_with_the_same_credentials(key, verdict):
    world = World()
    agent = world.agent()
    assert agent.send(get("/a", None, {"authorization": "old"}), 401) == "decide"
    assert not world.signals()
    assert agent.send(get("/a", None, {"authorization": key})) == verdict


@pytest.mark.parametrize(("method", "status"), [(get, 404), (post, 409), (post, 202)])
def test_an_answer_is_no_failure(method, status):
    world = World()
    for number in range(8):
        world.agent().send(method(f"/things/{number}"), status)
    assert not world.signals()


def test_failures_add_up_across_ids_and_start_again_after_a_resume():
    world = World()
    agent = world.agent()
    for _ in range(2):
        for number in range(3):
            assert agent.status == "active"
            agent.send(post(f"/accounts/{number}"), 400, LOCKED)
        world.decide("resume", world.signal("same_error"))


def test_a_failure_seen_at_the_endpoint_and_in_the_history_counts_once():
    world = World()
    agent = world.agent()
    for _ in range(3):
        update = call("update_account")
        assert agent.turn(update) == "ok"
        agent.send(post("/accounts/42"), 422, LOCKED)
        agent.result(update, "Error: 422 Locked")
    agent.ask()
    assert world.signal().count == 1


def test_a_block_stays_when_its_signal_takes_another_call():
    agent = World("defaults: {triggers: {same_error: {action: block}}}").agent()
    first, second = (post("/entries", {"n": n}) for n in range(2))
    slow = agent.begin(second)
    assert [agent.send(first, 422, LOCKED) for _ in range(3)] == ["repair"] * 3
    slow.finish(422, LOCKED)
    assert [agent.send(first), agent.send(second)] == ["approval-required"] * 2


@pytest.mark.parametrize(
    ("ending", "then", "condition"),
    [
        (400, None, "open"),
        (400, post("/a", {"n": 2}), "verified_complete"),
        (400, post("/b"), "open"),
        (LOST, post("/a", {"n": 2}), "open"),
        (403, None, "decision_requested"),
    ],
)
def test_how_a_recovery_record_ends(ending, then, condition):
    world = World()
    world.agent().send(post("/a", {"n": 1}), ending)
    if then:
        world.agent().send(then)
    assert endings(world) == [condition]


def test_closing_a_run_ends_its_open_records():
    world = World()
    world.agent().send(post("/a"), LOST)
    world.decide("close", world.pause())
    assert endings(world) == ["stopped"]
