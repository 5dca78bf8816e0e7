"""URLs, and stores that earlier releases wrote."""

import shutil
from pathlib import Path

import pytest

from proxy.store.open import open_store
from proxy.store.protocol import FORMAT, Add, Count, Put, Record, StoreUnusable
from tests.store.commits import commit, listed
from tests.support.redis_server import RedisServer

# One folder for each format, written by its first release and never changed.
WRITTEN = Path(__file__).parent / "formats"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "state.db",
        "sqlite://state.db",
        "sqlite:///",
        "postgres://me:hunter2@localhost/db",
        "redis://",
        "unix://",
        "redis://localhost:port",
        "redis://localhost:1/zero",
        "redis://:hunter2/x@localhost:1",
        "redis://localhost:1?colour=red",
        "redis://localhost:1?wait_for_replicas=yes",
        "redis+sentinel://:hunter2@localhost:1",
        "redis+sentinel://:hunter2@localhost:1,localhost:port/name",
        "redis+sentinel://localhost:1,/name",
        "redis+sentinel://localhost:1/name/zero",
        "rediss://localhost:1?ssl_cert_reqs=perhaps",
    ],
)
async def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(StoreUnusable, match="URL") as refusal:
        await open_store(url)
    assert "hunter2" not in str(refusal.value)


@pytest.fixture(params=range(1, FORMAT + 1))
def written(request, tmp_path):
    return shutil.copytree(WRITTEN / str(request.param), tmp_path / "written")


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, written):
    if request.param == "sqlite":
        yield f"sqlite:///{written}/state.db"
    else:
        with RedisServer(written) as server:
            yield server.url


async def test_a_store_of_every_format_still_opens(store):
    assert await store.get(["kept/é"]) == [Record("kept/é", b"\x00\xff", 2**62)]
    assert await store.counts(["count"]) == [Count(2**53 - 9, 4)]
    assert await listed(store, "list") == [(1.5, "kept/é"), (2, "expiring")]
    assert await store.sweep(100, 9) == 1
    change = commit(Put("kept/é", None), Add("count", held=-4), expect={"kept/é": 2**62})
    assert (await store.commit(change)).counts == {"count": Count(2**53 - 9, 0)}
    assert await store.size("list") == 0
    assert await store.sweep(200, 9) == 1
