"""What the model is told and where, and who is given a kept reply."""

import pytest

from proxy.core.conversation import Item, ModelReply, RecordedReply
from proxy.core.hashing import digest
from proxy.core.model.admission import admit_model_call
from proxy.core.model.replies import record_substitute
from proxy.core.steering.state import MAX_MESSAGES, tell_model
from tests.rules.harness import ModelExchange, World, call, post

GATED = """
defaults:
  paused: {on_blocked: error, model_calls: 50}
  require_approval:
    - {tool: [refund, crm POST /refunds], when: {amount: {gt: 100}}, reason: Large}
"""
HELD = GATED.replace("error", "hold")
CHAT = GATED.replace("error", "message, gates_stop: call")
WORDS = "Use the EU account."
TOOLS = {"tools": [{"name": "refund"}], "tool_text": "refund"}
SUMMARY = [Item("user", "A summary of the work so far.")]
SECRET = "sk-proj-4f9aB7cD2eF8gH1jK3mN5pQ6rS0tUvWx"


class Request(ModelExchange):
    """An admitted request whose reply can be kept."""

    def __init__(self, agent, **request):
        super().__init__(agent, **TOOLS | request)
        self.call.secret = digest(self.call.body)
        self.call.recording = RecordedReply(b"the model's reply", False)
        admitted = self._apply_or_hold(admit_model_call)
        self.kept, self.call.is_reserved = admitted.kept, not admitted.kept
        self.told = [(one.place.index, one.text) for one in admitted.insertions]
        if self.kept:
            self.call.kept_id = self.kept.id

    def ends(self, *calls):
        return self.agent.verdict(self.reply, *calls, text="" if calls else "Done.")

    def ends_in_safe_message(self, *calls):
        assert self.ends(*calls) == "approval-required"
        shown = ModelReply(text=self.agent.refusal.safe_message)
        self.agent.apply(record_substitute, self.call, self.agent.refusal, shown, None, None)
        self.agent.history += [Item("assistant", shown.text)]


def told(agent, **request):
    """One whole turn, after which the user says more."""
    asked = Request(agent, **request)
    assert asked.ends() == "ok"
    agent.history += [Item("assistant", "Done."), Item("user", f"Step {len(agent.history)}.")]
    return asked.told


def resumed(policy="", **decision):
    world = World(policy)
    agent = world.agent()
    agent.history.insert(0, Item("system", "You are the main agent."))
    told(agent)
    world.pause()
    world.decide("resume", **decision)
    return world, agent


def withheld(policy=GATED, **arguments):
    world = World(policy)
    agent, refund = world.agent(), call("refund", amount=500, **arguments)
    assert Request(agent).ends(refund) == "approval-required"
    return world, agent, refund


def test_after_a_compaction_a_message_moves_to_the_end_once():
    _, agent = resumed(tell=WORDS)
    [(place, text)] = told(agent)
    assert place == 4 and told(agent) == [(4, text)]
    agent.history[1:] = SUMMARY
    [(place, moved)] = told(agent)
    assert place == 2 and told(agent) == [(2, moved)]
    assert moved.startswith(text) and "said this earlier" in moved
    agent.history[1:] = [Item("user", "A summary of the summary.")]
    assert told(agent) == []


def test_a_message_that_the_provider_never_took_has_not_used_its_move():
    _, agent = resumed(tell=WORDS)
    Request(agent).fail(500)
    for summary in ("One.", "Two."):
        agent.history[1:] = [Item("user", summary)]
        assert len(told(agent)) == 1


def test_side_requests_and_sub_agents_are_not_told_what_the_main_agent_was():
    world, agent = resumed(tell=WORDS)
    title, helper = world.agent(), world.agent()
    title.history = [Item("system", "Write a title."), Item("user", "Do the task.")]
    helper.history = [Item("system", "You search files."), Item("user", "Find it.")]
    assert told(title, tools=[], tool_text="") == []
    first = told(agent)
    assert told(helper, tools=[{"name": "grep"}], tool_text="grep") == []
    assert len(first) == 1 and told(agent) == first


