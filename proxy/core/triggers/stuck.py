"""Triggers for a run that keeps failing, loops, or makes no progress."""

import re

from proxy.config.rules import Rules
from proxy.core.call import Call
from proxy.core.effects import shell_command_of
from proxy.core.findings import Evidence
from proxy.core.globs import first_match
from proxy.core.redaction import redact_name
from proxy.core.triggers.error_detection import EDGE, is_timeout, mentions_trouble
from proxy.core.triggers.recording import MAX_CYCLE_LENGTH, MAX_FAILURES
from proxy.core.triggers.state import (
    CALL_SHIFT,
    FAILED,
    FLAG_BITS,
    NO_PROGRESS,
    ToolResult,
    TriggerMatch,
    TriggerState,
)

_EDITS = re.compile(r"(?:^|[_\W])(?i:edit|multiedit|str_replace|apply_patch)")


def same_error(state: TriggerState, result: ToolResult, rules: Rules) -> TriggerMatch | None:
    similar = _count_similar(state, rules) if result.failed else 0
    if similar < rules.triggers.same_error.count:
        return None
    return _tool_match(state, result, f"failed {similar} times with the same error")


def tool_failures(state: TriggerState, result: ToolResult, rules: Rules) -> TriggerMatch | None:
    setting, streak = rules.triggers.tool_failures, _streak(state)
    if streak < setting.count or not result.failed:
        return None
    is_patient = "count" not in setting.model_fields_set and streak < 2 * setting.count
    if is_patient and streak - _count_exploring(state) < setting.count - 1:
        return None
    if not setting.is_configured and _count_similar(state, rules) >= min(streak, MAX_FAILURES):
        return None  # one error throughout: a default must not overrule what same_error says
    return _tool_match(state, result, f"failed {streak} times in a row" if streak > 1 else "failed")


def mixed_errors(state: TriggerState, result: ToolResult, rules: Rules) -> TriggerMatch | None:
    setting = rules.triggers.mixed_errors
    if not result.failed or (
        rules.triggers.tool_failures.is_configured and not setting.is_configured
    ):
        return None  # a default must not overrule what tool_failures says
    call = state.failures[-1].call
    classes = {failure.error_class for failure in state.failures if failure.call == call} - {0}
    if len(classes) < setting.count:
        return None
    return _tool_match(state, result, f"failed in {len(classes)} different ways for the same call")


def tool_hopping(state: TriggerState, result: ToolResult, rules: Rules) -> TriggerMatch | None:
    setting, failed = rules.triggers.tool_hopping, state.failed_tools
    if len(failed) < setting.count or len(set(failed)) < min(setting.tools, setting.count):
        return None
    reason = f"{len(failed)} calls in a row failed, across {len(set(failed))} tools"
    return TriggerMatch("run", reason, _trace(state, result, len(failed)))


def timeout(state: TriggerState, result: ToolResult, rules: Rules) -> TriggerMatch | None:
    if rules.user_visible and (result.timeout or (result.failed and is_timeout(result.text))):
        return _tool_match(state, result, "timed out while a user was waiting")
    return None


def loop(state: TriggerState, result: ToolResult, rules: Rules) -> TriggerMatch | None:
    """A cycle of steps, or a problem that stays the same whatever is tried in between."""
    setting = rules.triggers.loop
    count = setting.count
    steps = [code >> FLAG_BITS for code in state.step_codes]
    repeats = steps.count(steps[-1])
    if (edits := same_edits(state, result)) >= setting.problems:
        reason = f"{state.steps[-1].tool} made the same edit {edits} times"
        return TriggerMatch("run", reason, _trace(state, result, 2))
    if repeats < min(count, setting.problems) or _only_fails(state, repeats):
        return None
    if not setting.is_configured and _explicit_count_pending(state, rules):
        return None
    for length in range(1, MAX_CYCLE_LENGTH + 1):
        if steps[-length * count :] == steps[-length:] * count:
            calls = "the same call" if length == 1 else f"the same {length} calls"
            reason = f"{calls} got the same result {count} times over"
            return TriggerMatch("run", reason, _trace(state, result, length))
    # In a shell, a test that stays red through a few edits is ordinary work.
    enough = setting.problems if shell_command_of(result.call) is None else count
    repeats = _repeats_since_success(state)
    if repeats >= enough and (result.failed or mentions_trouble(result.text)):
        reason = f"{state.steps[-1].tool} reported the same problem {repeats} times"
        return TriggerMatch("run", reason, _trace(state, result, 4))
    return None


