"""What Mayday doesn't stop crosses unchanged, and is counted."""

import asyncio
import gzip
import json
import time

import pytest
from openai import AsyncOpenAI

from tests.formats.agents import LOOKUP, REFUND, REFUNDS, Agent, policy, withheld
from tests.support.bedrock import BEDROCK, frame
from tests.support.conversation import events_of, readable
from tests.support.mayday import until
from tests.support.model import Turn
from tests.support.model_replies import event, framed, typed_event, write

try:
    from compression import zstd
except ImportError:
    from backports import zstd

ASKS_USAGE = {"stream_options": {"include_usage": True}}


async def read_until(response, words):
    raw = b""
    while words not in readable(raw):
        raw += (await response.content.readchunk())[0]
        assert not response.content.at_eof()
    return raw


async def test_usage_is_the_providers_own_final_figure(mayday, model, format, stream):
    agent = Agent(await mayday(), format, stream)
    model.says(Turn("Looking.", [LOOKUP], usage=(25, 15), cached=20))
    assert (await agent.turn()).calls == [LOOKUP]
    usage = await agent.usage()
    assert (usage["tokens"], usage["tool_calls"]) == (40, 1)
    assert usage["usd"] > 0


async def test_a_reply_without_usage_is_counted(mayday, model, format, stream):
    agent = Agent(await mayday(), format, stream)
    model.says(Turn("four" * 200, usage=None))
    await agent.turn()
    assert 200 <= (await agent.usage())["tokens"] < 220


async def test_a_client_that_did_not_ask_for_usage_gets_no_chunk_without_choices(mayday, model):
    agent = Agent(await mayday(), "chat")
    model.says(Turn("Hello there.", usage=(25, 15)))
    async with AsyncOpenAI(base_url=f"{agent.url}/v1", api_key="test") as client:
        chunks = await client.chat.completions.create(**{**agent.body, "stream": True})
        text = "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])
    assert (text, (await agent.usage())["tokens"]) == ("Hello there.", 40)


async def test_rules_read_arguments_in_fragments_and_none_at_all(mayday, model, format, stream):
    m = await mayday("""
        defaults:
          require_approval: [{tool: "*", when: {amount: {gt: 100}}, reason: Large}]
          paused: {on_blocked: error}
    """)
    small = [("get_time", ""), ("pay", {"amount": 100})]
    model.says(Turn(calls=small, fragment=1), Turn(calls=[("pay", {"amount": 101})], fragment=1))
    assert (await Agent(m, format, stream).turn()).calls == [("get_time", {}), small[1]]
    assert (await Agent(m, format, stream).turn()).error
    [call] = (await m.signal())["blocked_calls"]
    assert (call["tool"], call["arguments"]) == ("pay", {"amount": 101})


async def test_thinking_and_unknown_events_come_out_as_they_went_in(mayday, model, format, stream):
    agent = Agent(await mayday(), format, stream, **(ASKS_USAGE if format == "chat" else {}))
    reply = write(format, Turn("Yes.", [LOOKUP], thinking="Hmm."), agent.body | {"model": "m"})
    novelty = (
        typed_event("brand_new", shape=[1.0, 2**70]) if format != "gemini" else event({"x": 1})
    )
    novelty = frame("brandNew", {"x": 1}) if format in BEDROCK else novelty
    events = [*reply.opening, novelty, *reply.closing[:1], novelty, *reply.closing[1:]]
    whole = json.dumps({"brand_new": 2**70, **reply.document}, indent=3).encode()
    model.says(Turn(raw=events if stream else whole, headers={"x-request-id": "req-1"}))
    heard = await agent.turn()
    assert heard.raw == model.requests[0].sent
    assert (heard.calls, heard.headers["x-request-id"]) == ([LOOKUP], "req-1")


