"""What every test gets: real stores, a local vocabulary, and no network beyond loopback."""

import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from proxy.store.open import open_store
from tests.support import loopback
from tests.support.redis_server import RedisServer

CACHE = Path(__file__).parent.parent / ".cache"
_SOCKET_MATRICES = ("test_finding_runs", "test_withholding", "test_every_format", "test_chat")

# A developer's own AWS credentials are never used.
for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
# Set at import, so that libraries and child processes see it from their start.
os.environ.update(
    TIKTOKEN_CACHE_DIR=str(CACHE / "tiktoken"),
    PATH=os.pathsep.join([os.environ.get("PATH", os.defpath), str(CACHE / "tools" / "bin")]),
    NO_PROXY="127.0.0.1,localhost,::1",
    no_proxy="127.0.0.1,localhost,::1",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    LOGFIRE_SEND_TO_LOGFIRE="false",
    OTEL_SDK_DISABLED="true",
    AWS_EC2_METADATA_DISABLED="true",
    BOTO_CONFIG=os.devnull,
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
loopback.install()

# Container images often turn bytecode off. Each `mayday` that a test starts would compile it all.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# The same examples on every run, however slow the machine is.
settings.register_profile(
    "mayday", deadline=None, suppress_health_check=[HealthCheck.too_slow], derandomize=True
)
settings.load_profile("mayday")


def pytest_configure():
    gc.set_threshold(20_000)  # as `mayday serve` does; the SDKs make a full collection slow


def pytest_collection_modifyitems(items):
    """Unstreamed, InvokeModel runs the code of Messages, so the socket matrices leave it out."""

    def repeats_messages(item):
        case = set(item.callspec.id.split("-")) if hasattr(item, "callspec") else set()
        return case >= {"invoke", "whole"} and item.path.stem in _SOCKET_MATRICES

    items[:] = [item for item in items if not repeats_messages(item)]


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _stay_on_loopback():
    yield
    attempts, loopback.attempts[:] = list(loopback.attempts), []
    assert not attempts, f"the test tried to reach beyond loopback: {attempts}"


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """One for each test process. A test that stops or reconfigures Redis starts its own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store' / 'state.db'}"
    server = request.getfixturevalue("redis_server")
    server.command("FLUSHALL")
    return server.url


@pytest.fixture
async def store(store_url):
    opened = await open_store(store_url)
    yield opened
    await opened.close()


pytest_plugins = ["tests.support.fixtures", "tests.support.quick"]
