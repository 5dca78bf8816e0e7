"""A reviewer's edit of a call's arguments, as a JSON merge patch (RFC 7396)."""

from typing import Any

from proxy.core.hashing import digest
from proxy.core.identity import without_keys
from proxy.core.json import canonical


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


def loose_fingerprint(arguments: Any) -> str:
    """The same for arguments that a tool passes on as JSON, in a form or in a query."""
    return digest("loose", canonical(_as_text(without_keys(arguments, None))))


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_text(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_as_text(member) for member in value]
    return value if isinstance(value, str) or value is None else canonical(value).decode()
