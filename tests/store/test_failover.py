"""Sentinel, waiting for a replica, and servers that are not a plain primary."""

import signal

import pytest

from proxy.config.loader import parse_policy
from proxy.store.open import open_store
from proxy.store.protocol import Put, StoreLost, StoreUnavailable, StoreUnusable
from tests.store.commits import commit, opened, values
from tests.support.mayday import until
from tests.support.redis_server import RedisServer, free_port
from tests.support.sentinel import replicated


async def test_sentinel_leads_to_the_new_primary(tmp_path):
    async with replicated(tmp_path, sentinels=1, password="p/ss") as group:
        url = group.url.replace("://", f"://127.0.0.1:{free_port()},")  # the first one is down
        url += "?wait_for_replicas=1&sentinel_password=p%2Fss"
        policy = parse_policy(f"store: {url}")
        assert "p/ss" in policy.secrets()
        async with opened(policy.store) as store:
            await store.commit(commit(Put("pause", b"1"), durable=True))
            group.servers[0].kill()

            async def found():
                try:
                    return await values(store, "pause")
                except StoreUnavailable:
                    return None

            assert await until(found) == [b"1"]
            assert (await store.commit(commit(Put("usage", b"1")))).is_committed

        for wrong, cause in (
            (url.replace("/mayday/", "/other/"), "no Sentinel knows a primary of that name"),
            (url.replace("p%2Fss", "hunter2"), "a Sentinel refuses"),
            (f"redis://:p%2Fss@127.0.0.1:{group.sentinels[0].port}", "is a Sentinel"),
        ):
            with pytest.raises(StoreUnusable, match=cause) as refusal:
                await open_store(wrong)
            assert "hunter2" not in str(refusal.value)


async def test_only_a_durable_commit_waits_for_the_replica(tmp_path):
    async with (
        replicated(tmp_path) as group,
        opened(f"{group.primary.url}?wait_for_replicas=1") as store,
    ):
        primary, replica = group.servers
        await store.commit(commit(Put("first", b"1")))
        replica.process.send_signal(signal.SIGSTOP)
        assert (await store.commit(commit(Put("usage", b"1")))).is_committed
        pause = commit(Put("pause", b"1"), durable=True)
        with pytest.raises(StoreUnavailable, match="0 of its replicas confirmed") as failure:
            await store.commit(pause)
        assert failure.value.may_have_arrived
        primary.command("CLIENT", "KILL", "TYPE", "normal")
        with pytest.raises(StoreUnavailable, match="0 of its replicas confirmed"):
            await store.commit(pause)  # its receipt is no proof that a replica has it
        replica.process.send_signal(signal.SIGCONT)
        assert (await store.commit(pause)).is_committed
        assert replica.command("EXISTS", "mayday:r:pause")


@pytest.mark.parametrize("waits", [True, False])
async def test_a_failover_may_lose_only_what_was_chosen_not_to_wait(tmp_path, waits):
    async with (
        replicated(tmp_path) as group,
        opened(f"{group.primary.url}?wait_for_replicas={waits:d}") as store,
    ):
        primary, replica = group.servers
        await store.commit(commit(Put("pause", b"1"), durable=True))
        await group.in_sync()
        replica.command("REPLICAOF", "NO", "ONE")
        await store.commit(commit(Put("usage", b"1")))
        primary.kill()
        replica.command("CONFIG", "SET", "port", primary.port)  # as an address that moves would
        if waits:
            assert (await values(store, "pause", "usage"), store.generation) == ([b"1", None], 1)
        else:
            with pytest.raises(StoreLost, match="older"):
                await store.ping()


async def test_losing_a_commit_that_waited_is_never_passed_over(tmp_path):
    async with (
        replicated(tmp_path, replicas=2) as group,
        opened(f"{group.primary.url}?wait_for_replicas=1") as store,
    ):
        primary, _, cut_off = group.servers
        await group.in_sync()
        cut_off.command("REPLICAOF", "NO", "ONE")
        await store.commit(commit(Put("pause", b"1"), durable=True))
        primary.kill()
        cut_off.command("CONFIG", "SET", "port", primary.port)
        with pytest.raises(StoreLost, match="older"):
            await store.ping()


async def test_a_process_notices_the_loss_of_what_was_stored_before_it_started(tmp_path):
    async with replicated(tmp_path, replicas=2) as group:
        primary, _, cut_off = group.servers
        url = f"{primary.url}?wait_for_replicas=1"
        async with opened(url) as earlier:
            await group.in_sync()
            cut_off.command("REPLICAOF", "NO", "ONE")
            await earlier.commit(commit(Put("pause", b"1"), durable=True))
        async with opened(url) as store:
            await store.commit(commit(Put("heartbeat", b"1")))
            primary.kill()
            cut_off.command("CONFIG", "SET", "port", primary.port)
            with pytest.raises(StoreLost, match="older"):
                await store.ping()


@pytest.mark.parametrize(
    ("database", "cause"),
    [(0, "Redis Cluster"), (1, "Redis Cluster|out of range")],  # the second is Valkey's
)
async def test_a_cluster_is_refused_at_start(tmp_path, database, cause):
    cluster = "--cluster-enabled", "yes", "--cluster-port", str(free_port())
    with RedisServer(tmp_path, *cluster) as server:
        with pytest.raises(StoreUnusable, match=cause):
            await open_store(f"redis://127.0.0.1:{server.port}/{database}")
        assert server.command("DBSIZE") == 0
