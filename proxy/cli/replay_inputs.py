"""What `mayday replay` is given: files of conversations, session files, and folders of them."""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from proxy.cli.common import fail, printable, read_json_lines
from proxy.core.errors import BadInput
from proxy.replay.recording import Recording
from proxy.replay.sessions import Session, is_conversation, is_session_row

_SUFFIXES = (".jsonl", ".jsonl.gz")


class RecordedRun(NamedTuple):
    file: Path
    id: Any
    parts: list[tuple[int, Recording]]  # each with the index of its first message
    lines: list[int] | None = None  # of a session file's messages


def recorded_runs(paths: list[Path]) -> Iterator[RecordedRun]:
    for path in paths:
        if not path.is_dir():
            yield from _runs_in(path, in_folder=False)
            continue
        files = sorted(f for f in path.rglob("*") if f.name.endswith(_SUFFIXES) and f.is_file())
        if not files:
            fail(f"{path}: the folder has no .jsonl or .jsonl.gz file")
        for file in files:
            yield from _runs_in(file, in_folder=True)


def _runs_in(file: Path, *, in_folder: bool) -> Iterator[RecordedRun]:
    """The first object says what kind of file it is. Only a session may have a broken line."""
    broken: list[str] = []
    rows = read_json_lines(file, broken.append)
    first = next(rows, None)
    if first and is_session_row(first[1]):
        session = Session(chain([first], rows))
        for fault in (*broken, *(f"{file}:{line}: {why}" for line, why in session.skipped)):
            _note(f"Skipped {fault}")
        yield from _runs_of_session(file, session)
    elif in_folder and not (first and is_conversation(first[1])):
        _note(f"Skipped {file}: it is no session or conversation")
    else:
        for number, row in chain([first] if first else [], rows):
            if broken:
                break
            try:
                recording = Recording(row)
            except BadInput as error:
                fail(f"{file}:{number}: {error}")
            yield RecordedRun(file, row.get("id", f"{file}:{number}"), [(0, recording)])
        if broken:
            fail(broken[0])


def _runs_of_session(file: Path, session: Session) -> Iterator[RecordedRun]:
    by_agent = session.histories()
    if not by_agent:
        _note(f"Skipped {file}: it has no message of Claude Code or Codex")
    for agent, histories in by_agent.items():
        parts, lines = [], list[int]()
        for history in histories:
            parts.append((len(lines), history.recording()))
            lines += history.lines
        name = f"{file}#{agent}" if agent and len(by_agent) > 1 else str(file)
        yield RecordedRun(file, name, parts, lines)


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)
