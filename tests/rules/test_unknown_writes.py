"""A write whose outcome is unknown is not sent again until someone has looked."""

import pytest

from proxy.core.tools.admission import Known, NeedDelivery, NeedReplica
from tests.rules.harness import LOST, UNSENT, World, get, http, post

ORDER = post("/shop/orders", {"reference": "A-1"})
CONTRACT = """
upstreams: {crm: {kind: http, url: "http://tool.test", contract: shop}}
contracts:
  shop:
    idempotency_key: request.header.idempotency-key
    lookups: [{request: POST /shop/orders, get: "/shop/orders/{request.body.reference}"}]
    batches:
      - {when: POST /bulk, failed: "$.items[?@.error]", completed: "$.items[?!@.error].id"}
"""
REFUSED = "outcome-unknown"


def lost(policy="", **more):
    world = World(policy)
    agent = world.agent()
    assert agent.send(ORDER, LOST, **more) == "inspect"
    world.wait(1)
    return world, agent


@pytest.mark.parametrize(
    ("ending", "repeat"),
    [(LOST, REFUSED), (500, REFUSED), (202, REFUSED), (UNSENT, "ok"), (400, "ok"), (201, "ok")],
)
def test_which_endings_leave_a_write_unknown(ending, repeat):
    agent = World().agent()
    agent.send(ORDER, ending)
    assert agent.send(ORDER) == repeat


def test_the_intent_is_synced_and_an_interrupted_write_is_unknown():
    world = World()
    exchange = world.agent().begin(ORDER)
    assert world.committed.durable
    exchange.interrupt()
    assert world.agent("other").send(ORDER) == REFUSED


def test_it_is_refused_in_the_whole_tenant_for_a_day():
    world, agent = lost("tenants: {default: {}, other: {}}")
    assert agent.send(post("/shop/orders", {"reference": "A-2"})) == "ok"
    assert world.agent(tenant="other").send(ORDER) == "ok"
    world.wait(86399)
    assert world.agent("second").send(ORDER) == REFUSED
    world.wait(1)
    assert world.agent("third").send(ORDER) == "ok"


@pytest.mark.parametrize(
    ("read", "status", "repeat"),
    [
        (get("/shop/orders"), 200, "ok"),
        (get("/shop/orders/7"), 200, "ok"),
        (get("/shop"), 200, "ok"),
        (get("/status/9"), 200, "ok"),
        (get("/shop/ordersheet"), 200, REFUSED),
        (get("/shop/customers"), 200, REFUSED),
        (get("/shop/orders"), 400, REFUSED),
        (get("/shop/orders", upstream="other"), 200, REFUSED),
        (http("OPTIONS", "/shop/orders"), 200, REFUSED),
    ],
)
def test_which_reads_free_it(read, status, repeat):
    agent = World().agent()
    agent.send(ORDER, 202, headers={"location": "http://tool.test/status/9"})
    agent.send(read, status)
    assert agent.send(ORDER) == repeat


def test_a_read_frees_only_the_run_that_read():
    world, agent = lost()
    other = world.agent("other")
    other.send(get("/shop/orders"))
    assert [agent.send(ORDER), other.send(ORDER)] == [REFUSED, "ok"]


def test_a_read_that_began_before_the_attempt_ended_frees_nothing():
    world = World()
    agent = world.agent()
    write, read = agent.begin(ORDER), agent.begin(get("/shop/orders"))
    world.wait(1)
    write.finish(LOST)
    read.finish()
    assert agent.send(ORDER) == REFUSED


def test_the_second_blind_repeat_asks_a_person():
    world, agent = lost()
    assert (agent.send(ORDER), agent.refusal.route, world.signals()) == (REFUSED, "inspect", [])
    assert (agent.send(ORDER), agent.refusal.route, agent.status) == (REFUSED, "decide", "paused")
    assert "may have completed" in world.decide("approve").blocked_calls[0].warning
    assert [agent.send(ORDER), agent.send(ORDER)] == ["ok", "run-paused"]


def test_where_only_a_reviewer_releases_a_read_frees_nothing():
    world, agent = lost("defaults: {inspect: {release: reviewer}}")
    agent.send(get("/shop/orders"))
    assert agent.send(ORDER) == REFUSED
    world.decide("approve")
    assert agent.send(ORDER) == "ok"


def test_shadow_mode_records_a_repeat_and_sends_it():
    world, agent = lost("defaults: {mode: shadow}")
    assert agent.send(ORDER) == "ok" and world.signal("outcome_unknown").shadow


