"""Streams that never end, a store that is down, and a Mayday that dies."""

import asyncio
import json
from contextlib import suppress

import pytest
from aiohttp import ClientError, web

from tests.mcp.scripted import PATH, POLICY, STREAM, call, problem, result
from tests.support.mayday import until
from tests.support.redis_server import RedisServer
from tests.support.tool import Answer


@pytest.fixture
async def endless(aiohttp_raw_server):
    """A server that only ever sends keep-alives. `open` has the streams that are being read."""

    async def handle(request):
        response = web.StreamResponse(headers=STREAM)
        server.open.append(request)
        try:
            await response.prepare(request)
            while True:
                await response.write(b": ping\n\n")
                await asyncio.sleep(0.01)
        finally:
            server.open.remove(request)

    server = await aiohttp_raw_server(handle)
    server.open = []
    return server


async def behind(mayday, server, timeout=300):
    url = server.make_url("/")
    return await mayday(f"upstreams: {{shop: {{kind: mcp, url: '{url}', timeout: {timeout}}}}}")


async def test_a_hang_up_cancels_a_read(mayday, endless):
    m = await behind(mayday, endless)
    async with m.http.post(m.url + PATH, json=call("get_order")) as reply:
        assert await reply.content.readline() == b": ping\n"
    await until(lambda: not endless.open)
    assert (await m.run("job"))["recoveries"] == []


async def test_keep_alives_do_not_hold_a_deserted_write_in_flight_for_ever(mayday, endless):
    m = await behind(mayday, endless, timeout=2)
    async with m.http.post(m.url + PATH, json=call()) as reply:
        await reply.content.readline()

    async def recoveries():
        return (await m.run("job"))["recoveries"]

    assert (await until(recoveries))[0]["route"] == "inspect"
    await until(lambda: not endless.open)


async def test_a_standing_stream_does_not_hold_up_a_drain(mayday, endless, caplog):
    m = await behind(mayday, endless)
    listen = {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen"}
    async with m.http.get(m.url + PATH), m.http.post(m.url + PATH, json=listen):
        await m.stop(20)
    assert "Cut off" not in caplog.text


async def test_a_write_that_mayday_died_on_is_not_sent_again(mayday, tool):
    m = await mayday(POLICY, process=True, only="agents")
    tool.answers("*", Answer(200, result(), after=asyncio.Event()))
    first = asyncio.create_task(m.post(PATH, call()))
    await tool.asked()
    await m.restart()
    with suppress(ClientError):
        await first
    assert problem((await m.post(PATH, call())).json) == "outcome-unknown"
    assert len(tool.ledger) == 1


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
async def test_with_the_store_down_calls_are_refused_but_in_shadow(mayday, tool, tmp_path, mode):
    policy = POLICY.replace("defaults: {", f"defaults: {{mode: {mode}, ")
    with RedisServer(tmp_path) as redis:
        m = await mayday(policy, store=redis.url, only="agents")
    listed = {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "send_mail"}]}}
    tool.answers("*", Answer(200, listed), 200, Answer(200, result()))
    assert (await m.post(PATH, {"id": 1, "method": "tools/list"})).json == listed
    assert (await m.post(PATH, {"id": 1, "method": "resources/read"})).route == "ok"
    got = await m.post(PATH, call())
    refused = "urn:mayday:store-unavailable" in json.dumps(got.json)
    assert (got.status, refused) == (200, mode == "enforce")
    assert len(tool.requests) == (2 if refused else 3)
