"""`repetition` and `unfinished`, which read what the model says."""

import json

import pytest

from proxy.config.policy import Policy
from proxy.config.rules import Rules
from proxy.core.conversation import ModelReply
from proxy.core.triggers import TriggerState, observe_turn
from proxy.core.triggers.repetition import repeated_passage
from tests.support.conversation import HELD
from tests.support.model import FORMATS, Turn
from tests.triggers.recorded import events
from tests.triggers.scripts import Chat, Do, Played, edit, policy, shell

THOUGHT = "I should check the file once more. "
RED, GREEN = (
    shell("pytest -q", "1 failed, 8 passed in 0.1s"),
    shell("pytest -q", "9 passed in 0.1s"),
)
SENDS_BACK = "triggers: {unfinished: {action: nudge}}"
each_format = pytest.mark.parametrize("format", FORMATS)


@pytest.mark.parametrize("answer", ["", "Go on."])
async def test_equal_turns_with_no_call(answer):
    script = [Chat("Let me know if you need more.", answer)] * 10
    assert await events(script[:4]) == []
    assert await events(script[:5]) == [("pause", "repetition")]
    nudging = {"triggers": {"repetition": {"action": "nudge"}}}
    assert await events(script, nudging) == [("nudge", "repetition"), ("pause", "repetition")]


@pytest.mark.parametrize(
    "script",
    [
        [Chat("positive", f"Review {n}") for n in range(10)],
        [Chat(f"Part {n}", "Go on.") for n in range(10)],
        [step for n in range(10) for step in (edit("a.py", n), Chat("Done.", "Next."))],
    ],
)
async def test_turns_that_get_somewhere(script):
    assert await events(script) == []


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("Well. " + THOUGHT * 200, True),
        (THOUGHT * 400 + " ".join(map(str, range(2000))), True),
        (" ".join(map(str, range(200))).join(["\n"] * 30), True),
        ("我需要再检查一次这个文件。" * 500, True),
        ("0, " * 5000, False),
        (THOUGHT * 50, False),
        ("".join(f"| row {n} | the same words in every row |\n" for n in range(2000)), False),
    ],
    ids=["short", "in the middle", "long", "no spaces", "padding", "few", "a table"],
)
def test_one_passage_over_and_over(text, repeats):
    assert bool(repeated_passage(ModelReply(text=text), Rules())) is repeats


@each_format
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("part", ["text", "thinking"])
async def test_a_reply_that_repeats_pauses_and_its_stream_ends_early(
    mayday, model, format, stream, part
):
    m = await mayday(policy())
    heard = await Played(m, model, format, stream=stream).turn(Turn(**{part: THOUGHT * 1500}))
    (signal,) = await m.signals()
    assert (signal["trigger"], signal["action"]) == ("repetition", "pause")
    if not stream:
        assert heard.text == signal["safe_user_message"]
    elif part == "text":  # the scripted model thinks in one piece
        assert "ended early" in str(heard.error) and heard.raw.count(b"once") < 500


async def test_a_stream_of_one_thought_ends_early_and_is_charged(mayday, model):
    m = await mayday(policy())
    chunk = {"id": "c", "choices": [{"index": 0, "delta": {"reasoning_content": THOUGHT}}]}
    thinking = Turn(raw=[f"data: {json.dumps(chunk)}\n\n".encode()] * 1500, pace=0.0001)
    heard = await Played(m, model, stream=True).turn(thinking)
    assert "ended early" in str(heard.error) and heard.raw.count(b"once") < 500
    assert (await m.run("job"))["usage"]["tokens"] > 800


async def test_after_a_stream_is_ended_with_a_nudge_the_next_try_is_told(mayday, model):
    m = await mayday(policy("triggers: {repetition: {action: nudge}}"))
    agent = Played(m, model, stream=True)
    assert (await agent.turn(Turn(THOUGHT * 1500))).error and await m.signals() == []
    await agent.turn(Turn(THOUGHT * 1500))
    assert b"[Mayday] You seem to be stuck" in model.requests[-1].body
    assert [signal["trigger"] for signal in await m.signals()] == ["repetition"]


