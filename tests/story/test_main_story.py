import asyncio
import json
import subprocess
import sys

import openai
import pytest

from tests.story.agent import Agent, policy, refusal
from tests.support.model import FORMATS, Turn
from tests.support.tool import Answer

UPDATE = Turn(calls=[("update_account", {"id": 42})])
INVOICE = Turn(calls=[("create_invoice", {"amount": 990})])
LOOKUP = Turn(calls=[("get_account", {"id": 42})])
PACKET = {
    *("id", "run_id", "tenant_id", "user_id", "workflow_name", "type", "trigger", "severity"),
    *("status", "goal", "blocked_step", "last_safe_state", "evidence", "blocked_calls"),
    *("recovery", "budget", "choices", "recommended_route", "safe_user_message", "count"),
    *("version", "created_at"),
}


@pytest.mark.parametrize(
    ("store_url", "stream"), [("sqlite", False), ("redis", True)], indirect=["store_url"]
)
async def test_a_stock_client_is_paused_and_resumed(mayday_on_each_store, model, stream):
    m = await mayday_on_each_store(policy(), process=True)
    messages = [{"role": "user", "content": "Upgrade account 42, then invoice it."}]
    client = openai.AsyncOpenAI(base_url=f"{m.url}/openai/v1", api_key="test")

    async def step(result):
        if stream:
            async with client.chat.completions.stream(model="gpt-4o", messages=messages) as events:
                reply = await events.get_final_completion()
        else:
            reply = await client.chat.completions.create(model="gpt-4o", messages=messages)
        message = reply.choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or []:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            return call.function.name
        return message.content

    model.says(UPDATE, UPDATE, UPDATE, INVOICE, LOOKUP, INVOICE, "Done.")
    async with client:
        for _ in range(3):
            assert await step("Error: account 42 is locked") == "update_account"
        with pytest.raises(openai.APIError, match="create_invoice was withheld"):
            await step("")
        assert await step('{"plan": "basic"}') == "get_account"

        signal = await m.signal()
        assert signal.keys() >= PACKET
        assert (signal["type"], signal["trigger"]) == ("tool_failure", "same_error")
        assert signal["goal"] == "Upgrade account 42, then invoice it."
        assert signal["last_safe_state"] is None
        assert signal["recommended_route"] == "engineering"
        assert [(c["tool"], c["arguments"]) for c in signal["blocked_calls"]] == INVOICE.calls
        assert (await m.run(signal["run_id"]))["status"] == "paused"

        await m.decide(signal, "resume")
        assert await step("invoice 1") == "create_invoice"
        assert await step("") == "Done."
    run = await m.run(signal["run_id"])
    assert (run["status"], run["reserved"]["tokens"]) == ("active", 0)
    assert (run["usage"]["tokens"], run["usage"]["tool_calls"]) == (7 * 15, 5)
    assert len(await m.signals()) == 1


async def test_a_paused_run_reads_within_its_allowance_and_writes_nothing(mayday, tool):
    m = await mayday(policy(paused="reads: 2"))
    agent = Agent(m)
    tool.always("PATCH /accounts/42", Answer(422, {"title": "Locked"}))
    assert (await agent.crm("GET", "/accounts/42")).route == "ok"
    for _ in range(3):
        got = await agent.crm("PATCH", "/accounts/42", {"plan": "pro"})
        assert (got.status, got.route) == (422, "repair")
    signal = await m.signal()
    assert got.headers["Mayday-Signal"] == signal["id"]
    assert "GET /accounts" in signal["last_safe_state"]
    assert signal["recovery"]["end_condition"] == "decision_requested"

    got = await agent.crm("POST", "/invoices", {"amount": 990})
    assert (got.status, got.problem, got.headers["x-should-retry"]) == (403, "run-paused", "false")
    assert "error=http_request_denied" in got.headers["Proxy-Status"]
    assert got.json["signal_id"] == signal["id"]
    assert got.json["error"]["code"] == "run_paused"
    assert "account" not in got.json["safe_user_message"]
    reads = [(await agent.crm("GET", f"/accounts/{n}")).status for n in range(3)]
    assert reads == [200, 200, 403]
    assert (await Agent(m, "another").crm("POST", "/notes", {})).route == "ok"
    assert "/invoices" not in [request.path for request in tool.requests]

    await m.decide(signal, "resume")
    assert (await agent.crm("POST", "/invoices", {"amount": 990})).route == "ok"
    await m.pause("job")
    assert (await agent.crm("GET", "/accounts/7")).status == 200, "each pause has its own allowance"


