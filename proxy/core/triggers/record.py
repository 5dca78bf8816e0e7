"""Writes a tool's result into the watch, before the triggers look."""

import re

from proxy.config.rules import Rules
from proxy.core.effects import shell_command_of
from proxy.core.globs import first_match
from proxy.core.redaction import excerpt
from proxy.core.triggers.errors import (
    EDGE,
    SHORT_RESULT,
    class_of,
    edges,
    mentions_trouble,
)
from proxy.core.triggers.sketches import name_of, short_hash, sketch
from proxy.core.triggers.watch import (
    FAILED,
    FLAG_BITS,
    FRESH,
    RESULT_BITS,
    WASTED,
    WROTE,
    Failure,
    Result,
    Step,
    Watch,
)

STEPS_SHOWN = 6
STEPS_PER_ROUND = 8  # the longest cycle that is found
FAILURES_KEPT = 8
TOOLS_KEPT = 8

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
_NOT_YET = (
    r"(?:running|pending|queued|in[ _-]progress|processing|waiting|starting|started|building"
    r"|deploying|provisioning|creating|working|scheduled|not (?:yet|ready|done|finished)"
    r"|input_required)\b"
)
_SAYS_NOT_YET = re.compile(rf"\b{_NOT_YET}")
_STATE_IS_NOT_YET = re.compile(
    rf"(?:status|state|phase|resulttype|still)\W{{1,6}}{_NOT_YET}"
    r"|\"(?:done|ready|finished|completed?)\": ?false"
)
_POLLS = re.compile(
    r"poll|wait|sleep|(?:job|task|build|run)\w?status|(?:bash|task)\w?output|tasks/"
)
_SLEEPS = re.compile(r"\b(?:sleep|wait|watch) ")


def record(watch: Watch, result: Result, rules: Rules, now: float) -> None:
    step = Step(name_of(result.tool), result.failed, _summary(result), now)
    watch.steps = [*watch.steps[1 - STEPS_SHOWN :], step]
    watch.count += 1
    tool = short_hash(result.tool)
    call = short_hash(result.use.name + result.use.fingerprint)
    outcome = short_hash(result.text, call ^ result.media)
    identity = (call >> 16) << RESULT_BITS | outcome >> (32 - RESULT_BITS)
    mark = _mark(watch.marks, identity, result)
    if result.failed:
        _add_failure(watch, result, tool, call, rules)
    else:
        _add_success(watch, result, tool, call, mark)
    if not result.failed and not mark & FRESH and _is_polling(result, rules):
        watch.marks = [mark]  # whatever else is repeated meanwhile is part of the wait
    else:
        triggers = rules.triggers
        rounds = max(triggers.loop.count, triggers.loop.problems)
        kept = max(STEPS_PER_ROUND * rounds, triggers.no_progress.window)
        watch.marks = [*watch.marks[1 - kept :], mark]


def _summary(result: Result) -> str:
    if not result.failed:
        return excerpt(result.text[: 4 * EDGE], 60)
    raised = _EXCEPTION_LINE.findall(result.text[-EDGE:])  # a traceback's point is at its end
    return excerpt(raised[-1] if raised else result.text, 160) or result.error_class or "no output"


def _mark(marks: list[int], identity: int, result: Result) -> int:
    flags = WROTE if result.effect == "write" else 0
    if result.failed:
        return identity << FLAG_BITS | flags | FAILED | WASTED
    changed = bool(marks and marks[-1] & FRESH)
    for mark in reversed(marks):
        if mark >> FLAG_BITS == identity:
            # A check that follows new work is routine, unless its bad news has not changed.
            routine = changed and not mentions_trouble(result.text)
            return identity << FLAG_BITS | flags | (0 if routine else WASTED)
        changed = changed or mark & (FRESH | WROTE) == FRESH | WROTE
    return identity << FLAG_BITS | flags | FRESH


def _add_failure(watch: Watch, result: Result, tool: int, call: int, rules: Rules) -> None:
    triggers = rules.triggers
    words = sketch(_NOISE.sub(" ", edges(result.text).lower()))
    error_class = short_hash(result.error_class or class_of(result.text) or "")
    kept = max(FAILURES_KEPT, 2 * triggers.same_error.count, triggers.mixed_errors.count)
    oldest = watch.count - STEPS_PER_ROUND * triggers.same_error.count
    if not watch.failures and shell_command_of(result.use) is not None:
        watch.streaks.pop(watch.steps[-1].tool, None)  # a test that fails after an edit
    watch.failures = [failure for failure in watch.failures[1 - kept :] if failure.step > oldest]
    watch.failures.append(Failure(watch.count, tool, call, words, error_class, exact=not words))
    watch.run_of_failures = [*watch.run_of_failures[1 - triggers.tool_hopping.count :], tool]
    name = watch.steps[-1].tool
    watch.streaks[name] = watch.streaks.pop(name, 0) + 1
    if len(watch.streaks) > TOOLS_KEPT:
        del watch.streaks[next(iter(watch.streaks))]


def _add_success(watch: Watch, result: Result, tool: int, call: int, mark: int) -> None:
    watch.streaks.pop(watch.steps[-1].tool, None)
    watch.run_of_failures = []
    if not watch.failures or (mark & FRESH and mark & WROTE):  # after a change, a retry makes sense
        watch.failures = []
        return
    watch.failures = [failure for failure in watch.failures if failure.call != call]
    if watch.failures and shell_command_of(result.use) is None:
        # The tool works for other arguments: misses scattered through a batch are not one error.
        for failure in watch.failures:
            failure.exact = failure.exact or failure.tool == tool


def _is_polling(result: Result, rules: Rules) -> bool:
    text = edges(result.text).lower()
    return bool(
        (len(text) <= SHORT_RESULT and _SAYS_NOT_YET.search(text))
        or _STATE_IS_NOT_YET.search(text)
        or _POLLS.search(result.tool[:EDGE].lower())
        or _SLEEPS.search((shell_command_of(result.use) or "")[:EDGE])
        or first_match(rules.triggers.loop.polling, result.use.names)
    )
