"""A store that is full or down, through a running Mayday."""

import asyncio
import resource
import sqlite3
from contextlib import closing
from signal import SIGCONT, SIGSTOP

import pytest

from tests.faults.reserved import nothing_stays_reserved
from tests.mcp.scripted import call, problem
from tests.review.visits import fetch, session_of
from tests.support.mayday import until
from tests.support.model import Conversation, Turn
from tests.support.needs import require
from tests.support.redis_server import RedisServer
from tests.support.tool import Answer

POLICY = """
upstreams:
  openai: {kind: model, url: "{model}"}
  crm: {kind: http, url: "{tool}", contract: shop}
  desk: {kind: mcp, url: "{tool}"}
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
    await until(lambda: readiness_is(m, 503))
    assert place not in (await m.get("/readyz")).body.decode()
    decided = await m.review("POST", f"/signals/{signal['id']}/resume", {})
    assert decided.problem == "store-unavailable" and place in decided.json["detail"]
    assert (len(model.requests), len(tool.requests)) == (1, 3)
    assert (await m.get("/r/job/crm/reports/1")).status == 200

    remedy()
    await until(lambda: works(m))
    await until(lambda: readiness_is(m, 200))
    await nothing_stays_reserved(m.store_url)
    assert (await m.run("job"))["usage"]["tokens"] == 42
    assert (await m.post("/r/paused/crm/new", {})).problem == "run-paused"
    assert (await m.post("/r/job/crm/dropped", {})).problem == "outcome-unknown"
    assert (await m.post("/r/job/crm/answered", {})).status == 200
    await m.get("/r/job/crm/batch")  # a read doesn't make it safe to repeat what was done
    assert (await m.post("/r/job/crm/batch", {})).problem == "outcome-unknown"
    await m.decide(signal, "resume")
    assert (await m.post("/r/paused/crm/new", {})).status == 200


async def readiness_is(m, status):
    return (await m.get("/readyz")).status == status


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


async def test_a_full_store_still_shows_the_inbox(redis, mayday):
    signal = await (await mayday(POLICY, store=redis.url)).pause("job")
    redis.command("CONFIG", "SET", "maxmemory", 1)
    m = await mayday(POLICY, store=redis.url)
    assert [(await m.get(probe)).status for probe in ("/healthz", "/readyz")] == [200, 503]
    assert (await fetch(m, "GET", "/readyz")).status == 200
    headers, _ = await session_of(m)
    assert signal["id"] in (await fetch(m, "GET", "/", headers=headers)).body.decode()


async def test_the_log_says_why_a_store_that_came_up_late_is_no_use(redis, mayday):
    def warnings(start):
        said = (entry["message"] for entry in m.log if entry["level"] == "warning")
        return sum(one.startswith(start) and "written by a newer Mayday" in one for one in said)

    redis.command("SET", "mayday:format", 1000)
    redis.kill()
    m = await mayday(POLICY, store=redis.url, process=True)
    redis.start()
    await until(lambda: warnings("Background work"))
    assert (await ask(m, "job")).status == 503
    assert warnings("The store is unavailable") == 1
    assert problem((await m.post("/r/job/desk", call())).json) == "store-unavailable"
    assert warnings("The store is unavailable") == 2


async def test_a_stop_does_not_wait_out_a_silent_redis(redis, mayday, model, tool, caplog):
    m = await mayday(POLICY, store=redis.url)
    model.says(Turn(before=asyncio.Event()))
    tool.answers("POST /slow", Answer(after=asyncio.Event()))
    flying = asyncio.gather(ask(m, "job"), m.post("/r/job/crm/slow", {}), return_exceptions=True)
    await asyncio.gather(model.asked(1), tool.asked(1))
    redis.process.send_signal(SIGSTOP)
    await m.stop()
    await flying
    assert "Stopping without waiting any longer for the store" in caplog.text
    redis.process.send_signal(SIGCONT)
    await m.start()
    assert (await m.post("/r/job/crm/slow", {})).problem == "outcome-unknown"
    await nothing_stays_reserved(m.store_url)
