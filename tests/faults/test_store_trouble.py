"""A store that is full or down, through a running Mayday."""

import asyncio
import resource
import sqlite3
from contextlib import closing

import pytest

from tests.faults.reserved import nothing_stays_reserved
from tests.support.mayday import until
from tests.support.model import Conversation, Turn
from tests.support.needs import require
from tests.support.redis_server import RedisServer
from tests.support.tool import Answer

POLICY = """
upstreams:
  openai: {kind: model, url: "{model}"}
  crm: {kind: http, url: "{tool}", contract: shop}
contracts:
  shop:
    batches:
      - {when: POST /batch, failed: "$.items[?@.error]", completed: "$.items[?!@.error].id"}
defaults: {budgets: {tenant: {day: {tokens: 1000000}}}, paused: {on_blocked: error}}
"""


async def ask(m, run):
    return await Conversation("chat").ask(m.http, f"{m.url}/r/{run}/openai")


async def live_through(m, model, tool, trouble, remedy, cause, place):
    signal = await m.pause("paused")
    release = asyncio.Event()
    model.says(Turn(calls=[("save", {})], usage=(30, 12), before=release))
    tool.answers("POST /answered", Answer(after=release))
    tool.answers("POST /dropped", Answer(after=release, drop="after"))
    items = [{"id": "a"}, {"id": "b", "error": "bad"}]
    tool.answers("POST /batch", Answer(200, {"items": items}, after=release))
    writes = (m.post(f"/r/job/crm/{path}", {}) for path in ("answered", "dropped", "batch"))
    flying = asyncio.gather(ask(m, "job"), *writes)
    await asyncio.gather(model.asked(1), tool.asked(3))

    trouble()
    release.set()
    heard, answered, dropped, partial = await flying
    assert (heard.status, heard.calls) == (503, [])
    assert (answered.status, dropped.route, partial.route) == (200, "inspect", "inspect")
    for got in (
        await m.post("/r/job/crm/new", {}),
        await m.post("/r/paused/crm/new", {}),
        await m.post("/r/job/openai/v1/chat/completions", Conversation("chat").body),
        await m.post("/r/job/mayday/v1/signals", {"type": "unknown_blocker", "reason": "Stuck"}),
    ):
        assert (got.status, got.problem) == (503, "store-unavailable")
        assert cause in got.json["detail"] and place not in got.body.decode()
    assert place not in (await m.get("/readyz")).body.decode()
    decided = await m.review("POST", f"/signals/{signal['id']}/resume", {})
    assert decided.problem == "store-unavailable" and place in decided.json["detail"]
    assert (len(model.requests), len(tool.requests)) == (1, 3)
    assert (await m.get("/r/job/crm/reports/1")).status == 200

    remedy()
    await until(lambda: works(m))
    await nothing_stays_reserved(m.store_url)
    assert (await m.run("job"))["usage"]["tokens"] == 42
    assert (await m.post("/r/paused/crm/new", {})).problem == "run-paused"
    assert (await m.post("/r/job/crm/dropped", {})).problem == "outcome-unknown"
    assert (await m.post("/r/job/crm/answered", {})).status == 200
    await m.get("/r/job/crm/batch")  # a read doesn't make it safe to repeat what was done
    assert (await m.post("/r/job/crm/batch", {})).problem == "outcome-unknown"
    await m.decide(signal, "resume")
    assert (await m.post("/r/paused/crm/new", {})).status == 200


async def works(m):
    return (await m.post("/r/probe/crm/probe", {})).status == 200


async def test_a_full_disk(mayday, model, tool, tmp_path):
    require(hasattr(resource, "prlimit"), "limiting another process's files needs Linux")
    m = await mayday(POLICY, process=True)
    pid, size = m.process.pid, resource.RLIMIT_FSIZE
    room = resource.prlimit(pid, size)

    def fill():
        used = (tmp_path / "state.db-wal").stat().st_size
        resource.prlimit(pid, size, (used + 1000, room[1]))  # so that a commit is torn

    def clear():
        resource.prlimit(pid, size, room)

    await live_through(m, model, tool, fill, clear, "disk is full", "state.db")
    assert any("state.db" in entry["message"] for entry in m.log if entry["level"] == "warning")
    await m.kill()
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


async def test_a_full_redis(redis, mayday, model, tool):
    def limit(most):
        return lambda: redis.command("CONFIG", "SET", "maxmemory", most)

    m = await mayday(POLICY, store=redis.url)
    await live_through(m, model, tool, limit(1), limit(0), "memory is full", f":{redis.port}")


async def test_a_redis_that_is_down(redis, mayday, model, tool):
    m = await mayday(POLICY, store=redis.url)
    await live_through(m, model, tool, redis.kill, redis.start, "be reached", f":{redis.port}")
