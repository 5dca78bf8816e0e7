"""What is particular to Redis: its set-up, and every way in which it can be away."""

import asyncio
import signal
from contextlib import asynccontextmanager

import pytest
import trustme

from proxy.store.open import open_store
from proxy.store.protocol import (
    ABSENT,
    FORMAT,
    Add,
    CommitResult,
    Count,
    Put,
    StoreUnavailable,
    StoreUnusable,
)
from tests.store.commits import commit, opened, values
from tests.support.redis_server import RedisServer, free_port


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as started:
        yield started


@pytest.fixture
def store_url(server):
    return server.url


@asynccontextmanager
async def lossy_relay(port, losses):
    """For each item in `losses`, it hangs up in place of passing on a commit's reply."""

    async def relay(from_client, to_client):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", port)
        committed = False

        async def requests():
            nonlocal committed
            while data := await from_client.read(65536):
                committed = b"EVALSHA" in data
                to_redis.write(data)
            to_redis.close()

        sending = asyncio.create_task(requests())
        while (data := await from_redis.read(65536)) and not (
            committed and losses and losses.pop()
        ):
            to_client.write(data)
        to_client.close()
        await sending

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as listener:
        yield f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}"


async def test_a_commit_whose_reply_is_lost_is_applied_once(server):
    losses = [True]
    async with lossy_relay(server.port, losses) as url, opened(url) as store:
        first = commit(Put("a", b"1"), Add("n", used=1), expect={"a": ABSENT})
        assert await store.commit(first) == CommitResult(counts={"n": Count(1, 0)})
        assert not losses
        losses += [True, True]
        second = commit(Add("n", used=1))
        with pytest.raises(StoreUnavailable):
            await store.commit(second)
        assert await store.commit(second) == CommitResult(counts={"n": Count(2, 0)})


async def test_a_restart_between_calls_goes_unnoticed(store, server):
    await store.commit(commit(Put("a", b"1"), Add("n", used=1)))
    server.restart()
    assert (await store.commit(commit(Add("n", used=1)))).counts == {"n": Count(2, 0)}
    assert await values(store, "a") == [b"1"]


async def test_flushed_scripts_are_loaded_again(store, server):
    server.command("SCRIPT", "FLUSH")
    calls = [store.commit(commit(Add("n", used=1))) for _ in range(20)]
    await asyncio.gather(store.ping(), *calls, store.ping())
    assert await store.counts(["n"]) == [Count(20, 0)]


async def test_a_redis_that_is_down_at_start_is_used_once_it_is_up(server):
    server.kill()
    async with opened(server.url) as store:
        with pytest.raises(StoreUnavailable, match=f"127.0.0.1:{server.port}"):
            await store.get(["a"])
        server.start()
        assert await store.commit(commit(Put("a", b"1"))) == CommitResult()


async def test_a_frozen_redis_fails_every_caller_and_is_used_again_later(store, server):
    server.process.send_signal(signal.SIGSTOP)
    errors = await asyncio.gather(*(store.ping() for _ in range(1000)), return_exceptions=True)
    assert all(isinstance(error, StoreUnavailable) for error in errors)
    assert "no answer" in str(errors[-1])
    server.process.send_signal(signal.SIGCONT)
    assert await values(store, "a") == [None]


async def test_many_callers_and_a_quiet_spell_use_one_connection(store, server):
    def connections():
        return server.command("INFO", "stats")["total_connections_received"]

    before = connections()
    await asyncio.gather(*(store.commit(commit(Add("n", used=1))) for _ in range(2000)))
    await asyncio.sleep(3.5)  # longer than the timeout for an answer
    assert await store.counts(["n"]) == [Count(2000, 0)]
    assert connections() == before + 1  # the one that asks


@pytest.mark.parametrize(
    ("trouble", "remedy", "cause"),
    [
        (("CONFIG", "SET", "maxmemory", 1), ("CONFIG", "SET", "maxmemory", 0), "maxmemory"),
        (("REPLICAOF", "127.0.0.1", "{unused}"), ("REPLICAOF", "NO", "ONE"), "read only"),
    ],
)
async def test_a_redis_that_cannot_write_changes_nothing(store, server, trouble, remedy, cause):
    await store.commit(commit(Put("a", b"1", lists={"l": 1})))
    server.command(*(str(word).format(unused=free_port()) for word in trouble))
    change = commit(Put("a", None), Put("b", b"2"))
    with pytest.raises(StoreUnavailable, match=cause):
        await store.commit(change)
    assert (await values(store, "a", "b"), await store.size("l")) == ([b"1", None], 1)
    assert await store.commit(commit(expect={"b": ABSENT})) == CommitResult()
    server.command(*remedy)
    await store.commit(change)
    assert await values(store, "a", "b") == [None, b"2"]


async def test_a_full_redis_can_be_swept_and_purged(store, server):
    await store.commit(commit(Put("a", b"1", 1, {"l": 1}), Put("b", b"1", None, {"l": 1})))
    server.command("CONFIG", "SET", "maxmemory", 1)
    assert (await store.sweep(2, 9), await store.purge("b")) == (1, 1)


