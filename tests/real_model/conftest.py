"""A real small model, served by llama.cpp on loopback."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support.needs import require
from tests.support.redis_server import free_port

INSTALLED = Path(__file__).parents[2] / ".cache" / "real-model"
TEMPLATE = Path(__file__).with_name("chat_template.jinja")


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The server's address. It speaks Chat Completions, Responses and Messages."""
    program, weights = INSTALLED / "env" / "bin" / "llama-server", INSTALLED / "model.gguf"
    require(program.exists() and weights.exists(), "needs the model: run `make test-model`")
    folder, port = tmp_path_factory.mktemp("llama"), free_port()
    url, log = f"http://127.0.0.1:{port}", folder / "server.log"
    command = [
        *(program, "--model", weights, "--jinja", "--chat-template-file", TEMPLATE),
        *("--host", "127.0.0.1", "--port", str(port), "--offline", "--no-webui"),
        *("--threads", "1", "--parallel", "1", "--ctx-size", "2048", "--no-warmup"),
    ]
    env = {"HOME": str(folder), "MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
    try:
        assert _comes_up(process, url), f"llama-server did not start:\n{log.read_text()[-2000:]}"
        yield url
    finally:
        process.kill()
        process.wait()


def _comes_up(process, url):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urlopen(f"{url}/health", timeout=5):  # 503 while it loads
            return True
        time.sleep(0.1)
    return False
