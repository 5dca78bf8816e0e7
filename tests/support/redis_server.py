"""A real redis-server on loopback, which a test can kill and start again."""

import shutil
import socket
import subprocess
import time
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support import needs


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    """Keeps its data in `directory`, synced on every write. `options` go on its command line.

    It starts with what `export` has left in `directory`.
    """

    def __init__(self, directory, *options, password=None):
        self._program = needs.require(
            shutil.which("redis-server") or shutil.which("valkey-server"),
            "redis-server is not on PATH; `make test` installs it",
        )
        self.directory = Path(directory)
        self.port = free_port()
        self.process = None
        self._password = password
        self._options = [*options, *(["--requirepass", password] if password else [])]

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        """Returns once it has loaded its data. The port stays the same across restarts."""
        self.directory.mkdir(parents=True, exist_ok=True)
        log = self.directory / "redis.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [
                    self._program,
                    *self._role_options(),
                    *("--bind", "127.0.0.1", "--port", str(self.port)),
                    *("--dir", str(self.directory)),
                    *self._options,
                ],
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if self.command("INFO", "server")["process_id"] == self.process.pid:
                    self._check_loaded()
                    return self
            except redis.RedisError:
                pass
            time.sleep(0.01)
        self.kill()
        raise RuntimeError(f"redis-server did not start:\n{log.read_text()[-2000:]}")

    def _role_options(self):
        return ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]

    def _check_loaded(self):
        self.command("DBSIZE")  # refused while it loads

    def kill(self):
        """As `kill -9`."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.kill()
        return self.start()

    def export(self, folder):
        """Write its data as plain commands. An RDB file would not load in an older Redis."""
        self.command("CONFIG", "SET", "aof-use-rdb-preamble", "no")
        self.command("BGREWRITEAOF")
        while self.command("INFO", "persistence")["aof_rewrite_in_progress"]:
            time.sleep(0.01)
        [commands] = self.directory.glob("appendonlydir/*.base.aof")
        shutil.copy(commands, Path(folder) / "appendonly.aof")

    def command(self, *command):
        with self.client() as client:
            return client.execute_command(*command)

    def client(self):
        no_retry = Retry(NoBackoff(), 0)
        return redis.Redis(
            "127.0.0.1", self.port, password=self._password, retry=no_retry, protocol=2
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
