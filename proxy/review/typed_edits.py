"""From the text that a reviewer types for an argument to a value of that argument's type."""

import json
from collections.abc import Sequence
from copy import deepcopy
from difflib import get_close_matches
from typing import Any

from proxy.core.edits import patch_between
from proxy.core.errors import BadInput
from proxy.core.json import parse_exact

_KINDS = (
    (bool, "true or false"),
    (int | float, "a number"),
    (list, "a JSON list"),
    (dict, "a JSON object"),
)


def typed_like(old: Any, text: str, name: str) -> Any:
    """With no `old` value to go by, it is JSON if it reads as JSON."""
    if isinstance(old, str):
        return text
    try:
        value = _json(text)
    except BadInput:
        value = text
    if old is not None and _kind(value) != _kind(old):
        raise BadInput(f"`{name}` must be {_kind(old)}, and {text[:60]!r} is not.")
    return value


def patch_from_options(arguments: Any, sets: Sequence[str], unsets: Sequence[str]) -> Any:
    """`sets` are PATH=TEXT or PATH:=JSON, and `unsets` are paths."""
    if not isinstance(arguments, dict):
        raise BadInput("Only a tool call whose arguments are an object can be edited.")
    edited = deepcopy(arguments)
    for option in sets:
        path, equals, text = option.partition("=")
        if not (equals and path.removesuffix(":")):
            raise BadInput("--set takes a path, `=` and a value, such as amount=5500.")
        parent, key = _place(edited, path.removesuffix(":"))
        if path.endswith(":"):
            try:
                parent[key] = _json(text)
            except BadInput:
                raise BadInput(f"What follows `{path}=` must be JSON.") from None
        elif isinstance(parent, list) or key in parent:
            parent[key] = typed_like(parent[key], text, path)
        elif alike := get_close_matches(key, parent, 1, 0.8):
            # A slip would approve the call with the value that it was meant to change.
            raise BadInput(f"The call has `{alike[0]}`, but no `{key}`. To add it: {path}:=JSON")
        else:
            parent[key] = typed_like(None, text, path)
    # All are found first, and the last goes first, so that each index means what was shown.
    places = [(*_place(edited, path), path) for path in dict.fromkeys(unsets)]
    for parent, key, path in sorted(places, key=lambda at: -at[1] if type(at[1]) is int else 0):
        if isinstance(parent, dict) and key not in parent:
            raise BadInput(f"The call has no `{path}` to remove.")
        del parent[key]
    return patch_between(arguments, edited)


def _place(node: Any, path: str) -> tuple[Any, Any]:
    """The object or list that a dotted path ends in, and the key there. A name may have dots."""
    rest = path
    while True:
        step, dot, after = rest.partition(".")
        if isinstance(node, dict):
            if rest in node or not dot:
                return node, rest
            node = node.setdefault(step, {})
        elif isinstance(node, list) and step.isdecimal() and int(step[:9]) < len(node):
            if not dot:
                return node, int(step)
            node = node[int(step)]
        else:
            raise BadInput(f"The call has no `{step}` where `{path}` leads.")
        rest = after


def _json(text: str) -> Any:
    try:
        json.dumps(value := parse_exact(text), allow_nan=False)
    except ValueError:
        raise BadInput("It is not JSON.") from None
    return value


def _kind(value: Any) -> str:
    return next((name for kind, name in _KINDS if isinstance(value, kind)), "text")
