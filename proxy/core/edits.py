"""A reviewer's edit of a call's arguments, as a JSON merge patch (RFC 7396)."""

import re
from typing import Any

from proxy.core.errors import BadInput
from proxy.core.hashing import digest
from proxy.core.identity import without_keys
from proxy.core.json import canonical
from proxy.core.redaction import CUT, REDACTED, any_text_has, excerpt

MAX_PATCH_BYTES = 64_000
MAX_PATCH_DEPTH = 32

# What a preview has in place of a part that it redacted or cut.
_MASK = re.compile(rf"{re.escape(REDACTED)}|{CUT.pattern}|\ufffd")


def merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value)
    return merged


def patch_between(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Only what differs, so a value that was shown redacted is never sent back."""
    patch: dict[str, Any] = {name: None for name in before if name not in after}
    for name, value in after.items():
        old = before.get(name)
        if name in before and canonical(old) == canonical(value):
            continue
        if value is None:
            raise BadInput(f"`{excerpt(name, 60)}` can be removed, but an edit can't make it null.")
        if isinstance(value, dict):
            value = patch_between(old if isinstance(old, dict) else {}, value)
        patch[name] = value
    return patch


def check_patch(patch: dict[str, Any], *, was_shown_whole: bool) -> None:
    level: list[Any] = [patch]
    for _ in range(MAX_PATCH_DEPTH):
        members = (one.values() if isinstance(one, dict) else one for one in level)
        level = [one for each in members for one in each if isinstance(one, dict | list)]
    if level:
        raise BadInput(f"`arguments` is nested deeper than the limit of {MAX_PATCH_DEPTH} levels.")
    if len(canonical(patch)) > MAX_PATCH_BYTES:
        raise BadInput(f"`arguments` is over the limit of {MAX_PATCH_BYTES:,} bytes.")
    if not was_shown_whole and is_masked(patch):
        raise BadInput(
            "The edit holds a value as it was shown, redacted or cut, and that would replace the "
            "real one. Change only other members, or give the whole value."
        )


def is_masked(value: Any) -> bool:
    return any_text_has(_MASK, value)


def loose_fingerprint(arguments: Any) -> str:
    """The same for arguments that a tool passes on as JSON, in a form or in a query."""
    return digest("loose", canonical(_as_text(without_keys(arguments, None))))


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_text(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_as_text(member) for member in value]
    return value if isinstance(value, str) or value is None else canonical(value).decode()
