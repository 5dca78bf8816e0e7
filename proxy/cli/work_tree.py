"""Which files of a git work tree change while a command runs, whatever changes them."""

import hashlib
import os
import subprocess
from pathlib import Path

_MAX_HASHED_BYTES = 256 * 1024  # a larger file is known by its size and date


class GitError(Exception):
    pass


class WorkTree:
    """As it stands now. Raises GitError outside one. Nothing is written to the repository."""

    def __init__(self, folder: Path) -> None:
        self.root = Path(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
        try:
            self._base = _git(self.root, "rev-parse", "--verify", "HEAD").strip()
        except GitError:  # it has no commit yet
            self._base = _git(self.root, "hash-object", "-t", "tree", "--stdin").strip()
        self._before = {path: self._state_of(path) for path in self._differing()}

    def changed(self) -> list[str]:
        """Paths from the root, whether or not the change has been committed since."""
        before = self._before
        found = self._differing() - before.keys()
        return sorted(found | {path for path in before if self._state_of(path) != before[path]})

    def _differing(self) -> set[str]:
        """From the first commit. Ignored files count, as .env is one, but ignored folders don't."""
        others = ("ls-files", "-z", "--others", "--exclude-standard")
        listed = (
            _git(self.root, "diff", "-z", "--name-only", "--no-renames", self._base, "--"),
            _git(self.root, *others),
            _git(self.root, *others, "--ignored", "--directory"),
        )
        return {path for path in "".join(listed).split("\0") if path and not path.endswith("/")}

    def _state_of(self, path: str) -> object:
        file = self.root / path
        try:
            status = file.lstat()
            if file.is_file() and status.st_size <= _MAX_HASHED_BYTES:
                return hashlib.sha256(file.read_bytes()).digest()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "-c", "diff.autoRefreshIndex=true", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, input=b"", capture_output=True, check=False)
    except OSError as error:
        raise GitError(error.strerror) from None
    if done.returncode:
        raise GitError(os.fsdecode(done.stderr).strip().partition("\n")[0])
    return os.fsdecode(done.stdout)
