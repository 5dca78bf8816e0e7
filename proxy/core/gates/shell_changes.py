"""What a shell command would change. What it only reads or mentions is left out."""

import posixpath
import re

from msgspec import Struct

from proxy.core.effects.shell.programs import only_reads
from proxy.core.effects.shell.runners import (
    commands_run,
    inline_code,
    printed_text,
    starts_programs,
)
from proxy.core.effects.shell.syntax import UNKNOWN, Command
from proxy.core.effects.vocabulary import wordset
from proxy.core.gates.patches import Edit, edits_in_patch, replacement
from proxy.core.gates.paths import MAX_PATH, normalize_path
from proxy.core.gates.risks import is_dry_run
from proxy.core.gates.targets import certain_targets, changed_arguments, without_exclusions

_PATCHERS = wordset("apply_patch applypatch patch git")
_REMOVERS = wordset("rm rmdir mv unlink shred")
_BRACES = re.compile(r"\{([^{}]{1,256})\}")
# Signs, in the common scripting languages, that a program changes files.
_WRITES_FILES = re.compile(
    r"""(?:[,=]|open\()\s{0,16}["'](?:[wax][bt+]{0,2}|r[bt]?\+b?)["']|["']>|O_WRONLY|O_RDWR"""
    r"|(?<!stdout\.)(?<!stderr\.)write|append_?file|unlink|remove|rename|truncate|touch|shutil"
    r"|os\.replace|\)\.replace\(|fileutils|\brm|copy|delete|chmod|symlink|inplace|set_key"
    r"|put_contents|\.save|\.to_\w{1,16}\(|(?m:^-\w{0,8}i)",
    re.IGNORECASE,
)
# A quoted word, or text that opens with a path. A sentence that mentions a path is neither.
_QUOTED_WORD = re.compile(r"""["'`]>{0,2}([^\s"'`]++(?=["'`])|[^\s"'`/]*+/[^\s"'`]*+)""")


class CallPart(Struct):
    """One command, or a tool's own edit, and the paths that it may change."""

    command: Command | None
    paths: list[str]


def path_like_words(text: str) -> list[str]:
    """In a program or a sentence: what has a slash or a dot in it, or stands in quotes."""
    words = re.findall(r"""(["']?)([\w.~*@+/\\-]++)""", text.replace("\\n", " "))
    return [word for quote, word in words if quote or "/" in word or "." in word]


class ShellChanges:
    def __init__(self, text: str, directory: str) -> None:
        self.edits: list[Edit] = []
        self.named: list[str] = []
        self.removed: list[str] = []
        self.code: list[str] = []
        self.directory = directory
        self.parts: list[CallPart] = []
        script = commands_run(text)
        # What a pipe or a variable hands to a write can come from anywhere in the command.
        is_dynamic = any(map(_has_dynamic_target, script.commands))
        for command in script.commands:
            edits, named = len(self.edits), len(self.named)
            self._add(command, is_dynamic)
            paths = [edit.path for edit in self.edits[edits:]] + self.named[named:]
            if paths or command.words[:1] not in ([], [":"], ["cd"]):
                self.parts.append(
                    CallPart(command, list(dict.fromkeys(map(normalize_path, paths))))
                )
        if script.incomplete:
            words = [self._resolve(w) for w in dict.fromkeys(re.findall(r"[\w.~*@+/-]+", text))]
            self.named += words
            self.parts.append(CallPart(None, list(map(normalize_path, words))))
            self.code.append(text)
            self.edits = self.edits or edits_in_patch(text) or self._first_redirect(text)

    def _add(self, command: Command, is_dynamic: bool) -> None:
        program, *arguments = command.words or [""]
        text = printed_text(command)
        self.edits += [replacement(self._resolve(path), "", text) for path in command.outputs]
        if command.outputs:
            self.code += arguments
        if program in ("cd", "pushd") and arguments:
            self.directory = self._resolve(arguments[-1])[-MAX_PATH:]
        elif only_reads(command.words):
            if is_dynamic:
                self.code += arguments
                self._add_named(without_exclusions(arguments))
        elif not is_dry_run(command.words):
            self._add_writer(command, text)

    def _add_writer(self, command: Command, text: str) -> None:
        program, *arguments = command.words
        operands = [word for word in arguments if not word.startswith("-")]
        if program in _PATCHERS and (edits := edits_in_patch("\n".join([*operands, text]))):
            self.edits += [Edit(self._resolve(edit.path), edit.lines) for edit in edits]
            return
        if program == "tee":
            self.edits += [replacement(self._resolve(path), "", text) for path in operands]
            return
        self.code += [*arguments, text]
        if not (changed := _changed_words(command)):
            return
        self._add_named(changed)
        if program == "git" and operands[:1] in (["rm"], ["mv"]):
            program, *arguments = arguments
            operands = operands[1:]
        if program in _REMOVERS:
            self.removed += map(self._resolve, operands[:-1] if program == "mv" else operands)
        self.edits += [Edit(self._resolve(path)) for path in certain_targets(program, arguments)]

    def _add_named(self, arguments: list[str]) -> None:
        for word in arguments:
            words = [word, word.rpartition("=")[2]] if len(word) <= MAX_PATH else []
            if UNKNOWN in word and (braces := _BRACES.search(word)):
                start, end = word[: braces.start()], word[braces.end() :]
                words += [start + choice + end for choice in braces[1].split(",")]
            words += path_like_words(word)
            self.named += [self._resolve(w) for w in words if w and not w.startswith("-")]

    def _first_redirect(self, text: str) -> list[Edit]:
        """A here-document too long to parse is still a file and its lines."""
        opening, _, body = text.partition("\n")
        target = re.search(r"""> *["']?([\w.~@+/-]+)""", opening) if "<<" in opening else None
        return [replacement(self._resolve(target[1]), "", body)] if target else []

    def _resolve(self, path: str) -> str:
        path = path.replace(UNKNOWN, "")
        return path if path.startswith("~") else posixpath.join(self.directory, path)


def _changed_words(command: Command) -> list[str]:
    if (code := inline_code(command)) is not None:
        if starts_programs(code):
            return command.words[1:] + path_like_words(code)
        operands = [word for word in command.words[1:] if not re.search(r"[\s(]", word)]
        return operands + _QUOTED_WORD.findall(code) if _WRITES_FILES.search(code) else []
    changed = changed_arguments(command.words)
    # An unknown program may take its orders from its input, as `ed` does.
    is_unknown = changed == command.words[1:] and command.words[0] != "tee"
    return changed + path_like_words(command.stdin or "") if is_unknown else changed


def _has_dynamic_target(command: Command) -> bool:
    if any(UNKNOWN in output for output in command.outputs):
        return True
    if only_reads(command.words):
        return False
    changed = _changed_words(command)
    reads_paths = command.piped and bool(changed) and inline_code(command) is not None
    return reads_paths or any(UNKNOWN in word or "{}" in word for word in changed)