def test_a_note_is_not_for_the_model():
    _, agent = resumed(note=WORDS)
    assert told(agent) == [] and not agent.run.is_steered


def test_an_answer_reaches_the_model_with_its_question():
    world = World()
    agent = world.agent()
    agent.call_for_help(type="uncertainty", reason="Which region?", options=["eu", "us"])
    world.decide("resume", answer="eu")
    [(_, text)] = told(agent)
    assert text.endswith('relayed by Mayday: You asked: "Which region?" The answer: eu')


@pytest.mark.parametrize("other", [{"run": "another"}, {"tenant": "rival"}])
def test_no_other_run_is_told_or_given_a_kept_reply(other):
    world, _, _ = withheld()
    world.decide("approve", tell=WORDS)
    asked = Request(world.agent(**other))
    assert (asked.told, asked.kept) == ([], None)


def test_a_run_keeps_only_its_latest_messages():
    agent = World().agent()
    for number in range(MAX_MESSAGES + 1):
        agent.apply(tell_model, str(number))
    texts = [text for _, text in told(agent)]
    assert (len(texts), texts[0]) == (MAX_MESSAGES, "[Mayday] 1")


@pytest.mark.parametrize("for_run", [False, True])
def test_a_kept_reply_is_given_once_and_leaves_nothing(for_run):
    world, agent, refund = withheld()
    world.decide("approve", for_run=for_run)
    again = Request(agent)
    assert again.kept.recording.body == b"the model's reply"
    assert again.ends(refund) == "ok"
    world.wait(61)
    assert told(agent) == []
    assert not agent.run.is_steered
    assert not [key for key in world.records if "/kept/" in key or "/steering/" in key]


@pytest.mark.parametrize("for_run", [False, True])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_of_two_requests_that_race_for_a_kept_reply_one_gets_it(for_run, order):
    world, agent, refund = withheld()
    world.decide("approve", for_run=for_run)
    both = [Request(agent), Request(agent)]
    assert sorted(both[index].ends(refund) for index in order) == ["conflict", "ok"]


def test_an_approval_for_the_run_delivers_its_other_waiting_replies():
    world, agent, _ = withheld()
    helper, second = world.agent(), call("refund", amount=900)
    helper.history = [Item("user", "Another part of the task.")]
    assert Request(helper).ends(second) == "approval-required"
    world.decide("approve", for_run=True)
    assert Request(agent).kept and Request(helper).kept


def test_a_pause_that_came_after_the_approval_still_stops_a_kept_reply():
    world, agent, refund = withheld()
    world.decide("approve")
    world.pause()
    assert Request(agent).ends(refund) == "run-paused"
    world.decide("resume")
    again = Request(agent)
    assert again.kept and again.ends(refund) == "ok"


def test_a_rejected_reply_is_never_given():
    world, agent, _ = withheld()
    world.decide("reject")
    asked = Request(agent)
    assert (asked.kept, asked.told) == (None, [])


def test_once_the_user_has_said_more_not_even_the_same_request_gets_it():
    world, agent, _ = withheld(CHAT)
    first = list(agent.history)
    agent.history += [Item("user", "No, leave it.")]
    told(agent)
    world.decide("approve")
    agent.history = first
    asked = Request(agent)
    assert not asked.kept and "approved the call refund(" in asked.told[0][1]


def test_a_resent_request_takes_over_a_hold_even_in_other_bytes():
    world = World(HELD)
    agent, refund = world.agent(), call("refund", amount=500)
    first = Request(agent)
    first.call.body += b" stream"
    assert first.ends(refund) == "approval-required"
    second = Request(agent)
    assert second.kept and second.ends(refund) == "approval-required"
    world.decide("approve")
    assert (agent.verdict(first.judge), second.judge()) == ("conflict", "ok")


def test_what_was_said_of_a_call_is_not_repeated_once_it_has_run():
    world = World(CHAT)
    agent, refund = world.agent(), call("refund", amount=500)
    Request(agent).ends_in_safe_message(refund)
    agent.history += [Item("user", "And?")]
    assert "is pending" in told(agent)[0][1]
    world.decide("approve", for_run=True)
    asked = Request(agent)
    assert len(asked.told) == 2 and asked.ends(refund) == "ok"
    agent.history = list(SUMMARY)
    assert told(agent) == []