async def test_the_upstream_gets_the_same_bytes(mayday, model, format, stream):
    agent = Agent(await mayday(), format, stream, **(ASKS_USAGE if format == "chat" else {}))
    agent.history[0]["cache_control"] = {"type": "ephemeral"}
    agent.user("Half a pair: \ud83d")
    body = json.dumps({"seed": 2**70, **dict(reversed(agent.body.items()))}, indent=3).encode()
    headers = {"anthropic-beta": "unheard-of-2099", "Mayday-User": "ann"}
    model.says("Yes.")
    async with agent.m.http.post(agent.url + agent.path, data=body, headers=headers) as response:
        assert agent.read(await response.read()).text == "Yes."
    [received] = model.requests
    assert (received.body, received.headers["anthropic-beta"]) == (body, "unheard-of-2099")
    assert "Mayday-User" not in received.headers


async def test_a_zstd_request_is_forwarded_counted_and_judged(mayday, model, format, stream):
    agent = Agent(await mayday(policy(on_blocked="error")), format, stream)
    body, headers = zstd.compress(json.dumps(agent.body).encode()), {"Content-Encoding": "zstd"}
    model.says(REFUNDS)
    async with agent.m.http.post(agent.url + agent.path, data=body, headers=headers) as response:
        heard = agent.read(await response.read())
    assert heard.error and withheld(heard, REFUND)
    assert model.requests[0].document.items() >= agent.body.items()
    assert (await agent.usage())["tokens"] == 15


async def test_a_compressed_reply_is_judged(mayday, model, format, stream):
    agent = Agent(await mayday(policy(on_blocked="error")), format, stream)
    for call in (LOOKUP, REFUND):
        reply = write(format, Turn("Yes.", [call]), {"model": "m"})
        body = reply.stream if stream else json.dumps(reply.document).encode()
        model.says(Turn(raw=gzip.compress(body), headers={"Content-Encoding": "gzip"}))
    assert (await agent.turn()).calls == [LOOKUP]
    refused = await Agent(agent.m, format, stream).turn()
    assert refused.error and withheld(refused, REFUND)


async def test_text_streams_before_the_reply_has_ended(mayday, model, format):
    agent, rest = Agent(await mayday(), format, True), asyncio.Event()
    model.says(Turn("Looking.", [LOOKUP], middle=rest))
    async with agent.open() as response, asyncio.timeout(60):
        start = await read_until(response, b"Looking.")
        rest.set()
        assert agent.read(start + await response.read()).calls == [LOOKUP]


async def test_keep_alives_flow_while_arguments_drip_in(mayday, model, format):
    agent = Agent(await mayday(policy()), format, True)
    endless = Turn("Yes.", [("save_note", {"text": "A-17"})] * 2000, fragment=50, pace=0.02)
    model.says(endless)
    beat = {"chat": b": keep", "responses": b"in_progress\n", "messages": b"ping\n"}
    beat |= dict.fromkeys(BEDROCK, b"keepAlive")
    async with agent.open() as response, asyncio.timeout(60):
        await read_until(response, b"Yes.")
        await until(lambda: b"save_note" in readable(model.requests[0].sent))
        for _ in range(6):
            assert b"save_note" not in await read_until(response, beat.get(format, b"\n"))
    assert readable(model.requests[0].sent).count(b"save_note") < 2000


@pytest.mark.parametrize("ending", ["breaks", "just stops"])
async def test_a_reply_that_is_cut_short_is_an_error(mayday, model, format, stream, ending):
    agent = Agent(await mayday(), format, stream)
    reply = write(format, Turn("Yes.", [LOOKUP, LOOKUP]), {"model": "m"})
    part = reply.opening + reply.closing[:1] if stream else json.dumps(reply.document).encode()[:-9]
    model.says(Turn("Yes.", [LOOKUP], drop=True) if ending == "breaks" else Turn(raw=part))
    heard = await agent.turn()
    assert heard.error and withheld(heard, LOOKUP)
    run = await agent.m.run("job")
    assert run["usage"]["tokens"] > 0 and run["reserved"]["tokens"] == 0


