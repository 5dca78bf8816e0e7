"""The last resort: what a tool's name and description say it does.

Either can show a write. A read needs a plain name, or a description that settles a vague one.
"""

import re
from functools import lru_cache
from itertools import pairwise

import proxy.core.effects.vocabulary as v
from proxy.core.effects.classification import Classification, read, write

MAX_NAME = 256
MAX_DESCRIPTION = 1000

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SENTENCE_END = re.compile(r"[.!?](?:\s+|$)|\n")
_PREAMBLE = re.compile(
    r"^(?:\[[^\]]*\]|\W)*"
    r"(?:(?:use )?(?:this |the |a )?(?:tools?|function|endpoint|method) (?:to |that |will |for )?"
    r"|use this to )?(?:\w{4,}ly )?"
)
_SIDE_EFFECT = re.compile(
    r"(?:^|[.;] |\n\W*|\b(?:also|it|this|tool|automatically) )"
    r"(creates|deletes|removes|modifies|marks|saves|writes|consumes)\b"
    r"|\b(?:will|can|may) (?:also )?(create|delete|modify|overwrite)\b"
)
_TAKES_SQL = re.compile(r"\b(?:SQL|Cypher) (?:quer|statement|command)|\bSELECT\b.*\bFROM\b")
_READ_ONLY = re.compile(r"\bread[- ]?only\b|\bonly select\b|\bselect quer", re.IGNORECASE)

_ACTION_VERBS = v.WRITE_VERBS | v.ACTIONS
_VERBS = _ACTION_VERBS | v.NOUN_VERBS | v.READ_VERBS | v.READ_DESCRIPTIONS

UNKNOWN = write("nothing shows that it only reads")


def bare_name(name: str) -> str:
    """`mcp__github__get_issue` without its server, whose name says nothing of the tool."""
    return name.split("__", 2)[-1] if name.startswith("mcp__") else name.removeprefix("functions.")


def split_words(name: str) -> list[str]:
    return list(_split_words(name[:MAX_NAME]))


@lru_cache(maxsize=1024)
def _split_words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


def is_action(word: str) -> bool:
    """Whether it is a verb of change, or one undone or redone: `unstar`, `resend`."""
    return word in _ACTION_VERBS or (word[:2] in ("un", "re", "de") and word[2:] in _ACTION_VERBS)


def classify_name(name: str, description: str) -> Classification:
    if len(name) > MAX_NAME:
        return write(f"its name is over {MAX_NAME} characters")
    return _classify(bare_name(name), description[:MAX_DESCRIPTION])


@lru_cache(maxsize=4096)
def _classify(name: str, description: str) -> Classification:
    words = split_words(name)
    is_plain = bool(words) and words[0] in v.PLAIN_READS
    described = _by_description(description, is_plain)
    if change := _write_word(words, described_as_read=bool(described and described.is_read)):
        return write(f'its name says "{change}"')
    if described and not described.is_read:
        return described
    if "query" in words and not v.PLAIN_READS.intersection(words) and _takes_sql(description):
        return write("it takes SQL, and no statement shows that this call only reads")
    if sign := _read_word(words, is_described=bool(description.strip())):
        return read(f'its name says "{sign}"')
    return described or UNKNOWN


def _write_word(words: list[str], described_as_read: bool) -> str | None:
    for before, word in pairwise(words):
        joined = before in v.CONJUNCTIONS and (is_action(word) or word in v.NOUN_VERBS)
        if joined or (before == "check" and word in ("in", "out", "off")):
            return f"{before} {word}"
    if v.NEWNESS_WORDS.intersection(words) and v.CREDENTIALS.intersection(words):
        return " ".join(word for word in words if word in v.NEWNESS_WORDS | v.CREDENTIALS)
    if words and words[0] in v.PLAIN_READS and described_as_read:
        return None  # `get_update_status`: the rest is what it gets
    reading = False
    for word in words:
        reading = reading or word in v.READ_VERBS
        if word in v.WRITE_VERBS or (is_action(word) and not reading):
            return word
    return None


def _read_word(words: list[str], is_described: bool) -> str | None:
    """The word that makes a name a read. For a vague name, the description decides."""
    for position, word in enumerate(words):
        if word in v.READ_VERBS:
            is_noun_too = word in ("list", "read") and position == len(words) - 1
            is_plain = word in v.PLAIN_READS and not is_noun_too
            if position == 0 or is_plain:
                return word
            acted_on = any(is_action(later) for later in words[position:])
            return None if is_described or acted_on or word in ("can", "is", "has") else word
    if words and words[-1] in v.READ_NOUNS and not is_described:
        return None if v.NOUN_VERBS.intersection(words) else words[-1]
    return None


def _by_description(description: str, plain_name: bool) -> Classification | None:
    """Only a clear verb of change outweighs a name that begins with `get` or `list`."""
    text = description.strip().lower()
    sentence = _SENTENCE_END.split(text, maxsplit=1)[0]
    words = re.findall(r"[a-z_]+|[,/]", _PREAMBLE.sub("", sentence))
    if not words:
        return None
    verb = _stem(words[0])
    for before, word in pairwise(words):
        # "Lists comments and updates" has two things; "List and update" has two verbs.
        agrees = (_stem(word) == word) == (verb == words[0])
        is_joined = before in v.CONJUNCTIONS or before in (",", "/")
        if is_joined and agrees and _stem(word) in v.WRITE_VERBS - v.RUN_VERBS:
            return write(f'its description says "{word}"')
    if found := _SIDE_EFFECT.search(text):
        return write(f'its description says "{found[1] or found[2]}"')
    if verb in v.READ_VERBS | v.READ_DESCRIPTIONS and words[0] not in ("can", "is", "has"):
        return read(f'its description begins with "{words[0]}"')
    if (verb in v.WRITE_VERBS if plain_name else is_action(verb)) and verb not in v.RUN_VERBS:
        return write(f'its description begins with "{words[0]}"')
    return None


def _takes_sql(description: str) -> bool:
    return bool(_TAKES_SQL.search(description)) and not _READ_ONLY.search(description)


def _stem(word: str) -> str:
    """`lists`, `queries` and `getting` as the verbs that they are."""
    forms = [word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)]
    if word.endswith("ing"):
        forms += [word[:-3], word[:-3] + "e", word[:-4]]
    return next((form for form in forms if form in _VERBS), word)
