"""What upstream.py, connection.py and receipts.py rely on beyond aiohttp's documented API."""

import asyncio
import inspect

import aiohttp
import pytest
from aiohttp import web
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import StreamWriter
from yarl import URL

from proxy.server.connection import AgentConnection


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (aiohttp.TCPConnector.connect, "req traces timeout"),
        (StreamWriter.__init__, "protocol loop"),
        (StreamWriter.write_headers, "status_line headers"),
        (StreamWriter.write, "chunk drain"),
        (web.RequestHandler.handle_error, "request status exc message"),
    ],
)
def test_the_leading_parameters_are_as_they_are_passed(function, names):
    names = ["self", *names.split()]
    assert list(inspect.signature(function).parameters)[: len(names)] == names


async def test_a_pooled_connection_can_be_driven_without_a_session():
    ended = asyncio.Event()

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 2\r\n\r\nhi")
        await ended.wait()
        writer.close()

    loop = asyncio.get_running_loop()
    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        url = URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        origin, timeout = aiohttp.ClientRequest("GET", url, loop=loop), aiohttp.ClientTimeout()
        pool = aiohttp.TCPConnector()
        try:
            first = await pool.connect(origin, [], timeout)
            protocol = first.protocol
            assert isinstance(protocol, ResponseHandler)
            protocol.set_response_params(auto_decompress=False)
            writer = StreamWriter(protocol, loop)
            await writer.write_headers("GET / HTTP/1.1", origin.headers)
            await writer.write(b"", drain=False)  # an empty write sends the held-back head
            head, content = await asyncio.wait_for(protocol.read(), 5)
            assert (head.code, await content.read()) == (200, b"hi")
            first.release()
            assert first.protocol is None
            second = await pool.connect(origin, [], timeout)
            assert second.protocol is protocol and not protocol.should_close
            second.close()
        finally:
            ended.set()
            await pool.close()


async def test_a_request_shows_its_connection_and_how_much_was_written():
    seen = []

    async def handle(request):
        response = web.Response(body=b"hi")
        await response.prepare(request)
        await response.write_eof()
        seen.append((request.protocol, request.writer, request.writer.output_size))
        return response

    server, loop = web.Server(handle), asyncio.get_running_loop()
    async with await loop.create_server(lambda: AgentConnection(server), "127.0.0.1") as listener:
        reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
        sizes = []
        for _ in range(2):
            writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            sizes.append(len(await reader.readuntil(b"\r\n\r\nhi")))
        writer.close()
        (connection, first, _), (same, second, _) = seen
        await asyncio.wait_for(connection.hung_up, 5)
    assert connection is same and first is not second
    assert [size for _, _, size in seen] == sizes
