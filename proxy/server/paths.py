"""A request's target, taken apart: /t/{tenant}/r/{run}/{upstream}/{rest}?{query}."""

import re
import unicodedata
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import unquote

from proxy.core.errors import BadInput, TooLarge

MAX_ID_LENGTH = 128
MAX_ENCODINGS = 8

_PARTS = re.compile(r"(?:/t/([^/]*))?(?:/r/([^/]*))?(?:/([^/]*))?(/.*)?", re.DOTALL)
_PLAIN = re.compile(r"(?:/[\w:@=,~-][\w:@=,~.-]*|/)*", re.ASCII)
# Servers variously take a backslash for a slash, and ignore spaces and what follows `;` or NUL.
_DOTS = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;?#\0])")
_IGNORED = re.compile(r"[\s+]")
_ODD_ESCAPE = re.compile(r"%u([0-9a-f]{4})", re.IGNORECASE)
_OVERLONG = re.compile(r"%c[01]%|%e0%[89]|%f0%8", re.IGNORECASE)

_decoded = partial(unquote, errors="surrogateescape")


class Address(NamedTuple):
    tenant: str | None
    run: str | None
    upstream: str
    path: str
    raw_path: str


@lru_cache(maxsize=256)
def address_of(raw_path: str) -> Address:
    parts = _PARTS.fullmatch(raw_path)
    if not parts:
        raise BadInput("The request's target must be a path. Mayday is not a forward proxy.")
    tenant, run, upstream, rest = parts.groups()
    rest = "" if rest in (None, "/") else rest
    if not _PLAIN.fullmatch(rest):
        _check_stays_below(rest)
    return Address(
        None if tenant is None else checked_id(_decoded(tenant), "tenant's name"),
        None if run is None else checked_id(_decoded(run), "run id"),
        upstream or "",
        _decoded(rest),
        rest,
    )


def checked_id(value: str, what: str) -> str:
    if len(value) > MAX_ID_LENGTH:
        raise BadInput(f"The {what} is over the limit of {MAX_ID_LENGTH} characters.")
    if not value.isprintable() or value != value.strip() or value in ("", ".", ".."):
        raise BadInput(
            f"The {what} must be printable UTF-8 text, other than `.` and `..`, with no space "
            "at either end."
        )
    return value


def _check_stays_below(path: str) -> None:
    """Each server on the way may decode the path once more, so every reading is checked."""
    for _ in range(MAX_ENCODINGS):
        if _DOTS.search(_IGNORED.sub("", path)) or _OVERLONG.search(path):
            raise BadInput(
                "The path has a `.` or `..` segment, and could leave the upstream's url."
            )
        decoded = unquote(_ODD_ESCAPE.sub(lambda match: chr(int(match[1], 16)), path))
        decoded = unicodedata.normalize("NFKC", decoded)
        if decoded == path:
            return
        path = decoded
    raise TooLarge(f"The path is percent-encoded more than {MAX_ENCODINGS} times over.")
