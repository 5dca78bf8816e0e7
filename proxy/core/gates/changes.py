"""What a write would change, read out of the edit, write, patch and shell tools of agents."""

import re
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Struct

from proxy.core.call import Call
from proxy.core.effects import shell_command_of
from proxy.core.effects.known_tools import command_argument
from proxy.core.effects.names import split_words
from proxy.core.effects.shell.syntax import Command
from proxy.core.effects.vocabulary import wordset
from proxy.core.gates.patches import Edit, edits_in_patch, replacement
from proxy.core.gates.paths import normalize_path
from proxy.core.gates.shell_changes import CallPart, ShellChanges, path_like_words

_PATH_WORDS = wordset("path paths file files filename filepath dir directory folder uri")
_MOVE_KEYS = wordset("source destination src dst dest")
# Compared without case or underscores.
_OLD = wordset("oldstring oldstr oldtext oldcontent search")
_NEW = wordset("""
    newstring newstr newtext newcontent newsource replace replacement content contents filetext
    codeedit inserttext text
""")
_PATCHES = wordset("patch patchtext diff input")
_CODE = wordset("code script")
_REMOVES = wordset("delete remove move rename")


class FileChanges(Struct, dict=True):
    edits: list[Edit] = []  # files that it certainly changes
    named: list[str] = []  # other paths that it may change
    removed: list[str] = []  # paths that go away with all that is in them
    code: list[str] = []  # text that it runs or writes, where no edit shows it
    command: str | None = None  # given to a tool that isn't known to be a shell
    parts: list[CallPart] = []

    def paths_of(self, command: Command) -> list[str]:
        return self._paths_by_command.get(tuple(command.words), [])

    def commands_of(self, path: str) -> list[Command | None]:
        return self._commands_by_path.get(path, [None])

    @cached_property
    def _paths_by_command(self) -> dict[tuple[str, ...], list[str]]:
        found: dict[tuple[str, ...], list[str]] = {}
        for part in self.parts:
            found.setdefault(tuple(part.command.words if part.command else ()), []).extend(
                part.paths
            )
        return found

    @cached_property
    def _commands_by_path(self) -> dict[str, list[Command | None]]:
        found: dict[str, list[Command | None]] = {}
        for part in self.parts:
            for path in part.paths:
                found.setdefault(path, []).append(part.command)
        return found


def changes_of(call: Call) -> FileChanges:
    changes = FileChanges()
    if (command := shell_command_of(call)) is None:
        arguments = {"code": call.arguments} if isinstance(call.arguments, str) else call.arguments
        _collect(arguments, "", changes)
        if _REMOVES.intersection(split_words(call.name)):
            changes.removed = list(changes.named)
            changes.edits = changes.edits or [Edit(path) for path in changes.named]
        own = [edit.path for edit in changes.edits] + changes.named
        if own or changes.code:
            changes.parts.append(CallPart(None, list(map(normalize_path, own))))
        changes.command = command = command_argument(call)
    if command and not (changes.command or "").isidentifier():  # an editor's command is one word
        shell = ShellChanges(command, _working_directory(call.arguments))
        changes.edits += shell.edits
        changes.named += shell.named
        changes.removed += shell.removed
        changes.code += shell.code
        changes.parts += shell.parts
    for edit in changes.edits:
        edit.path = normalize_path(edit.path)
    changes.named = [normalize_path(path) for path in dict.fromkeys(changes.named)]
    changes.removed = [normalize_path(path) for path in changes.removed]
    return changes


def diffs_of(call: Call) -> list[str]:
    """A unified diff of each edit that the call spells out. Lines count from each fragment."""
    return [
        "\n".join([f"--- a/{e.path.lstrip('/')}", f"+++ b/{e.path.lstrip('/')}", *e.lines, ""])
        for e in changes_of(call).edits
        if e.lines
    ]


def _working_directory(arguments: Any) -> str:
    keys = ("workdir", "cwd", "working_directory", "directory", "dir_path")
    given = (arguments.get(key) for key in keys) if isinstance(arguments, dict) else ()
    return next((value for value in given if isinstance(value, str)), "")


def _collect(value: Any, outer_path: str, changes: FileChanges) -> None:
    """An object without a path of its own, as in a list of `edits`, has the one around it."""
    if isinstance(value, list):
        for member in value:
            _collect(member, outer_path, changes)
    if not isinstance(value, dict):
        return
    paths = _paths_in(value)
    path = paths[0] if paths else outer_path
    changes.edits += _edits_in(value, path, changes)
    for key, member in value.items():
        if _key_kind(key) in ("path", "move"):
            changes.named += _strings(member)
        _collect(member, path, changes)


def _edits_in(fields: dict[str, Any], path: str, changes: FileChanges) -> list[Edit]:
    texts: dict[str, list[str]] = {"old": [], "new": [], "patch": [], "code": []}
    for key, value in fields.items():
        if isinstance(value, str) and (kind := _key_kind(key)) in texts:
            texts[kind].append(value)
    edits = [edit for text in texts["patch"] for edit in edits_in_patch(text, path)]
    for text in texts["code"]:
        # A patch may stand in a string of a program, with its newlines escaped.
        is_patch = text.lstrip().startswith(("*** ", "diff --git", "--- "))
        edits += edits_in_patch(text if is_patch else re.sub(r"\\n|`", "\n", text))
        if not is_patch:
            changes.named += path_like_words(text)
            changes.code.append(text)
    if path and (texts["old"] or texts["new"]):
        edits.append(replacement(path, "\n".join(texts["old"]), "\n".join(texts["new"])))
    return edits


def _paths_in(fields: dict[str, Any]) -> list[str]:
    return [v for key, v in fields.items() if _key_kind(key) == "path" and isinstance(v, str) and v]


def _strings(value: Any) -> list[str]:
    return [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, str) and v]


@lru_cache(maxsize=1024)
def _cached_key_kind(key: str) -> str:
    words = split_words(key)
    kinds = {"old": _OLD, "new": _NEW, "patch": _PATCHES, "code": _CODE, "move": _MOVE_KEYS}
    for kind, keys in kinds.items():
        if "".join(words) in keys:
            return kind
    is_path = words[-2:] == ["file", "name"] or (words and words[-1] in _PATH_WORDS)
    return "path" if is_path or words == ["target", "notebook"] else ""


def _key_kind(key: str) -> str:
    return _cached_key_kind(key[:64])