async def test_a_redis_that_is_still_loading_is_unavailable(tmp_path):
    options = "--enable-debug-command", "local", "--loading-process-events-interval-bytes", "1024"
    with RedisServer(tmp_path, *options, "--key-load-delay", "20000") as server:
        async with opened(server.url) as store:
            await store.commit(commit(*(Put(str(n), bytes(range(256)) * 9) for n in range(50))))
            server.command("CONFIG", "SET", "rdbcompression", "no")
            reload = asyncio.create_task(asyncio.to_thread(server.command, "DEBUG", "RELOAD"))
            answers = []
            while not reload.done():
                answers += await asyncio.gather(store.get(["0"]), return_exceptions=True)
            await reload
            errors = [answer for answer in answers if isinstance(answer, Exception)]
            assert {type(error) for error in errors} == {StoreUnavailable}
            assert "loading" in str(errors[0])
            assert await values(store, "0") == [bytes(range(256)) * 9]


async def test_it_keeps_to_its_prefix_and_leaves_nothing_behind(store, server):
    server.command("SET", "theirs", "1")
    await store.commit(commit(Put("a", b"1", 5, {"l": 1}), Add("n", used=1, expires_at=5)))
    assert all(
        key.startswith(b"mayday:") for key in server.command("KEYS", "*") if key != b"theirs"
    )
    await store.purge("")
    lasting = {key for key in server.command("KEYS", "*") if server.command("TTL", key) < 0}
    assert lasting == {b"theirs", b"mayday:format", b"mayday:identity"}


@pytest.mark.parametrize(("found", "cause"), [(FORMAT + 1, "newer Mayday"), ("x", "another prog")])
async def test_a_newer_format_is_refused_at_start_or_when_it_turns_up(store, server, found, cause):
    server.command("SET", "mayday:format", found)
    with pytest.raises(StoreUnusable, match=cause):
        await open_store(server.url)
    server.restart()
    for _ in range(2):
        with pytest.raises(StoreUnavailable, match=cause):
            await store.commit(commit(Put("a", b"1")))
    assert sorted(server.command("KEYS", "*")) == [b"mayday:format", b"mayday:identity"]


async def test_unsafe_settings_are_warned_of_at_each_connection(server, caplog):
    async with opened(server.url) as store:
        assert not caplog.messages
        server.command(
            "CONFIG", "SET", "appendfsync", "everysec", "maxmemory-policy", "allkeys-lru"
        )
        server.command("CLIENT", "KILL", "TYPE", "normal")
        await store.ping()
    syncing, eviction = caplog.messages
    assert "appendfsync everysec, not always" in syncing and "not noeviction" in eviction


async def test_a_user_who_may_not_see_the_settings_is_enough(server):
    rights = "~mayday:*", "+@all", "-@dangerous"
    server.command("ACL", "SETUSER", "mayday", "on", ">p@ss/word", *rights)
    async with opened(f"redis://mayday:p%40ss%2Fword@127.0.0.1:{server.port}/3") as store:
        await store.commit(commit(Put("a", b"1", 1, {"l": 1})))
        assert await store.purge("a") == 1


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:hunter2@127.0.0.1:{}", "password"),
        ("redis://127.0.0.1:{}", "(?i)authentication"),
        ("redis://:right@127.0.0.1:{}/99", "out of range"),
    ],
)
async def test_a_wrong_password_or_database_is_refused_at_start(tmp_path, url, cause):
    with (
        RedisServer(tmp_path, password="right") as server,
        pytest.raises(StoreUnusable, match=cause) as refusal,
    ):
        await open_store(url.format(server.port))
    assert "hunter2" not in str(refusal.value)


async def test_tls_and_a_unix_socket(tmp_path_factory, monkeypatch):
    tmp_path = tmp_path_factory.mktemp("s")  # a socket's path must be short
    monkeypatch.chdir(tmp_path)
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("redis.pem")
    tls = "--tls-cert-file", "redis.pem", "--tls-key-file", "redis.pem", "--tls-auth-clients", "no"
    with RedisServer(tmp_path, *tls, "--tls-port", str(port), "--unixsocket", "redis.sock"):
        async with opened(f"rediss://127.0.0.1:{port}?ssl_ca_certs=ca.pem") as store:
            await store.commit(commit(Put("a", b"1")))
        async with opened(f"unix://{tmp_path}/redis.sock") as store:
            assert await values(store, "a") == [b"1"]
        async with opened(f"rediss://127.0.0.1:{port}") as store:
            with pytest.raises(StoreUnavailable, match="certificate"):
                await store.ping()


async def test_a_failure_says_whether_redis_may_have_heard(store, server):
    await store.ping()
    server.kill()
    failures = []
    for _ in range(2):
        with pytest.raises(StoreUnavailable) as failure:
            await store.ping()
        failures.append(failure.value.may_have_arrived)
    assert failures == [True, False]  # the first went into a connection that seemed to be open
