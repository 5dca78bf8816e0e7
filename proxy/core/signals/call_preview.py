"""As much of a blocked call as a signal has room for, redacted."""

from typing import Any

from proxy.core import keys
from proxy.core.call import Call, CallIdentity
from proxy.core.gates import diffs_of
from proxy.core.redaction import excerpt, redact, redact_value
from proxy.core.signal import BlockedCall
from proxy.core.transaction import encode

_MAX_DIFF = 20_000
_MAX_EDITS = 100
_MAX_ARGUMENTS = 16_000
_CUTS = ((12_000, 50), (2000, 50), (200, 10))  # characters of a string, and items of a list


def blocked_call(call: Call, identity: CallIdentity, warning: str | None = None) -> BlockedCall:
    arguments = preview_arguments(call)
    return BlockedCall(
        id=keys.new_id("call"),
        tool=excerpt(call.name, 300),
        arguments=arguments,
        is_whole=arguments == call.arguments,
        diff=preview_diff(call),
        warning=excerpt(warning, 500) if warning else None,
        identity=identity,
    )


def preview_arguments(call: Call) -> Any:
    for characters, items in _CUTS:
        arguments = redact_value(call.arguments, max_string=characters, max_items=items)
        if len(encode(arguments)) <= _MAX_ARGUMENTS:
            return arguments
    return excerpt(str(arguments), 2000)


def preview_diff(call: Call) -> str | None:
    """The edits share the room, so that a long one can't push a short one out of sight."""
    whole = diffs_of(call)
    diffs = [redact(diff) for diff in whole[:_MAX_EDITS]]
    room = _MAX_DIFF
    for taken, index in enumerate(sorted(range(len(diffs)), key=lambda at: len(diffs[at]))):
        diffs[index] = _both_ends(diffs[index], room // (len(diffs) - taken))
        room -= len(diffs[index])
    if len(whole) > len(diffs):
        diffs.append(f"… and {len(whole) - len(diffs):,} more edits\n")
    return "".join(diff if diff.endswith("\n") else f"{diff}\n" for diff in diffs) or None


def _both_ends(diff: str, room: int) -> str:
    if len(diff) <= room:
        return diff
    end = room // 2 - 20  # the note takes the rest
    return f"{diff[:end]}\n… {len(diff) - 2 * end:,} more characters …\n{diff[-end:]}"
