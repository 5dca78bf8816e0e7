"""What is particular to the SQLite file."""

import asyncio
import random
import sqlite3
import stat
from contextlib import closing

import pytest

from proxy.store.open import open_store
from proxy.store.protocol import (
    FORMAT,
    Add,
    CommitResult,
    Count,
    Put,
    StoreUnavailable,
    StoreUnusable,
)
from tests.store.commits import commit, values


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "a folder" / "state%3F?.db"


@pytest.fixture
def store_url(path):
    return f"sqlite:///{path}"


async def test_the_folder_is_made_and_only_the_owner_reads_the_files(store, path):
    await store.commit(commit(Put("a", b"1")))
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert modes == {path.name + end: 0o600 for end in ("", "-wal", "-shm")}


@pytest.mark.parametrize(("name", "kept"), [(".mayday/state.db", b"1"), (":memory:", None)])
async def test_a_relative_path_and_memory(tmp_path, monkeypatch, name, kept):
    monkeypatch.chdir(tmp_path)
    first = await open_store(f"sqlite:///{name}")
    await first.commit(commit(Put("a", b"1"), durable=True))
    await first.commit(commit(Put("b", b"2")))
    assert await first.purge("b") == 1
    await first.close()
    second = await open_store(f"sqlite:///{name}")
    assert await values(second, "a") == [kept]
    await second.close()
    assert (tmp_path / name).exists() == bool(kept)


async def test_a_file_that_is_not_ours_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database.\n" * 100)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE orders (id)")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for name, cause in [
        ("notes.txt", "not a database"),
        ("shop.db", "another program's"),
        ("notes.txt/state.db", "can't be opened"),
        (".", "unable to open"),
    ]:
        with pytest.raises(StoreUnusable, match=cause):
            await open_store(f"sqlite:///{tmp_path}/{name}")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


async def test_a_newer_format_is_refused(store, store_url, path):
    await store.close()
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(StoreUnusable, match=f"newer Mayday: it has format {FORMAT + 1}"):
        await open_store(store_url)


@pytest.mark.parametrize("by_another", [False, True])
@pytest.mark.parametrize("removal", ["sweep", "purge"])
async def test_what_was_removed_is_not_remembered(store, store_url, removal, by_another):
    other = await open_store(store_url) if by_another else store
    first = commit(Put("a", b"1", expires_at=5), Add("a count", 7, expires_at=5))
    await store.commit(first)
    assert await (other.sweep(10, 100) if removal == "sweep" else other.purge("a")) == 2
    assert (await store.commit(commit(Put("b", b"2"), expect={"a": first.id}))).stale
    outcome = await store.commit(commit(Put("a", b"3"), Add("a count", 1, expires_at=5)))
    assert [outcome.counts["a count"]] == await store.counts(["a count"]) == [Count(1)]
    assert await values(store, "a", "b") == [b"3", None]
    if by_another:
        await other.close()


async def test_another_writers_lock_delays_only_writes_and_not_for_ever(store, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="locked"):
            await store.commit(commit(Put("a", b"0")))
        write = asyncio.create_task(store.commit(commit(Put("a", b"1"), durable=True)))
        await asyncio.sleep(0.02)
        assert await store.commit(commit(expect={"a": 0, "b": 0})) == CommitResult()
        assert await values(store, "a") == [None]
        assert not write.done()
    assert await write == CommitResult()


@pytest.mark.parametrize("seed", range(3))
async def test_a_purge_leaves_no_trace_in_the_files(store, path, seed):
    dice = random.Random(seed)
    for n in range(4000):  # enough rewriting for rows to move between pages
        tenant = dice.choice(["leaving", "staying"])
        key, value = f"{tenant}/{dice.randrange(800)}", tenant.encode() * dice.choice([3, 90, 2000])
        await store.commit(commit(Put(key, value, dice.random(), {"log": n}), Add(key, used=1)))
    assert await store.purge("leaving/") > 0
    on_disk = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert (on_disk.count(b"leaving"), b"staying" in on_disk) == (0, True)
