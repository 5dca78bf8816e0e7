"""A model call or a read whose client has left is cancelled upstream."""

import asyncio
import socket

import pytest

from tests.faults.reserved import nothing_stays_reserved
from tests.support.mayday import until
from tests.support.model import Conversation, Turn
from tests.support.raw_client import RawClient
from tests.support.tool import Answer

POLICY = """
upstreams: {up: {kind: model, url: "{url}"}, crm: {kind: http, url: "{url}"}}
defaults:
  budgets: {run: {tokens: 2500}, warn_at: 1, tenant: {day: {tokens: 1000000}}}
  paused: {on_blocked: error}
"""
PROMPT = "word " * 80  # 100 tokens, and 4 for its message
ASK = {"model": "m", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 1000}
CHAT = "/v1/chat/completions"
HALF = b"HTTP/1.1 %d OK\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{"


@pytest.fixture
def silent(mayday, raw_upstream):
    """A Mayday whose model says only `start`, and the calls that began and were cancelled there."""

    async def serving(start=b""):
        began, cancelled = [], []

        async def serve(head, reader, writer):
            writer.write(start)
            began.append(head)
            await reader.read()
            cancelled.append(head)

        return await mayday(POLICY, url=await raw_upstream(serve)), began, cancelled

    return serving


async def tokens_of(m):
    await nothing_stays_reserved(m.store_url)
    return (await m.run("job"))["usage"]["tokens"]


@pytest.mark.parametrize(
    ("path", "document", "start", "tokens"),
    [
        (CHAT, ASK, b"", 1104),
        (CHAT, ASK, HALF % 200, 1104),
        (CHAT, ASK, HALF % 500, 0),
        (CHAT, ASK | {"stream": True}, b"", 104),
        ("/v1/embeddings", {"model": "m", "input": PROMPT}, b"", 100),
        ("/v1/moderations", {"model": "m", "input": PROMPT}, b"", 0),
    ],
    ids=["unstreamed", "half a reply", "half an error", "stream", "embeddings", "free"],
)
async def test_what_is_charged(silent, path, document, start, tokens):
    m, began, cancelled = await silent(start)
    with RawClient(m, f"/r/job/up{path}", document):
        await until(lambda: began)
        await m.get("/healthz")  # by which time Mayday has the start
    await until(lambda: cancelled)
    assert await tokens_of(m) == pytest.approx(tokens, rel=0.1)


async def test_a_client_that_closes_its_sending_side_has_left(silent):
    m, began, cancelled = await silent()
    with RawClient(m, f"/r/job/up{CHAT}", ASK) as client:
        await until(lambda: began)
        client.socket.shutdown(socket.SHUT_WR)
        await until(lambda: cancelled)
        assert await client.read_all() == b""


async def test_an_agent_that_keeps_leaving_runs_out_of_budget(silent):
    m, began, _ = await silent()
    for calls in (1, 2):
        with RawClient(m, f"/r/job/up{CHAT}", ASK):
            await until(lambda: len(began) == calls)  # noqa: B023
        assert await tokens_of(m) == 1104 * calls
    assert (await m.post(f"/r/job/up{CHAT}", ASK)).problem == "budget-exhausted"


async def test_a_reply_that_goes_into_a_conversation_is_waited_for(mayday, model):
    m = await mayday()
    talk, done = Conversation("responses", held_by="conversation"), asyncio.Event()
    model.says(Turn(calls=[("refund", {})], before=done))
    with RawClient(m, f"/r/job/openai{talk.path}", talk.body):
        await model.asked()
    await m.get("/healthz")
    done.set()
    assert await tokens_of(m) == 15
    items = await m.get(f"/openai/v1/conversations/{talk.body['conversation']}/items")
    assert items.problem == "unjudged"


@pytest.mark.parametrize("start", [b"", HALF % 200], ids=["no answer", "half an answer"])
async def test_a_read_is_cancelled_and_is_no_failure_of_its_tool(silent, start):
    m, began, cancelled = await silent(start)
    for reads in range(1, 5):
        with RawClient(m, "/r/job/crm/orders"):
            await until(lambda: len(began) == reads)  # noqa: B023
        await until(lambda: len(cancelled) == reads)  # noqa: B023
    assert await m.signals() == []
    assert (await m.run("job"))["usage"]["tool_calls"] == 4


async def test_a_read_that_was_given_up_does_not_let_an_unknown_write_be_repeated(mayday, tool):
    m, done = await mayday(), asyncio.Event()
    tool.answers("POST /orders", Answer(drop="after"))
    tool.answers("GET /orders", Answer(before=done))
    await m.post("/r/job/crm/orders", {"item": 7})
    with RawClient(m, "/r/job/crm/orders"):
        await tool.asked(2)
    await m.get("/healthz")  # by which time Mayday has seen the client leave
    done.set()
    await m.get("/r/job/crm/customers")  # and the tool has answered
    assert (await m.post("/r/job/crm/orders", {"item": 7})).route == "inspect"
    assert len(tool.ledger) == 1
