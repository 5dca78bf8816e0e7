"""A primary, its replicas and their Sentinels, all real and on loopback."""

import asyncio
from contextlib import ExitStack, asynccontextmanager, suppress

from redis import RedisError

from tests.support.mayday import until
from tests.support.redis_server import RedisServer

NAME = "mayday"
_SYNC_AT_ONCE = ("--repl-diskless-sync-delay", "0")


class SentinelServer(RedisServer):
    """redis-server itself, since Debian has `redis-sentinel` in another package."""

    def __init__(self, directory, primary, quorum, password, down_after_ms):
        super().__init__(directory, password=password)
        self.directory.mkdir(parents=True)
        (self.directory / "sentinel.conf").write_text(
            f"sentinel monitor {NAME} 127.0.0.1 {primary.port} {quorum}\n"
            f"sentinel down-after-milliseconds {NAME} {down_after_ms}\n"
            f"sentinel failover-timeout {NAME} {4 * down_after_ms}\n"
            f"sentinel parallel-syncs {NAME} 2\n"
        )

    def _role_options(self):
        return [str(self.directory / "sentinel.conf"), "--sentinel"]

    def _check_loaded(self):
        pass

    def about_primary(self):
        words = [word.decode() for word in self.command("SENTINEL", "MASTER", NAME)]
        return dict(zip(words[::2], words[1::2], strict=True))


class Replicated:
    def __init__(self, stack, folder, replicas):
        first = stack.enter_context(RedisServer(folder / "redis-0", *_SYNC_AT_ONCE))
        self.servers, self.sentinels = [first], []
        for number in range(replicas):
            server = RedisServer(folder / f"redis-{number + 1}", *_SYNC_AT_ONCE)
            self.servers.append(stack.enter_context(server))
            server.command("REPLICAOF", "127.0.0.1", first.port)

    @property
    def url(self):
        hosts = ",".join(f"127.0.0.1:{one.port}" for one in self.sentinels)
        return f"redis+sentinel://{hosts}/{NAME}/0"

    @property
    def primary(self):
        port = int(self.sentinels[-1].about_primary()["port"]) if self.sentinels else None
        return next(one for one in self.servers if port in (None, one.port))

    async def in_sync(self):
        """Until every replica has a write that is made now."""

        def all_have_it():
            with self.primary.client() as client, suppress(RedisError):
                client.incr("in-sync")
                return client.wait(len(self.servers) - 1, 200) == len(self.servers) - 1

        await until(lambda: asyncio.to_thread(all_have_it), 60)


@asynccontextmanager
async def replicated(folder, replicas=1, sentinels=0, password=None, down_after_ms=1000):
    with ExitStack() as stack:
        group = Replicated(stack, folder, replicas)
        await group.in_sync()
        for number in range(sentinels):
            quorum = sentinels // 2 + 1
            own = folder / f"sentinel-{number}"
            one = SentinelServer(own, group.servers[0], quorum, password, down_after_ms)
            group.sentinels.append(stack.enter_context(one))

        def knows_all(sentinel):
            about = sentinel.about_primary()
            found = int(about["num-slaves"]), int(about["num-other-sentinels"])
            return found == (replicas, sentinels - 1)

        await until(lambda: all(map(knows_all, group.sentinels)))
        yield group
