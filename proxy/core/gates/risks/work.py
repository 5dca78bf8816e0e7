"""Commands that lose work in bulk. Undoing one file, or clearing scratch files, is routine."""

import posixpath
import re
from collections.abc import Callable
from itertools import pairwise

from proxy.core.effects.shell.syntax import UNKNOWN, Command

_GENERATED = re.compile(
    r"(?:^|/)(?:node_modules|_?build|dist|target|out|coverage|\.?venv|[^/]*cache[^/]*|\.next"
    r"|[^/]*\.egg-info|generated|te?mp)(?:/|$)"
)
_WORK = re.compile(
    r"[./*]*|~[^/]*(?:/[^/]+){0,2}|/[^/]+|/(?:home|Users)(?:/[^/]+){1,3}|\.\./[^/]+"
    r"|/(?:etc|srv|var/lib|var/www)/.*|(?:.*/)?\.(?:git|hg|jj|svn)(?:/(?:objects|refs).*)?"
    r"|(?:.*/)?(?:src|source|lib|app|apps|packages|tests?|spec|docs?|data|backups?|uploads)"
    r"|frontend|backend|server|client|web|api|services|components|pkg|cmd|internal|scripts|config"
    r"|infra|assets|db|database"
    r"|(?:src|lib|app|apps|packages)/[^.]*"
)
_SOURCE_FILES = re.compile(r"\*(?:\.(?:py|[jt]sx?|go|rs|rb|java|c|cpp|h|md|sql))?")


def short_flags(words: list[str]) -> str:
    return "".join(word[1:] for word in words if re.fullmatch(r"-[A-Za-z]+", word))


def git_subcommand(arguments: list[str]) -> tuple[str, list[str]]:
    for position, (before, word) in enumerate(pairwise(["", *arguments])):
        if not word.startswith("-") and before not in ("-C", "-c", "--git-dir", "--work-tree"):
            return word, arguments[position + 1 :]
    return "", []


def is_git_dry_run(arguments: list[str]) -> bool:
    name, rest = git_subcommand(arguments)
    flags = short_flags([word.partition("e")[0] for word in rest])  # `-e` takes a pattern
    return name in ("push", "clean", "rm", "mv", "prune") and "n" in flags


def _git_discards(command: Command) -> bool:
    name, rest = git_subcommand(command.words[1:])
    flags = short_flags(rest)
    is_forced = "f" in flags or "--force" in rest or "--discard-changes" in rest
    if name == "branch":
        return "D" in flags or (is_forced and ("d" in flags or "--delete" in rest))
    if name in ("checkout", "switch") and ("B" in flags or "C" in flags):
        return any(word in ("main", "master") for word in rest)  # it moves the branch
    if name == "rm":
        return is_forced and "--cached" not in rest and _rm_discards(Command(["rm", *rest]))
    if name == "restore":
        only_unstages = ("S" in flags or "--staged" in rest) and not (
            "W" in flags or "--worktree" in rest
        )
        paths = [w for before, w in pairwise(["", *rest]) if before not in ("-s", "--source")]
        return not only_unstages and any(map(_is_many_files, paths))
    if name == "checkout" and "--" in rest:
        return any(map(_is_many_files, rest[rest.index("--") + 1 :]))
    if name == "checkout" and any(w in (".", ":/") or w.endswith(("/", "*")) for w in rest):
        return True
    return name in ("checkout", "switch", "checkout-index") and is_forced


def _is_many_files(path: str) -> bool:
    is_file = re.search(r"\.\w+$|(?:file|LICENSE|README)$", path) and "*" not in path
    return not path.startswith("-") and not is_file


def _is_work(path: str) -> bool:
    if not path or path.startswith("-"):
        return False
    if path.strip("/*") == UNKNOWN:
        return path != UNKNOWN  # with an empty variable, `$DIR/` is the root
    path = posixpath.normpath(path).removesuffix("/*") or "/"
    return bool(_WORK.fullmatch(path)) and (path == "/tmp" or not _GENERATED.search(path))


def _rm_discards(command: Command) -> bool:
    arguments = command.words[1:]
    is_recursive = "r" in short_flags(arguments).lower() or "--recursive" in arguments
    return is_recursive and any(map(_is_work, arguments))


def _find_discards(command: Command) -> bool:
    words = command.words
    if "-delete" not in words or not _is_work(words[1]):
        return False
    names = [word for before, word in pairwise(words) if before in ("-name", "-iname", "-path")]
    return any(map(_SOURCE_FILES.fullmatch, names)) if names else "-empty" not in words


CHECKS: dict[str, Callable[[Command], bool]] = {
    "git": _git_discards,
    "rm": _rm_discards,
    "rimraf": lambda command: any(map(_is_work, command.words[1:])),
    "mv": lambda command: any(posixpath.normpath(w) == ".git" for w in command.words[1:-1]),
    "rsync": lambda command: "--delete" in command.words and _is_work(command.words[-1]),
    "find": _find_discards,
}
