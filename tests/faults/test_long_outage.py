"""Requests that are refused while the store is down must not pile up in memory."""

import asyncio
import gc
import sqlite3

import pytest

from proxy.guard import ModelReservation, ToolReservation
from proxy.store.sqlite_writer import Writer
from tests.story.agent import Agent, policy
from tests.support.mayday import until
from tests.support.redis_server import RedisServer


def requests_kept():
    gc.collect()
    return sum(type(one) in (ModelReservation, ToolReservation) for one in gc.get_objects())


async def test_refused_requests_leave_neither_their_bodies_nor_a_task_each(mayday, monkeypatch):
    m = await mayday(policy())
    agent = Agent(m)
    await agent.crm("GET", "/orders")
    kept, tasks = requests_kept(), len(asyncio.all_tasks())

    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "apply", full)
        for n in range(30):
            assert (await agent.turn()).status == 503
            assert (await agent.crm("POST", "/orders", {"n": n})).status == 503
        assert requests_kept() - kept < 10
        assert len(asyncio.all_tasks()) - tasks < 10
        assert not m.guard.tasks.retries
    assert (await agent.crm("POST", "/orders", {"n": 0})).status == 200


async def test_what_never_reached_redis_leaves_nothing_to_undo(mayday, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        m = await mayday(policy(), store=redis.url)
        agent = Agent(m)
        await agent.crm("POST", "/orders", {"n": "first"})
        redis.kill()
        assert (await m.get("/readyz")).status == 503
        owed = len(m.guard.tasks.retries)
        for n in range(30):
            assert (await agent.turn()).status == 503
            assert (await agent.crm("POST", "/orders", {"n": n})).status == 503
        assert (
            len(m.guard.tasks.retries) <= owed + 1
        )  # the first write's landing may have come late
        redis.start()
        await until(lambda: not m.guard.tasks.retries)
        assert (await agent.crm("POST", "/orders", {"n": 0})).status == 200


@pytest.mark.parametrize(
    "trouble",
    [("CONFIG", "SET", "maxmemory", 1), ("CLIENT", "PAUSE", 600_000)],
    ids=["full", "frozen"],
)
async def test_what_redis_does_not_take_leaves_nothing_to_undo(mayday, tmp_path, trouble):
    with RedisServer(tmp_path / "redis") as redis:
        m = await mayday(policy(), store=redis.url)
        redis.command(*trouble)
        await m.get("/readyz")  # a frozen Redis loses its connection here
        agents = [Agent(m, f"job-{n}") for n in range(30)]
        asked = [ask for one in agents for ask in (one.turn(), one.crm("POST", "/orders", {}))]
        assert {got.status for got in await asyncio.gather(*asked)} == {503}
        assert not m.guard.tasks.retries
        redis.kill()
