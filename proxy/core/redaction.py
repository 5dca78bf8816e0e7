"""Take credentials and card numbers out of whatever is stored, logged or shown.

All output is valid UTF-8 without NUL, and can be encoded as JSON.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from functools import lru_cache
from itertools import islice
from typing import Any

from proxy.core.credentials import Span, find_secrets, is_card_number, is_secret_name

REDACTED = "[redacted]"
ADDRESS = "[address]"
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # not tab or LF
CUT = re.compile(r"… \[[^\]]{1,40}\]$|^\[\d+ more fields\]$")  # how `redact_value` marks one

_MIN_SECRET = 6  # anything shorter also turns up in ordinary text
_MIN_REQUEST_SECRET = 16  # local servers are given keys like "not-needed"
_SHORT_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{8}")  # unlike a word or a number
_LOOKAHEAD = 1024  # read past a cut, to recognise a secret that straddles it
_MAX_DEPTH = 64
_MAX_SEARCHES = 200
_ESCAPE_LAYERS = 3

_ESCAPE = re.compile(
    r"""%[0-7][0-9A-Fa-f]|\\u[0-9A-Fa-f]{4}|\\["'\\/nrt]|&#(?:x[2-7][0-9A-Fa-f]|0?[0-9]{2});"""
)
_ESCAPED_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_ADDRESS = re.compile(
    r"(?<![\w.+%-])(?:[\w.+-]|%(?!40|2540)|(?<=\w)'(?=\w))++"
    r"(?:(?:@|%40|%2540|\\u0040)(?P<domain>(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}))?"
)
# A cut may have taken away what shows the last word to be an address.
_CUT_WORD = re.compile(r"(?<![{0}])[{0}]++(?=…)".format("A-Za-z0-9_\xc0-\u024f.+%@'-"))

_known: tuple[str, ...] = ()
_longest_known = 0
_known_by_ending: dict[str, list[str]] = {}
_per_request: ContextVar[tuple[str, ...]] = ContextVar("request_secrets", default=())


def remember_secrets(values: Iterable[str]) -> None:
    """Redact these exact strings from now on. They add up: a rotated key may still be valid."""
    global _known, _longest_known, _known_by_ending
    known = tuple({*_known, *(value for value in values if len(value) >= _MIN_SECRET)})
    by_ending: dict[str, list[str]] = {}
    for secret in known:
        by_ending.setdefault(secret[-_MIN_SECRET:], []).append(secret)
    _known, _longest_known, _known_by_ending = known, max(map(len, ("", *known))), by_ending


def set_request_secrets(values: Iterable[str]) -> None:
    """Redact these too while this task serves its request, since an upstream may echo them."""
    kept = (one for one in values if len(one) >= _MIN_REQUEST_SECRET or _SHORT_KEY.match(one))
    _per_request.set(tuple(kept))


def redact(text: str) -> str:
    return _redact_start(text, len(text))


