"""Other ways for a call to reach an agent, or to run without reaching it."""

import json

import aiohttp
import pytest

from tests.formats.agents import LOOKUP, REFUND, REFUNDS, Agent, policy, withheld
from tests.support.bedrock import BEDROCK, CONTENT_TYPE
from tests.support.model import Turn
from tests.support.model_replies import write

ERRORS = policy(on_blocked="error")
ALLOWING = """
upstreams:
  openai: {kind: model, url: "{model}", allow_unjudged: [/v1/batches, /v1/chat/completions]}
"""


async def fetch(agent, response_id, run="job", query=""):
    prefix = f"/r/{run}" if run else ""
    got = await agent.m.get(f"{prefix}/openai/v1/responses/{response_id}{query}")
    return agent.read(got.body)


async def test_websocket_gets_426(mayday, model):
    m = await mayday()
    with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
        await m.http.ws_connect(f"{m.url}/openai/v1/responses")
    assert (refused.value.status, model.requests) == (426, [])


async def test_a_background_reply_is_judged_and_charged_when_fetched(mayday, model, stream):
    agent = Agent(await mayday(ERRORS), "responses", background=True)
    model.says(REFUNDS)
    queued, query = await agent.turn(), "?stream=true" if stream else ""
    assert queued.json["status"] == "queued"
    refused = await fetch(agent, queued.id, query=query)
    assert refused.error and withheld(refused, REFUND)
    await agent.m.decide(await agent.m.signal(), "approve")
    for _ in range(2):
        assert (await fetch(agent, queued.id, query=query)).calls == [REFUND]
    run = await agent.m.run("job")
    assert (run["usage"]["tokens"], run["usage"]["tool_calls"]) == (15, 1)
    assert run["reserved"]["tokens"] == 0


async def test_fetching_a_failed_background_reply_is_no_failure(mayday, model):
    m = await mayday(ERRORS)
    model.says("Hello.")
    queued = await Agent(m, "responses", background=True).turn()
    failed = write("responses", Turn("Hello."), {"model": "m"})
    error = {"code": "server_error", "message": "The model broke down."}
    failed.document.update(id=queued.id, status="failed", error=error, output=[])
    model.stores(queued.id, failed)
    for _ in range(6):
        got = await m.get(f"/r/job/openai/v1/responses/{queued.id}")
        assert (got.status, got.route, got.json) == (200, "ok", failed.document)
    run = await m.run("job")
    assert (run["status"], run["recoveries"], run["reserved"]["tokens"]) == ("active", [], 0)


@pytest.mark.parametrize("run", ["job", "another", None])
@pytest.mark.parametrize("query", ["", "?stream=true", "?stream=true&starting_after=11"])
async def test_a_withheld_reply_cannot_be_fetched(mayday, model, run, query):
    agent = Agent(await mayday(ERRORS), "responses", True)
    model.says(REFUNDS)
    response_id = (await agent.turn()).id
    await agent.m.decide(await agent.m.signal(), "reject")
    heard = await fetch(agent, response_id, run, query)
    assert withheld(heard, REFUND) and "rejected" in heard.error["message"]


async def test_a_stored_chat_completion_is_judged(mayday, model):
    m = await mayday(ERRORS)
    model.stores("chatcmpl-1", write("chat", REFUNDS, {"model": "m"}))
    got = await m.get("/r/job/openai/v1/chat/completions/chatcmpl-1")
    assert got.problem == "approval-required"


@pytest.mark.parametrize(
    ("format", "writes", "reads"),
    [
        ("responses", {"type": "mcp", "server_label": "crm"}, {"type": "web_search"}),
        ("messages", {"type": "code_execution_20250825"}, {"type": "web_search_20250305"}),
        ("gemini", {"codeExecution": {}}, {"googleSearch": {}}),
    ],
)
async def test_a_paused_run_cannot_have_the_provider_write(mayday, model, format, writes, reads):
    m = await mayday(ERRORS)
    model.always(Turn(calls=[LOOKUP]))
    assert (await Agent(m, format, tools=[writes]).turn()).calls
    await m.pause("job")
    refused = await Agent(m, format, tools=[reads, writes]).turn()
    assert "the provider itself would run" in refused.error["message"]
    assert len(model.requests) == 1
    assert (await Agent(m, format, tools=[reads]).turn()).calls


async def test_a_thread_keeps_its_tools_without_naming_them_again(mayday, model):
    m = await mayday(ERRORS)
    model.always("Hello.")
    extra = {"thread": {"type": "create"}, "tools": [{"type": "code_execution_20250825"}]}
    for _ in range(2):
        heard = await Agent(m, "messages", **extra).turn()
        extra = {"thread": {"type": "continue", "previous_message_id": heard.id}}
    await m.pause("job")
    refused = await Agent(m, "messages", run=None, **extra).turn()
    assert "the provider itself would run code_execution" in refused.error["message"]


