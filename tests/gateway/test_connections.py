"""Connections to upstreams: which are kept, and what counts as an upstream's silence."""

import asyncio
import io
import ssl
from contextlib import suppress

import pytest
import trustme

from tests.support.mayday import until
from tests.support.raw_client import RawClient
from tests.support.tool import ScriptedTool

AT = """
upstreams:
  crm: {kind: http, url: "{url}", timeout: {timeout}}
  openai: {kind: model, url: "{url}", timeout: {timeout}}
defaults: {wait: {attempts: 0}}
"""
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.mark.parametrize(
    ("answer", "connections"),
    [
        (OK, 1),
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK, 1),
        (OK.replace(b"Content-Length", b"Connection: close\r\nContent-Length"), 3),
        (OK + OK.replace(b"ok", b"no"), 3),
    ],
)
async def test_a_connection_is_kept_only_after_one_whole_answer(
    mayday, raw_upstream, answer, connections
):
    opened = []

    async def serve(head, reader, writer):
        opened.append(head)
        writer.write(answer)
        while await reader.read(65_536):
            writer.write(answer)

    m = await mayday(AT, url=await raw_upstream(serve), timeout=60)
    assert [(await m.get(f"/crm/{n}")).body for n in range(3)] == [b"ok"] * 3
    assert len(opened) == connections


async def test_what_an_idle_connection_says_is_nobodys_answer(mayday, raw_upstream):
    writers = []

    async def echo(head, reader, writer):
        writers.append(writer)
        while head:
            writer.write(OK.replace(b"ok", head.split()[1]))
            head = await reader.read(65_536)

    m = await mayday(AT, url=await raw_upstream(echo), timeout=60)
    assert (await m.get("/crm/a")).body == b"/a"
    writers[0].write(OK)
    await m.get("/healthz")
    assert [(await m.get(f"/crm/{name}")).body for name in "bc"] == [b"/b", b"/c"]


async def test_an_answer_that_ends_with_its_connection(mayday, raw_upstream):
    async def serve(head, reader, writer):
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nall of it")
        writer.close()

    m = await mayday(AT, url=await raw_upstream(serve), timeout=60)
    got = await m.get("/crm/a")
    assert (got.body, got.route) == (b"all of it", "ok")


@pytest.mark.parametrize("path", ["/crm/files", "/openai/v1/embeddings"])
async def test_an_upload_that_is_answered_early_is_not_followed_by_a_request(
    mayday, raw_upstream, path
):
    heads = []

    async def refuse(head, reader, writer):
        heads.append(head.split()[0])
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    m = await mayday(AT, url=await raw_upstream(refuse), timeout=60)
    assert (await m.post(path, data=io.BytesIO(bytes(30_000_000)))).status == 413
    assert (await m.get("/crm/next")).status == 413
    assert heads == [b"POST", b"GET"]


async def test_an_answer_may_take_longer_than_the_timeout_while_it_moves(mayday, raw_upstream):
    async def drip(head, reader, writer):
        for _ in range(40):
            await asyncio.sleep(0.04)
            writer.write(b"HTTP/1.1 102 Processing\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 40\r\n\r\n")
        for _ in range(40):
            await asyncio.sleep(0.04)
            writer.write(b".")

    m = await mayday(AT, url=await raw_upstream(drip), timeout=1)
    assert (await m.get("/crm/a")).body == b"." * 40


async def test_a_slow_agent_is_neither_stalled_nor_a_silent_upstream(mayday, raw_upstream):
    size = 20_000_000

    async def flood(head, reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (size, bytes(size)))

    m = await mayday(AT, url=await raw_upstream(flood), timeout=2)
    with RawClient(m, "/crm/export", connection="close") as client:
        received = b""
        for _ in range(35):  # too little for the kernel to take more from Mayday
            received += await asyncio.get_running_loop().sock_recv(client.socket, 40_000)
            await asyncio.sleep(0.1)
        received += await client.read_all()
    assert received.count(0) == size


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, which a Mayday in its own process trusts."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@pytest.mark.parametrize("encrypted", [False, True])
async def test_a_request_that_timed_out_is_not_sent_on_afterwards(
    mayday, raw_upstream, tls, encrypted
):
    given_up, arrived = asyncio.Event(), []

    async def read_late(head, reader, writer):
        await given_up.wait()
        size = 0
        with suppress(OSError):
            while size < 30_000_000 and (piece := await reader.read(1_000_000)):
                size += len(piece)
        arrived.append(size)

    url = await raw_upstream(read_late, tls if encrypted else None)
    m = await mayday(AT, url=url, timeout=2, process=True)  # it limits the TLS handshake too
    got = await m.post("/openai/v1/embeddings", data=io.BytesIO(bytes(30_000_000)))
    given_up.set()
    assert got.status == 504 and (await until(lambda: arrived))[0] < 30_000_000


@pytest.mark.parametrize("encrypted", [False, True])
async def test_a_refusal_that_comes_before_the_body_is_read_reaches_the_agent(
    mayday, raw_upstream, tls, encrypted
):
    async def refuse(head, reader, writer):
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    url = await raw_upstream(refuse, tls if encrypted else None)
    m = await mayday(AT, url=url, timeout=60, process=True)
    sent = [
        await m.post(f"/r/{number}/crm/files/{number}", data=io.BytesIO(bytes(3_000_000)))
        for number in range(10)
    ]
    assert sum(got.status == 413 for got in sent) >= 8  # a reset can always win the race


async def test_a_trusted_certificate(mayday, tls):
    tool = await ScriptedTool().start(tls)
    m = await mayday(AT, url=tool.url, timeout=60, process=True)
    for size in (10, 3_000_000, 9_000_000):
        assert (await m.post("/r/a/crm/a", data=io.BytesIO(bytes(size)))).route == "ok"
    await tool.stop()
    assert [len(request.body) for request in tool.requests] == [10, 3_000_000, 9_000_000]
