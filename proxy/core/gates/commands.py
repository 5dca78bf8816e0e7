"""Whether a call runs a shell command that the policy names, such as `git push`."""

import posixpath
import re
from fnmatch import fnmatchcase

from proxy.core.call import Call
from proxy.core.effects.shell.programs import only_reads
from proxy.core.effects.shell.syntax import UNKNOWN
from proxy.core.effects.shell.wrappers import parse_script
from proxy.core.effects.vocabulary import wordset

MAX_WORDS = 50_000  # a command with more is taken to run anything

# Their arguments or input can be a command that the parser sees only as text.
_RUN_CODE = wordset("ssh su sudo sh bash zsh dash docker kubectl watch python python3 node perl")


def matching_command(patterns: list[str], call: Call, text: str | None) -> str | None:
    """`text` is the call's command line, if it has one."""
    commands = _commands_of(call, text)
    if sum(len(words) for words, _ in commands) > MAX_WORDS:
        return patterns[0]
    for pattern in patterns:
        program, *wanted = pattern.lower().split()
        for words, anywhere in commands:
            for start in range(len(words) if anywhere else 1):
                is_program = _matches(posixpath.basename(program), posixpath.basename(words[start]))
                if is_program and _has_arguments(wanted, words[start + 1 : start + 256]):
                    return pattern
    return None


def _commands_of(call: Call, text: str | None) -> list[tuple[list[str], bool]]:
    """Each command's words, and whether the program may stand anywhere among them."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    code = arguments.get("code") or arguments.get("chars")
    if text is None and isinstance(call.arguments, str):
        code = call.arguments
    is_program = isinstance(code, str) and not code.lstrip().startswith("*** ")
    return (_tokenize(str(code)) if is_program else []) + (_parse(text) if text else [])


def _parse(text: str) -> list[tuple[list[str], bool]]:
    script = parse_script(text)
    commands = [(c.words, not only_reads(c.words)) for c in script.commands if c.words]
    is_hidden = script.incomplete or any(
        anywhere and (words[0] in _RUN_CODE or UNKNOWN in words[0]) for words, anywhere in commands
    )
    return commands + (_tokenize(text) if is_hidden else [])


def _tokenize(text: str) -> list[tuple[list[str], bool]]:
    parts = re.split(r"[;&|\n]|\\n", text)
    return [(words, True) for part in parts if (words := re.findall(r"[\w./=:@+~-]+", part))]


def _has_arguments(wanted: list[str], words: list[str]) -> bool:
    """Options may stand anywhere. The other words must come first, but for options' values."""
    options = [word for word in wanted if word.startswith("-")]
    operands = [word for word in wanted if not word.startswith("-")]
    if not all(_has_option(option, words) for option in options):
        return False
    for before, word in zip(["", *words], words, strict=False):
        if not operands or word.startswith("-"):
            continue
        if UNKNOWN in word and not before.startswith("-"):
            return True
        if _matches(operands[0], word):
            operands = operands[1:]
        elif not before.startswith("-"):
            return False
    return set(operands) <= {"*"}


def _has_option(option: str, words: list[str]) -> bool:
    if re.fullmatch(r"-[a-z]+", option):
        letters = "".join(word.lower() for word in words if re.fullmatch(r"-[A-Za-z]+", word))
        return set(option) <= set(letters)
    return any(_matches(option, word.partition("=")[0]) or _matches(option, word) for word in words)


def _matches(pattern: str, word: str) -> bool:
    return fnmatchcase(word.lower(), pattern)
