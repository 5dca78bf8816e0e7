"""Writes a changed JSON document over its original, keeping the bytes of all that is the same."""

import json
import re
from collections import Counter, defaultdict, deque
from typing import Any, NamedTuple

from proxy.core.json import too_deep_error
from proxy.wire.json_access import dump, json_text

_read_value = json.JSONDecoder().raw_decode
_GAP = re.compile(r"[ \t\r\n,:]*")


class Added(dict[str, Any]):
    """An array's member that is no form of an old one, so its bytes depend on nothing else."""


class _Member(NamedTuple):
    gap: str  # the comma and the space before it
    label: str  # in an object, the key and the colon
    key: str
    text: str
    value: Any


def splice(body: bytes, document: dict[str, Any]) -> bytes:
    """`body` must be a valid JSON object."""
    text = body.decode(json.detect_encoding(body), "surrogatepass")
    start, end = text.index("{"), text.rindex("}") + 1
    try:
        text = text[:start] + _rewrite(text[start:end], document) + text[end:]
    except RecursionError:
        raise too_deep_error() from None
    return text.encode("utf-8", "surrogatepass")


def _rewrite(text: str, value: Any) -> str:
    if text[0] == "{" and type(value) is dict:
        members, closing = _members(text)
        written = _object_members(members, value)
    elif text[0] == "[" and type(value) is list:
        members, closing = _members(text)
        written = _array_members(members, value)
    elif text[0] == '"' and type(value) is str and value.startswith(old := json.loads(text)):
        return text[:-1] + json_text(value[len(old) :])[1:]
    else:
        return json_text(value)
    pieces = [text[0], members[0].gap if members else ""]
    for number, (gap, member) in enumerate(written):
        pieces += [(gap if "," in gap else ",") if number else "", member]
    return "".join(pieces) + closing


def _object_members(members: list[_Member], new: dict[str, Any]) -> list[tuple[str, str]]:
    last = {member.key: member for member in members}  # of equal keys, it is the one that counts
    written = []
    for member in members:
        if member.key in new:
            same = member is not last[member.key] or member.value == new[member.key]
            text = member.text if same else _rewrite(member.text, new[member.key])
            written.append((member.gap, member.label + text))
    added = [key for key in new if key not in last]
    return written + [("", f"{json_text(key)}:{json_text(new[key])}") for key in added]


def _array_members(members: list[_Member], new: list[Any]) -> list[tuple[str, str]]:
    old_keys, new_keys = [dump(member.value) for member in members], list(map(dump, new))
    positions: defaultdict[bytes, deque[int]] = defaultdict(deque)
    for position, key in enumerate(old_keys):
        positions[key].append(position)
    wanted, at, written = Counter(new_keys), 0, []
    for key, value in zip(new_keys, new, strict=True):
        if type(value) is Added:
            written.append(("", key.decode()))
        elif positions[key]:
            found = positions[key].popleft()
            written.append((members[found].gap, members[found].text))
            at = max(at, found + 1)
        elif at < len(members) and wanted[old_keys[at]] < len(positions[old_keys[at]]):
            # The old member here is not wanted as it is, so this is probably its new form.
            positions[old_keys[at]].popleft()
            written.append((members[at].gap, _rewrite(members[at].text, value)))
            at += 1
        else:
            written.append(("", key.decode()))
        wanted[key] -= 1
    return written


def _members(text: str) -> tuple[list[_Member], str]:
    """Those of an object or array, and what follows the last."""
    members: list[_Member] = []
    end = 1
    while (start := _after_gap(text, end)) < len(text) - 1:
        gap, key, value_at = text[end:start], "", start
        if text[0] == "{":
            key, end = _read_value(text, start)
            value_at = _after_gap(text, end)
        value, end = _read_value(text, value_at)
        members.append(_Member(gap, text[start:value_at], key, text[value_at:end], value))
    return members, text[end:]


def _after_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at
