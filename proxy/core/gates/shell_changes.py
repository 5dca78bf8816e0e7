"""What a shell command would change. Parts of it that only read name nothing."""

import posixpath
import re

from proxy.core.effects.shell.options import getopts
from proxy.core.effects.shell.programs import only_reads
from proxy.core.effects.shell.syntax import UNKNOWN, Command
from proxy.core.effects.shell.wrappers import parse_script
from proxy.core.effects.vocabulary import wordset
from proxy.core.gates.patches import Edit, edits_in_patch, replacement
from proxy.core.gates.paths import MAX_PATH

_PATCHERS = wordset("apply_patch applypatch patch git")
_REMOVERS = wordset("rm rmdir mv unlink shred")
_BRACES = re.compile(r"\{([^{}]{1,256})\}")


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
        script = parse_script(text)
        writers = [command for command in script.commands if not only_reads(command.words)]
        # What a pipe or a variable hands to a write can come from anywhere in the command.
        is_dynamic = any(map(_has_dynamic_input, writers)) or any(
            UNKNOWN in output for command in script.commands for output in command.outputs
        )
        previous = Command()
        for command in script.commands:
            self._add(command, previous, is_dynamic)
            previous = command
        if script.incomplete:
            self.named += map(self._resolve, dict.fromkeys(re.findall(r"[\w.~*@+/-]+", text)))
            self.code.append(text)
            self.edits = self.edits or edits_in_patch(text) or self._first_redirect(text)

    def _add(self, command: Command, previous: Command, is_dynamic: bool) -> None:
        program, *arguments = command.words or [""]
        text = _literal_text(command) or (_literal_text(previous) if command.piped else "")
        self.edits += [replacement(self._resolve(path), "", text) for path in command.outputs]
        if command.outputs:
            self.code += arguments
        if program in ("cd", "pushd") and arguments:
            self.directory = self._resolve(arguments[-1])[-MAX_PATH:]
        elif not only_reads(command.words):
            self._add_writer(program, arguments, text)
        elif is_dynamic:
            self._add_named(arguments)

    def _add_writer(self, program: str, arguments: list[str], text: str) -> None:
        operands = [word for word in arguments if not word.startswith("-")]
        if program == "git" and arguments[:1] == ["-C"] and len(operands) > 1:
            self.named += [self._resolve(f"{operands[0]}/{word}") for word in operands[1:]]
        if program in _PATCHERS and (edits := edits_in_patch("\n".join([*operands, text]))):
            self.edits += [Edit(self._resolve(edit.path), edit.lines) for edit in edits]
            return
        if program == "tee":
            self.edits += [replacement(self._resolve(path), "", text) for path in operands]
            return
        self._add_named(arguments)
        self.named += [self._resolve(word) for word in path_like_words(text)]
        self.code.append(text)
        if program == "git" and operands[:1] in (["rm"], ["mv"]):
            program, *operands = operands
        if program in _REMOVERS:
            self.removed += map(self._resolve, operands[:-1] if program == "mv" else operands)
        self.edits += [Edit(self._resolve(path)) for path in _targets(program, arguments, operands)]

    def _add_named(self, arguments: list[str]) -> None:
        self.code += arguments
        for word in arguments:
            words = [word, word.rpartition("=")[2]] if len(word) <= MAX_PATH else []
            if UNKNOWN in word and (braces := _BRACES.search(word)):
                start, end = word[: braces.start()], word[braces.end() :]
                words += [start + choice + end for choice in braces[1].split(",")]
            self.named += [self._resolve(w) for w in words + path_like_words(word) if w]

    def _first_redirect(self, text: str) -> list[Edit]:
        """A here-document too long to parse is still a file and its lines."""
        opening, _, body = text.partition("\n")
        target = re.search(r"""> *["']?([\w.~@+/-]+)""", opening) if "<<" in opening else None
        return [replacement(self._resolve(target[1]), "", body)] if target else []

    def _resolve(self, path: str) -> str:
        path = path.replace(UNKNOWN, "")
        return path if path.startswith("~") else posixpath.join(self.directory, path)


def _has_dynamic_input(command: Command) -> bool:
    is_copy = command.words[:1] == ["tee"]  # its input is content, never a path
    return (command.piped and not is_copy) or any(UNKNOWN in w or "{}" in w for w in command.words)


def _literal_text(command: Command) -> str:
    """The text that a command is given or prints, where the command line spells it out."""
    if command.stdin is not None:
        return command.stdin.replace(UNKNOWN, "$…")
    if command.words[:1] not in (["echo"], ["printf"]):
        return ""
    words = [word for word in command.words[1:] if word not in ("-e", "-n", "%s", "%s\\n")]
    return " ".join(words).replace("\\n", "\n").replace(UNKNOWN, "$…")


def _targets(program: str, arguments: list[str], operands: list[str]) -> list[str]:
    if program == "sed":
        in_place = [word for word in arguments if not word.startswith(("-i", "--in-place"))]
        parsed = getopts([word for word in in_place if word], "nErsize:", "expression=")
        if parsed is None:
            return []
        has_script = any(name in ("-e", "--expression") for name, _ in parsed[0])
        return parsed[1] if has_script else parsed[1][1:]
    if program in ("cp", "mv"):
        return operands[-1:]
    return operands if program in ("rm", "touch") else []