def test_each_waiting_call_is_told_of_when_its_gate_is_lifted():
    world = World(CHAT)
    agent = world.agent()
    for amount in (500, 900):
        Request(agent).ends_in_safe_message(call("refund", amount=amount))
        agent.history += [Item("user", "And the other one?")]
    world.decide("approve", for_run=True)
    assert sum("approved the call" in text for _, text in told(agent)) == 2


def test_the_same_call_can_be_pending_a_second_time():
    world = World(CHAT)
    agent, refund = world.agent(), call("refund", amount=500)
    for times in (1, 2):
        Request(agent).ends_in_safe_message(refund)
        agent.history += [Item("user", f"Any news? ({times})")]
        assert sum("is pending" in text for _, text in told(agent)) == times
        world.decide("approve")
        assert Request(agent).ends(refund) == "ok"


def test_a_chat_is_told_of_a_rejection_that_came_before_its_next_turn():
    world = World(CHAT)
    agent = world.agent()
    Request(agent).ends_in_safe_message(call("refund", amount=500))
    world.decide("reject")
    [(_, text)] = told(agent)
    assert "rejected your call refund(" in text


def test_the_model_is_not_told_to_copy_a_redacted_argument():
    world, agent, _ = withheld(key=SECRET)
    world.decide("approve")
    agent.history += [Item("user", "Any news?")]
    [(_, text)] = told(agent)
    assert SECRET not in text and "exactly" not in text


@pytest.mark.parametrize("more", [{}, {"key": SECRET}, {"letter": "x" * 50_000}], ids=len)
def test_an_edit_changes_only_what_it_names(more):
    world, agent, refund = withheld(**more)
    world.decide("approve", arguments={"amount": 400})
    assert Request(agent).ends(refund) == "call-edited"
    assert agent.refusal.approved_arguments == {"amount": 400, **more}
    assert Request(agent).ends(call("refund", amount=400, **more)) == "ok"
    assert Request(agent).ends(call("refund", amount=400, **more)) == "approval-required"
    assert not any(SECRET.encode() in data for _, data in world.records.values())


def test_the_original_of_an_edited_call_is_never_approved():
    world, agent, refund = withheld()
    world.decide("approve", arguments={"amount": 50})
    assert Request(agent).ends(call("refund", amount=50)) == "ok"
    assert Request(agent).ends(refund) == "approval-required"


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ("    - {tool: refund, when: {amount: {gt: 800}}, reason: Huge}", "approval-required"),
        ("  budgets: {tools: {refund: {run: 1}}}", "budget-exhausted"),
    ],
)
def test_an_edited_call_meets_every_other_rule(rule, verdict):
    world = World(GATED + rule)
    agent = world.agent()
    assert Request(agent).ends(call("refund", amount=1)) == "ok"
    assert Request(agent).ends(call("refund", amount=500)) == "approval-required"
    world.decide("approve", world.signal("require_approval"), arguments={"amount": 900})
    assert Request(agent).ends(call("refund", amount=900)) == verdict


def test_at_an_endpoint_the_refusal_has_the_approved_arguments():
    world = World(GATED)
    agent, large = world.agent(), post("/refunds", {"order": "A", "amount": 500})
    assert agent.send(large) == "approval-required"
    world.decide("approve", arguments={"amount": 400})
    assert agent.send(large) == "call-edited"
    approved = agent.refusal.document()["approved_arguments"]
    assert approved == {"order": "A", "amount": 400}
    assert agent.send(post("/refunds", approved)) == "ok"


def test_a_paused_turn_keeps_the_clock_running_and_is_no_final_answer():
    world = World()
    agent = world.agent()
    asked = Request(agent)
    asked.call.reply = ModelReply(text="Searching.", is_mid_turn=True)
    assert asked.judge() == "ok"
    world.wait(30)
    assert agent.run.seconds(world.now) == 30
    world.pause()
    assert agent.verdict(asked.judge) == "run-paused" and asked.call.is_held