async def test_a_new_kind_of_call_is_a_write(mayday, model):
    agent = Agent(await mayday(ERRORS), "responses")
    novel = {"id": "resp_1", "output": [{"type": "read_minds_call", "call_id": "c1"}]}
    model.always(Turn(raw=json.dumps(novel).encode()))
    assert (await agent.turn()).json == novel
    await agent.m.pause("job")
    assert (await agent.turn()).error["code"] == "run_paused"


@pytest.mark.parametrize(
    "line",
    [
        "POST /openai/v1/batches",
        "GET /openai/v1/files/file-1/content",
        "POST /openai/v1/realtime/calls",
        "POST /openai/v1/completions",
        "POST /openai/v2/brand/new",
        "POST /anthropic/v1/messages/batches",
        "POST /anthropic/model/amazon.nova-pro-v1:0/invoke",
    ],
)
async def test_generation_that_cannot_be_read_is_refused(mayday, model, line):
    got = await (await mayday()).request(*line.split(), json={})
    assert (got.status, got.problem, model.requests) == (402, "unjudged", [])
    assert f"upstreams.{line.split('/')[1]}.allow_unjudged" in got.json["detail"]


@pytest.mark.parametrize("override", ["HEAD", "OPTIONS"])
async def test_a_method_override_does_not_make_generation_harmless(mayday, model, override):
    m = await mayday(ERRORS)
    model.says(REFUNDS)
    heard = await Agent(m, "chat", headers={"X-HTTP-Method-Override": override}).turn()
    assert heard.error and withheld(heard, REFUND)


async def test_a_reply_that_cannot_be_read_is_refused(mayday, model, format, stream):
    model.says(Turn(raw=b"data: <call>A-17</call>\n\n"))
    heard = await Agent(await mayday(), format, stream).turn()
    assert "allow_unjudged" in heard.error["message"] and b"A-17" not in heard.raw


async def test_the_policy_can_allow_either_by_name(mayday, model, stream):
    m, odd = await mayday(ALLOWING), b"data: <call>A-17</call>\n\n"
    await m.post("/openai/v1/batches", {})
    assert [received.path for received in model.requests] == ["/v1/batches"]
    model.says(Turn(raw=odd))
    assert (await Agent(m, "chat", stream).turn()).raw == odd


async def test_a_reply_in_the_other_shape_is_judged_too(mayday, model, format, stream):
    reply = write(format, REFUNDS, {"model": "m"})
    body = json.dumps(reply.document).encode() if stream else reply.stream
    streamed = CONTENT_TYPE if format in BEDROCK else "text/event-stream"
    kind = "application/json" if stream else streamed
    model.says(Turn(raw=body, headers={"Content-Type": kind}))
    heard = await Agent(await mayday(ERRORS), format, stream).turn()
    assert withheld(heard, REFUND) and "approval" in heard.error["message"]


async def test_geminis_stream_as_one_array_is_judged(mayday, model):
    agent = Agent(await mayday(ERRORS), "gemini", True)
    model.says(Turn("Yes.", [LOOKUP]), REFUNDS)
    path = f"/r/job/gemini{agent.path.removesuffix('?alt=sse')}"
    assert (await agent.m.post(path, agent.body)).body == model.requests[0].sent
    assert (await agent.m.post(path, agent.body)).problem == "approval-required"


async def test_what_cannot_yield_a_call_passes_in_a_pause(mayday, model):
    m = await mayday(ERRORS)
    embedding = {"model": "text-embedding-3-small", "input": "Hello"}
    assert (await m.post("/r/job/openai/v1/embeddings", embedding)).status == 200
    await m.pause("job")
    assert (await m.get("/r/job/openai/v1/models")).json["object"] == "list"
    counted = await m.post("/r/job/anthropic/v1/messages/count_tokens", {})
    assert counted.json == {"input_tokens": 8}
    assert (await m.run("job"))["usage"]["tokens"] == 8


async def test_a_write_at_the_end_of_a_long_batch_of_sql_is_withheld(mayday, model):
    m = await mayday(ERRORS)
    await m.pause("job")
    reads = ["SELECT 1"] * 30
    for batch, passes in ((reads, True), ([*reads, "DELETE FROM orders"], False)):
        model.says(Turn(calls=[("db_query", {"batch": batch})]))
        assert bool((await Agent(m, "chat").turn()).calls) == passes
