"""What counts toward `limits.buffered_bytes`, and what happens when it is full."""

import asyncio
import gzip
import json
import tracemalloc
from contextlib import ExitStack

import pytest

from proxy.guard.records import RecordCache
from proxy.server import listener, memory_budget
from tests.mcp.scripted import STREAM, call, event, result
from tests.steering.scenes import WORDS, amounts, held, policy, refund
from tests.story.agent import Agent
from tests.support.conversation import ALL_FORMATS
from tests.support.mayday import until
from tests.support.model import Conversation, Turn
from tests.support.raw_client import RawClient
from tests.support.tool import Answer

POLICY = """
upstreams:
  openai: {kind: model, url: "{model}"}
  crm: {kind: http, url: "{tool}"}
  desk: {kind: mcp, url: "{tool}"}
defaults: {triggers: {repetition: {action: ignore}}}
limits: {buffered_bytes: {limit}}
"""
CHAT = "/openai/v1/chat/completions"
TEXT = "x" * 6_000_000  # more than the kernel takes for a client
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture
def budget(monkeypatch):
    budget = memory_budget.MemoryBudget()
    monkeypatch.setattr(listener, "MemoryBudget", lambda: budget)
    return budget


def lengthen(talk, turns=100):
    for number in range(turns):
        if number % 30 == 29:
            talk.user(f"And now part {number}.")
        talk.did("read_file", {"path": f"{number}.py"}, f"{talk.history[0]} {number} " * 60)
    return talk


async def test_a_waiting_history_counts_once_and_a_full_budget_lets_small_calls_in(
    mayday, model, budget
):
    talks = [lengthen(Conversation("chat", prompt=f"Task {n}."), 200) for n in range(8)]
    size = len(json.dumps(talks[0].body))
    m = await mayday(POLICY, limit=4 * size)
    done, sent = asyncio.Event(), []
    model.always(lambda got: Turn("Fine.", before=done if len(got.body) > 1000 else None))
    for talk in talks:
        sent.append(asyncio.create_task(m.post(CHAT, talk.body)))
        await until(lambda: len(model.requests) + sum(one.done() for one in sent) == len(sent))
    assert (await m.post(CHAT, Conversation("chat").body)).status == 200
    done.set()
    assert [got.problem for got in await asyncio.gather(*sent)] == [None] * 6 + ["too-early"] * 2
    assert budget.taken == 0


async def test_small_requests_have_a_limit_too(mayday, tool, monkeypatch):
    monkeypatch.setattr(memory_budget, "SPARE_PLACES", 2)
    m = await mayday(POLICY, limit=1)
    for _ in range(2):
        done, asked = asyncio.Event(), len(tool.requests)
        tool.always("*", Answer(after=done))
        first = asyncio.gather(m.get("/crm/a"), m.get("/crm/b"))
        await tool.asked(asked + 2)
        assert (await m.get("/crm/c")).problem == "too-early"
        done.set()
        assert [got.status for got in await first] == [200, 200]


@pytest.mark.parametrize(
    "kind", ["model", "gzip", "stream", "embeddings", "http", "mcp", "mcp stream", "mcp write"]
)
async def test_a_large_reply_waits_until_an_unread_one_has_gone(mayday, tool, budget, kind):
    m = await mayday(POLICY.replace("{model}", "{tool}"), limit=200_000)
    said = {"role": "assistant", "content": TEXT}
    whole = json.dumps({"choices": [{"message": said, "finish_reason": "stop"}]}).encode()
    last = json.dumps({"choices": [{"delta": said, "finish_reason": "stop"}]})
    packed = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    ask = Conversation("chat", kind == "stream").body
    path, document, answer = {
        "model": (CHAT, ask, Answer(body=whole)),
        "gzip": (CHAT, ask, Answer(body=gzip.compress(whole, 1), headers=packed)),
        "stream": (CHAT, ask, Answer(body=f"data: {last}\n\ndata: [DONE]\n\n", headers=STREAM)),
        "embeddings": ("/openai/v1/embeddings", {"input": "a"}, Answer(body={"data": TEXT})),
        "http": ("/crm/export", None, Answer(body=TEXT)),
        "mcp": ("/desk", call("get_rows"), Answer(body=result(text=TEXT))),
        "mcp stream": ("/desk", call("get_rows"), Answer(200, event(result(text=TEXT)), STREAM)),
        "mcp write": ("/desk", call(), Answer(body=result(text=TEXT))),
    }[kind]
    tool.always("*", answer)
    tool.always("POST /unread", Answer(body=result(text=TEXT)))
    tool.always("POST /orders", Answer(body=TEXT[:900_000]))
    with RawClient(m, "/r/first/desk/unread", call("get_export")) as unread:
        await until(lambda: unread.is_answered)
        with RawClient(m, f"/r/leaves{path}", document):
            await until(lambda: budget.waiting)
        if kind == "mcp write":  # its answer is waited for, though nobody is there to take it
            document = call(arguments={"to": "another"})
        else:
            await until(lambda: not budget.waiting)
        method = "POST" if document else "GET"
        second = asyncio.create_task(m.request(method, f"/r/second{path}", json=document))
        await until(lambda: len(budget.waiting) == 1 + (kind == "mcp write"))
        assert len((await m.post("/r/third/crm/orders", {})).body) == 900_000
        assert not second.done()
    assert TEXT.encode() in (await second).body
    await until(lambda: budget.taken == 0)


