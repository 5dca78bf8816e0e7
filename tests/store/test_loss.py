"""A Redis that is empty, another, or older than what was committed."""

import asyncio
import shutil

import pytest

from proxy.cli.store import restore_store
from proxy.store.backups import back_up
from proxy.store.protocol import Add, Count, Put, StoreLost
from proxy.store.redis_admin import accept_loss
from tests.store.commands import mayday_command
from tests.store.commits import commit, opened, values
from tests.support.mayday import until
from tests.support.model import Conversation, Turn
from tests.support.redis_server import RedisServer
from tests.support.tool import Answer


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as started:
        yield started


@pytest.fixture
def store_url(server):
    return server.url


def snapshot(server):
    """Gives a function that starts the server again as it is now."""
    data, copy = server.directory / "appendonlydir", server.directory / f"copy-{id(server.process)}"
    shutil.copytree(data, copy)

    def go_back():
        server.kill()
        shutil.rmtree(data)
        copy.rename(data)
        server.start()

    return go_back


async def flush(server):
    server.command("FLUSHALL")


async def restart_with_no_data(server):
    server.kill()
    shutil.rmtree(server.directory)
    server.start()


async def flush_and_let_a_new_process_start(server):
    server.command("FLUSHALL")
    async with opened(server.url) as newcomer:
        await newcomer.commit(commit(Put("theirs", b"1")))


@pytest.mark.parametrize(
    ("loss", "why"),
    [
        (flush, "found empty"),
        (restart_with_no_data, "found empty"),
        (flush_and_let_a_new_process_start, "another store"),
    ],
)
async def test_a_loss_stops_every_process_until_it_is_accepted(store, server, loss, why):
    await store.commit(commit(Put("a", b"1")))
    assert await accept_loss(server.url) is None
    await loss(server)
    for call in (
        store.commit(commit(Put("b", b"1"))),
        store.commit(commit(expect={"a": 0})),
        store.get(["a"]),
        store.counts(["n"]),
        store.page("l", limit=1),
        store.size("l"),
        store.ping(),
    ):
        with pytest.raises(StoreLost, match=f"{why}.*mayday accept-loss"):
            await call
    async with opened(server.url) as restarted:
        with pytest.raises(StoreLost, match=why):
            await restarted.ping()
        assert why in await accept_loss(server.url)
        for each in (store, restarted):
            assert await values(each, "a", "b") == [None, None]
            await each.commit(commit(Add("n", used=1)))
    assert (await store.counts(["n"]), store.generation) == ([Count(2)], 1)
    await flush(server)
    with pytest.raises(StoreLost):  # one acceptance is for one loss
        await store.ping()


async def test_other_commits_do_not_hide_that_a_store_is_older(store, server):
    async with opened(server.url) as other:
        await other.commit(commit(Put("theirs", b"1")))
        go_back = snapshot(server)
        await store.commit(commit(Put("pause", b"1")))
        go_back()
        await asyncio.gather(*(other.commit(commit(Add("n", used=1))) for _ in range(20)))
        for each in (store, other):
            with pytest.raises(StoreLost, match="older than what was committed"):
                await each.commit(commit(Put("write", b"1")))
    await accept_loss(server.url)
    assert await values(store, "theirs", "pause", "write") == [b"1", None, None]


async def test_the_right_data_coming_back_needs_no_command(store, server):
    await store.commit(commit(Put("a", b"1")))
    go_back = snapshot(server)
    await flush(server)
    with pytest.raises(StoreLost):
        await store.ping()
    go_back()
    assert (await values(store, "a"), store.generation) == ([b"1"], 0)


async def test_a_store_of_the_first_release_gets_its_identity_even_when_full(server):
    server.command("MSET", "mayday:format", 1, "mayday:r:a", f"{7:016x}kept")
    server.command("CONFIG", "SET", "maxmemory", 1)
    async with opened(server.url) as store:
        assert await values(store, "a") == [b"kept"]
        server.command("DEL", "mayday:identity")  # as in a copy from before the upgrade
        with pytest.raises(StoreLost, match="older"):
            await store.ping()


async def test_a_paused_run_does_not_write_after_a_flush(mayday, server, store_url, tool):
    m = await mayday()
    await m.post("/r/job/crm/notes", {"n": 1})
    await m.pause("job")
    server.command("FLUSHALL")
    got = await m.post("/r/job/crm/notes", {"n": 2})
    assert got.problem == "store-unavailable" and "it was found empty" in got.json["detail"]
    assert "mayday accept-loss" in (await m.review("GET", "/signals")).json["detail"]
    assert ((await m.get("/readyz")).status, len(tool.requests)) == (503, 1)

    status, printed = await mayday_command("accept-loss", "--store", store_url)
    assert status == 0 and "found empty" in printed
    assert (await m.post("/r/job/crm/notes", {"n": 3})).status == 200


async def test_a_finished_call_that_the_store_has_in_flight_again_is_settled(
    mayday, server, store_url, tool
):
    m, first, second = await mayday(), asyncio.Event(), asyncio.Event()
    tool.answers("POST /orders", Answer(after=first))
    tool.answers("POST /slow", Answer(after=second))
    finished, slow = (
        asyncio.create_task(m.post(f"/r/job/crm/{path}", {})) for path in ("orders", "slow")
    )
    await until(lambda: len(tool.requests) == 2)
    go_back = snapshot(server)
    first.set()
    await finished
    await until(lambda: len(m.guard.open_leases) == 1)
    go_back()
    assert (await m.get("/readyz")).status == 503
    await accept_loss(store_url)

    async def only_one_is_in_flight():
        return await m.guard.store.size(f"leases/{m.guard.replica}") == 1

    await until(only_one_is_in_flight)
    assert "(interrupted)" in (await m.post("/r/job/crm/orders", {})).json["detail"]
    assert "still in flight" in (await m.post("/r/job/crm/slow", {})).json["detail"]
    second.set()
    assert (await slow).status == 200


async def flush_and_restore(m, server, file):
    await flush(server)
    assert (await m.get("/readyz")).status == 503
    await restore_store(server.url, file)
    await m.guard.store.ping()


async def test_a_warning_that_a_restore_forgot_is_raised_again(
    mayday, server, store_url, model, tmp_path
):
    m = await mayday("defaults: {budgets: {tenant: {day: {tokens: 100_000}}}}")
    await back_up(store_url, tmp_path / "backup")
    for _ in range(2):
        model.says(Turn(text="Hello", usage=(90_000, 5)))
        await Conversation("chat").ask(m.http, f"{m.url}/r/job/openai")
        assert "running low" in (await m.signal("budget_window"))["reason"]
        await flush_and_restore(m, server, tmp_path / "backup")


async def test_a_search_finds_a_run_that_a_restore_opened_again(
    mayday, server, store_url, tmp_path
):
    m = await mayday()
    clock, m.guard.clock = m.guard.clock, lambda: clock() - 60  # a run that is not new
    await m.post("/r/job/crm/notes", {})
    m.guard.clock = clock
    await back_up(store_url, tmp_path / "backup")
    await m.decide(await m.pause("job"), "close")
    assert (await m.review("GET", "/runs?status=active")).json["items"] == []
    await flush_and_restore(m, server, tmp_path / "backup")
    assert len((await m.review("GET", "/runs?status=active")).json["items"]) == 1
