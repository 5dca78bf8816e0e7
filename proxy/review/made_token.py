"""The token that is made when the policy names no reviewer."""

import fcntl
import os
import secrets
from pathlib import Path

from proxy.store.folder import OWN_FOLDER, make_folder

_SQLITE = "sqlite:///"
_NAME = "reviewer-token"


def token_path(store_url: str) -> Path:
    """Beside the SQLite file, or else in .mayday/."""
    if store_url.startswith(_SQLITE) and not store_url.endswith(":memory:"):
        return Path(store_url.removeprefix(_SQLITE)).with_name(_NAME)
    return OWN_FOLDER / _NAME


def kept_token(store_url: str) -> str:
    """The one from an earlier start, or a new one. Raises OSError."""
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