@pytest.mark.parametrize("format", FORMATS)
async def test_one_failing_call_a_turn_with_text_between_raises_a_signal(mayday, model, format):
    m = await mayday(policy())
    agent = Agent(m, format=format)
    for number in range(3):
        model.says(Turn(f"Let me try that again ({number}).", calls=UPDATE.calls))
        agent.answer(await agent.turn(), "Error: account 42 is locked", failed=True)
        assert await m.signals() == []
    model.says(LOOKUP)
    assert (await agent.turn()).calls == LOOKUP.calls
    assert (await m.signal())["trigger"] == "same_error"


@pytest.mark.parametrize("format", FORMATS)
async def test_the_same_history_after_a_resume_raises_nothing(mayday, model, format):
    m = await mayday(policy())
    agent = Agent(m, format=format)
    agent.failed(6)
    model.always(UPDATE)
    assert (await agent.turn()).status == 402
    await m.decide(await m.signal(), "resume")
    looping = list(agent.history)
    for _ in range(4):
        agent.history = list(looping)
        assert (await agent.turn()).calls == UPDATE.calls
    assert [signal["status"] for signal in await m.signals()] == ["resolved"]

    agent.history = looping
    agent.failed(3)
    assert (await agent.turn()).status == 402, "new failures count"


async def test_a_failure_seen_at_the_endpoint_and_in_the_history_counts_once(mayday, model, tool):
    m = await mayday(policy())
    agent = Agent(m)
    tool.always("PATCH /accounts/42", Answer(422, {"title": "Locked"}))
    model.always(UPDATE)
    for round in range(3):
        heard = await agent.turn()
        assert await m.signals() == [], round
        await agent.crm("PATCH", "/accounts/42", {})
        agent.answer(heard, "Error: 422 Locked")
    await agent.turn()
    assert [signal["count"] for signal in await m.signals()] == [1]
    assert (await agent.view())["usage"]["tool_calls"] == 3


async def test_refusals_in_the_history_count_toward_nothing(mayday, model):
    m = await mayday(policy('require_approval: [{tool: "crm POST /a", reason: R, action: block}]'))
    agent = Agent(m)
    refused = (await agent.crm("POST", "/a", {})).body.decode()
    agent.failed(8, error=refused)
    agent.failed(8, "other", error=f"Error: {json.loads(refused)['error']['message']}")
    model.says(UPDATE)
    assert refusal(await agent.turn()) is None
    assert [signal["trigger"] for signal in await m.signals()] == ["require_approval"]


async def test_a_loop_shows_through_a_sliding_window_and_ids_that_repeat(mayday, model):
    m = await mayday(policy())
    function = {"name": "update_account", "arguments": "{}"}
    said = {"role": "assistant", "tool_calls": [{"id": "call_0", "function": function}]}
    reply = {"choices": [{"index": 0, "message": said, "finish_reason": "tool_calls"}]}
    model.always(Turn(raw=json.dumps(reply).encode()))
    result = {"role": "tool", "tool_call_id": "call_0", "content": "Error: locked"}
    body = {"model": "m", "messages": [{"role": "user", "content": "Go."}, said, result]}
    path = "/r/job/openai/v1/chat/completions"
    assert [(await m.post(path, body)).status for _ in range(3)] == [200, 200, 402]


async def test_a_pause_and_an_approval_survive_kill_9(mayday_on_each_store, tool):
    m = await mayday_on_each_store(
        policy('require_approval: [{tool: "crm POST /refunds", reason: Refund}]'), process=True
    )
    agent = Agent(m)
    assert (await agent.crm("POST", "/refunds", {"amount": 10})).problem == "approval-required"
    await m.restart()
    assert (await agent.crm("POST", "/notes", {})).problem == "run-paused"
    await m.decide(await m.signal(), "approve")
    await m.restart()
    statuses = [(await agent.crm("POST", "/refunds", {"amount": 10})).route for _ in range(2)]
    assert statuses == ["ok", "decide"]
    assert [request.path for request in tool.requests] == ["/refunds"]


async def test_a_reservation_whose_process_died_is_charged(mayday_on_each_store, model):
    m = await mayday_on_each_store(policy(), process=True)
    agent = Agent(m)
    model.says(Turn("Late.", before=asyncio.Event()))
    asking = asyncio.ensure_future(agent.turn())
    await model.asked(1)
    reserved = (await agent.view())["reserved"]["tokens"]
    await m.restart()
    await asyncio.gather(asking, return_exceptions=True)
    run = await agent.view()
    assert reserved > 100
    assert (run["reserved"]["tokens"], run["usage"]["tokens"]) == (0, reserved)


def test_the_demo_tells_the_story(tmp_path):
    command = [sys.executable, "-m", "proxy", "demo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    parts = ("scripted", "->  422", "be stuck", ": 99000}", "--tell", ": 990}  ->  201")
    places = [done.stdout.index(part) for part in parts]
    assert places == sorted(places)
    assert (done.stderr, list(tmp_path.iterdir())) == ("", [])
