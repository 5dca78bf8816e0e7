import pytest

from proxy.config.policy import Policy
from proxy.core import observation
from proxy.core.errors import BadInput
from proxy.metering import tokens
from proxy.replay.recording import Recording
from proxy.replay.replayer import Replayer
from tests.support.conversation import ALL_FORMATS, Heard, HeardCall
from tests.support.model import Conversation

LOCKED = "Error: account 42 is locked"


def failing(format="chat", times=3, **extra):
    talk = Conversation(format, **extra)
    for _ in range(times):
        talk.did("update_account", {"id": 42}, LOCKED, failed=True, text="Trying again.")
    return talk


def replayer(**rules):
    return Replayer(Policy.model_validate({"defaults": rules}))


async def replayed(document, **rules):
    return await replayer(**rules).replay(Recording(document))


@pytest.mark.parametrize("format", ALL_FORMATS)
async def test_a_history_that_ends_in_the_third_error_pauses_there(format):
    talk = failing(format)
    for document in (talk.body, {"messages": talk.history}):
        outcome = await replayed(document)
        assert (outcome.paused_at, outcome.trigger) == (len(talk.history) - 1, "same_error")
    assert (await replayed(failing(format, 2).body)).paused_at is None


@pytest.mark.parametrize(
    ("format", "at"), [("chat", 4), ("responses", 8), ("messages", 2), ("gemini", 2)]
)
async def test_among_parallel_results_it_is_the_one_that_raised_the_signal(format, at):
    talk = failing(format, 2)
    before = len(talk.history) - 1
    name = Recording(talk.body).request.history[-1].call.name
    heard = Heard(b"", made=[HeardCall(f"call_{n}", name, {"id": n}) for n in range(5)])
    talk.add(heard)
    talk.answer(heard, "Error: no disk", "Error: bad date", *[LOCKED] * 3, failed=True)
    assert (await replayed(talk.body)).paused_at == before + at


async def test_messages_that_hold_no_step_still_count_toward_the_index():
    said = {"type": "message", "role": "assistant", "content": "One moment."}
    call = {"type": "function_call", "arguments": "{}"}
    items = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Refund it."},
        *[said, said, {"role": "user", "content": "Well?"}],
        {"type": "reasoning", "summary": []},
        *[said, call | {"call_id": "a", "name": "get_order"}],
        call | {"call_id": "b", "name": "refund"},
    ]
    document = {"instructions": "You are a clerk.", "input": items}
    assert (await replayed(document, require_approval=[{"tool": "refund"}])).paused_at == 8
    wording = {"answer_wording": {"patterns": ["moment"]}}
    assert (await replayed(document, triggers=wording)).paused_at == 2


async def test_ids_that_repeat_in_every_turn_are_separate_calls():
    talk = Conversation("chat")
    heard = Heard(b"", made=[HeardCall("call_0", "update", {})])
    for _ in range(4):
        talk.add(heard)
        talk.answer(heard, LOCKED)
    assert (await replayed(talk.body)).paused_at == 6


@pytest.mark.parametrize("action", ["notify", "block"])
async def test_what_does_not_pause_is_noted_and_the_replay_goes_on(action):
    talk = failing(times=5)
    talk.did("refund", {}, "done")
    rules = {"triggers": {"same_error": {"action": action}}, "require_approval": [{"tool": "ref*"}]}
    outcome = await replayed(talk.body, **rules)
    assert [(one.at, one.trigger, one.action) for one in outcome.notices] == [
        (6, "same_error", action)
    ]
    assert (outcome.paused_at, outcome.trigger) == (11, "require_approval")


async def test_a_refusal_with_no_signal_is_noted_once():
    policy = Policy.model_validate(
        {"tokenizer": "estimate", "defaults": {"budgets": {"run": {"usd": 1}}}}
    )
    outcome = await Replayer(policy).replay(Recording(failing(times=2, model="home-made").body))
    assert [(one.trigger, one.action) for one in outcome.notices] == [("unknown-price", "refuse")]


async def test_one_conversation_cannot_affect_the_next():
    one = replayer(paused={"scope": "tenant"}, budgets={"tenant": {"day": {"tool_calls": 4}}})
    for times, at in ((3, 6), (2, None), (3, 6)):
        outcome = await one.replay(Recording(failing(times=times).body))
        assert (outcome.paused_at, outcome.notices) == (at, [])


async def test_each_result_is_judged_and_counted_once(monkeypatch):
    counted = []
    monkeypatch.setattr(tokens, "_estimate", lambda text: counted.append(text) or 1)
    judged, judge = [], observation.observe_result
    monkeypatch.setattr(observation, "observe_result", lambda *a: judged.append(a) or judge(*a))
    talk = Conversation("chat")
    for page in range(100):
        talk.did("get_page", {"n": page}, f"page {page}")
    await replayed(talk.body)
    assert len(judged) == 100
    assert counted.count("page 0") == 1


@pytest.mark.parametrize(
    ("run", "loads", "trigger"),
    [({"tool_calls": 50}, 0, None), ({"tokens": 2000}, 1, "budget_exhausted")],
)
async def test_the_vocabulary_is_loaded_only_for_a_budget(monkeypatch, run, loads, trigger):
    class OneTokenForEachLetter:
        encode_ordinary = staticmethod(list)

    loaded = []
    monkeypatch.setattr(tokens, "_load_encoding", lambda: loaded.append(1) or OneTokenForEachLetter)
    one = replayer(budgets={"run": run})
    recording = Recording(Conversation("chat", prompt="word " * 500).body)  # 625 by the estimate
    assert [(await one.replay(recording)).trigger for _ in range(2)] == [trigger] * 2
    assert len(loaded) == loads


@pytest.mark.parametrize(
    "document",
    [
        {"messages": []},
        {"input": "Hello"},
        {"contents": {"parts": [{"text": "Hello"}]}},
        {"messages": [{"role": "assistant", "content": "Welcome!"}]},
        {"messages": [{"role": "tool", "tool_call_id": "trimmed", "content": "\ud800"}]},
    ],
)
async def test_the_barest_conversations(document):
    assert (await replayed(document)).paused_at is None


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"turns": []}, "`messages`, `input` or `contents`"),
        ({"messages": ["Hello"]}, "`messages` must be an array of objects"),
        ({"messages": [{"role": "user"}, {"content": "Hi"}]}, "message 1: .*`role`"),
    ],
)
def test_what_is_no_conversation(document, cause):
    with pytest.raises(BadInput, match=cause):
        Recording(document)
