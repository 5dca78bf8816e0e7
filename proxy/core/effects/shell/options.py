"""Two ways to read a program's options: what it may have, and what it must not."""

import getopt
from collections.abc import Callable

Check = Callable[[list[str]], bool]
Options = list[tuple[str, str]]

MAX_ARGUMENTS = 1000  # getopt takes quadratic time


def getopts(arguments: list[str], short: str, long: str = "") -> tuple[Options, list[str]] | None:
    """Options and operands, in getopt's notation. None if there is any other option."""
    if sum(len(word) if word.startswith("-") else 1 for word in arguments) > MAX_ARGUMENTS:
        return None
    try:
        return getopt.gnu_getopt(arguments, short, long.split())
    except getopt.GetoptError:
        return None


def only_options(short: str, long: str = "", operands: int = MAX_ARGUMENTS) -> Check:
    def check(arguments: list[str]) -> bool:
        parsed = getopts(arguments, short, long)
        return parsed is not None and len(parsed[1]) <= operands

    return check


def without_options(short: str = "", long: str = "") -> Check:
    """None of these options, whether clustered (`-no`) or abbreviated (`--out`)."""

    def is_forbidden(word: str) -> bool:
        if word.startswith("--"):
            name = word[2:].partition("=")[0]
            return bool(name) and any(option.startswith(name) for option in long.split())
        return word.startswith("-") and any(letter in word for letter in short)

    return lambda arguments: not any(map(is_forbidden, arguments))


def subcommands(*reading: str) -> Check:
    """Its first words are one of these, such as "pr view"."""
    openings = [phrase.split() for phrase in reading]
    return lambda arguments: any(arguments[: len(words)] == words for words in openings)
