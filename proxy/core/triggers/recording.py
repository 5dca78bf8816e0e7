"""Record a tool's result in the trigger state, before the triggers run."""

import re

from proxy.config.rules import Rules
from proxy.core.effects import shell_command_of
from proxy.core.globs import first_match
from proxy.core.hashing import short_hash
from proxy.core.redaction import excerpt, redact_name
from proxy.core.triggers.error_detection import (
    EDGE,
    MAX_SHORT_RESULT,
    error_class_of,
    head_and_tail,
    mentions_trouble,
)
from proxy.core.triggers.minhash import minhash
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

MAX_STEPS = 6
MAX_CYCLE_LENGTH = 8  # the longest cycle that is found
MAX_FAILURES = 8
MAX_TOOLS = 8

# What a client says of every failure, and what changes by itself from one try to the next.
_NOISE = re.compile(
    r"an error occurred while running the tool\.(?: please try again\.)?(?: error:)?"
    r"|</?(?:output|tool_use_error)>|<returncode>-?\d+</returncode>"
    r"|^(?:exit code|process exited with|chunk id|wall time|original token count|output:).*"
    r"|(?:request|trace|correlation)[ _-]?id\W{1,4}[\w-]+|req_\w+"
    r"|\d{4}-\d\d-\d\d[t ]\d\d:[\d:.]+z?|0x[0-9a-f]{6,}|\b[\d.]{1,12} ?(?:ms|s|seconds)\b",
    re.MULTILINE,
)
_EXCEPTION_LINE = re.compile(r"\n([\w.]+(?:Error|Exception): .*)")
_PENDING = (
    r"(?:running|pending|queued|in[ _-]progress|processing|waiting|starting|started|building"
    r"|deploying|provisioning|creating|working|scheduled|not (?:yet|ready|done|finished)"
    r"|input_required)\b"
)
_PENDING_WORD = re.compile(rf"\b{_PENDING}")
_PENDING_STATUS = re.compile(
    rf"(?:status|state|phase|resulttype|still)\W{{1,6}}{_PENDING}"
    r"|\"(?:done|ready|finished|completed?)\": ?false"
)
_POLLS = re.compile(
    r"poll|wait|sleep|(?:job|task|build|run)\w?status|(?:bash|task)\w?output|tasks/"
)
_SLEEPS = re.compile(r"\b(?:sleep|wait|watch) ")


def record_result(state: TriggerState, result: ToolResult, rules: Rules, now: float) -> None:
    step = Step(redact_name(result.tool), result.failed, _summary(result), now)
    state.steps = [*state.steps[1 - MAX_STEPS :], step]
    state.count += 1
    tool = short_hash(result.tool)
    call = short_hash(result.call.name + result.call.fingerprint)
    result_hash = short_hash(result.text, call ^ result.media)
    identity = (call >> 16) << RESULT_BITS | result_hash >> (32 - RESULT_BITS)
    code = _step_code(state.step_codes, identity, result)
    if result.failed:
        _add_failure(state, result, tool, call, rules)
    else:
        _add_success(state, result, tool, call, code)
    if not result.failed and not code & NEW_RESULT and _is_polling(result, rules):
        state.step_codes = [code]  # whatever else is repeated meanwhile is part of the wait
    else:
        triggers = rules.triggers
        rounds = max(triggers.loop.count, triggers.loop.problems)
        kept = max(MAX_CYCLE_LENGTH * rounds, triggers.no_progress.window)
        state.step_codes = [*state.step_codes[1 - kept :], code]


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
        changed = changed or code & (NEW_RESULT | WROTE) == NEW_RESULT | WROTE
    return identity << FLAG_BITS | flags | NEW_RESULT


def _add_failure(
    state: TriggerState, result: ToolResult, tool: int, call: int, rules: Rules
) -> None:
    triggers = rules.triggers
    words = minhash(_NOISE.sub(" ", head_and_tail(result.text).lower()))
    error_class = short_hash(result.error_class or error_class_of(result.text) or "")
    kept = max(MAX_FAILURES, 2 * triggers.same_error.count, triggers.mixed_errors.count)
    oldest = state.count - MAX_CYCLE_LENGTH * triggers.same_error.count
    if not state.failures and shell_command_of(result.call) is not None:
        state.streaks.pop(state.steps[-1].tool, None)  # a test that fails after an edit
    state.failures = [failure for failure in state.failures[1 - kept :] if failure.step > oldest]
    state.failures.append(Failure(state.count, tool, call, words, error_class, exact=not words))
    state.failed_tools = [*state.failed_tools[1 - triggers.tool_hopping.count :], tool]
    name = state.steps[-1].tool
    state.streaks[name] = state.streaks.pop(name, 0) + 1
    if len(state.streaks) > MAX_TOOLS:
        del state.streaks[next(iter(state.streaks))]


def _add_success(state: TriggerState, result: ToolResult, tool: int, call: int, code: int) -> None:
    state.streaks.pop(state.steps[-1].tool, None)
    state.failed_tools = []
    if not state.failures or (
        code & NEW_RESULT and code & WROTE
    ):  # after a change, a retry makes sense
        state.failures = []
        return
    state.failures = [failure for failure in state.failures if failure.call != call]
    if state.failures and shell_command_of(result.call) is None:
        # The tool works for other arguments: misses scattered through a batch are not one error.
        for failure in state.failures:
            failure.exact = failure.exact or failure.tool == tool


def _is_polling(result: ToolResult, rules: Rules) -> bool:
    text = head_and_tail(result.text).lower()
    return bool(
        (len(text) <= MAX_SHORT_RESULT and _PENDING_WORD.search(text))
        or _PENDING_STATUS.search(text)
        or _POLLS.search(result.tool[:EDGE].lower())
        or _SLEEPS.search((shell_command_of(result.call) or "")[:EDGE])
        or first_match(rules.triggers.loop.polling, result.call.names)
    )
