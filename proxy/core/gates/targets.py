"""Which of a program's arguments it may change. An unknown program may change any of them."""

import posixpath
import re
from itertools import pairwise

from proxy.core.effects.names import split_words
from proxy.core.effects.shell.options import getopts
from proxy.core.effects.shell.syntax import UNKNOWN
from proxy.core.effects.vocabulary import RUN_VERBS, WRITE_VERBS, wordset
from proxy.core.gates.risks import PROGRAMS, is_dry_run
from proxy.core.gates.risks.work import git_subcommand, short_flags

# These leave their operands alone, unless an option says to fix or write them.
_LOOKERS = wordset("""
    source . export unset test [ less more bat man code open xdg-open tree rg ag ack fd awk gawk yq
    sort wget base64 venv virtualenv pip pip3 tox nox coverage mypy pyright flake8 bandit jest
    mocha ava rspec phpunit playwright cypress tsc go prettier biome rubocop gofmt shfmt act zizmor
    semgrep gitleaks trufflehog detect-secrets trivy cloc tokei radon vulture codespell squawk
    py_compile compileall json.tool pre-commit pg_dump mysqldump direnv eza colordiff delta envsubst
    ruff sqlfluff openssl unittest mkdocs sphinx-build ctags hadolint tflint tfsec
""")
_CHECKER = re.compile(
    r"lint|check(?!out|in)|(?<!la)test|valid|verify|style|audit|scan|report|grep|diff|count|view"
)
# A subcommand with which a known tool writes to the paths that it is given.
_FILE_VERBS = wordset("""
    cp copy sync pull download get-object export rm remove delete mv move rename revert restore init
    new format fmt fix generate
""")
_FORMATTERS = wordset("black isort rustfmt yamlfmt")
_FORMATS = wordset("format fmt fix")
_ONLY_CHECKS = wordset("--check --check-only --diff --help --dry-run")
_REWRITES = re.compile(r"--(?:fix|write|in-?place|autocorrect)(?:=.*)?")
_REWRITE_FLAGS = {"yq": "i", "awk": "i", "gawk": "i", "prettier": "w", "gofmt": "w", "shfmt": "w"}
_CHANGE_OPERANDS = wordset("rm mv rimraf sqlite3 duckdb")
_COPIERS = wordset("cp install ln rsync scp")
_GIT_CHANGES = wordset("rm mv checkout restore apply am clean clone merge-file")
_OUTPUT = re.compile(
    r"-[a-zA-Z]*[oO]|--?out\w*(?:-\w+)?|-keyout|--directory-prefix|-fprint\w*|-fls"
)
_NOT_CHANGED = re.compile(r"--(?:exclude|ignore|omit|skip|env|dotenv|config|extend-ex|input)[\w-]*")


def changed_arguments(words: list[str]) -> list[str]:
    program, arguments = words[0], without_exclusions(words[1:])
    if is_dry_run(words):
        return []
    outputs = [value for option, value in _option_values(arguments) if _OUTPUT.fullmatch(option)]
    if program == "git":
        return outputs + _git_changes(words[1:])
    if program == "sed":
        return _sed_changes(arguments)
    if program in _COPIERS:
        return _copies(arguments)
    if program == "dd":
        return [word[3:] for word in arguments if word.startswith("of=")]
    if program == "tar" and re.match(r"-?[a-z]*[ct]|--create|--list", "".join(words[1:2])):
        archive = re.compile(r"-?[a-z]*f|--file")
        return [value for option, value in _option_values(arguments) if archive.fullmatch(option)]
    if program == "zip":
        return _operands(arguments)[:1]
    return outputs if _only_looks(program, arguments) else arguments


def certain_targets(program: str, arguments: list[str]) -> list[str]:
    """The files that it is sure to change."""
    if program == "sed":
        in_place = [word for word in arguments if not word.startswith(("-i", "--in-place"))]
        parsed = getopts([word for word in in_place if word], "nErsize:", "expression=")
        if parsed is None:
            return []
        has_script = any(name in ("-e", "--expression") for name, _ in parsed[0])
        return parsed[1] if has_script else parsed[1][1:]
    if program in ("cp", "mv"):
        return _operands(arguments)[-1:]
    return _operands(arguments) if program in ("rm", "touch") else []


def without_exclusions(arguments: list[str]) -> list[str]:
    """Leave out what a command is told to skip, or to read its settings from."""
    padded = ["", "", *arguments]
    return [
        word
        for earlier, before, word in zip(padded, padded[1:], arguments, strict=False)
        if not _NOT_CHANGED.fullmatch(before)
        and not _NOT_CHANGED.fullmatch(word.partition("=")[0])
        and not (earlier in ("-not", "!") and before in ("-path", "-name"))
    ]


def _only_looks(program: str, arguments: list[str]) -> bool:
    flag = _REWRITE_FLAGS.get(program)
    if any(map(_REWRITES.fullmatch, arguments)) or (flag and flag in short_flags(arguments)):
        return False
    if program in _FORMATTERS or _FORMATS.intersection(arguments[:1]):
        return bool(_ONLY_CHECKS.intersection(arguments))
    if program in ("find", "fd"):
        return {"-delete", "-x", "-X", "--exec"}.isdisjoint(arguments)
    if program in ("awk", "gawk"):
        return not any(re.search(r'>\s*"|system', word) for word in arguments)
    if program in _LOOKERS:
        return True
    if program in PROGRAMS:
        return program not in _CHANGE_OPERANDS and _FILE_VERBS.isdisjoint(_operands(arguments)[:3])
    if any(word in WRITE_VERBS - RUN_VERBS or word == "fix" for word in split_words(program)):
        return False
    return bool(_CHECKER.search(program)) or arguments[:1] in (["test"], ["lint"], ["check"])


def _operands(arguments: list[str]) -> list[str]:
    return [word for word in arguments if not word.startswith("-")]


def _option_values(arguments: list[str]) -> list[tuple[str, str]]:
    joined = [word.partition("=") for word in arguments if "=" in word]
    return [*pairwise(arguments), *((option, value) for option, _, value in joined)]


def _git_changes(arguments: list[str]) -> list[str]:
    name, rest = git_subcommand(arguments)
    if name == "stash" and "--" in rest:
        return rest[rest.index("--") + 1 :]
    only_index = {"--cached", "--staged"}.intersection(rest) and "--worktree" not in rest
    if name not in _GIT_CHANGES or only_index or {"-b", "-B", "--check"}.intersection(rest):
        return []
    directory = arguments[1] if arguments[0] == "-C" else ""
    return [posixpath.join(directory, word) for word in _operands(without_exclusions(rest))]


def _sed_changes(arguments: list[str]) -> list[str]:
    """Without `-i`, only the script's `w` command writes."""
    written = [path for word in arguments for path in re.findall(r"(?<![a-fh-z])w +(\S+)", word)]
    if not any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in arguments):
        return written
    return written + (certain_targets("sed", arguments) or arguments)


def _copies(arguments: list[str]) -> list[str]:
    sources = _operands(arguments)
    given = [v for option, v in _option_values(arguments) if option in ("-t", "--target-directory")]
    target = "".join(given[:1] or sources[-1:])
    sources = [source for source in sources if source != target]
    may_be_directory = not re.search(r"\.\w+$", target) and not target.startswith(("/tmp", UNKNOWN))
    inside = [posixpath.join(target, posixpath.basename(source)) for source in sources]
    return [target, *inside] if may_be_directory else [target]
