"""A blocked call's arguments as a form's fields, and the edit that the filled form makes."""

import json
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from proxy.core.edits import is_masked, patch_between
from proxy.core.hashing import digest
from proxy.core.redaction import CONTROLS
from proxy.core.signal import BlockedCall
from proxy.review.typed_edits import typed_like

EDIT_PREFIX = "edit."
_MAX_FIELDS = 50
_MAX_FORM_CHARS = 60_000  # for all of a signal's calls, so that the form fits a request
_LONG_NUMBER = re.compile(r"-?\d{19,}")  # a preview has it as text


class EditField(NamedTuple):
    name: str
    path: tuple[str, ...]
    value: Any
    text: str

    @property
    def label(self) -> str:
        return ".".join(self.path)


def edit_fields(call: BlockedCall, calls: int = 1) -> list[EditField]:
    """The signal's `calls` share the room."""
    fields: list[EditField] = []
    room = _MAX_FORM_CHARS // calls
    for field in _real_fields(call):
        if len(field.text) < room and len(fields) < _MAX_FIELDS:
            fields.append(field)
            room -= len(field.text) + 10
    return fields


def _real_fields(call: BlockedCall) -> Iterator[EditField]:
    """Only values that a browser would send back as they really are."""
    for path, value in _leaves(call.arguments if call.is_editable else {}):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        is_real = call.is_whole or not (is_masked([*path, value]) or _LONG_NUMBER.search(text))
        if is_real and not CONTROLS.search(text):
            yield EditField(f"{EDIT_PREFIX}{call.id}.{digest(*path)[:12]}", path, value, text)


def changed_fields(call: BlockedCall, form: Mapping[str, str]) -> list[EditField]:
    return [one for one in _real_fields(call) if form.get(one.name, one.text) != one.text]


def patch_from_form(call: BlockedCall, form: Mapping[str, str]) -> dict[str, Any] | None:
    if not (changed := changed_fields(call, form)):
        return None
    edited = deepcopy(call.arguments)
    for field in changed:
        parent = edited
        for name in field.path[:-1]:
            parent = parent[name]
        parent[field.path[-1]] = typed_like(field.value, form[field.name], field.label)
    return patch_between(call.arguments, edited) or None


def _leaves(
    node: dict[str, Any], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """A merge patch replaces a list whole, so a list is one field."""
    for name, value in node.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), value
