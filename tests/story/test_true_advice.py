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


async def test_a_call_larger_than_a_window_is_not_told_to_wait_for_the_next(mayday):
    m = await mayday(policy("budgets: {tenant: {month: {tokens: 5}}}"))
    said = (await Agent(m).turn()).error["message"]
    assert "the call needs up to" in said and "output limit" in said and "rolls over" not in said
    assert "has no room for a call" in (await m.signal("budget_window"))["reason"]


async def test_a_gates_pause_does_not_point_to_resume(mayday):
    agent = Agent(await mayday(policy("require_approval: [{tool: crm DELETE /orders}]")))
    await agent.crm("DELETE", "/orders")
    problem = (await agent.crm("POST", "/orders", {})).json
    assert problem["type"] == "urn:mayday:run-paused"
    assert "decided" in problem["next_step"] and "resume" not in problem["next_step"]


async def test_reads_are_not_promised_once_a_pause_has_none_left(mayday):
    m = await mayday(policy(paused="reads: 2"))
    agent = Agent(m)
    await m.pause("job")
    for _ in range(2):
        assert (await agent.crm("GET", "/orders")).status == 200
    assert "Reads still work" not in (await agent.crm("GET", "/orders")).json["next_step"]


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
