"""The policy that a server runs: its file, with the command line's options over it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from proxy.cli.common import Side
from proxy.config.addresses import checked_listen, checked_store_url, same_socket
from proxy.config.errors import Issue, PolicyError, SourceLocation
from proxy.config.loader import check_exposure, load_policy
from proxy.config.policy import Policy
from proxy.config.yaml_nodes import MAX_FILE_BYTES


@dataclass
class Settings:
    path: Path | None = None
    listen: str | None = None
    admin_listen: str | None = None
    store: str | None = None
    only: Side | None = None
    loaded: dict[Path, bytes | None] = field(default_factory=dict, init=False, repr=False)

    def load(self, read: Callable[[Path | None], Policy] = load_policy) -> Policy:
        """Raises PolicyError."""
        # Taken before the files are parsed, so that an edit in between is noticed next time.
        before = {file: _content(file) for file in (*self.loaded, self.path) if file}
        files: list[Path] = []
        try:
            policy = read(self.path)
            files = policy.files
        except PolicyError as error:
            files = list(error.files)
            raise
        finally:
            self.loaded = {f: before[f] if f in before else _content(f) for f in files}
        return self.over(policy)

    def contents(self) -> dict[Path, bytes | None]:
        """Contents are compared, since a mounted or copied file may keep its date."""
        return {file: _content(file) for file in self.loaded}

    def over(self, policy: Policy) -> Policy:
        for option, value, check in (
            ("--listen", self.listen, checked_listen),
            ("--admin-listen", self.admin_listen, checked_listen),
            ("--store", self.store, checked_store_url),
        ):
            try:
                if value is not None:
                    check(value)
            except ValueError as error:
                raise PolicyError([Issue(SourceLocation(option), str(error))]) from None
        listen = self.listen or policy.listen
        admin = policy.admin.model_copy(update={"listen": self.admin_listen or policy.admin.listen})
        if self.only != "review":
            check_exposure(policy, listen)
        if not self.only and same_socket(listen, admin.listen):
            cause = "agents and reviewers need different ports"
            raise PolicyError([Issue(SourceLocation("--listen and --admin-listen"), cause)])
        changes = {"listen": listen, "admin": admin, "store": self.store or policy.store}
        return policy.model_copy(update=changes)


def _content(file: Path) -> bytes | None:
    try:
        if not file.is_file():  # a pipe can be read only once
            return None
        with file.open("rb") as opened:
            return opened.read(MAX_FILE_BYTES + 1)
    except OSError:
        return None
