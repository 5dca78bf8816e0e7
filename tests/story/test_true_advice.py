"""A refusal names its real cause, and a next step that can work."""

from tests.story.agent import Agent, policy
from tests.support.model import Conversation, Turn


async def test_a_write_after_all_the_time_is_used_is_over_budget(mayday):
    m = await mayday(policy("budgets: {run: {seconds: 100}}"))
    agent, later = Agent(m), m.guard.clock() + 150
    await agent.crm("GET", "/orders")
    m.guard.clock = lambda: later
    assert (await agent.crm("POST", "/orders", {})).json["type"] == "urn:mayday:budget-exhausted"
    signal = await m.signal("budget_exhausted")
    assert [call["tool"] for call in signal["blocked_calls"]] == ["crm POST /orders"]
    await m.decide(signal, "resume", budget={"seconds": 900})
    assert (await agent.crm("POST", "/orders", {})).status == 200


async def test_a_wrong_signal_type_gets_one_list_of_the_right_ones(mayday):
    m, body = await mayday(), {"type": "stuck", "reason": "Help."}
    detail = (await m.request("POST", "/r/job/mayday/v1/signals", json=body)).json["detail"]
    assert detail.count("should be") == 1 and "tool_failure" in detail and "confusion" in detail


async def test_a_reply_past_a_limit_is_not_worth_waiting_for(mayday, model):
    m = await mayday("limits: {withheld_bytes: 2000}")
    model.says(Turn("long " * 1000))
    got = await m.post("/r/job/openai/v1/chat/completions", Conversation("chat", False).body)
    assert (got.problem, got.route) == ("upstream-failed", "decide")
    assert got.json["next_step"].startswith("Do not retry.")
