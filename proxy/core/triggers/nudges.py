"""Which trouble the model has been nudged about, and whether it is still in it."""

from proxy.core.effects import shell_command_of
from proxy.core.findings import Finding
from proxy.core.triggers.error_detection import mentions_trouble
from proxy.core.triggers.state import (
    CALL_SHIFT,
    FAILED,
    FLAG_BITS,
    NEW_RESULT,
    NO_PROGRESS,
    RESULT_BITS,
    WROTE,
    Nudge,
    ToolResult,
    TriggerState,
    restart_stuck_counts,
)
from proxy.core.triggers.stuck import is_edit

MAX_NUDGES = 3  # for troubles that have not ended; the next firing raises its signal
_MOVED_ON = 20  # new results, after which a trouble is over although its calls never worked
_MAX_STEPS = 8


def new_nudge(state: TriggerState, finding: Finding, text: str, unheard: int) -> Nudge:
    """For the trouble that the latest step is part of. `unheard` more results are on their way."""
    if finding.target == "model":  # its words, and no call
        return Nudge(finding.trigger, "", [], text, state.count + unheard)
    codes = state.step_codes
    wasted = [code >> FLAG_BITS for code in codes[-_MAX_STEPS:-1] if code & (NO_PROGRESS | FAILED)]
    wasted = [step for step in wasted if step != codes[-1] >> FLAG_BITS] + [codes[-1] >> FLAG_BITS]
    is_failing = bool(state.steps) and state.steps[-1].failed
    if finding.target != "run":  # one tool's, which other tools' failures are no part of
        wasted = wasted[-1:]
    tool = state.steps[-1].tool if is_failing else ""
    return Nudge(finding.trigger, tool, list(dict.fromkeys(wasted)), text, state.count + unheard)


def is_same_trouble(old: Nudge, new: Nudge) -> bool:
    if old.tool and old.tool == new.tool:
        return True
    if not (old.steps or new.steps):
        return old.trigger == new.trigger
    return any(step >> RESULT_BITS in _calls(old) for step in new.steps[-1:])


def add_nudge(state: TriggerState, nudge: Nudge) -> None:
    state.nudges = [*state.nudges[1 - MAX_NUDGES :], nudge]
    restart_stuck_counts(state)


def is_unheard(state: TriggerState, nudge: Nudge) -> bool:
    return state.count <= nudge.unheard_until


def mark_heard(state: TriggerState) -> None:
    """A request takes the nudges to the model. Only what it does from here on counts."""
    for nudge in state.nudges:
        if nudge.unheard_until >= 0:
            nudge.unheard_until = -1
            restart_stuck_counts(state)


def record_progress(state: TriggerState, result: ToolResult) -> None:
    """Forget the nudges whose trouble the latest step has ended."""
    code = state.step_codes[-1]
    if not code & NEW_RESULT or mentions_trouble(result.text):
        return
    if is_edit(result) and any(
        not one.tool and code >> CALL_SHIFT in _calls(one) for one in state.nudges
    ):
        return  # the same edit again, whose result differs only because the file does
    step, is_shell = code >> FLAG_BITS, shell_command_of(result.call) is not None
    for nudge in list(state.nudges):
        if step in nudge.steps:  # it is new only to the counts, which have started again
            continue
        nudge.progress += 1
        tool_works = nudge.tool == state.steps[-1].tool and not is_shell
        if tool_works or step >> RESULT_BITS in _calls(nudge) or nudge.progress >= _MOVED_ON:
            state.nudges.remove(nudge)
        elif code & WROTE:
            nudge.tool = ""  # after a change, only the very same calls are the same trouble


def _calls(nudge: Nudge) -> set[int]:
    return {step >> RESULT_BITS for step in nudge.steps}
