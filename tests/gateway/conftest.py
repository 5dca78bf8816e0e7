import asyncio

import pytest
from yarl import URL


@pytest.fixture
async def connect():
    """A bare connection to a Mayday, for requests that no client library would write."""
    writers = []

    async def opened(m, data=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(m.url).port)
        writers.append(writer)
        writer.write(data)
        return reader, writer

    yield opened
    for writer in writers:
        writer.close()


@pytest.fixture
async def raw_upstream():
    """`await raw_upstream(handle)` serves `handle(head, reader, writer)` and gives its URL."""
    servers, writers = [], []

    async def start(handle, tls=None):
        async def serve(reader, writer):
            writers.append(writer)
            await handle(await reader.readuntil(b"\r\n\r\n"), reader, writer)

        servers.append(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls))
        return f"http{'s' if tls else ''}://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}"

    yield start
    for each in (*servers, *writers):
        each.close()
