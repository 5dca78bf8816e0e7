"""What a paused, closed or gated run may still do."""

import pytest

from tests.rules.harness import World, call, get, http, post

GATE = "require_approval: [{tool: [refund, crm POST /refunds], reason: Refund}]"
WRITE, REFUND = post("/orders"), post("/refunds")


def paused(rules=""):
    world = World(f"defaults: {{{rules}}}")
    agent = world.agent()
    agent.send(get("/orders"))
    world.pause()
    return world, agent


@pytest.mark.parametrize(
    ("sent", "verdict"),
    [
        (get("/orders/1"), "ok"),
        (post("/search"), "ok"),
        (WRITE, "run-paused"),
        (http("DELETE", "/orders/1"), "run-paused"),
        (get("/logout"), "run-paused"),
    ],
)
def test_a_pause_stops_writes_and_not_reads(sent, verdict):
    world, agent = paused("tools: {read: [crm POST /search], write: [crm GET /logout]}")
    assert (agent.send(sent), world.agent("other").send(sent)) == (verdict, "ok")


def test_each_pause_has_its_own_reads():
    world, agent = paused("paused: {reads: 2}")
    assert [agent.send(get(f"/orders/{n}")) for n in range(3)] == ["ok", "ok", "run-paused"]
    assert "Reads still work" not in agent.refusal.next_step
    world.decide("resume")
    world.pause()
    assert agent.send(get("/orders/3")) == "ok"


def test_overlapping_pauses_share_one_allowance():
    world, agent = paused("paused: {reads: 1}")
    assert agent.send(get("/orders/1")) == "ok"
    own = world.signal()
    world.pause(run=None)
    world.decide("resume", own)
    assert agent.send(get("/orders/2")) == "run-paused"


def test_a_reply_passes_whole_or_not_at_all():
    _, agent = paused("paused: {reads: 1}")
    assert agent.turn(call("get_order"), call("save_order")) == "run-paused"
    assert agent.turn(call("get_order")) == "ok"
    assert agent.run.calls.reply == 1


def test_each_call_of_a_reply_is_listed_and_a_rejection_is_told_first():
    world = World(f"defaults: {{{GATE}}}")
    agent = world.agent()
    agent.turn(call("refund", n=1))
    world.decide("reject")
    assert agent.turn(call("refund", n=2), call("refund", n=1)) == "call-rejected"
    assert [one.arguments for one in world.signal().blocked_calls] == [{"n": 2}]


def test_a_pause_has_a_few_model_calls():
    _, agent = paused("paused: {model_calls: 2}")
    assert [agent.turn(call("get_order", n=n)) for n in range(3)] == ["ok", "ok", "run-paused"]


def test_a_paused_run_does_not_ask_a_provider_that_would_write():
    _, agent = paused()
    assert agent.verdict(agent.ask, provider_writes=["mcp"]) == "run-paused"


def test_a_gates_pause_does_not_point_to_resume():
    agent = World(f"defaults: {{{GATE}}}").agent()
    assert [agent.send(REFUND), agent.send(WRITE)] == ["approval-required", "run-paused"]
    assert "decided" in agent.refusal.next_step and "resume" not in agent.refusal.next_step


def test_a_call_listed_in_a_pause_shows_the_gate_that_an_approval_would_pass():
    world, agent = paused(GATE)
    assert agent.send(REFUND) == "run-paused"
    assert "Refund" in world.decide("approve").blocked_calls[0].warning
    assert [agent.send(REFUND), agent.send(REFUND)] == ["ok", "run-paused"]


def test_a_call_approved_at_a_gate_and_in_a_later_pause_passes_once():
    world = World(f"defaults: {{{GATE}}}")
    agent = world.agent()
    agent.send(REFUND)
    world.decide("approve")
    world.pause()
    assert agent.send(REFUND) == "run-paused"
    world.decide("approve")
    world.decide("resume")
    assert [agent.send(REFUND), agent.send(REFUND)] == ["ok", "approval-required"]


