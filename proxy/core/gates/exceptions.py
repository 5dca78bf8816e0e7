"""A rule's `except`. It excuses single commands and files, so nothing risky can ride along."""

from collections.abc import Callable

from proxy.config.base import as_list, string_list
from proxy.config.gates import Conditions
from proxy.core.call import Call
from proxy.core.effects.shell.syntax import Command
from proxy.core.gates.changes import FileChanges, changes_of
from proxy.core.gates.commands import is_command
from proxy.core.gates.paths import certainly_matches
from proxy.core.gates.risks import has_risk
from proxy.core.gates.shell_changes import CallPart


class Exceptions:
    """Those whose conditions on the call as a whole are met."""

    def __init__(self, exceptions: list[Conditions], changes: Callable[[], FileChanges]) -> None:
        self._exceptions = exceptions
        self._changes = changes
        self._known: dict[tuple[str | None, ...], bool] = {}

    def cover_call(self, call: Call) -> bool:
        if not self._exceptions:
            return False
        changes = changes_of(call)  # of a read too, which a rule on `tool` can stop
        parts = changes.parts or [CallPart(None, [])]
        return all(self._cover_all(part.command, part.paths) for part in parts)

    def cover_command(self, command: Command) -> bool:
        if not self._exceptions:
            return False
        if (key := (command.stdin, *command.words)) not in self._known:
            self._known[key] = self._cover_all(command, self._changes().paths_of(command))
        return self._known[key]

    def cover_path(self, path: str) -> bool:
        if not self._exceptions:
            return False
        return all(self._cover_all(one, [path]) for one in self._changes().commands_of(path))

    def _cover_all(self, command: Command | None, paths: list[str]) -> bool:
        fitting = [one for one in self._exceptions if _is_for_command(one, command)]
        if not all(one.path for one in fitting):
            return True
        globs = [glob for one in fitting for glob in string_list(one.path)]
        return bool(paths) and all(any(certainly_matches(g, p) for g in globs) for p in paths)


def _is_for_command(exception: Conditions, command: Command | None) -> bool:
    if command is None:
        return not (exception.command or exception.risk)
    patterns = string_list(exception.command)
    if patterns and not any(is_command(pattern, command.words) for pattern in patterns):
        return False
    return not exception.risk or any(has_risk(risk, command) for risk in as_list(exception.risk))