def redact_known(text: str) -> str:
    """Only Mayday's own secrets, such as the policy's credentials, which no agent may have."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return _storable(text)


def any_text_has(pattern: re.Pattern[str], value: Any) -> bool:
    """Among the names and strings of a JSON value."""
    if isinstance(value, dict | list):
        members = [*value, *value.values()] if isinstance(value, dict) else value
        return any(any_text_has(pattern, member) for member in members)
    return isinstance(value, str) and pattern.search(value) is not None


def excerpt(text: str, limit: int) -> str:
    """One redacted line of at most `limit` characters, which ends in "…" if there was more."""
    if limit <= 0:
        return ""
    text = text.strip()
    for read in (limit + limit // 2, 4 * limit + 256):  # white space and secrets shrink
        line = " ".join(_redact_start(text, read).split())
        if not line.isprintable():
            line = " ".join(CONTROLS.sub(" ", line).split())
        if len(line) > limit:
            break
        if len(text) <= read:
            return line
    return line[: limit - 1] + "…"


def redact_name(tool: str, limit: int = 80) -> str:
    """A tool's name as it may be stored. An HTTP tool's path can hold anything."""
    return _cached_excerpt(tool[:2000], limit)


_cached_excerpt = lru_cache(maxsize=1024)(excerpt)


def redact_value(value: Any, *, max_string: int | None = 2000, max_items: int | None = 50) -> Any:
    """A redacted copy of a JSON value, in which each cut says how much is missing."""

    def string(text: str) -> str:
        if max_string is None or len(text) <= max_string:
            return redact(text)
        return f"{_redact_start(text, max_string)}… [{len(text) - max_string} more characters]"

    def fields(node: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        label = node.get("name", node.get("key"))  # {"name": "API_KEY", "value": …}
        labelled = isinstance(label, str) and is_secret_name(label)
        copy: dict[str, Any] = {}
        for key, item in islice(node.items(), max_items):
            name = key if isinstance(key, str) else str(_scalar(key))
            secret = is_secret_name(name) or (labelled and name == "value")
            hidden = secret and not (item is None or item == "" or isinstance(item, bool))
            _set_unique(copy, string(name), REDACTED if hidden else walk(item, depth + 1))
        if len(copy) < len(node):
            _set_unique(copy, "…", f"[{len(node) - len(copy)} more fields]")
        return copy

    def items(node: list[Any] | tuple[Any, ...], depth: int) -> list[Any]:
        copy: list[Any] = [
            REDACTED if index and _is_secret_flag(node[index - 1]) else walk(item, depth + 1)
            for index, item in enumerate(node[:max_items])
        ]
        for pair in copy:  # [["X-Api-Key", "…"]]
            is_pair = isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)
            if is_pair and is_secret_name(pair[0]) and isinstance(pair[1], str):
                pair[1] = REDACTED
        return (
            copy if len(copy) == len(node) else [*copy, f"… [{len(node) - len(copy)} more items]"]
        )

    def walk(node: Any, depth: int) -> Any:
        if node is None or isinstance(node, int | float):
            return _scalar(node)
        if not isinstance(node, Mapping | list | tuple):
            return string(str(node))
        if depth >= _MAX_DEPTH:
            return "… [nested too deeply]"
        return fields(node, depth) if isinstance(node, Mapping) else items(node, depth)

    return walk(value, 0)


def mask_addresses(text: str) -> str:
    """Hide e-mail addresses, which reviewers may see but logs and notifications may not."""
    if "…" in text:
        text = _CUT_WORD.sub("", text)
    if "@" in text or "40" in text:
        text = _ADDRESS.sub(lambda match: ADDRESS if match["domain"] else match[0], text)
    return _storable(text)


def mask_addresses_in(value: Any, _depth: int = 0) -> Any:
    if isinstance(value, str):
        return mask_addresses(value)
    if not isinstance(value, Mapping | list | tuple):
        return _encodable(value)
    if _depth >= 2 * _MAX_DEPTH:
        return "… [nested too deeply]"
    if not isinstance(value, Mapping):
        return [mask_addresses_in(item, _depth + 1) for item in value]
    copy: dict[str, Any] = {}
    for key, item in value.items():
        _set_unique(copy, mask_addresses(str(key)), mask_addresses_in(item, _depth + 1))
    return copy


def _redact_start(text: str, length: int) -> str:
    """The first `length` characters, redacted with a look at what follows them."""
    if length < len(text):
        longest = max([_longest_known, *map(len, _per_request.get())])
        text = text[: length + _LOOKAHEAD + 3 * longest]
    if not (spans := _secret_spans(text, length, _ESCAPE_LAYERS)):
        return _storable(text[:length])
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start >= length:
            break
        if start > done or not pieces:
            pieces += [text[done:start], REDACTED]
        done = max(done, end)
    pieces.append(text[done:length])
    return _storable("".join(pieces))


def _secret_spans(text: str, before: int, layers: int) -> list[Span]:
    """What is found in the text as it stands, and under each layer of JSON, URL or HTML escapes."""
    spans = find_secrets(text, before)
    for secret in _known_in(text) + _per_request.get():
        start = text.find(secret)
        while start >= 0:
            spans.append((start, start + len(secret)))
            start = text.find(secret, start + len(secret))
    if layers and ("%" in text or "\\" in text or "&#" in text):
        spans += _escaped_secret_spans(text, before, layers)
    return spans


def _known_in(text: str) -> tuple[str, ...]:
    """At least those that are in it. With thousands of keys, one pass beats a search for each."""
    if len(_known) <= _MAX_SEARCHES:
        return _known
    pieces = (text[at : at + _MIN_SECRET] for at in range(len(text)))
    return tuple(one for end in _known_by_ending.keys() & pieces for one in _known_by_ending[end])


def _escaped_secret_spans(text: str, before: int, layers: int) -> list[Span]:
    offsets: list[int] = []  # of each decoded character, in the decoded text
    saved = [0]  # how much shorter the text is after each

    def decode(match: re.Match[str]) -> str:
        escape = match[0]
        offsets.append(match.start() - saved[-1])
        saved.append(saved[-1] + len(escape) - 1)
        if len(escape) == 2:
            return _ESCAPED_CONTROLS.get(escape[1], escape[1])
        base = 10 if escape[0] == "&" and escape[2] != "x" else 16
        return chr(int(escape.strip("%\\u&#x;"), base))

    decoded = _ESCAPE.sub(decode, text)
    if not offsets:
        return []
    return [
        (start + saved[bisect_left(offsets, start)], end + saved[bisect_left(offsets, end)])
        for start, end in _secret_spans(decoded, before, layers - 1)
    ]


def _is_secret_flag(item: Any) -> bool:
    return isinstance(item, str) and item[:2] == "--" and "=" not in item and is_secret_name(item)


def _set_unique(copy: dict[str, Any], key: str, item: Any) -> None:
    """Two keys that were redacted to the same text stay two keys."""
    while key in copy:
        key = f"{key} ({len(copy) + 1})"
    copy[key] = item


def _scalar(value: Any) -> Any:
    long_number = isinstance(value, int | float) and 10**12 <= value < 10**19
    if long_number and value == int(value) and is_card_number(str(int(value))):
        return REDACTED
    return _encodable(value)


def _encodable(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        bits = value.bit_length()
        return str(value) if bits <= 2000 else f"… [a number of {bits} bits]"
    return value


def _storable(text: str) -> str:
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)