@pytest.mark.parametrize(
    ("found", "repeat"), [("absent", "ok"), ("present", REFUSED), ("unknown", REFUSED)]
)
def test_where_there_is_a_lookup_no_other_read_counts(found, repeat):
    _, agent = lost(CONTRACT, lookup="unknown")
    agent.send(get("/shop/orders"))
    assert agent.send(ORDER, lookup=found) == repeat


def test_a_write_that_was_once_found_stays_applied():
    _, agent = lost(CONTRACT, lookup="present")
    assert agent.send(ORDER, lookup="absent") == REFUSED
    assert agent.refusal.recovery["end_condition"] == "verified_complete"


@pytest.mark.parametrize(
    ("policy", "key", "repeat"),
    [(CONTRACT, "first", "ok"), (CONTRACT, "other", REFUSED), ("", "first", REFUSED)],
    ids=["the same key", "another key", "no contract"],
)
def test_an_idempotency_key_counts_where_the_contract_says(policy, key, repeat):
    agent = World(policy).agent()
    agent.send(post("/charges", {}, {"idempotency-key": "first"}), LOST)
    assert agent.send(post("/charges", {}, {"idempotency-key": key})) == repeat


@pytest.mark.parametrize(
    ("status", "body", "done"),
    [(200, {"items": [{"id": "a"}, {"id": "b", "error": "bad"}]}, ["a"]), (207, [201, 422], [])],
)
def test_no_read_frees_a_partial_batch(status, body, done):
    agent, batch = World(CONTRACT).agent(), post("/bulk", ["a", "b"])
    assert agent.send(batch, status, body) == "inspect"
    agent.send(get("/bulk"))
    assert agent.send(batch) == REFUSED and "whole batch" in agent.refusal.next_step
    assert agent.refusal.recovery["completed_items"] == done


def test_a_write_in_flight_is_refused_to_its_own_run():
    world = World()
    agent = world.agent()
    first = agent.begin(ORDER)
    assert (agent.send(ORDER), agent.refusal.recovery["response_class"]) == (REFUSED, "in_flight")
    assert world.agent("other").send(ORDER) == "ok"
    first.finish()
    assert agent.send(ORDER) == "ok"


def test_a_write_in_flight_elsewhere_needs_to_know_that_its_replica_lives():
    world = World()
    world.agent().begin(ORDER)
    first, world.replica = world.replica, "rep_two"
    with pytest.raises(NeedReplica) as need:
        world.agent("other").send(ORDER)
    assert need.value.replica == first
    assert world.agent("other").send(ORDER, known=Known(live_replicas={first})) == "ok"


def test_a_repeat_waits_a_little_for_an_answer_that_is_on_its_way():
    agent = World().agent()
    agent.begin(ORDER).answer(201)
    with pytest.raises(NeedDelivery):
        agent.send(ORDER, known=Known(delivery_polls_left=1))
    assert agent.send(ORDER) == REFUSED


@pytest.mark.parametrize(("mode", "verdict"), [("enforce", "too-early"), ("shadow", "ok")])
def test_a_repeat_is_too_early_while_an_unread_answer_is_being_stored(mode, verdict):
    agent = World(f"defaults: {{mode: {mode}}}").agent()
    agent.send(ORDER, 201)
    with pytest.raises(NeedDelivery):
        agent.send(ORDER, known=Known(delivery_polls_left=1, is_storing_answer=True))
    assert agent.send(ORDER, known=Known(is_storing_answer=True)) == verdict


def test_a_late_answer_is_given_once_even_in_a_pause():
    world = World()
    agent = world.agent()
    agent.begin(ORDER).answer_late(b"order 7")
    assert not any(b"order 7" in data for _, data in world.records.values())
    world.pause()
    repeat = agent.begin(ORDER)
    assert repeat.admitted.late_answer.body == b"order 7"
    assert [repeat.finish(), agent.send(ORDER)] == ["replayed", "run-paused"]


@pytest.mark.parametrize(
    ("user", "key", "answer", "repeat"),
    [
        ("alice", "one", b"7", "replayed"),
        ("bob", "one", b"7", REFUSED),
        ("alice", "two", b"7", REFUSED),
        ("alice", "one", None, REFUSED),
    ],
)
def test_a_late_answer_is_for_the_same_user_and_credentials(user, key, answer, repeat):
    world = World()
    world.agent(user="alice").begin(post("/me", {}, {"authorization": "one"})).answer_late(answer)
    assert world.agent("next", user=user).send(post("/me", {}, {"authorization": key})) == repeat


def test_one_runs_late_answer_does_not_settle_anothers_doubt():
    world = World()
    one, two = world.agent("one"), world.agent("two")
    slow = one.begin(ORDER)
    two.send(ORDER, LOST)
    slow.answer_late(b"7")
    assert [one.send(ORDER), two.send(ORDER)] == [REFUSED, REFUSED]
