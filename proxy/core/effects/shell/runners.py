"""The commands that a command line ends up running, here or elsewhere: `uv run`, `ssh`, `npx`.

This is a best guess, for gates to look further. It never shows that a command only reads.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from proxy.core.effects.shell.programs import only_reads
from proxy.core.effects.shell.syntax import UNKNOWN, Command, Script
from proxy.core.effects.shell.wrappers import MAX_NESTING, parse_script
from proxy.core.effects.vocabulary import wordset

SHELLS = wordset("sh bash zsh dash ksh ash fish su pwsh powershell")

# How each begins, its short options that take a value, and its operands before the command.
_RUNNERS = [
    (re.compile(rf"(?:{opening}) "), letters, skipped)
    for opening, letters, skipped in [
        ("sudo|doas", "ugChp", 0),
        ("env|nohup|setsid|exec|time|nice|ionice|stdbuf|xvfb-run|caffeinate|corepack", "uCn", 0),
        ("timeout|flock|chroot", "skw", 1),
        ("xargs|parallel|watch", "InPLdsaj", 0),
        ("npx|pnpx|bunx|uvx|(?:npm|bun) x|dotenv(?: run)?|env-cmd|cross-env", "pef", 0),
        (
            r"(?:npm|pnpm|yarn|bundle|composer|mise|asdf|rbenv|pyenv) (?:-\S+ \S+ )?(?:exec|dlx)",
            "p",
            0,
        ),
        (
            "(?:uv|uv tool|poetry|pipenv|pipx|pdm|hatch|rye|pixi|conda|mamba|micromamba) run",
            "npe",
            0,
        ),
        ("(?:heroku|railway|doppler|op|infisical) run", "apc", 0),
        ("ssh", "bcDEeFIiJLlmOopRSWw", 1),
        (r"(?:docker|podman)(?:[ -]compose)?(?: -\S+(?: \S+)?){0,4} (?:exec|run)", "euwvp", 1),
    ]
]
_LONG_WITH_VALUE = wordset("""
    --with --python --project --directory --extra --group --package --from --env-file --env --name
    --user --workdir --volume --network --platform --entrypoint --publish --mount --app --prefix
    --filter --cwd --dir
""")
_NODE_PROGRAMS = wordset("""
    prisma drizzle-kit knex sequelize sequelize-cli typeorm mikro-orm supabase vercel netlify
    wrangler firebase cdk sst serverless sls lerna changeset nx semantic-release release-it vsce
    rimraf prettier eslint dotenv tsx ts-node node
""")
_INTERPRETER = re.compile(r"python[\d.]*|py|node|ruby|perl|php|deno|tsx|ts-node")
_STARTS_PROGRAMS = re.compile(
    r"subprocess|\bsystem\b ?[(\"']|popen|child_process|(?:\b|_)exec(?!ut)|spawn|(?m:^ {0,64}[!%])"
)
_ASSIGNMENT = re.compile(r"\w+=")


@lru_cache(maxsize=32)
def commands_run(text: str) -> Script:
    """Programs have their bare names, and piped literal text is `stdin`. The result is shared."""
    script = Script()
    script.commands = list(_in_text(text, script, 0))
    return script


def program_name(word: str) -> str:
    """`./node_modules/.bin/prisma` and `prisma@latest` are `prisma`."""
    return posixpath.basename(word).partition("@")[0].removesuffix(".exe") or word


def inline_code(command: Command) -> str | None:
    """The program that an interpreter is given on its command line or input."""
    if not command.words or not _INTERPRETER.fullmatch(command.words[0]):
        return None
    return "\n".join([*command.words[1:], command.stdin or ""])


def starts_programs(code: str) -> bool:
    return bool(_STARTS_PROGRAMS.search(code))


def printed_text(command: Command) -> str:
    """The text that a command is given or prints, where the command line spells it out."""
    if command.stdin is not None:
        return command.stdin.replace(UNKNOWN, "$…")
    if command.words[:1] not in (["echo"], ["printf"]):
        return ""
    words = [word for word in command.words[1:] if word not in ("-e", "-n", "%s", "%s\\n")]
    return " ".join(words).replace("\\n", "\n").replace(UNKNOWN, "$…")


def _in_text(text: str, script: Script, depth: int) -> Iterator[Command]:
    parsed, previous = parse_script(text), Command()
    script.incomplete |= parsed.incomplete
    for command in parsed.commands:
        piped_in = printed_text(previous) if command.piped else ""
        previous = command
        yield from _unwrap(replace(command, stdin=command.stdin or piped_in or None), script, depth)


def _unwrap(command: Command, script: Script, depth: int) -> Iterator[Command]:
    script.incomplete |= depth > MAX_NESTING
    if depth > MAX_NESTING or only_reads(command.words):
        yield command
        return
    words = [program_name(command.words[0]), *command.words[1:]]
    inner = _inner_words(words)
    if text := _shell_text(words, inner, command.stdin):
        yield replace(command, words=[":"], stdin=None)
        for one in _in_text(text, script, depth + 1):
            yield replace(one, stdin=one.stdin or command.stdin) if text != command.stdin else one
    elif inner:
        yield from _unwrap(replace(command, words=inner), script, depth + 1)
    else:
        yield replace(command, words=words)


def _shell_text(words: list[str], inner: list[str], stdin: str | None) -> str | None:
    text = None
    if words[0] in SHELLS:
        given = (n for n, word in enumerate(words, 1) if re.fullmatch("-[a-z]*c|-Command", word))
        text = "".join(words[next(given, len(words)) :][:1]) or (None if inner else stdin)
    elif words[0] in ("ssh", "watch"):
        text = " ".join(inner) or stdin
    return text and text.replace(UNKNOWN, "${_}")


def _inner_words(words: list[str]) -> list[str]:
    opening = " ".join(word.replace(" ", "_") for word in words[:16]) + " "
    for pattern, letters, skipped in _RUNNERS:
        if found := pattern.match(opening):
            inner = _after_options(words[found[0].count(" ") :], letters, skipped)
            return [*inner, UNKNOWN] if inner and words[0] in ("xargs", "parallel") else inner
    if _INTERPRETER.fullmatch(words[0]) or words[0] in SHELLS:
        rest = _after_options(words[1:], "WX", 0)
        options = words[1 : len(words) - len(rest)]
        is_inline = any(re.fullmatch(r"-|-[a-zA-Z0-9]*[ceEpr]|--eval|--print", o) for o in options)
        return [] if is_inline or (words[0] in SHELLS and "-n" in options) else rest
    if words[0] in ("yarn", "pnpm", "bun"):  # these also run an installed program by its name
        rest = _after_options(words[1:], "CF", 0)
        return rest if rest and rest[0] in _NODE_PROGRAMS else []
    if words[:2] == ["go", "run"]:
        return _after_options(words[2:], "", 0)
    if "--" in words and {"exec", "run"}.intersection(words[1 : words.index("--")]):
        is_task = words[0] in ("npm", "cargo", "git")
        return [] if is_task else words[words.index("--") + 1 :]
    return []


def _after_options(words: list[str], letters: str, skipped: int) -> list[str]:
    is_value = False
    for position, word in enumerate(words):
        if is_value or _ASSIGNMENT.match(word):
            is_value = False
        elif word.startswith("-"):
            is_value = word in _LONG_WITH_VALUE or (len(word) == 2 and word[1] in letters)
        elif (skipped := skipped - 1) < 0:
            return words[position:]
    return []
