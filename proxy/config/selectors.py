"""Selectors, which say where a contract finds a value, and patterns over requests."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from proxy.config.patterns import compile_re2

Query = Callable[[Any], list[Any]]

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_DOTTED = re.compile(r"\$(\.[A-Za-z_]\w*)*", re.ASCII)
_DOTTED_PREFIX = re.compile(_DOTTED.pattern + r"(?=[.\[])", re.ASCII)
_NAMED_PART = re.compile(r"(header|request\.header|request\.query)\.(\S+)")
_BODY = "request.body"


class Selector(NamedTuple):
    part: str
    name: str = ""
    query: Query | None = None


@cache
def parse_selector(text: str) -> Selector:
    if text == "text":
        return Selector("text")
    if text.startswith("$"):
        return Selector("body", query=_compile_query(text))
    if text.startswith(_BODY):
        return Selector(_BODY, query=_compile_query("$" + text.removeprefix(_BODY)))
    if named := _NAMED_PART.fullmatch(text):
        part, name = named.groups()
        return Selector(part, name if part == "request.query" else name.lower())
    raise ValueError(
        f"{text!r} is not a place. Write a JSONPath such as $.error.code, or header.NAME, text, "
        "request.header.NAME, request.query.NAME or request.body.NAME"
    )


@cache
def request_pattern(text: str) -> re.Pattern[str]:
    """`*` is any text, as in the policy's globs; `{name}` is one segment of the path."""
    parts = PLACEHOLDER.split(text)
    names = parts[1::2]
    if not all(name.isidentifier() for name in names) or len(set(names)) < len(names):
        raise ValueError(f"in {text!r}, each {{name}} must be a different, plain word")
    parts[0::2] = [".*".join(map(re.escape, part.split("*"))) for part in parts[0::2]]
    parts[1::2] = [f"(?P<{name}>[^/]+)" for name in names]
    return re.compile("".join(parts), re.IGNORECASE | re.DOTALL)


@cache
def code_pattern(text: str) -> Any:
    pattern = compile_re2(text, error_prefix=f"{text!r} is not a regular expression")
    if pattern.groups != 1:
        raise ValueError(f"{text!r} needs exactly one (group), around the code")
    return pattern


def _compile_query(path: str) -> Query:
    if _DOTTED.fullmatch(path):
        # Most paths are plain, and walking them spares importing and running the engine.
        keys = path.split(".")[1:]
        return lambda document: _walk(document, keys)

    import jsonpath

    try:
        compiled = jsonpath.compile(path, strict=True)
    except (jsonpath.JSONPathError, ValueError, OverflowError, RecursionError) as error:
        reason = getattr(error, "message", error)
        raise ValueError(f"{path!r} is not a JSONPath: {reason}") from None

    prefix = _DOTTED_PREFIX.match(path)
    keys = prefix[0].split(".")[1:] if prefix else []

    def run(document: Any) -> list[Any]:
        # The library would parse a string as JSON, and is slow to find that nothing is there.
        if not isinstance(document, dict | list) or not _walk(document, keys):
            return []
        try:
            return list(compiled.findall(document))
        except (jsonpath.JSONPathError, RecursionError):  # nested deeper than it will search
            return []

    return run


def _walk(document: Any, keys: list[str]) -> list[Any]:
    for key in keys:
        if not isinstance(document, dict) or key not in document:
            return []
        document = document[key]
    return [document]