@pytest.mark.parametrize("kind", ["trigger", "gate"])
@pytest.mark.parametrize(
    ("action", "signals", "stops_it", "stops_other_writes"),
    [
        ("pause", 1, True, True),
        ("block", 1, True, False),
        ("notify", 1, False, False),
        ("ignore", 0, False, False),
    ],
)
def test_each_action(kind, action, signals, stops_it, stops_other_writes):
    rules = {
        "trigger": f"triggers: {{same_error: {{action: {action}}}}}",
        "gate": f"require_approval: [{{tool: update_account, action: {action}}}]",
    }
    world = World(f"defaults: {{{rules[kind]}}}")
    agent = world.agent()
    for _ in range(3 if kind == "trigger" else 0):
        agent.result(call("update_account"), "Error: account 42 is locked")
    assert (agent.turn(call("update_account")) != "ok") == stops_it
    assert agent.turn(call("get_account")) == "ok"
    assert (agent.turn(call("send_email")) != "ok") == stops_other_writes
    assert len(world.signals()) == signals


@pytest.mark.parametrize(
    ("scope", "stopped"), [("run", []), ("user", ["alice"]), ("tenant", ["alice", "bob"])]
)
def test_the_scope_widens_a_pause(scope, stopped):
    world = World(f"defaults: {{{GATE}, paused: {{scope: {scope}}}}}")

    def users_stopped():
        users = ("alice", "bob")
        return [user for user in users if world.agent(user, user=user).send(WRITE) != "ok"]

    world.agent(user="alice").send(REFUND)
    assert users_stopped() == stopped
    world.decide("reject")
    assert users_stopped() == []


def test_a_new_run_gets_no_allowance_in_a_tenants_pause():
    world = World("tenants: {default: {}, other: {}}")
    world.agent("old").send(get("/orders"))
    assert world.pause(run=None).id == world.pause(run=None).id
    assert world.agent("old").send(get("/orders/1")) == "ok"
    assert world.agent("new").send(get("/orders/1")) == "run-paused"
    assert world.agent("new").turn(call("get_order")) == "run-paused"
    assert world.agent("new", "other").send(WRITE) == "ok"


def test_each_upstream_of_the_shared_run_has_its_own_pause():
    agent = World("defaults: {paused: {reads: 2}}").agent(None)
    for upstream in ("crm", "shop"):
        assert agent.send(post("/orders", upstream=upstream), 403) == "decide"
    reads = [get(f"/items/{n}", upstream=name) for n in range(3) for name in ("crm", "shop")]
    assert [agent.send(read) for read in reads] == ["ok"] * 4 + ["run-paused"] * 2


@pytest.mark.parametrize("later", ["loose", None])
def test_a_run_keeps_its_first_workflow(later):
    world = World(f"defaults: {{workflows: {{strict: {{{GATE}}}, loose: {{}}}}}}")
    world.agent(workflow="strict").send(get("/orders"))
    assert world.agent(workflow=later).send(REFUND) == "approval-required"


def test_a_paused_run_cannot_name_its_way_into_looser_rules():
    world, _ = paused('workflows: {reports: {tools: {read: ["crm POST *"]}}}')
    assert world.agent(workflow="reports").send(WRITE) == "run-paused"


def test_past_the_limit_of_signals_no_new_run_starts():
    world = World(f"defaults: {{{GATE}}}\nlimits: {{open_signals: 2}}")
    for run in "ab":
        world.agent(run).send(REFUND)
    assert [world.agent(run).send(get("/orders")) for run in "ac"] == ["ok", "too-many-signals"]
    assert world.agent("c").context.is_new
    world.decide("close", world.signals()[0])
    assert world.agent("c").send(get("/orders")) == "ok"


def test_in_shadow_mode_only_a_persons_pause_stops_a_write():
    world = World(f"defaults: {{mode: shadow, {GATE}}}")
    agent = world.agent()
    assert agent.send(REFUND) == "ok"
    assert (world.signal().shadow, world.signal().action) == (True, "pause")
    world.pause()
    assert agent.send(WRITE) == "run-paused"
