"""Record a tool's result in the trigger state, before the triggers run."""

import re

from proxy.config.rules import Rules
from proxy.core.effects import shell_command_of
from proxy.core.hashing import short_hash
from proxy.core.redaction import excerpt, redact_name
from proxy.core.triggers.error_detection import (
    EDGE,
    error_class_of,
    head_and_tail,
    mentions_trouble,
    problem_count,
)
from proxy.core.triggers.minhash import minhash
from proxy.core.triggers.sameness import stable_text, step_hashes
from proxy.core.triggers.state import (
    FAILED,
    FLAG_BITS,
    NEW_RESULT,
    NO_PROGRESS,
    RESULT_BITS,
    WROTE,
    Failure,
    Step,
    ToolResult,
    TriggerState,
)
from proxy.core.triggers.unfinished import record_work
from proxy.core.triggers.waiting import is_waiting, starts_job

MAX_STEPS = 6
MAX_CYCLE_LENGTH = 8  # the longest cycle that is found
MAX_FAILURES = 8
MAX_TOOLS = 8

# What a client says of every failure.
_NOISE = re.compile(
    r"an error occurred while running the tool\.(?: please try again\.)?(?: error:)?"
    r"|</?(?:output|tool_use_error)>|<returncode>-?\d+</returncode>"
    r"|^(?:exit code|process exited with|note: your current working directory).*"
    r"|(?:request|trace|correlation)[ _-]?id\W{1,4}[\w-]+|req_\w+",
    re.MULTILINE,
)
_EXCEPTION_LINE = re.compile(r"\n([\w.]+(?:Error|Exception): .*)")


def record_result(state: TriggerState, result: ToolResult, rules: Rules, now: float) -> bool:
    """False if the result adds nothing to the counts."""
    step = Step(redact_name(result.tool), result.failed, _summary(result), now)
    state.steps = [*state.steps[1 - MAX_STEPS :], step]
    command = shell_command_of(result.call)
    if rules.triggers.unfinished.action != "ignore":
        record_work(state, result, command)
    if command is not None and not state.has_job:
        state.has_job = starts_job(result, command)
    if not result.is_sibling:
        state.count, state.batch_steps = state.count + 1, 0
    batch = state.step_codes[-state.batch_steps :] if state.batch_steps else []
    call, text = step_hashes(result.call, command, result.text, is_write=result.effect == "write")
    identity = (call >> 16) << RESULT_BITS | (text ^ result.media) >> (32 - RESULT_BITS)
    if batch and any(code >> FLAG_BITS == identity for code in batch):
        return False
    code = _step_code(state.step_codes, identity, result)
    if not code & NEW_RESULT and is_waiting(state, result, command, rules):
        # Whatever else is repeated meanwhile is part of the wait.
        code = code & ~FAILED
        _add_success(state, call, code, command, rules, short_hash(result.tool))
        state.step_codes, state.batch_steps = [code], 1
        return result.timeout
    if not result.failed:
        _add_success(state, call, code, command, rules, short_hash(result.tool))
    elif _add_failure(state, result, call, command, rules):
        code &= ~NO_PROGRESS
    if batch and any(other & NO_PROGRESS for other in batch):
        code &= ~NO_PROGRESS
    triggers = rules.triggers
    rounds = max(triggers.loop.count, triggers.loop.problems)
    kept = max(MAX_CYCLE_LENGTH * rounds, triggers.no_progress.window)
    state.step_codes = [*state.step_codes[1 - kept :], code]
    state.batch_steps += 1
    return True


def _summary(result: ToolResult) -> str:
    if not result.failed:
        return excerpt(result.text[: 4 * EDGE], 60)
    raised = _EXCEPTION_LINE.findall(result.text[-EDGE:])  # a traceback ends with its cause
    return excerpt(raised[-1] if raised else result.text, 160) or result.error_class or "no output"


def _step_code(step_codes: list[int], identity: int, result: ToolResult) -> int:
    flags = WROTE if result.effect == "write" else 0
    if result.failed:
        return identity << FLAG_BITS | flags | FAILED | NO_PROGRESS
    changed = bool(step_codes and step_codes[-1] & NEW_RESULT)
    for code in reversed(step_codes):
        if code >> FLAG_BITS == identity:
            # A check that follows new work is routine, unless it reports the same problem.
            routine = changed and not mentions_trouble(result.text)
            return identity << FLAG_BITS | flags | (0 if routine else NO_PROGRESS)
        changed = changed or _is_change(code)
    return identity << FLAG_BITS | flags | NEW_RESULT


def _is_change(code: int) -> bool:
    return code & (NEW_RESULT | WROTE) == NEW_RESULT | WROTE


def _add_failure(
    state: TriggerState, result: ToolResult, call: int, command: str | None, rules: Rules
) -> bool:
    """True if the failure brought something new: it explores, or fewer problems are left."""
    triggers, name, tool = rules.triggers, state.steps[-1].tool, short_hash(result.tool)
    words = minhash(_NOISE.sub(" ", stable_text(head_and_tail(result.text)).lower()))
    error_class = short_hash(result.error_class or error_class_of(result.text) or "")
    problems = problem_count(result.text)
    new = Failure(state.count, tool, call, words, error_class, not words, problems)
    oldest = state.count - MAX_CYCLE_LENGTH * triggers.same_error.count
    failures = [one for one in state.failures if one.step > oldest]
    batch = [one for one in failures if one.step == state.count]

    counts = [one.problems for one in failures if one.call == call]
    is_closer = bool(counts) and 0 < problems < min(counts)
    if is_closer:
        failures = [one for one in failures if one.call != call]
        state.failed_tools = []
    if is_closer or (command is not None and (not state.failures or _follows_change(state))):
        state.streaks.pop(name, None)  # a test that fails after an edit
    if not batch:
        state.failed_tools = [*state.failed_tools[1 - triggers.tool_hopping.count :], tool]
    if all(one.tool != tool for one in batch):
        state.streaks[name] = state.streaks.pop(name, 0) + 1
    if len(state.streaks) > MAX_TOOLS:
        del state.streaks[next(iter(state.streaks))]

    new.explores = command is not None and not any(
        one.call == call or one.is_like(new, triggers.same_error.similarity)
        for one in failures
        if one.step != state.count
    )
    kept = max(MAX_FAILURES, 2 * triggers.same_error.count, triggers.mixed_errors.count)
    state.failures = [*failures[1 - kept :], new]
    is_known = any(code >> FLAG_BITS + RESULT_BITS == call >> 16 for code in state.step_codes)
    return is_closer or (new.explores and not is_known)


def _follows_change(state: TriggerState) -> bool:
    for code in reversed(state.step_codes):
        if code & FAILED or _is_change(code):
            return not code & FAILED
    return False


def _add_success(
    state: TriggerState, call: int, code: int, command: str | None, rules: Rules, tool: int
) -> None:
    state.streaks.pop(state.steps[-1].tool, None)
    state.failed_tools = []
    # After a change, a retry makes sense.
    if not state.failures or (_is_change(code) and not rules.triggers.same_error.across_edits):
        state.failures = []
        return
    state.failures = [failure for failure in state.failures if failure.call != call]
    if command is None:
        # The tool works for other arguments: misses scattered through a batch are not one error.
        for failure in state.failures:
            failure.exact = failure.exact or failure.tool == tool
