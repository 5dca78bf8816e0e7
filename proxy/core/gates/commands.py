"""Whether a call runs a shell command that the policy names, such as `git push`."""

import posixpath
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice, takewhile
from typing import get_args

from proxy.config.gates import Risk
from proxy.core.call import Call
from proxy.core.effects.shell.programs import only_reads
from proxy.core.effects.shell.runners import (
    commands_run,
    inline_code,
    program_name,
    starts_programs,
)
from proxy.core.effects.shell.syntax import UNKNOWN, Command
from proxy.core.effects.shell.wrappers import parse_script
from proxy.core.effects.vocabulary import wordset
from proxy.core.gates.risks import PROGRAMS, has_risk, is_dry_run

MAX_WORDS = 50_000  # a command with more is taken to run anything
MAX_GUESSES = 1000  # and so is unparsed text that names risky programs more often

# Their arguments or input can be a command that the parser sees only as text.
_RUN_CODE = wordset("ssh su sudo sh bash zsh dash docker kubectl watch python python3 node perl")

Excused = Callable[[Command], bool]


def matching_command(
    patterns: list[str], call: Call, text: str | None, excused: Excused | None = None
) -> str | None:
    """`text` is the call's command line. A gate gives `excused`, and then dry runs pass too."""
    commands = _tokenize(_code_of(call, text)) + (_parse(text) if text else [])
    if sum(len(words) for words, _ in commands) > MAX_WORDS:
        return patterns[0]
    for pattern in patterns:
        program, *wanted = pattern.lower().split()
        for words, anywhere in commands:
            for start in range(len(words) if anywhere else 1):
                is_program = _matches(posixpath.basename(program), posixpath.basename(words[start]))
                if is_program and _has_arguments(wanted, words[start + 1 : start + 256]):
                    run = words[start:]
                    is_harmless = is_dry_run(run) and not is_dry_run([words[start], *wanted])
                    if excused is None or not (is_harmless or excused(Command(run))):
                        return pattern
    return None


def risky_command(risks: list[Risk], call: Call, text: str | None, excused: Excused) -> str | None:
    """The opening words of the first command that has one of the risks."""
    script = commands_run(text or "")
    programs = [_code_of(call, text), *filter(None, map(inline_code, script.commands))]
    unparsed = [code for code in programs if starts_programs(code)]
    if isinstance(call.arguments, dict) and (text or "chars" in call.arguments):
        unparsed.append(programs[0])  # input to a shell
    if script.incomplete or any(UNKNOWN in "".join(c.words[:1]) for c in script.commands):
        unparsed.append(text or "")
    lines = [words for code in unparsed for words, _ in _tokenize(code)]
    guesses = list(islice(_guess_commands(lines), MAX_GUESSES + 1))
    if len(guesses) > MAX_GUESSES or sum(map(len, lines)) > MAX_WORDS:
        return "more than can be read"
    for command in [*script.commands, *guesses]:
        if any(has_risk(risk, command) for risk in risks) and not excused(command):
            plain = takewhile(re.compile(r"[\w.:-]{1,24}").fullmatch, command.words[:2])
            return " ".join(plain)
    return None


def is_command(pattern: str, words: list[str]) -> bool:
    """Whether the words are certainly that command: what a variable holds is not assumed."""
    program, *wanted = pattern.lower().split()
    known = [word.replace(UNKNOWN, "$") for word in words] or [""]
    is_program = _matches(posixpath.basename(program), posixpath.basename(known[0]))
    return is_program and _has_arguments(wanted, known[1:])


def _guess_commands(lines: list[list[str]]) -> Iterator[Command]:
    """In text that isn't parsed, a command may start at any word. A lone word is only a word."""
    for words in lines:
        for start, program in enumerate(map(program_name, words[:-1])):
            if program in PROGRAMS and not _is_always_risky(program):
                yield Command([program, *words[start + 1 : start + 32]])


@cache
def _is_always_risky(program: str) -> bool:
    return any(has_risk(risk, Command([program])) for risk in get_args(Risk))


def _code_of(call: Call, text: str | None) -> str:
    """A program that the call runs, or keys that it types, beside any command line."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    code = arguments.get("code") or arguments.get("chars")
    if text is None and isinstance(call.arguments, str):
        code = call.arguments
    return code if isinstance(code, str) and not code.lstrip().startswith("*** ") else ""


def _parse(text: str) -> list[tuple[list[str], bool]]:
    script = parse_script(text)
    commands = [(c.words, not only_reads(c.words)) for c in script.commands if c.words]
    is_hidden = script.incomplete or any(
        anywhere and (words[0] in _RUN_CODE or UNKNOWN in words[0]) for words, anywhere in commands
    )
    return commands + (_tokenize(text) if is_hidden else [])


def _tokenize(text: str) -> list[tuple[list[str], bool]]:
    """It stops once it is past MAX_WORDS."""
    lines: list[list[str]] = [[]]
    count = 0
    for token in re.finditer(r"([\w./=:@+~-]+)|(?:[;&|\n]|\\n|\s#)++", text):
        if token[1]:
            lines[-1].append(token[1])
            if (count := count + 1) > MAX_WORDS:
                break
        elif lines[-1]:
            lines.append([])
    return [(words, True) for words in lines if words]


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