async def test_shadow_mode_ends_no_stream(mayday, model):
    m = await mayday(policy("", "shadow"))
    heard = await Played(m, model, stream=True).turn(Turn(THOUGHT * 300))
    assert heard.text == THOUGHT * 300 and (await m.signal("repetition"))["shadow"]


def todos(*statuses):
    return Do("TodoWrite", {"todos": [{"content": "a", "status": one} for one in statuses]})


CREATED = Do("TaskCreate", {"subject": "a"}, "Task #1 created successfully: a")


@pytest.mark.parametrize(
    ("script", "fires"),
    [
        ([RED, edit("a.py")], True),
        ([RED, edit("a.py"), GREEN], False),
        ([shell("cd web && npm test", "Exit code 1\nboom")], True),
        ([shell("ls pytest", "Exit code 2\nls: no such file")], False),
        ([GREEN, shell("cat old.log", RED.result)], False),
        ([todos("completed", "pending")], True),
        ([todos("pending"), todos("completed", "cancelled")], False),
        ([Do("update_plan", {"plan": [{"step": "a", "status": "in_progress"}]})], True),
        ([CREATED], True),
        ([CREATED, Do("TaskUpdate", {"taskId": "1", "status": "completed"})], False),
    ],
)
async def test_an_answer_is_unfinished_once(script, fires):
    script = [*script, Chat("Done.", "Why did it fail?"), Chat("A typo.")]
    rules = {"triggers": {"unfinished": {"action": "nudge"}}}
    assert await events(script, rules) == [("nudge", "unfinished")] * fires
    assert await events(script) == []


@each_format
@pytest.mark.parametrize("stream", [False, True])
async def test_the_model_is_sent_back_once_within_the_same_response(mayday, model, format, stream):
    m = await mayday(policy(SENDS_BACK))
    agent = Played(m, model, format, stream=stream)
    agent.answer(await agent.turn(Turn(calls=[RED[:2]])), RED.result)
    model.says("All fixed.")
    heard = await agent.turn(Turn("Not yet.", calls=[edit("a.py")[:2]]))
    assert heard.calls == [edit("a.py")[:2]] and heard.text.endswith("Not yet.")
    assert heard.text.startswith("All fixed.") is stream
    agent.answer(heard, "ok")
    assert (await agent.turn(Turn("It still fails."))).text == "It still fails."
    assert [one.body.count(b"You are not done") for one in model.requests] == [0, 0, 1, 1]
    assert [one.refusal for one in model.requests] == [None] * 4 and await m.signals() == []


@pytest.mark.parametrize(
    ("rules", "mode", "answer"),
    [
        (SENDS_BACK, "shadow", "All done."),
        (SENDS_BACK.replace("nudge", "pause"), "enforce", "I have"),
    ],
)
async def test_in_shadow_mode_or_with_pause_it_is_not_sent_back(mayday, model, rules, mode, answer):
    m = await mayday(policy(rules, mode))
    assert (await Played(m, model).play([RED])).text.startswith(answer)
    assert len(model.requests) == 2


@pytest.mark.parametrize(("format", "held_by"), HELD)
async def test_both_work_where_the_provider_holds_the_history(mayday, model, format, held_by):
    m = await mayday(policy(SENDS_BACK))
    await Played(m, model, format, "a", held_by=held_by).play([RED])
    assert b"You are not done" in model.requests[-1].body and not model.requests[-1].refusal
    if held_by == "conversation":
        return  # there, the same message again can't be told from a retry
    await Played(m, model, format, "b", held_by=held_by).play([Chat("Anything else?", "No.")] * 5)
    assert [signal["trigger"] for signal in await m.signals()] == ["repetition"]


def test_turns_that_only_wait_do_not_hide_a_repeated_one():
    state, rules, fired = TriggerState(), Policy().rules_for("default"), []
    for turn in range(5):
        for job in range(3):
            assert observe_turn(state, f"I will wait for job {turn}{job}.", "Go on.", rules) == []
        fired.append([one.trigger for one in observe_turn(state, "Let me think.", "Go on.", rules)])
    assert fired == [[], [], [], [], ["repetition"]]
