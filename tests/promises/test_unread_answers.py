"""Promise 2: an answer that TCP shows was not read is kept for the repeat. One that was, is not."""

import asyncio
import json
import socket
import sys

import pytest
from aiohttp import web
from yarl import URL

from tests.mcp.scripted import STREAM, call, event, messages, result
from tests.support.tool import Answer

POLICY = """
upstreams:
  crm: {kind: http, url: "{tool}"}
  shop: {kind: mcp, url: "{tool}"}
"""
KINDS = {
    "http": ("/crm/orders", {"item": 7}, Answer(201, {"text": "done"})),
    "mcp": ("/shop", call(), Answer(body=result())),
    "mcp batch": ("/shop", [call()], Answer(body=[result()])),
    "mcp stream": ("/shop", call(), Answer(body=event(result()), headers=STREAM)),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
each_connection = pytest.mark.parametrize("connection", ["keep-alive", "close"])
each_loop = pytest.mark.parametrize("process", [False, True], ids=["in process", "served"])


class Client:
    """One connection, from which nothing is read until the test says so."""

    def __init__(self, m, buffer=None):
        self.socket = socket.socket()
        if buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)
        self.socket.connect(("127.0.0.1", URL(m.url).port))
        self.socket.settimeout(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def post(self, path, document, connection="keep-alive"):
        body = json.dumps(document)
        self.socket.sendall(
            f"POST /r/job{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: {connection}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )

    async def arrived(self, text=b"done"):
        """Wait until the text is there to be read. Gives all that is."""
        async with asyncio.timeout(30):
            while True:
                seen = await asyncio.to_thread(self.socket.recv, 1 << 20, socket.MSG_PEEK)
                if text in seen:
                    return seen

    async def read(self, text=b"done"):
        return self.socket.recv(len(await self.arrived(text)))


@pytest.fixture
def prepared(mayday, tool):
    async def prepare(kind, **options):
        path, document, answer = KINDS[kind]
        tool.always("*", answer)
        return await mayday(POLICY, **options), path, document

    return prepare


@each_kind
@each_connection
@each_loop
async def test_a_repeat_gets_the_answer_that_was_left_unread(
    prepared, tool, kind, connection, process
):
    m, path, document = await prepared(kind, process=process)
    with Client(m) as client:
        client.post(path, document, connection)
        await client.arrived()
    again = await m.post(f"/r/job{path}", document)
    assert b"done" in again.body and again.headers["Mayday-Replayed"] == "true"
    assert len(tool.ledger) == 1
    await m.post(f"/r/job{path}", document)
    assert len(tool.ledger) == 2


async def test_an_answer_is_kept_however_often_it_goes_unread_and_for_any_run(
    store_url, prepared, tool
):
    m, path, document = await prepared("http")
    for _ in range(5):
        with Client(m) as client:
            client.post(path, document)
            await client.arrived()
    assert (await m.post(f"/r/other{path}", document)).json == {"text": "done"}
    assert len(tool.ledger) == 1


@each_kind
@each_connection
async def test_a_client_that_read_its_answer_and_closed_may_write_again(
    prepared, tool, kind, connection
):
    m, path, document = await prepared(kind)
    for _ in range(3):
        with Client(m) as client:
            client.post(path, document, connection)
            assert b"Mayday-Replayed" not in await client.read()
    assert len(tool.ledger) == 3


@each_kind
async def test_an_equal_write_passes_while_the_first_connection_is_idle(prepared, tool, kind):
    m, path, document = await prepared(kind)
    with Client(m) as client:
        client.post(path, document)
        await client.read()
        await m.post(f"/r/job{path}", document)
    assert len(tool.ledger) == 2


async def test_a_reset_speaks_only_of_the_connection_s_last_answer(prepared, tool):
    m, path, document = await prepared("http")
    with Client(m) as client:
        client.post(path, document)
        await client.read()
        client.post(path, {"item": 8})
        await client.arrived()
    for one in (document, {"item": 8}):
        await m.post(f"/r/job{path}", one)
    assert [one.document["item"] for one in tool.ledger] == [7, 8, 7]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts unacknowledged bytes")
@each_loop
async def test_a_close_before_the_answer_was_acknowledged_keeps_it(mayday, tool, process):
    m, body = await mayday(POLICY, process=process), b"done" + bytes(20_000)
    tool.always("*", Answer(201, body))
    with Client(m, buffer=1024) as client:
        client.post("/crm/orders", {})
        await client.arrived(b"201")
        client.socket.shutdown(socket.SHUT_WR)  # a FIN and no reset, as when the two cross
        again = await m.post("/r/job/crm/orders", {})
    assert again.body == body and len(tool.ledger) == 1


async def test_a_long_answer_that_was_left_unread_blocks_the_repeat(mayday, tool):
    m = await mayday(POLICY)
    tool.always("*", Answer(201, bytes(1_500_000) + b"done"))
    with Client(m) as client:
        client.post("/crm/exports", {})
        left = 1_490_000
        while left:
            left -= len(await asyncio.to_thread(client.socket.recv, left))
        await client.arrived()
    again = await m.post("/r/job/crm/exports", {})
    assert again.status == 409 and "was applied" in again.json["detail"]


@pytest.mark.parametrize("leaves", ["before the rest", "with the rest unread"])
async def test_a_client_that_leaves_a_stream_once_it_has_its_answer_may_write_again(
    mayday, aiohttp_raw_server, leaves
):
    """The MCP SDKs do. The reset that follows is for the rest of the stream."""
    calls, has_answer = [], asyncio.Event()

    async def handle(request):
        calls.append(await request.json())
        response = web.StreamResponse(headers=STREAM)
        await response.prepare(request)
        await response.write(event(result()))
        await has_answer.wait()
        await response.write(b": bye\n\n")
        return response

    server = await aiohttp_raw_server(handle)
    m = await mayday(f"upstreams: {{shop: {{kind: mcp, url: '{server.make_url('/')}'}}}}")
    with Client(m) as client:
        client.post("/shop", call())
        await client.read()
        if leaves == "with the rest unread":
            has_answer.set()
            await client.arrived(b"bye")
    has_answer.set()
    assert messages(await m.post("/r/job/shop", call())) == [result()]
    assert len(calls) == 2