async def test_a_providers_error_passes_and_is_free(mayday, model, format, stream):
    agent = Agent(await mayday(), format, stream)
    model.says(Turn("Slow down.", status=429, headers={"Retry-After": "7"}))
    heard = await agent.turn()
    assert (heard.status, heard.error["message"]) == (429, "Slow down.")
    assert (heard.headers["Retry-After"], heard.headers["Mayday-Route"]) == ("7", "wait")
    assert (await agent.usage())["tokens"] == 0


async def test_a_repeat_waits_as_long_as_the_provider_asked(mayday, model, format, stream):
    m = await mayday()
    agent, changed = Agent(m, format, stream), Agent(m, format, stream, temperature=0)
    other_key = Agent(m, format, stream, headers={"Authorization": "Bearer another"})
    model.says(Turn("Slow down.", status=429, headers={"Retry-After": "600"}))
    model.always("Fine.")
    await agent.turn()
    assert [(await other.turn()).text for other in (changed, other_key)] == ["Fine."] * 2
    assert (await m.post(f"/r/job/{agent.upstream}/eu{agent.path}", agent.body)).status == 200
    heard = await agent.turn()
    assert (heard.status, heard.error["type"]) == (429, "too_early") and len(model.requests) == 4
    assert 500 < int(heard.headers["Retry-After"]) <= 600
    m.guard.clock = lambda: time.time() + 601
    assert (await agent.turn()).text == "Fine."


async def test_an_error_inside_a_200_gets_a_route_and_is_no_success(mayday, model, format, stream):
    agent = Agent(await mayday(), format, stream)
    error = {
        "messages": {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
        "gemini": {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Busy"}},
    }.get(format, {"type": "error", "error": {"code": "rate_limit_exceeded", "message": "Busy"}})
    streamed = event(error)
    if format in BEDROCK:
        error = {**error, "__type": "ThrottlingException", "message": "Busy"}
        streamed = frame("throttlingException", {"message": "Busy"}, "exception")
    model.says(Turn(status=503), Turn(raw=streamed if stream else json.dumps(error).encode()))
    await agent.turn()
    heard = await agent.turn()
    assert (heard.status, heard.headers["Mayday-Route"]) == (200, "wait") and b"Busy" in heard.raw
    records = (await agent.m.run("job"))["recoveries"]
    assert [(one["route"], one["end_condition"]) for one in records] == [("wait", "open")] * 2


async def test_half_a_surrogate_pair_anywhere_is_no_crash(mayday, model, format, stream):
    agent = Agent(await mayday(policy(on_blocked="message")), format, stream, run=None)
    agent.did("get_\ud83d", {"q": "\ud83d"}, "Error: \ud83d", failed=True, text="\ud83d")
    reply = write(format, Turn("@", [("refund_@", {"@": "@"})], fragment=99), {"model": "m@"})
    body = reply.stream if stream else json.dumps(reply.document).encode()
    body = body.replace(b'"resp_', b'"resp_@').replace(b'"call_', b'"@call_', 1)
    body = body.replace(b"@", rb"\ud83d")
    if stream and format in BEDROCK:  # whose lengths and checksums must hold
        events = json.loads(json.dumps(events_of(reply.stream)).replace("@", r"\ud83d"))
        body = [framed(format, each) for each in events]
    model.says(Turn(raw=body))
    heard = await agent.turn()
    assert (heard.status, heard.finished, heard.calls) == (200, True, [])
    assert (await agent.m.signal())["blocked_calls"]


@pytest.mark.parametrize("label", ["application/json", "text/plain"])
async def test_a_mislabelled_answer_to_a_stream_is_judged(mayday, model, format, stream, label):
    m = await mayday(policy(on_blocked="error"))
    for call, passes in ((LOOKUP, True), (("refund_order", {"order": "A-17"}), False)):
        reply = write(format, Turn(calls=[call]), {"model": "m"})
        sent = reply.stream if stream else json.dumps(reply.document).encode()
        model.says(Turn(raw=sent, headers={"Content-Type": label}))
        async with Agent(m, format, True).open() as response:
            got = await response.read()
        assert (b"A-17" in readable(got) or got == sent, b"approval" in got) == (passes, not passes)