async def test_a_hold_ends_rather_than_keep_other_replies_waiting(mayday, model, tool):
    m = await mayday(policy(paused="keep_alive_seconds: 0.05") + "\nlimits: {buffered_bytes: 1000}")
    model.says(refund(6000, text=" ".join(map(str, range(40_000)))))
    tool.always("*", Answer(body=TEXT))
    turn, _ = await held(m, Agent(m))
    assert (await asyncio.wait_for(m.get("/crm/export"), 30)).body == TEXT.encode()
    assert "its memory is needed" in (await turn).error["message"]


async def test_a_body_that_is_through_is_not_kept(mayday, raw_upstream):
    """Neither a metered request that has been sent, nor a reply on a connection that idles."""
    reply = json.dumps({"data": TEXT}).encode()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    arrived, done = asyncio.Event(), asyncio.Event()

    async def serve(_, reader, writer):
        while not (await reader.read(65_536)).endswith(b"}"):
            pass
        arrived.set()
        await done.wait()
        writer.write(head % len(reply) + reply)

    m = await mayday(POLICY.replace("{model}", await raw_upstream(serve)), limit=10**8)

    def nothing_is_kept():
        return all(one.size < len(TEXT) for one in tracemalloc.take_snapshot().traces)

    with ExitStack() as stack:
        stack.callback(tracemalloc.stop)
        tracemalloc.start()
        client = await asyncio.to_thread(RawClient, m, "/openai/v1/moderations", {"input": TEXT})
        stack.enter_context(client)
        await arrived.wait()
        await until(nothing_is_kept, 5)
        done.set()
        while not (await asyncio.get_running_loop().sock_recv(client.socket, 65_536)).endswith(
            b"}"
        ):
            pass
        await until(nothing_is_kept, 5)


@pytest.mark.parametrize("format", ALL_FORMATS)
async def test_a_long_history_is_whole_again_for_a_kept_reply_and_a_correction(
    mayday, model, format
):
    m = await mayday(policy())
    system = [{"text": "Be brief."}] if format == "converse" else "Be brief."
    agent = lengthen(Agent(m, None, format, system=system, instructions="Be brief."))
    model.says(refund(6000), refund(4000), "Done.")
    first, signal = await held(m, agent)
    second = asyncio.create_task(agent.turn())
    assert "takes the place of this one" in (await asyncio.wait_for(first, 30)).error["message"]
    assert len(model.requests) == 1
    await m.decide(signal, "reject", tell=WORDS)
    heard = await second
    assert amounts(heard) == [4000]
    assert model.requests[1].transcript.places(WORDS)
    agent.answer(heard)
    assert (await agent.turn()).headers["Mayday-Run"] == signal["run_id"]


@pytest.mark.parametrize(("path", "document"), [("/crm/feed", None), ("/desk", PING)])
async def test_a_feed_stops_counting_once_its_start_has_gone(
    mayday, model, raw_upstream, budget, path, document
):
    """Or one that never ends could keep every large reply waiting."""
    start = b"x" * 1_200_000

    async def serve(_, reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + start)
        await reader.read()

    m = await mayday(POLICY.replace("{tool}", await raw_upstream(serve)), limit=200_000)
    model.says(TEXT)
    with RawClient(m, path, document) as feed:
        received = 0
        while received < len(start):
            received += len(await asyncio.get_running_loop().sock_recv(feed.socket, 1 << 20))
        got = await asyncio.wait_for(m.post(CHAT, Conversation("chat").body), 30)
        assert TEXT.encode() in got.body
        await until(lambda: budget.replies == 0)


async def test_long_histories_do_not_wait_for_a_silent_store_in_turns(mayday, model, monkeypatch):
    m = await mayday(POLICY, limit=10**8)
    model.always("Fine.")
    read, answers, waiting = RecordCache.read, asyncio.Event(), []

    async def silent(self, keys):
        if "/link/" in keys[0]:
            waiting.append(keys)
            await answers.wait()
        return await read(self, keys)

    monkeypatch.setattr(RecordCache, "read", silent)
    talks = [lengthen(Conversation("chat", prompt=f"Task {n}."), 200) for n in range(6)]
    sent = asyncio.gather(*(m.post(CHAT, talk.body) for talk in talks))
    try:
        await until(lambda: len(waiting) == len(talks))
    finally:
        answers.set()
    assert [got.status for got in await sent] == [200] * len(talks)
