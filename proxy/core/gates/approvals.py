"""`require_approval`: a rule fires on a call that meets all of its conditions."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice

from proxy.config.base import as_list, string_list
from proxy.config.gates import ApprovalRule, Conditions
from proxy.core.call import Call
from proxy.core.effects import shell_command_of
from proxy.core.findings import Evidence, Finding
from proxy.core.gates.changes import FileChanges
from proxy.core.gates.commands import matching_command, risky_command
from proxy.core.gates.exceptions import Exceptions
from proxy.core.gates.measures import measure_violation
from proxy.core.gates.patches import Edit
from proxy.core.gates.paths import contains_match, matches
from proxy.core.gates.state import GateState
from proxy.core.gates.values import UNREADABLE, certainly_satisfies, satisfies, text_of, values_at
from proxy.core.globs import first_match
from proxy.core.hashing import digest
from proxy.core.redaction import excerpt, redact_value

MAX_PATHS = 20_000

_UNREADABLE_ARGUMENTS = "its arguments could not be read"


def approval_needed(
    rule: ApprovalRule, state: GateState, call: Call, changes: Callable[[], FileChanges]
) -> Finding | None:
    if rule.tool and not first_match(string_list(rule.tool), call.names):
        return None
    details: dict[str, None] = {}
    exceptions = Exceptions([e for e in rule.except_ if _applies(e, state, call, changes)], changes)
    for detail in _condition_matches(rule, state, call, changes, exceptions):
        if detail is None:
            return None
        details[detail] = None
    if not (rule.command or rule.risk or rule.path) and exceptions.cover_call(call):
        return None
    return Finding(
        "require_approval",
        "policy_block",
        rule.action,
        target_of(rule),
        f"{rule.reason} ({'; '.join(details)})" if details else rule.reason,
        rule.severity,
        tuple(Evidence("policy", detail) for detail in details or [rule.reason]),
        rule.route,
        tripped_by=_tripping_values(rule, call),
    )


def _tripping_values(rule: ApprovalRule, call: Call) -> str | None:
    said = []
    for field, test in () if call.opaque else rule.when.items():
        values = (one for one in values_at(call.arguments, field) if one is not UNREADABLE)
        if met := list(islice((one for one in values if satisfies(test, [one])), 1)):
            (shown,) = redact_value({field: met[0]}, max_string=80, max_items=5).values()
            said.append(f"{field} is {text_of(shown)}")
    return excerpt("; ".join(said), 200) or None


def _applies(
    exception: Conditions, state: GateState, call: Call, changes: Callable[[], FileChanges]
) -> bool:
    """Whether an exception's conditions on the whole call hold. In doubt they don't."""
    if exception.tool and not first_match(string_list(exception.tool), call.trusted_names):
        return False
    if exception.measure and not measure_violation(state, exception.measure):
        return False
    if call.opaque:
        return not (exception.when or exception.adds)
    if exception.adds and not _added_call(exception, changes().edits, changes().code):
        return False
    tests = exception.when.items()
    return all(certainly_satisfies(test, values_at(call.arguments, at)) for at, test in tests)


def _condition_matches(
    rule: ApprovalRule,
    state: GateState,
    call: Call,
    changes: Callable[[], FileChanges],
    exceptions: Exceptions,
) -> Iterator[str | None]:
    """For each condition, cheapest first: how the call meets it, or None."""
    if rule.measure:
        yield measure_violation(state, rule.measure)
    if call.opaque:
        if rule.when or rule.command or rule.risk or rule.path or rule.adds:
            yield _UNREADABLE_ARGUMENTS
        return
    for field, test in rule.when.items():
        if isinstance(call.arguments, str) and not rule.tool:
            yield None  # free-form input, such as a patch, has no fields to test
        values = values_at(call.arguments, field)
        wanted = ", ".join(f"{op} {v}" for op, v in test.model_dump(exclude_unset=True).items())
        detail = f"{field} could not be read" if UNREADABLE in values else f"{field}: {wanted}"
        yield detail if satisfies(test, values) else None
    if rule.command:
        line = shell_command_of(call) or changes().command
        command = matching_command(string_list(rule.command), call, line, exceptions.cover_command)
        yield command and f"it runs {command}"
    if rule.risk:
        line = shell_command_of(call) or changes().command
        command = risky_command(as_list(rule.risk), call, line, exceptions.cover_command)
        yield command and f"it runs {command}"
    if rule.path or rule.adds:
        yield from _change_matches(rule, changes(), exceptions)


def _change_matches(
    rule: ApprovalRule, changes: FileChanges, exceptions: Exceptions
) -> Iterator[str | None]:
    globs, edits = string_list(rule.path), changes.edits
    if globs:
        named = list(dict.fromkeys([edit.path for edit in edits] + changes.named))
        if len(named) > MAX_PATHS:
            yield f"it names over {MAX_PATHS} paths"
            return
        matched = [path for path in named if any(matches(glob, path) for glob in globs)]
        matched += [path for path in changes.removed if any(contains_match(g, path) for g in globs)]
        matched = [path for path in matched if not exceptions.cover_path(path)]
        yield f"it may change {excerpt(matched[0], 200)}" if matched else None
        gated = set(matched)
        edits = [edit for edit in edits if edit.path in gated]
    if rule.adds:
        edits = [edit for edit in edits if not exceptions.cover_path(edit.path)]
        yield _added_call(rule, edits, changes.code)


def _added_call(conditions: Conditions, edits: list[Edit], code: list[str]) -> str | None:
    added = "\n".join([line for edit in edits for line in edit.added] + code)
    for name in string_list(conditions.adds):
        if call := _call_pattern(name).search(added):
            return f"it adds a call of {name}: {_line_from(added, call.start())}"
    return None


def _line_from(text: str, start: int) -> str:
    """Quote the line, since the reviewer sees only part of a long diff."""
    return excerpt(text[start : start + 1000].partition("\n")[0], 80)


@lru_cache(maxsize=1024)
def _call_pattern(function: str) -> re.Pattern[str]:
    """`eval(x)` and `window.eval(x)`, but neither `literal_eval(x)` nor `model.eval()`."""
    name = re.escape(function.strip().removesuffix(")").removesuffix("("))
    # In a sed script or an escaped string, a line can begin with `\n` or `\t`.
    start = r"(?:(?<![\w$])|(?<=\\[nt]))"
    forms = [rf"{start}(?<!\.){name}\s*+\(", rf"\.{name}\s*+\((?!\s*+\))"]
    module, _, member = name.rpartition(r"\.")
    if module:
        forms.append(rf"\bfrom {module} import [\w, (]{{0,200}}\b{member}\b")
    return re.compile("|".join(forms))


def target_of(rule: ApprovalRule) -> str:
    """The same for the same conditions, wherever the rule stands and however it is worded."""
    conditions = {"tool", "command", "path", "adds", "when", "measure", "action", "route"}
    # Stored approvals hold this digest, so the newer keys count only where they are used.
    conditions |= {key for key in ("risk", "except_") if getattr(rule, key)}
    named = rule.tool or rule.command or rule.risk or rule.path or rule.adds or list(rule.when)
    written = rule.model_dump_json(include=conditions, exclude={"except_": {"__all__": {"reason"}}})
    return f"{as_list(named)[0][:60]} #{digest(written)[:8]}"
