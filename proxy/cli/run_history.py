"""The runs that `mayday run` has started on a store, so that a later command can carry one on."""

from contextlib import suppress
from pathlib import Path

import msgspec

from proxy.review.generated_token import token_path
from proxy.store.folder import make_folder


class StartedRun(msgspec.Struct):
    id: str
    tenant: str | None = None
    preset: str | None = None


def remember_run(store_url: str, run: StartedRun) -> None:
    """Raises OSError."""
    make_folder(_path(store_url).parent)
    with _path(store_url).open("ab") as file:
        file.write(msgspec.json.encode(run) + b"\n")


def find_run(store_url: str, run_id: str | None = None) -> StartedRun | None:
    """As it was last started. Without an id, the latest."""
    with suppress(OSError):
        for line in reversed(_path(store_url).read_bytes().splitlines()):
            with suppress(msgspec.DecodeError):
                run = msgspec.json.decode(line, type=StartedRun)
                if run_id in (None, run.id):
                    return run
    return None


def _path(store_url: str) -> Path:
    return token_path(store_url).with_name("started-runs")