def no_progress(state: TriggerState, result: ToolResult, rules: Rules) -> TriggerMatch | None:
    setting = rules.triggers.no_progress
    if not state.step_codes[-1] & NO_PROGRESS:
        return None
    latest = state.step_codes[-setting.window :]
    wasted = [code >> FLAG_BITS for code in latest if code & NO_PROGRESS]
    if len(wasted) < setting.count:
        return None
    one_cause = len(set(wasted)) == 1 or _only_fails(state, len(wasted))
    if not setting.is_configured and (one_cause or _explicit_count_pending(state, rules)):
        return None  # a default must not overrule what the more specific triggers say
    reason = f"{len(wasted)} of the last {len(latest)} steps failed or brought nothing new"
    return TriggerMatch("run", reason, _trace(state, result, len(state.steps)))


def low_trust_fallback(
    state: TriggerState, call: Call, tool: str, rules: Rules
) -> TriggerMatch | None:
    if not state.streaks or not first_match(rules.tools.low_trust, call.names):
        return None
    name = redact_name(tool)
    for step in reversed(state.steps):
        trusted = step.tool != name and not first_match(rules.tools.low_trust, [step.tool])
        if step.failed and step.tool in state.streaks and trusted:
            reason = f"{name}, a low-trust tool, was called after {step.tool} failed"
            evidence = Evidence("tool_error", f"{step.tool}: {step.summary}")
            return TriggerMatch(name, reason, (evidence,))
    return None


def is_edit(result: ToolResult) -> bool:
    return result.effect == "write" and _EDITS.search(result.tool[:EDGE]) is not None


def _count_similar(state: TriggerState, rules: Rules) -> int:
    """How many attempts have had an error like the latest, itself included."""
    latest, threshold = state.failures[-1], rules.triggers.same_error.similarity
    return len({one.step for one in state.failures if one.is_like(latest, threshold)})


def _count_exploring(state: TriggerState) -> int:
    """How many of the latest tool's attempts only tried new commands, which failed in new ways."""
    own = [one for one in state.failures if one.tool == state.failures[-1].tool]
    return len({one.step for one in own} - {one.step for one in own if not one.explores})


def same_edits(state: TriggerState, result: ToolResult) -> int:
    """An edit that is made again is a repeat even if its result differs, as the file grows."""
    if result.failed or not is_edit(result):
        return 0
    calls = [code >> CALL_SHIFT for code in state.step_codes[-2 * MAX_CYCLE_LENGTH :]]
    return calls.count(calls[-1])


def _repeats_since_success(state: TriggerState) -> int:
    """How often the latest call has had this result, since it last had a good one."""
    latest, repeats = state.step_codes[-1], 0
    for code in reversed(state.step_codes):
        if code >> FLAG_BITS == latest >> FLAG_BITS:
            repeats += 1
        elif code >> CALL_SHIFT == latest >> CALL_SHIFT and not code & FAILED:
            break
    return repeats


def _explicit_count_pending(state: TriggerState, rules: Rules) -> bool:
    """Whether failures are on their way to a count that the policy sets, which then decides."""
    similar = _count_similar(state, rules) if state.failures else 0
    streak = max(state.streaks.values(), default=0)
    counts = ((rules.triggers.same_error, similar), (rules.triggers.tool_failures, streak))
    return any(
        "count" in setting.model_fields_set and setting.action != "ignore" and 2 < n < setting.count
        for setting, n in counts
    )


def _streak(state: TriggerState) -> int:
    return state.streaks.get(state.steps[-1].tool, 0)


def _only_fails(state: TriggerState, steps: int) -> bool:
    """Whether these steps are all one tool's unbroken failures, which other triggers count."""
    return bool(state.step_codes[-1] & FAILED) and _streak(state) >= steps


def _tool_match(state: TriggerState, result: ToolResult, what: str) -> TriggerMatch:
    tool = state.steps[-1].tool
    errors = dict.fromkeys(
        step.summary for step in state.steps if step.failed and step.tool == tool
    )
    latest = state.steps[-1].summary
    earlier = [Evidence("tool_error", error) for error in errors if error != latest]
    evidence = (*earlier[-2:], Evidence("tool_error", latest, result.ref))
    return TriggerMatch(tool, f"{tool} {what}", evidence)


def _trace(state: TriggerState, result: ToolResult, steps: int) -> tuple[Evidence, ...]:
    return tuple(
        Evidence(
            "tool_error" if step.failed else "trace",
            f"{step.tool}: {step.summary}",
            result.ref if step is state.steps[-1] else None,
        )
        for step in state.steps[-steps:]
    )
