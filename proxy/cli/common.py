"""What the commands share: options, reading input, and printing users' text safely."""

from __future__ import annotations

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, Literal, NoReturn

import typer

if TYPE_CHECKING:
    from proxy.config.policy import Policy

DEFAULT_POLICY = Path("mayday.yaml")
MAX_LINE_LENGTH = 64 * 1024 * 1024

Side = Literal["agents", "review"]
PolicyOption = Annotated[
    Path | None,
    typer.Option(
        "-c",
        "--config",
        envvar="MAYDAY_POLICY",
        metavar="FILE",
        help="The policy file. Without it: ./mayday.yaml if there is one, else the defaults.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]

# Terminal controls, marks that reorder text, and what UTF-8 can't encode.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def policy_path(path: Path | None) -> Path | None:
    return path or (DEFAULT_POLICY if DEFAULT_POLICY.exists() else None)


def load(path: Path | None, advice: str = "") -> Policy:
    from proxy.config.errors import PolicyError
    from proxy.config.loader import load_policy
    from proxy.core.redaction import remember_secrets

    try:
        policy = load_policy(policy_path(path))
    except PolicyError as error:
        fail(f"{error}\n{advice}".rstrip())
    remember_secrets(policy.secrets())
    return policy


def fail(message: str, status: int = 1) -> NoReturn:
    print(printable(message), file=sys.stderr)
    raise typer.Exit(status)


def read_json_lines(
    path: Path | str, on_bad_line: Callable[[str], None] = fail
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with its line number. "-" is standard input. Bad input ends the command."""
    name = "standard input" if str(path) == "-" else str(path)
    try:
        with io.TextIOWrapper(_open(str(path)), "utf-8-sig", "surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
                if len(line) > MAX_LINE_LENGTH:
                    fail(
                        f"{name}:{number}: the line is over the limit of {MAX_LINE_LENGTH >> 20} MB"
                    )
                if line.isspace():
                    continue
                if isinstance(parsed := _parse_line(line), str):
                    on_bad_line(f"{name}:{number}: {parsed}")
                else:
                    yield number, parsed
    except (OSError, EOFError, zlib.error) as error:
        fail(f"{name}: can't be read: {getattr(error, 'strerror', None) or error}")


def _open(path: str) -> IO[bytes] | gzip.GzipFile:
    if path == "-":
        return sys.stdin.buffer
    return gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb")


def _parse_line(line: str) -> dict[str, Any] | str:
    """The object, or what is wrong with the line."""
    try:
        line.encode()
        value = json.loads(line.removeprefix("\ufeff"))  # files joined by `cat` keep their marks
    except UnicodeEncodeError:
        return "not UTF-8 text; save the file as UTF-8"
    except json.JSONDecodeError as error:
        return f"not JSON at column {error.pos + 1}: {error.msg} (one object goes on a line)"
    except (RecursionError, ValueError):
        return "the JSON is nested too deeply, or has a number that is too long"
    if not isinstance(value, dict):
        return 'expected one JSON object on each line, like {"id": …}'
    return value


def printable(text: object) -> str:
    """Text that a terminal only shows: controls other than newline and tab are spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row, never cut or wrapped, so that ids can be copied and lines searched."""
    from rich.cells import cell_len

    lines = [[_cell(value) for value in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = (cell + " " * (w - cell_len(cell)) for cell, w in zip(line, widths, strict=True))
        typer.secho("  ".join(cells).rstrip(), bold=True if number == 0 else None)


def _cell(value: object) -> str:
    return "-" if value is None else " ".join(printable(value).split())


def print_json(obj: object) -> None:
    """One line of ASCII, which is safe in a terminal too. Structs print as objects."""
    import msgspec

    print(json.dumps(obj, default=msgspec.to_builtins))


def print_records(records: list[dict[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """Whole records as JSON Lines, or a table of their `columns`."""
    if as_json:
        for record in records:
            print_json(record)
    else:
        print_table(columns, [[str(record[name]) for name in columns] for record in records])
