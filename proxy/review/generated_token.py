"""The token that is generated when the policy names no reviewer."""

import fcntl
import os
import secrets
from pathlib import Path

from proxy.store.folder import STATE_FOLDER, make_folder
from proxy.store.open import SQLITE_PREFIX

_NAME = "reviewer-token"


def token_path(store_url: str) -> Path:
    """Beside the SQLite file, or else in .mayday/."""
    if store_url.startswith(SQLITE_PREFIX) and not store_url.endswith(":memory:"):
        return Path(store_url.removeprefix(SQLITE_PREFIX)).with_name(_NAME)
    return STATE_FOLDER / _NAME


def load_or_generate_token(store_url: str) -> str:
    """The token saved by an earlier start, or a new one. Raises OSError."""
    path = token_path(store_url)
    try:
        make_folder(path.parent)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+", errors="replace") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # replicas that start together must agree
            os.fchmod(file.fileno(), 0o600)
            if not (token := file.read().strip()):
                token = f"mayday_{secrets.token_urlsafe(32)}"
                file.write(f"{token}\n")
    except OSError as error:
        raise OSError(
            f"Can't keep a reviewer's token in {path}: {error.strerror}. "
            "Give one under admin.reviewers in the policy."
        ) from None
    return token
