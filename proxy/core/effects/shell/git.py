"""The forms of git that only read."""

from proxy.core.effects.shell.options import (
    Check,
    getopts,
    only_options,
    subcommands,
    without_options,
)
from proxy.core.effects.vocabulary import wordset

_READS = wordset("""
    status log diff show blame annotate shortlog describe grep ls-files ls-tree cat-file rev-parse
    rev-list show-ref show-branch for-each-ref merge-base name-rev diff-tree diff-files diff-index
    whatchanged count-objects check-ignore check-attr cherry range-diff version
""")
_GLOBAL_FLAGS = wordset("--no-pager -P --no-optional-locks --literal-pathspecs")
_FILTERS = "list contains= no-contains= merged no-merged points-at= sort= format= color no-color"

_runs_nothing = without_options("O", "output ext-diff open-files-in-pager")


def git_reads(arguments: list[str]) -> bool:
    position = 0
    while position < len(arguments) and arguments[position] in _GLOBAL_FLAGS | {"-C"}:
        position += 2 if arguments[position] == "-C" else 1
    name, *rest = arguments[position:] or ["version"]
    if name in _READS or name == "--version":
        return _runs_nothing(rest)
    return name in _SUBCOMMAND_CHECKS and _SUBCOMMAND_CHECKS[name](rest) and _runs_nothing(rest)


def _only_lists(short: str, long: str) -> Check:
    """`git branch NAME` and `git tag NAME` create, unless NAME is a filter."""

    def check(arguments: list[str]) -> bool:
        parsed = getopts(arguments, short, f"{_FILTERS} {long}")
        if parsed is None:
            return False
        given = {name for name, _ in parsed[0]}
        return not parsed[1] or bool(given & {"-l", "--list", "--merged", "--no-merged"})

    return check


def _config_reads(arguments: list[str]) -> bool:
    parsed = getopts(arguments, "lz", "get get-all get-regexp list global local system show-origin")
    if parsed is None:
        return False
    options, operands = parsed
    gets = any(name.startswith(("--get", "--list", "-l")) for name, _ in options)
    is_key = len(operands) == 1 and "." in operands[0]
    return gets or is_key or operands[:1] in (["get"], ["list"])


def _remote_reads(arguments: list[str]) -> bool:
    return only_options("v", "verbose", 0)(arguments) or subcommands("show", "get-url")(arguments)


_SUBCOMMAND_CHECKS: dict[str, Check] = {
    "branch": _only_lists("arvl", "all remotes verbose show-current"),
    "tag": _only_lists("ln", ""),
    "config": _config_reads,
    "remote": _remote_reads,
    "stash": subcommands("list", "show"),
    "worktree": subcommands("list"),
    "submodule": subcommands("status"),
    "reflog": lambda arguments: not {"expire", "delete", "drop", "write"}.intersection(arguments),
}
