"""The real MCP client, through Mayday, to a real MCP server."""

import asyncio
import json

import pytest
from mcp import Client, MCPError
from mcp.types import ElicitResult

from tests.mcp.shop import GATE, UPSTREAMS, Events, problem
from tests.support.mayday import until

MODES = ["2026-07-28", "legacy"]
every_way = pytest.mark.parametrize(
    ("mode", "as_json"), [(mode, as_json) for mode in MODES for as_json in (False, True)]
)


def client(m, mode="auto", **options):
    return Client(f"{m.url}/r/job/shop", mode=mode, **options)


async def routes(m):
    return [record["route"] for record in (await m.run("job"))["recoveries"]]


@every_way
async def test_what_is_not_stopped_is_the_same_as_direct(shop_behind, mode, as_json):
    m, shop = await shop_behind(json_response=as_json)

    async def session(connection):
        async with connection as one:
            return [
                await one.list_tools(),
                await one.read_resource("shop://hours"),
                await one.call_tool("stock", {"item": "tea"}),
                await one.call_tool("refund", {"amount": 5}),
                await one.call_tool("refund", {"amount": 5}),
            ]

    assert await session(client(m, mode)) == await session(Client(shop.url, mode=mode))
    assert shop.ledger == [5] * 4
    assert (await m.run("job"))["usage"]["tool_calls"] == 3


@every_way
async def test_a_gated_call_runs_once_after_approval(shop_behind, mode, as_json):
    m, shop = await shop_behind(GATE, json_response=as_json)
    async with client(m, mode) as agent:
        assert problem(await agent.call_tool("refund", {"amount": 5})) == "approval-required"
        assert shop.ledger == []
        await m.decide(await m.signal(), "approve")
        assert (await agent.call_tool("refund", {"amount": 5})).content[0].text == "refunded 5"
        assert problem(await agent.call_tool("refund", {"amount": 5})) == "approval-required"
        await m.decide(await m.signal(), "reject")
        assert problem(await agent.call_tool("refund", {"amount": 5})) == "call-rejected"
    assert shop.ledger == [5]


async def test_an_edited_call_is_given_its_arguments_and_runs_once(shop_behind):
    m, shop = await shop_behind(GATE)
    async with client(m) as agent:
        await agent.call_tool("refund", {"amount": 5})
        await m.decide(await m.signal(), "approve", arguments={"amount": 3})
        refused = await agent.call_tool("refund", {"amount": 5})
        assert problem(refused) == "call-edited"
        assert json.loads(refused.content[0].text)["approved_arguments"] == {"amount": 3}
        assert (await agent.call_tool("refund", {"amount": 3})).content[0].text == "refunded 3"
        assert problem(await agent.call_tool("refund", {"amount": 3})) == "approval-required"
    assert shop.ledger == [3]


@every_way
async def test_failures_get_advice_and_then_pause(shop_behind, mode, as_json):
    m, shop = await shop_behind(json_response=as_json)
    async with client(m, mode) as agent:
        await agent.list_tools()
        for _ in range(3):
            own, advice = (await agent.call_tool("stock", {"item": "ghost"})).content
            assert "no such item" in own.text and "Route: repair. Next step: " in advice.text
        assert (await m.signal("same_error"))["id"] in advice.text
        assert problem(await agent.call_tool("refund", {"amount": 5})) == "run-paused"
    assert shop.ledger == []


async def test_hints_that_one_replica_learns_hold_on_another(store_url, shop_behind, mayday):
    m, shop = await shop_behind()
    replica = await mayday(UPSTREAMS, shop=shop.url)
    await m.pause("job")
    async with client(replica) as agent:
        assert problem(await agent.call_tool("stock", {"item": "tea"})) == "run-paused"
        async with client(m) as lister:
            await lister.list_tools()
        assert not (await agent.call_tool("stock", {"item": "tea"})).is_error
        assert problem(await agent.call_tool("get_coupon")) == "run-paused"
    assert shop.ledger == []


async def test_a_failed_write_is_not_repeated_before_a_read(shop_behind):
    m, shop = await shop_behind()
    async with client(m) as agent:
        await agent.list_tools()
        assert "Route: inspect" in (await agent.call_tool("refund", {"amount": 13})).content[1].text
        assert problem(await agent.call_tool("refund", {"amount": 13})) == "outcome-unknown"
        await agent.call_tool("stock", {"item": "tea"})
        assert problem(await agent.call_tool("refund", {"amount": 13})) is None
    assert shop.ledger == [13, 13]


async def test_a_write_outlasts_a_hang_up_and_its_repeat_gets_the_answer(shop_behind):
    m, shop = await shop_behind()
    replies = []
    m.guard.listeners.append(lambda event: event.kind == "reply" and replies.append(event))
    async with client(m) as agent:
        first = asyncio.create_task(agent.call_tool("ship"))
        await shop.started.wait()
        first.cancel()
        assert problem(await agent.call_tool("ship")) == "outcome-unknown"
        shop.proceed.set()
        await until(lambda: replies)
        assert (await agent.call_tool("ship")).content[0].text == "shipped"
    assert shop.ledger == ["shipped"]


@pytest.mark.parametrize("fails", [False, True])
async def test_an_answer_on_a_resumed_stream_is_routed(shop_behind, fails):
    m, shop = await shop_behind(event_store=Events(), retry_interval=10)
    shop.proceed.set()
    arguments = {"break_off": True, "fails": fails}
    async with client(m, "legacy") as agent:
        first = await agent.call_tool("ship", arguments)
        assert (first.is_error, len(first.content)) == (fails, 1 + fails)
        second = await agent.call_tool("ship", arguments)
    assert problem(second) == ("outcome-unknown" if fails else None)
    assert len(shop.ledger) == (1 if fails else 2)
    assert await routes(m) == ["inspect"] * fails


async def test_rounds_of_input_are_one_call_under_one_approval(shop_behind):
    m, shop = await shop_behind("require_approval: [{tool: wipe, reason: Wipes}]")

    async def agree(*_):
        return ElicitResult(action="accept", content={})

    async with client(m, elicitation_callback=agree) as agent:
        assert problem(await agent.call_tool("wipe")) == "approval-required"
        await m.decide(await m.signal(), "approve")
        assert (await agent.call_tool("wipe")).content[0].text == "wiped"
        run = await m.run("job")
        assert (run["status"], run["usage"]["tool_calls"]) == ("active", 1)
        assert problem(await agent.call_tool("wipe")) == "approval-required"
    assert shop.ledger == ["wiped"]


@pytest.mark.parametrize("mode", MODES)
async def test_a_closed_run_reads_nothing_more_and_is_told_why(shop_behind, mode):
    m, _ = await shop_behind()
    async with client(m, mode) as agent:
        signal = await m.pause("job")
        assert (await agent.read_resource("shop://hours")).contents[0].text == "nine to five"
        await m.decide(signal, "close")
        for ask in (agent.list_tools, agent.list_prompts, lambda: agent.read_resource("shop://x")):
            with pytest.raises(MCPError, match="Mayday: The run was closed") as refused:
                await ask()
            assert refused.value.data["type"] == "urn:mayday:run-closed"
