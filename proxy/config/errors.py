"""Policy errors, each with its file, line and key."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

KeyPath = tuple[str | int, ...]


class SourceLocation(NamedTuple):
    file: str
    line: int = 0  # 0: the file as a whole


class Issue(NamedTuple):
    location: SourceLocation
    cause: str
    path: KeyPath = ()

    def __str__(self) -> str:
        file, line = self.location
        parts = (f"{file}:{line}" if line else file, dotted(self.path), self.cause)
        return ": ".join(part for part in parts if part)


class PolicyError(ValueError):
    """Every problem that was found, one a line. It repeats no value, so it holds no secret."""

    def __init__(self, problems: Iterable[Issue], files: Iterable[Path] = ()) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.location)
        self.files = tuple(files)  # read or looked for: a change to one may mend the policy
        super().__init__("\n".join(map(str, self.problems)))

    def __reduce__(self) -> tuple[type["PolicyError"], tuple[object, ...]]:
        return PolicyError, (self.problems, self.files)


def dotted(path: KeyPath) -> str:
    keys = (f"[{key}]" if isinstance(key, int) else f".{key[:60]}" for key in path)
    return "".join(keys).removeprefix(".")


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    choices = list(valid)
    if nearest := get_close_matches(wrong[:60].lower(), choices, n=1):
        return f"did you mean `{nearest[0]}`?"
    return f"choose from: {', '.join(choices)}"
