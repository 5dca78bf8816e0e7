"""Unwrap commands that run other commands, so that each is classified separately."""

import getopt
import re
from functools import lru_cache

from msgspec.structs import replace

from proxy.core.effects.classification import MAX_PARSED
from proxy.core.effects.shell.syntax import (
    UNKNOWN,
    UNSAFE_VARIABLE,
    Command,
    Script,
    is_harmless_variable,
    parse,
)
from proxy.core.effects.vocabulary import wordset

MAX_NESTING = 8

_SYSTEM_PROGRAM = re.compile(r"(?:/usr(?:/local)?|/opt/homebrew)?/s?bin/([^/]+)")
_SHELLS = wordset("sh bash zsh dash")
_FIND_RUNS = wordset("-exec -execdir -ok -okdir")
# A wrapper's options, as getopt spells them, and how many operands come before the command.
_WRAPPERS = {
    "time": ("p", 0),
    "timeout": ("s:k:v", 1),
    "nice": ("n:", 0),
    "stdbuf": ("i:o:e:", 0),
    "command": ("p", 0),
    "builtin": ("", 0),
    "sudo": ("nu:", 0),
    "env": ("iu:", 0),
    "xargs": ("0rtxI:n:P:L:d:s:", 0),
}


def parse_script(text: str) -> Script:
    """Every command that the text would run. Callers share the result, and must not change it."""
    if len(text) > MAX_PARSED:
        return Script(problem=f"its command is over {MAX_PARSED} characters", incomplete=True)
    return _parse_script(text)


@lru_cache(maxsize=32)
def _parse_script(text: str) -> Script:
    script = Script()
    _add_text(script, text, depth=0)
    return script


def _add_text(script: Script, text: str, depth: int) -> None:
    parsed = parse(text)
    script.problem = script.problem or parsed.problem
    script.incomplete |= parsed.incomplete
    for command in parsed.commands:
        _add(script, command, depth)


def _add(script: Script, command: Command, depth: int) -> None:
    if depth > MAX_NESTING:
        script.problem, script.incomplete = "its commands are nested too deeply", True
        return
    if command.words and (system := _SYSTEM_PROGRAM.fullmatch(command.words[0])):
        command.words[0] = system[1]
    program, *arguments = command.words or [""]
    if program in _WRAPPERS and (inner := _wrapped(script, program, arguments)):
        _add(script, replace(command, words=inner), depth + 1)
    elif (text := _inline_script(program, arguments, command.stdin)) is not None:
        script.commands.append(replace(command, words=[":", *arguments[2:]], stdin=None))
        _add_text(script, text, depth + 1)
    elif program == "find":
        own, *others = _split_find(command.words)
        script.commands.append(replace(command, words=own))
        for words in others:
            _add(script, Command(words, piped=True), depth + 1)
    else:
        script.commands.append(command)


def _wrapped(script: Script, program: str, arguments: list[str]) -> list[str]:
    short, skipped = _WRAPPERS[program]
    try:
        options, rest = getopt.getopt(arguments[:64], short, ["null", "no-run-if-empty"])
    except getopt.GetoptError:
        return []
    rest = [*rest, *arguments[64:]][skipped:]
    if any(UNKNOWN in word for word in arguments[: len(arguments) - len(rest)]):
        return []
    while program == "env" and rest and "=" in rest[0]:
        if not is_harmless_variable(*rest.pop(0).split("=", 1)):
            script.problem = UNSAFE_VARIABLE
    if program != "xargs":
        return rest
    if placeholder := dict(options).get("-I"):
        return [word.replace(placeholder, UNKNOWN) for word in rest]
    return [*(rest or ["echo"]), UNKNOWN]


def _inline_script(program: str, arguments: list[str], stdin: str | None) -> str | None:
    if program == "eval":
        return " ".join(arguments)
    if program not in _SHELLS:
        return None
    if not arguments:
        return stdin
    for position, word in enumerate(arguments[:-1]):
        if not re.fullmatch(r"-[celux]+|--login|--noprofile|--norc", word):
            break
        following = arguments[position + 1]
        if "c" in word and not word.startswith("--") and not following.startswith(("-", "+")):
            return following
    return None


def _split_find(words: list[str]) -> list[list[str]]:
    """find's own words, then each command that it runs."""
    parts: list[list[str]] = [[]]
    inside = False
    for word in words:
        if not inside and word in _FIND_RUNS:
            parts.append([])
            inside = True
        elif inside and (word == ";" or (word == "+" and parts[-1][-1:] == ["{}"])):
            inside = False
        else:
            parts[-1 if inside else 0].append(word)
            if inside and UNKNOWN in word:
                parts[0].append(UNKNOWN)  # it may turn out to end the command
    return parts
