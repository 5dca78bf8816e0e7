"""What setting up any coding agent takes."""

import json
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from proxy.cli.run_environment import BaseUrls, Environment


class NotRoutable(Exception):
    """As it is set up, the agent would go around Mayday."""


class Agent:
    """Any command. A subclass reads its agent's settings when it is made, and never writes them."""

    uses_tools = False  # whether it is known to act by tool calls

    def __init__(self, command: list[str], environ: Environment) -> None:
        self.program, *self.arguments = command
        self.environ = environ
        self.base_urls: BaseUrls = {}  # from its own settings
        self.notes: list[str] = []
        self.read_settings()

    def read_settings(self) -> None:
        """Raises NotRoutable."""

    def route(self, environment: dict[str, str], scratch: Path) -> list[str]:
        """The arguments to run it with. `environment` has the base URLs, and may be added to."""
        return self.arguments

    def values_of(self, *options: str) -> list[str]:
        return split_option(self.arguments, options)[0]

    def has_option(self, *options: str) -> bool:
        return any(one.partition("=")[0] in options for one in _before_operands(self.arguments))

    def refuse_options(self, *options: str) -> None:
        for option in filter(self.has_option, options):
            raise NotRoutable(f"with {option}, its model calls would not go through Mayday")

    def folder(self, variable: str, default: str) -> Path:
        """One that a variable names, or else `default` in the home folder."""
        return Path(self.environ.get(variable) or Path(self.environ.get("HOME", "")) / default)

    def ask(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run one of the agent's commands that only reports."""
        try:
            return subprocess.run(
                [self.program, *arguments],
                env=self.environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=60,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NotRoutable(f"its settings can't be read: {error}") from None


def split_option(arguments: list[str], options: Sequence[str]) -> tuple[list[str], list[str]]:
    """The option's values, however they are attached, and the other arguments."""
    values, others = [], []
    rest = iter(before := _before_operands(arguments))
    for argument in rest:
        name, equals, value = argument.partition("=")
        if argument in options:
            values.append(next(rest, ""))
        elif equals and name in options:
            values.append(value)
        elif argument[:2] in options:
            values.append(argument[2:])
        else:
            others.append(argument)
    return values, others + arguments[len(before) :]


def read_text(path: Path) -> str:
    with suppress(OSError, ValueError):
        return path.read_text("utf-8-sig", "replace")
    return ""


def json_object(text: str) -> dict[str, Any]:
    """Empty if it is none: the agent reports its own broken settings."""
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def table_at(settings: Any, *path: str) -> dict[str, Any]:
    for key in path:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def _before_operands(arguments: list[str]) -> list[str]:
    return arguments[: arguments.index("--")] if "--" in arguments else arguments
