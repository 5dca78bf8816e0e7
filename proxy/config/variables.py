"""`${NAME}` and `${file:PATH}` in the policy's values."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from proxy.config.annotations import AcceptedTypes
from proxy.config.errors import KeyPath

MAX_VALUE_BYTES = 64 * 1024

_VARIABLE = re.compile(
    r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}|file:(?P<file>[^{}]+)\})?",
    re.ASCII,
)
_SYNTAX = "expected ${NAME}, ${NAME:-default} or ${file:PATH}; $${ is a plain ${"
_URL = "https://unset.invalid/{trace_id}"
_STAND_INS = {
    **dict.fromkeys(("url", "webhook", "slack", "trace_url"), _URL),
    "listen": "127.0.0.1:0",
    "store": "sqlite:///:memory:",
}


class MissingValue(ValueError):
    """A variable is not set, or a file can't be read."""


class Variables:
    def __init__(self, environ: Mapping[str, str], folder: Path) -> None:
        self.values: set[str] = set()  # all that were put in, which no message may repeat
        self.files: dict[Path, str | None] = {}  # read or looked for, each with its value
        self._environ, self._folder = environ, folder

    def expand(self, text: str) -> tuple[str, list[ValueError]]:
        errors: list[ValueError] = []

        def replace(match: re.Match[str]) -> str:
            try:
                return self._value(match)
            except ValueError as error:
                errors.append(error)
                return ""

        return _VARIABLE.sub(replace, text), errors

    def _value(self, match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        if match[0] == "$${":
            return "${"
        if not (name or match["file"]):
            raise ValueError(_SYNTAX)
        if value := self._environ.get(name) if name else self._read(match["file"].strip()):
            self.values.add(value)
            return value
        if default is None and name not in self._environ:
            raise MissingValue(f"the environment variable {name} is not set")
        return default or ""

    def _read(self, name: str) -> str:
        path = self._folder / name  # not resolved, since a link on the way may be swapped
        if value := self.files.setdefault(path, None):
            return value
        try:
            with path.open("rb") as file:
                data = file.read(MAX_VALUE_BYTES + 1)
            if len(data) > MAX_VALUE_BYTES:
                raise ValueError(f"the file {name} is over the limit of 64 KB for a value")
            value = re.sub(r"\r?\n\Z", "", data.decode("utf-8-sig"))
        except OSError as error:
            raise MissingValue(f"can't read the file {name}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ValueError(f"the file {name} is not UTF-8 text") from None
        if not value:  # as it is for a moment while it is rewritten
            raise MissingValue(f"the file {name} is empty")
        self.files[path] = value
        return value


def stand_in(written: str, path: KeyPath, accepted: AcceptedTypes) -> str:
    """A valid value in place of a missing one. The same text gets the same, so reuse shows."""
    if path and path[-1] in _STAND_INS:
        return _STAND_INS[str(path[-1])]
    if accepted.words:
        return accepted.words[0]
    if not accepted.takes(str):
        return "1"  # a number, or true
    return f"unset-{hashlib.sha256(written.encode(errors='replace')).hexdigest()[:16]}"
