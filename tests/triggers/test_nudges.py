"""`action: nudge`: the first firing tells the model, and only the second raises a signal."""

import json

import pytest
from mcp import Client
from pydantic import ValidationError

from proxy.config.rules import Rules
from tests.mcp.shop import UPSTREAMS, Shop
from tests.support.model import FORMATS
from tests.support.tool import Answer
from tests.triggers.recorded import NUDGING, events, turn
from tests.triggers.scripts import CASES, LOCKED, ROUND, WORKS, Played, edit, fail, policy
from tests.triggers.watched import Watched

NUDGE, PAUSE = ("nudge", "same_error"), ("pause", "same_error")
NUDGES_FIRST = "triggers: {same_error: {action: nudge}}"


def failing(tool):
    return [fail(tool, "no route to host")] * 3


@pytest.mark.parametrize("name", NUDGING["triggers"])
async def test_each_fires_when_it_did_and_pauses_the_second_time(name):
    script = CASES[name].fires
    assert await events(CASES[name].near_miss, NUDGING) == []
    assert await events(script, NUDGING) == [("nudge", name)]
    assert await events(script * 2, NUDGING) == [("nudge", name), ("pause", name)]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([LOCKED] * 5, [NUDGE]),
        ([LOCKED] * 3 + [WORKS, edit("a.py")] + [LOCKED] * 3, [NUDGE, PAUSE]),
        ([LOCKED] * 3 + [LOCKED._replace(arguments={"id": 7})] * 3, [NUDGE, PAUSE]),
        ([LOCKED] * 3 + failing("send_mail"), [NUDGE, NUDGE]),
        ([LOCKED] * 3 + [LOCKED._replace(result="done")] + [LOCKED] * 3, [NUDGE, NUDGE]),
        ([step for name in "abcde" for step in failing(name)], [NUDGE] * 3 + [PAUSE]),
        ([LOCKED, LOCKED, turn(*[LOCKED] * 8), LOCKED, LOCKED], [NUDGE]),
    ],
)
async def test_only_the_same_trouble_pauses(script, expected):
    assert await events(script, NUDGING) == expected


async def test_a_default_pause_does_not_overrule_a_nudge():
    rules = {"triggers": {"loop": {"action": "nudge"}}}
    assert await events(ROUND * 5, rules) == [("nudge", "loop")]


def test_asking_for_nudges_does_not_overrule_another_triggers_count():
    run = Watched(same_error={"count": 6}, tool_failures={"action": "nudge", "message": "Stop."})
    fired = [run.fails("save", "the disk is full") for _ in range(6)]
    assert fired == [[]] * 5 + [["same_error"]]


@pytest.mark.parametrize(
    "rules",
    [
        {"triggers": {"injection": {"action": "nudge"}}},
        {"triggers": {"user_frustration": {"action": "nudge"}}},
        {"require_approval": [{"tool": "pay", "action": "nudge"}]},
    ],
)
def test_other_rules_refuse_it(rules):
    with pytest.raises(ValidationError, match="only the triggers of a stuck run"):
        Rules.model_validate(rules)


def received(model):
    return model.requests[-1].body.decode()


def told(model):
    return received(model).count("[Mayday]")


@pytest.mark.parametrize("format", FORMATS)
async def test_the_model_is_told_and_then_a_person(mayday, model, format):
    m = await mayday(policy(NUDGES_FIRST))
    agent = Played(m, model, format)
    assert (await agent.play([LOCKED] * 3)).text == "All done."
    assert told(model) == 1 and "failed 3 times" in received(model)
    assert await m.signals() == []
    assert (await m.review("GET", "/insights")).json["nudges"] == {"count": 1, "enough": 1}

    await agent.play([LOCKED] * 3)
    (signal,) = await m.signals()
    assert signal["evidence"][-1]["summary"].startswith("Mayday nudged the model: You seem")
    assert (await m.review("GET", "/insights")).json["nudges"] == {"count": 1, "enough": 0}
    headers = {"Authorization": f"Bearer {m.token}"}
    async with m.http.get(f"{m.review_url}/metrics", headers=headers) as metrics:
        assert 'mayday_nudges_total{trigger="same_error"} 1' in await metrics.text()

    await m.decide(signal, "resume")
    assert (await agent.play([LOCKED] * 3)).text == "All done."
    assert told(model) == 2


async def test_at_an_endpoint_it_follows_the_route_and_hides_secrets(mayday, model, tool):
    m = await mayday(policy(NUDGES_FIRST))
    secret = "sk-ant-api03-" + "aB3x" * 12
    tool.always("POST /items", Answer(422, {"message": f"No price for {secret}"}))
    for path in ("/r/job/crm/items", "/crm/items") * 3:
        assert (await m.post(path)).status == 422
    assert [signal["run_id"] for signal in await m.signals()] == ["shared"]
    await Played(m, model).play([])
    sent = received(model)
    assert "Correct the request" in sent and "No price" in sent and secret not in sent


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
async def test_the_policys_own_words_are_sent_except_in_shadow_mode(mayday, model, mode):
    m = await mayday(policy("triggers: {same_error: {action: nudge, message: Ask Ops.}}", mode))
    await Played(m, model).play([LOCKED] * 3)
    assert ("[Mayday] Ask Ops." in received(model)) == (mode == "enforce")
    (entry,) = map(json.loads, (await m.review("GET", "/audit")).body.splitlines())
    assert (entry["kind"], entry["shadow"]) == ("nudge", mode == "shadow")


async def test_results_at_an_mcp_endpoint_nudge_too(mayday, model):
    shop = await Shop().start()
    try:
        rules = "defaults: {triggers: {loop: {action: nudge}}}"
        m = await mayday(f"{UPSTREAMS}\n{rules}", shop=shop.url)
        async with Client(f"{m.url}/r/job/shop") as client:
            for _ in range(5):
                await client.call_tool("stock", {"item": "tea"})
        await Played(m, model).play([])
        assert "got the same result 5 times" in received(model) and await m.signals() == []
    finally:
        await shop.stop()
