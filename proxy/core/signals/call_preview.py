"""As much of a blocked call as a signal has room for, redacted. The rest is a record apart."""

import re
from typing import Any

from msgspec import Struct

from proxy.core import keys
from proxy.core.call import Call, CallIdentity
from proxy.core.gates import diffs_of
from proxy.core.json import canonical
from proxy.core.redaction import CUT, any_text_has, excerpt, redact, redact_value
from proxy.core.signal import BlockedCall, Signal
from proxy.core.transaction import Transaction, encode

MAX_WHOLE_BYTES = 500_000  # of a call's arguments, as JSON
_MAX_DIFF = 20_000
_MAX_EDITS = 100
_MAX_ARGUMENTS = 16_000
_CUTS = ((12_000, 50), (2000, 50), (200, 10))  # characters of a string, and items of a list
_ROOMY_CALLS = 50  # in a signal. Later ones get less, since each repeat stores it again
_MAX_LATER_BYTES = 1000
_DIFF_CUT = re.compile(r"^… (?:and )?[\d,]+ more (?:characters …|edits)$", re.MULTILINE)


class WholeCall(Struct):
    arguments: Any
    diff: str | None
    is_cut: bool


class _NewCall(BlockedCall, dict=True):
    """Until it is stored it has the call itself, as `source`, which is no field."""


def blocked_call(call: Call, identity: CallIdentity, warning: str | None = None) -> BlockedCall:
    arguments = preview_arguments(call)
    listed = _NewCall(
        id=keys.new_id("call"),
        tool=excerpt(call.name, 300),
        arguments=arguments,
        is_whole=arguments == call.arguments,
        diff=preview_diff(call),
        warning=excerpt(warning, 500) if warning else None,
        identity=identity,
    )
    listed.is_cut = looks_cut(listed)
    vars(listed)["source"] = call
    return listed


def looks_cut(call: BlockedCall) -> bool:
    """By its marks, since the first release stored no `is_cut`."""
    lacks_arguments = not call.is_whole and any_text_has(CUT, call.arguments)
    return lacks_arguments or _DIFF_CUT.search(call.diff or "") is not None


def keep_whole_calls(txn: Transaction, signal: Signal) -> None:
    """Once for each call, when it is first listed. So a retry costs no more for a long one."""
    for number, listed in enumerate(signal.blocked_calls):
        if not isinstance(listed, _NewCall) or not (call := vars(listed).pop("source", None)):
            continue
        if number >= _ROOMY_CALLS and len(encode(listed)) > _MAX_LATER_BYTES:
            listed.arguments = redact_value(listed.arguments, max_string=200, max_items=10)
            listed.diff, listed.is_whole, listed.is_cut = None, False, True
        if listed.is_cut and len(canonical(call.arguments)) <= MAX_WHOLE_BYTES:
            arguments = redact_value(call.arguments, max_string=None, max_items=None)
            diff = "".join(_ending_in_newline(redact(diff)) for diff in diffs_of(call))
            is_too_deep = arguments != call.arguments and any_text_has(CUT, arguments)
            whole = WholeCall(arguments, diff or None, is_too_deep)
            txn.append(keys.whole_call(signal.tenant_id, listed.id), whole, txn.kept_until)


def _ending_in_newline(diff: str) -> str:
    return diff if diff.endswith("\n") else f"{diff}\n"


def preview_arguments(call: Call) -> Any:
    for characters, items in _CUTS:
        arguments = redact_value(call.arguments, max_string=characters, max_items=items)
        if len(encode(arguments)) <= _MAX_ARGUMENTS:
            return arguments
    return f"{excerpt(str(arguments), 2000)} … [too long to show]"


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
    return "".join(map(_ending_in_newline, diffs)) or None


def _both_ends(diff: str, room: int) -> str:
    if len(diff) <= room:
        return diff
    end = room // 2 - 20  # the note takes the rest
    return f"{diff[:end]}\n… {len(diff) - 2 * end:,} more characters …\n{diff[-end:]}"
