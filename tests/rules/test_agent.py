"""What an agent may do with its own run. None of it lifts a stop."""

import pytest

from proxy.core.agent.requests import MAX_QUESTIONS, LimitsRequest, OutcomeRequest
from proxy.core.agent.runs import agent_run_view, lower_limits, put_plan, report_outcome
from proxy.core.agent.signals import own_signal
from proxy.core.errors import BadInput
from proxy.core.gates import PlanRequest
from proxy.core.problems import Refusal
from tests.rules.harness import World, call, post

QUESTION = {"type": "uncertainty", "reason": "Which region?", "options": ["eu", "us"]}
SUCCEEDED = OutcomeRequest(outcome="succeeded")


def plan(*paths):
    return PlanRequest(files=[{"path": path} for path in paths])


def test_questions_are_one_signal_and_their_answers_outlast_a_later_decision():
    world = World()
    agent = world.agent()
    for said in (QUESTION, QUESTION, {"type": "confusion", "reason": "Whose account?"}):
        asked = agent.call_for_help(**said)
    other = agent.call_for_help()
    world.decide("resume", asked, answers={"q1": "us"}, answer="Ada's")
    world.decide("resume", other)
    answer = agent_run_view(agent.context)["answer"]
    assert answer["signal_id"] == other.id
    assert [one["answer"] for one in answer["questions"]] == ["us", "Ada's"]


def test_open_questions_have_a_limit():
    agent = World().agent()
    for number in range(MAX_QUESTIONS):
        agent.call_for_help(type="confusion", reason=f"What is {number}?")
    assert agent.verdict(agent.call_for_help, **QUESTION) == "conflict"


@pytest.mark.parametrize(
    ("tool", "confidence", "status"),
    [("wire_money", 0.5, "paused"), ("wire_money", 0.7, "active"), ("add_note", 0.5, "active")],
)
def test_doubt_matters_on_high_risk_work(tool, confidence, status):
    agent = World("defaults: {tools: {high_risk: ['wire_*']}}").agent()
    agent.call_for_help(type="low_confidence_high_risk", tool=tool, confidence=confidence)
    assert agent.status == status


def test_an_agent_reads_only_the_signals_that_it_raised():
    world = World()
    agent = world.agent()
    own = agent.call_for_help()
    assert own_signal(agent.caller, own) is own
    for other in (world.pause(), world.agent("other").call_for_help(), None):
        with pytest.raises(Refusal, match="no such signal"):
            own_signal(agent.caller, other)


def test_a_wide_pause_keeps_its_reason_from_other_runs():
    world = World("defaults: {paused: {scope: tenant}}")
    world.agent().call_for_help(reason="Ada's diagnosis is missing")
    for run, may_read in (("job", True), ("other", False)):
        agent = world.agent(run)
        assert agent.send(post("/notes")) == "run-paused"
        assert ("diagnosis" in f"{agent.refusal} {agent_run_view(agent.context)}") == may_read


@pytest.mark.parametrize(("cap", "limit"), [(50, 50), (5000, 1000)])
def test_a_run_can_only_lower_its_budget(cap, limit):
    agent = World("defaults: {budgets: {run: {tokens: 1000}}}").agent()
    view = agent.apply(lower_limits, LimitsRequest(budget={"tokens": cap}))
    assert view["budget_left"]["tokens"] == limit
    higher = LimitsRequest(budget={"tokens": cap + 1})
    assert agent.verdict(agent.apply, lower_limits, higher) == "forbidden"
    assert agent.turn(reserves=limit + 1) == "budget-exhausted"


@pytest.mark.parametrize(("decision", "verdict"), [("approve", "ok"), ("reject", "call-rejected")])
def test_a_wider_plan_needs_an_approval(decision, verdict):
    world = World()
    agent = world.agent()

    def declare(*paths):
        return agent.verdict(lambda: agent.apply(put_plan, plan(*paths)) and "ok")

    assert [declare("a", "b"), declare("a"), declare("a", "c")] == ["ok", "ok", "approval-required"]
    world.decide(decision)
    assert declare("a", "c") == verdict


def test_an_outcome_closes_the_run_once_and_leaves_a_persons_pause():
    world = World()
    agent = world.agent()
    agent.call_for_help()
    world.pause()
    for _ in range(2):
        view = agent.apply(report_outcome, SUCCEEDED)
    assert (view["closed_as"], view["closed_while_paused"]) == ("succeeded", True)
    assert world.signal().trigger == "manual"
    failed = OutcomeRequest(outcome="failed")
    assert agent.verdict(agent.apply, report_outcome, failed) == "run-closed"


@pytest.mark.parametrize(("tokens", "triggers"), [(40, []), (60, ["unusual_cost"])])
def test_successes_set_the_usual_cost(tokens, triggers):
    world = World("defaults: {triggers: {unusual_cost: {successes: 1}}}")
    world.agent("usual").turn(uses=10)
    world.agent("usual").apply(report_outcome, SUCCEEDED)
    assert world.agent().turn(call("save_order"), uses=tokens) == "ok"
    assert [signal.trigger for signal in world.signals()] == triggers


@pytest.mark.parametrize(
    ("rule", "sent"),
    [(put_plan, plan("a")), (lower_limits, LimitsRequest()), (report_outcome, SUCCEEDED)],
)
def test_the_shared_run_is_nobodys_own(rule, sent):
    with pytest.raises(BadInput, match="belongs to one run"):
        World().agent(None).apply(rule, sent)
