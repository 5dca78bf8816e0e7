"""Replicas whose clocks disagree."""

import asyncio
import time

import pytest

from proxy.cli.store import restore_store
from proxy.config.loader import parse_policy
from proxy.core import keys
from proxy.core.caller import Caller
from proxy.core.leases import SILENT_SECONDS, Replica
from proxy.core.problems import Refusal
from proxy.guard import Guard, liveness
from proxy.guard.liveness import Liveness
from proxy.guard.replicas import wait_or_reap
from proxy.store.backups import back_up
from proxy.store.protocol import Put
from tests.faults.guards import call, outcome
from tests.store.commits import commit, opened

POLICY = parse_policy("tokenizer: estimate")
JOB = Caller("default", "job")


def guard_with(store, skew):
    return Guard(POLICY, store, lambda: time.time() + skew)


async def begin(guard, method, path="/orders"):
    return await guard.reserve_tool(JOB, call(method, path))


async def end(reservation, status, method):
    async with reservation:
        await reservation.finish(outcome(status, method))
        reservation.delivered()


@pytest.mark.parametrize("skew", [2, -2, 600, -600])
async def test_only_a_read_begun_after_a_write_ended_frees_it(store, store_url, skew):
    async with opened(store_url) as other:
        writer, reader = guard_with(store, 0), guard_with(other, skew)
        await end(await begin(writer, "POST", "/other"), None, "POST")  # so that reads are noted
        write = await begin(writer, "POST")
        early = await begin(reader, "GET")
        await end(write, None, "POST")
        await end(early, 200, "GET")
        with pytest.raises(Refusal, match="may have completed"):
            await begin(writer, "POST")
        await end(await begin(reader, "GET"), 200, "GET")
        await end(await begin(writer, "POST"), 200, "POST")


@pytest.mark.parametrize("ahead", [0, 600])
async def test_a_read_from_before_a_move_frees_only_a_write_from_before_it(
    redis_server, store_url, tmp_path, ahead, monkeypatch
):
    monkeypatch.setattr("proxy.core.leases.SILENT_SECONDS", 0)
    redis_server.command("FLUSHALL")
    async with opened(redis_server.url) as old:
        redis_server.command("HSET", "mayday:identity", "time", int((time.time() + ahead) * 1e6))
        guard = guard_with(old, 0)
        await end(await begin(guard, "POST", "/orders/1"), None, "POST")
        await end(await begin(guard, "GET"), 200, "GET")
    await back_up(redis_server.url, tmp_path / "backup")
    redis_server.command("FLUSHALL")
    await restore_store(store_url, tmp_path / "backup")
    async with opened(store_url) as new:
        guard = guard_with(new, 0)
        await end(await begin(guard, "POST"), None, "POST")
        with pytest.raises(Refusal, match="may have completed"):
            await begin(guard, "POST")
        if not ahead:
            await end(await begin(guard, "POST", "/orders/1"), 200, "POST")


async def test_redis_keeps_its_order_when_its_own_clock_is_behind(redis_server):
    redis_server.command("FLUSHALL")
    async with opened(redis_server.url) as store:
        ahead = int((time.time() + 600) * 1e6)  # what the last primary's clock said
        redis_server.command("HSET", "mayday:identity", "time", ahead)
        await store.commit(commit(Put("read begins", b"")))
        began, ended = store.known_time, await store.time()
        await store.commit(commit(Put("write ends", b"")))
        assert ahead / 1e6 < began < ended <= store.known_time


async def test_a_replica_is_dead_when_silent_whatever_its_clock_says(store, monkeypatch):
    monkeypatch.setattr(liveness, "SILENT_SECONDS", 2)
    behind, ahead = guard_with(store, -600), guard_with(store, 600)
    for guard in (behind, ahead):
        await guard.start()
    try:
        await begin(behind, "POST", "/behind")
        await begin(ahead, "POST", "/ahead")
        await ahead.tasks.cancel()
        watcher = guard_with(store, 5)
        await asyncio.gather(*(wait_or_reap(watcher, one.replica) for one in (behind, ahead)))
        leases = [await store.size(keys.listed("leases", one.replica)) for one in (behind, ahead)]
        assert leases == [1, 0]
    finally:
        for guard in (behind, ahead):
            await guard.stop()


@pytest.mark.parametrize(
    ("own_beats", "other_beats", "dead_at"),
    [
        (range(20), [], SILENT_SECONDS),
        (range(20), [3, 6], 6 + SILENT_SECONDS),
        (range(20), range(0, 20, 3), None),
        ([0, 1, *range(10, 20)], [], 10 + SILENT_SECONDS),  # the store took no commit for a while
        ([0, 1], [], None),
    ],
)
def test_silence_counts_only_while_the_watcher_is_heard(own_beats, other_beats, dead_at):
    now, record, verdicts = 0, Replica("other", -1), []
    watcher = Liveness(lambda: now)
    for now in range(20):
        if now in own_beats:
            watcher.note_own_heartbeat()
        if now in other_beats:
            record = Replica("other", now)
        verdicts += [now] * watcher.is_dead(record)
    assert next(iter(verdicts), None) == dead_at
