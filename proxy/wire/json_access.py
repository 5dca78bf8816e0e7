"""Checked access to parsed JSON, and the few ways in which JSON is written back.

A member that is absent or null reads as empty; one of the wrong type is BadInput.
"""

import json
from collections.abc import Callable
from secrets import token_hex
from typing import Any

import orjson

from proxy.core.errors import BadInput
from proxy.core.json import parse, too_deep_error

Json = dict[str, Any]

ID_MARKER = "mayday"  # marks the ids that Mayday makes up
_MAX_LIMIT = 10**7  # past any model's, and small enough for the stores' counters
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}


def require_object(value: Any, what: str) -> Json:
    if type(value) is dict:
        return value
    raise type_error(value, what, "an object")


def mapping(value: Any, what: str) -> Json:
    if type(value) is dict:
        return value
    return {} if value is None else require_object(value, what)


def objects(value: Any, what: str) -> list[Json]:
    if type(value) is not list:
        if value is None:
            return []
        raise type_error(value, what, "an array")
    for member in value:
        if type(member) is not dict:
            raise type_error(member, f"Each entry of {what}", "an object")
    return value


def require_objects(value: Any, what: str) -> list[Json]:
    if value is None:
        raise type_error(value, what, "an array")
    return objects(value, what)


def string(value: Any, what: str) -> str:
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise type_error(value, what, "a string")


def flag(value: Any, what: str) -> bool:
    if value is None or type(value) is bool:
        return bool(value)
    raise type_error(value, what, "true or false")


def integer(value: Any, what: str, default: int = 0) -> int:
    if type(value) is int:
        return value
    if value is None:
        return default
    if type(value) is float and value.is_integer():
        return int(value)
    raise type_error(value, what, "a whole number")


def positive(value: Any, what: str) -> int | None:
    """A limit. Local servers take 0 or -1 for none."""
    return None if value is None else min(max(integer(value, what), 0), _MAX_LIMIT) or None


def type_of(value: Any) -> str:
    """The kind of an option that is written as `"kind"` or as `{"type": "kind"}`."""
    kind = value.get("type") if type(value) is dict else value
    return kind if type(kind) is str else ""


def type_error(value: Any, what: str, wanted: str) -> BadInput:
    found = "null" if value is None else _KINDS.get(type(value), "a number")
    return BadInput(f"{what} must be {wanted}, but is {found}.")


def dump(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # a lone surrogate, a huge integer or deep nesting
        try:
            return json.dumps(value, separators=(",", ":")).encode()
        except RecursionError:
            raise too_deep_error() from None


def json_text(value: Any) -> str:
    return dump(value).decode()


def arguments_text(value: Any) -> str:
    """A call's arguments as text, whether the format gives text, an object or nothing."""
    if type(value) is str:
        return value if value and not value.isspace() else "{}"
    return "{}" if value is None else json_text(value)


def edit(body: bytes, change: Callable[[Json], object]) -> bytes:
    """Rewrite a request. It is read afresh, since its first reading may lack its older turns."""
    change(document := parse(body))
    return dump(document)


def new_id(prefix: str) -> str:
    return f"{prefix}{ID_MARKER}{token_hex(12)}"
