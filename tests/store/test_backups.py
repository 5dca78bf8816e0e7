"""`mayday backup` and `mayday restore`, within each store and between them."""

import asyncio
import hashlib
import logging
import random
import signal
import stat
import struct
from contextlib import aclosing

import pytest
import typer

from proxy.cli import store as commands
from proxy.core import keys
from proxy.store import backups, redis_backup, sqlite_backup
from proxy.store.backup_file import BackupError, SavedRecord, read_backup, write_backup
from proxy.store.backups import back_up, replace_contents
from proxy.store.protocol import FORMAT, Add, Count, Put, StoreLost, StoreUnavailable
from proxy.store.redis_admin import accept_loss
from tests.store.commands import mayday_command
from tests.store.commits import commit, listed, opened, values
from tests.support.redis_server import RedisServer
from tests.support.tool import Answer


@pytest.fixture
def file(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups" / "mayday.backup"


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as started:
        yield started


@pytest.fixture(params=["to sqlite", "to redis"])
def target_url(request, tmp_path):
    if request.param == "to sqlite":
        return f"sqlite:///{tmp_path}/new/target.db"
    return request.getfixturevalue("server").url


async def test_everything_comes_back_and_nothing_else(store, store_url, target_url, file):
    kept = [
        Put("é*[", b"\x00\xff", None, {"l": -0.1, "other": 2**53}),
        Put("empty", b"", 0, {"l": 1800000000.123456}),
        Put("large", random.Random(1).randbytes(3 << 20), 20),
        *(Put(f"n/{n}", b"%d" % n, None, {"many": n}) for n in range(700)),
    ]
    await store.commit(commit(*kept, Add("count", 2**53 - 9, -4), Add("empty", expires_at=10)))
    await back_up(store_url, file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and list(file.parent.iterdir()) == [file]

    async with opened(target_url) as target:
        await target.commit(commit(Put("later", b"1", 1, {"l": 5}), Add("count", 1), Add("n", 1)))
    await commands.restore_store(target_url, file)
    async with opened(target_url) as target:
        names = ["later", *(put.key for put in kept)]
        assert await target.get(names) == await store.get(names)
        assert await target.counts(["count", "n"]) == [Count(2**53 - 9, -4), Count()]
        for name in ("l", "other", "many"):
            assert await listed(target, name) == await listed(store, name)
        assert [await target.sweep(now, 9) for now in (0, 10, 20, 1e12)] == [1, 1, 1, 0]
        await target.commit(commit(Put("é*[", None)))
        assert (await target.size("l"), await target.size("other")) == (0, 0)


async def test_a_backup_is_of_one_moment_while_commits_go_on(store, store_url, target_url, file):
    """Each commit moves a token to a new key and counts the move, so any torn copy shows."""
    rng, tokens, moves = random.Random(2), [f"token/{n}" for n in range(1000)], 0
    await store.commit(commit(*(Put(key, b"0", None, {"tokens": 0}) for key in tokens)))
    await store.commit(commit(*(Put(f"old/{n}", b"", 5) for n in range(500))))
    made = dict.fromkeys(tokens, 0)

    async def move():
        nonlocal moves
        at, moves = rng.randrange(len(tokens)), moves + 1
        old, tokens[at] = tokens[at], f"token/moved-{moves}"
        new = Put(tokens[at], b"%d" % (made.pop(old) + 1), None, {"tokens": moves})
        made[new.key] = int(new.value)
        await store.commit(commit(Put(old, None), new, Add("moves", 1)))

    async def meddled(entries):
        async for entry in entries:
            if rng.random() < 0.05:
                await move()
                await store.sweep(5, 2)
            yield entry

    path = store_url.removeprefix("sqlite:///")
    dump = redis_backup.dump(store_url) if path == store_url else sqlite_backup.dump(path)
    await write_backup(file, meddled(dump))
    await commands.restore_store(target_url, file)
    async with opened(target_url) as target:
        found = await target.page("tokens", limit=9999)
        [counted] = await target.counts(["moves"])
        assert moves > 20 and len(found) == len(tokens)
        assert sum(int(one.record.value) for one in found) == counted.used
        assert await target.purge("token/") == len(tokens)
        assert 500 - await target.purge("old/") in (2 * counted.used, 2 * counted.used - 2)


def sealed(content):
    return content + hashlib.sha256(content).digest()


async def test_any_damage_is_refused_with_nothing_changed(store, store_url, file):
    await store.commit(commit(Put("a", b"old", 5, {"l": 1}), Add("n", 1)))
    await back_up(store_url, file)
    await store.commit(commit(Put("a", b"new")))
    good = file.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    cut = [good[:length] for length in range(len(good))]
    newer = sealed(good[:-32].replace(b"format %d" % FORMAT, b"format %d" % (FORMAT + 1)))
    for content, cause in [
        *((each, "damaged") for each in [*flipped, *cut, good + b"\n", good + good]),
        (newer, "newer Mayday"),
        (b"SQLite format 3\x00" * 9, "not a Mayday backup"),
        (sealed(good[:-32] + struct.pack("<I", 2**32 - 1)), "past the end"),
        (sealed(good[:-32] + struct.pack("<I", 1) + b"\x01"), "can't be read"),
    ]:
        file.write_bytes(content)
        with pytest.raises(BackupError, match=cause):
            await commands.restore_store(store_url, file)
    assert await values(store, "a") == [b"new"]


async def test_a_failed_backup_leaves_the_last_one(tmp_path, server, file):
    file.write_bytes(b"the last one")
    sqlite = f"sqlite:///{tmp_path}/state.db"
    for url, to, cause in [
        (sqlite, file, "no store at"),
        ("sqlite:///:memory:", file, "in memory"),
        (server.url, file, "holds no Mayday store"),
        (sqlite, tmp_path / "state.db-wal", "the store's own file"),
        (server.url, tmp_path, "not a regular file"),
    ]:
        with pytest.raises(BackupError, match=cause):
            await back_up(url, to)
    async with opened(server.url) as store:
        await store.commit(commit(Put("a", b"1")))
        async with aclosing(redis_backup.dump(server.url)) as running:
            await anext(running)
            with pytest.raises(StoreUnavailable, match="another backup is running"):
                await back_up(server.url, file)
            server.command("FLUSHALL")
            with pytest.raises(StoreUnavailable, match="the store was replaced"):
                await write_backup(file, running)
        with pytest.raises(StoreLost):
            await store.ping()
        with pytest.raises(StoreLost, match="found empty"):
            await back_up(server.url, file)
    assert file.read_bytes() == b"the last one" and list(file.parent.iterdir()) == [file]
    assert not (tmp_path / "state.db").exists()


async def test_a_full_redis_can_be_backed_up(server, file):
    async with opened(server.url) as store:
        await store.commit(commit(Put("a", b"1")))
    server.command("CONFIG", "SET", "maxmemory", 1)
    await back_up(server.url, file)
    with read_backup(file) as entries:
        assert [entry.key for entry in entries] == ["a"]
    assert not server.command("KEYS", "mayday:backup*")


async def test_half_a_restore_is_never_served(target_url, file):
    def cut_off():
        yield from (SavedRecord(f"n/{n}", b"", 1) for n in range(500))
        raise OSError

    async with opened(target_url) as store:
        await store.commit(commit(Put("a", b"1")))
    await back_up(target_url, file)
    with pytest.raises(OSError):  # noqa: PT011
        await replace_contents(target_url, cut_off())
    async with opened(target_url) as store:
        if target_url.startswith("redis"):
            for refused in (store.ping(), accept_loss(target_url)):
                with pytest.raises(StoreLost, match="run `mayday restore` again"):
                    await refused
            await commands.restore_store(target_url, file)
        assert await values(store, "a", "n/0") == [b"1", None]


async def test_a_deployment_moves_to_redis_and_gets_over_a_flush(mayday, tool, server, file):
    old = await mayday()
    tool.answers("POST /orders", Answer(drop="after"))
    await old.post("/r/unsure/crm/orders", {})
    pause = await old.pause("job")
    status, printed = await mayday_command("backup", file, "--store", old.store_url)
    assert status == 0, printed
    with pytest.raises(BackupError, match="is being served"):
        await commands.restore_store(old.store_url, file)
    status, printed = await mayday_command("restore", file, "--store", server.url)
    assert status == 0, printed

    new = await mayday(store=server.url)
    server.command("FLUSHALL")
    assert (await new.post("/r/job/crm/notes", {})).problem == "store-unavailable"
    await commands.restore_store(server.url, file)
    assert (await new.post("/r/job/crm/notes", {})).problem == "run-paused"
    assert (await new.post("/r/unsure/crm/orders", {})).problem == "outcome-unknown"
    await new.decide(pause, "resume")
    assert (await new.post("/r/job/crm/notes", {})).status == 200
    with pytest.raises(BackupError, match="is being served"):
        await commands.restore_store(server.url, file)
    assert (await new.run("job"))["status"] == "active"


async def test_a_crashed_process_does_not_count_as_serving(store, store_url, file, monkeypatch):
    monkeypatch.setattr("proxy.core.leases.SILENT_SECONDS", 0.2)
    await back_up(store_url, file)
    await store.commit(commit(Put(keys.replica("crashed"), b"", None, {keys.REPLICAS: 1e12})))
    await asyncio.wait_for(commands.restore_store(store_url, file), 20)
    async with opened(store_url) as restored:
        assert await restored.size(keys.REPLICAS) == 0


async def test_a_full_redis_is_not_taken_for_one_that_nobody_serves(
    mayday, server, file, monkeypatch
):
    m = await mayday(store=server.url)
    await back_up(server.url, file)
    await m.pause("job")
    server.command("CONFIG", "SET", "maxmemory", 1)
    monkeypatch.setattr("proxy.core.leases.SILENT_SECONDS", 0.2)
    with pytest.raises(BackupError, match=r"maxmemory.*Nothing was changed"):
        await commands.restore_store(server.url, file)
    server.command("CONFIG", "SET", "maxmemory", 0)
    assert (await m.post("/r/job/crm/notes", {})).problem == "run-paused"


def numbered(count):
    return (SavedRecord(f"n/{n}", b"", 1) for n in range(count))


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda one: one.name)
def stop(request):
    """Sends this process a signal. If no command handles it, it raises KeyboardInterrupt."""
    earlier = signal.signal(request.param, signal.default_int_handler)
    yield lambda: signal.raise_signal(request.param)
    signal.signal(request.param, earlier)
    logging.disable(logging.NOTSET)


def test_a_restore_that_is_stopped_leaves_sqlite_as_it_was(tmp_path, file, stop, monkeypatch):
    url = f"sqlite:///{tmp_path}/state.db"
    asyncio.run(replace_contents(url, numbered(2000)))
    asyncio.run(back_up(url, file))
    asyncio.run(replace_contents(url, numbered(1)))

    async def stopped(url, entries):
        stop()
        await replace_contents(url, entries)

    monkeypatch.setattr(backups, "replace_contents", stopped)
    with pytest.raises((typer.Exit, KeyboardInterrupt)) as ending:
        commands.restore(file, store=url)
    assert ending.type is typer.Exit
    asyncio.run(back_up(url, file))
    with read_backup(file) as entries:
        assert len(list(entries)) == 1


def test_a_backup_that_is_stopped_leaves_nothing_behind(store_url, file, stop, monkeypatch):
    asyncio.run(replace_contents(store_url, numbered(2000)))
    file.write_bytes(b"the last one")

    async def stopped(entries):
        yield await anext(entries)
        stop()
        async for entry in entries:
            yield entry

    with monkeypatch.context() as patch:
        patch.setattr(backups, "write_backup", lambda to, found: write_backup(to, stopped(found)))
        with pytest.raises((typer.Exit, KeyboardInterrupt)) as ending:
            commands.backup(file, store=store_url)
        assert ending.type is typer.Exit
    assert file.read_bytes() == b"the last one" and list(file.parent.iterdir()) == [file]
    asyncio.run(back_up(store_url, file))  # Redis doesn't take the first for still running
