"""The kinds of risky command that a rule's `risk` names, and the dry runs that change nothing."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

from proxy.config.gates import Risk
from proxy.config.patterns import compile_re2
from proxy.core.effects.shell.runners import program_name
from proxy.core.effects.shell.syntax import Command
from proxy.core.effects.vocabulary import wordset
from proxy.core.gates.risks import cloud, databases, work
from proxy.core.gates.risks.tables import DRY_RUNS, SUBCOMMANDS, TASK_RUNNERS

_CHECKS = {
    "discard": work.CHECKS,
    "publish": cloud.PUBLISH_CHECKS,
    "database": databases.CHECKS,
    "infrastructure": cloud.CHECKS,
}
_PATTERNS: dict[tuple[str, str], str] = {
    (risk, program): pattern
    for risk, table in SUBCOMMANDS.items()
    for programs, pattern in table.items()
    for program in programs.split()
}
_DRY_RUNS = {name: wordset(flags) for names, flags in DRY_RUNS.items() for name in names.split()}

PROGRAMS = frozenset(name for _, name in _PATTERNS).union(*_CHECKS.values())

_OWN_SCRIPTS = wordset("deploy deploy.sh deploy.py release.sh publish.sh")
_OPTIONS = r"(?:[-+]\S*\s(?:[^-\s]\S*\s)?)*"
_DRY_RUN = re.compile(r"--?help|--dry-?run(?:=(?:true|client|server))?")
_REAL_RUN = re.compile(r"--no-dry-?run|--dry-?run[= ](?:false|none)")
# What follows one of these is its value, even if it looks like an option.
_TAKES_TEXT = wordset("-m --message -e --exclude -o --push-option --body --title --notes")


def has_risk(risk: Risk, command: Command) -> bool:
    program, *arguments = command.words or [""]
    if program not in PROGRAMS or is_dry_run(command.words):
        return False
    if (check := _CHECKS[risk].get(program)) and check(command):
        return True
    line = "".join(re.sub(r"\s", "_", word) + " " for word in arguments).encode(errors="replace")
    return (risk, program) in _PATTERNS and bool(_compiled(risk, program).match(line))


def is_dry_run(words: list[str]) -> bool:
    """Only for programs that are known to honour the option: a script may ignore it."""
    program = program_name(words[0]) if words else ""
    if program not in PROGRAMS or program in _OWN_SCRIPTS or _REAL_RUN.search(" ".join(words)):
        return False
    own = words[: words.index("--")] if "--" in words and program not in TASK_RUNNERS else words
    flags = _DRY_RUNS.get(program, frozenset())
    given = [word for before, word in pairwise(own) if before not in _TAKES_TEXT]
    if program == "git" and work.is_git_dry_run(given):
        return True
    if program == "rsync" and "n" in work.short_flags(given):
        return True
    return any(word in flags or _DRY_RUN.fullmatch(word) for word in given)


@lru_cache(maxsize=512)
def _compiled(risk: str, program: str) -> Any:
    choices = re.sub(r"\s*\n\s*", "", _PATTERNS[risk, program]).replace("... ", r"(?:\S*\s)*")
    choices = choices.replace(" ", rf"\s{_OPTIONS}")
    return compile_re2(rf"{_OPTIONS}(?:{choices})\s" if choices else "")
