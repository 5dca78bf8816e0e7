"""Every trigger, grouped by the event that it checks.

To add one, say `slow_tool`:

1. Write the function `slow_tool`, with the arguments of its group below. It returns a
   `TriggerMatch`, or None. `stuck.timeout` is a short example.
2. Add `TriggerRow(slow_tool, <signal type>)` to that group.
3. Add the key `slow_tool` to `RunTriggers` in `proxy/config/triggers.py`. The function's name is
   its policy key, and it reads its settings from `rules.triggers.slow_tool`.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

import proxy.core.triggers.declared_fields as declared_fields
import proxy.core.triggers.repetition as repetition
import proxy.core.triggers.stuck as stuck
import proxy.core.triggers.tasks as tasks
import proxy.core.triggers.text as text_triggers
import proxy.core.triggers.unfinished as unfinished
from proxy.config.base import Severity
from proxy.config.rules import Rules
from proxy.core.call import Call
from proxy.core.conversation import ModelReply
from proxy.core.findings import Finding, SignalType
from proxy.core.triggers.nudges import record_progress
from proxy.core.triggers.recording import record_result
from proxy.core.triggers.state import NEW_RESULT, ToolResult, TriggerMatch, TriggerState
from proxy.core.triggers.wrappers import unwrap_result


class TriggerRow(NamedTuple):
    check: Callable[..., TriggerMatch | None]
    type: SignalType
    severity: Severity = "medium"
    route: str | None = None


# (state, result, rules), when a call fails or repeats a result. Only one is reported, so the most
# specific comes first.
WHEN_STUCK = (
    TriggerRow(stuck.timeout, "tool_failure", "high"),
    TriggerRow(stuck.same_error, "tool_failure"),
    TriggerRow(stuck.mixed_errors, "tool_failure"),
    TriggerRow(stuck.tool_failures, "tool_failure"),
    TriggerRow(stuck.tool_hopping, "tool_failure"),
    TriggerRow(stuck.loop, "unknown_blocker"),
    TriggerRow(stuck.no_progress, "unknown_blocker"),
)
# (state, result, rules), for every result. It is already recorded as `state.steps[-1]`.
ON_RESULT = (
    TriggerRow(text_triggers.injection, "policy_block", "high", route="security"),
    TriggerRow(declared_fields.conflicting_values, "conflicting_context"),
    TriggerRow(declared_fields.stale_data, "conflicting_context"),
)
# (state, call, tool, rules), before a call is let through.
ON_CALL = (
    TriggerRow(declared_fields.changed_target, "conflicting_context", "high"),
    TriggerRow(stuck.low_trust_fallback, "tool_failure"),
)
# (state, text, rules), when the user corrects the agent or repeats a question.
ON_USER = (TriggerRow(text_triggers.user_frustration, "user_frustration"),)
# (text, rules), for a final answer.
ON_ANSWER = (TriggerRow(text_triggers.answer_wording, "policy_block", "high"),)
# (state, said, rules), for a turn with no call once it is answered, and for a long reply.
ON_TURN = (TriggerRow(repetition.repetition, "unknown_blocker"),)
# (state, rules), for a final answer.
ON_FINISH = (TriggerRow(unfinished.unfinished, "unknown_blocker"),)
# (confidence, tool, rules), when the agent reports its confidence.
ON_CONFIDENCE = (TriggerRow(tasks.low_confidence, "low_confidence_high_risk", "high"),)
# (task, rules), for the task's age and cost.
ON_TASK = (
    TriggerRow(tasks.sla, "budget_pressure"),
    TriggerRow(tasks.unusual_cost, "budget_pressure", "low"),
)

# A specific trigger that only notifies must not hide a general one that pauses, and a pause that
# is only a default must not overrule a nudge that the policy asks for.
_STRONGEST_FIRST = ("pause", "block", "nudge", "default", "notify")


def observe_result(
    state: TriggerState, result: ToolResult, rules: Rules, now: float
) -> list[Finding]:
    text, findings = unwrap_result(result.text), []
    own = result if text is result.text else replace(result, text=text)
    counts = record_result(state, own, rules, now)
    declared_fields.record_retry_targets(state, result, rules)
    state.turns = []
    if counts and state.nudges:
        record_progress(state, own)
    is_repeat = not state.step_codes[-1] & NEW_RESULT or stuck.same_edits(state, own) > 1
    if counts and (result.timeout or is_repeat):
        findings = _evaluate(WHEN_STUCK, rules, state, own, rules)
        findings = _strongest_first(findings, rules) if len(findings) > 1 else findings
    # An injection may well pose as a wrapper, so these read the whole text.
    return findings[:1] + _evaluate(ON_RESULT, rules, state, result, rules)


def observe_turn(state: TriggerState, said: str | None, answer: str, rules: Rules) -> list[Finding]:
    counts = repetition.record_turn(state, said, answer, rules)
    return _evaluate(ON_TURN, rules, state, said or "", rules) if counts else []


def observe_reply(state: TriggerState, reply: ModelReply, rules: Rules) -> list[Finding]:
    return _evaluate(ON_TURN, rules, state, reply, rules)


def check_finished(state: TriggerState, rules: Rules) -> list[Finding]:
    return _evaluate(ON_FINISH, rules, state, rules)


def observe_user(state: TriggerState, text: str, rules: Rules, media: int = 0) -> list[Finding]:
    is_unhappy = text_triggers.record_user_message(state, text, rules, media)
    return _evaluate(ON_USER, rules, state, text, rules) if is_unhappy else []


def observe_answer(text: str, rules: Rules) -> list[Finding]:
    return _evaluate(ON_ANSWER, rules, text, rules)


def check_retry(state: TriggerState, call: Call, tool: str, rules: Rules) -> list[Finding]:
    """Check a call against earlier failures, before it is let through. Changes nothing."""
    return _evaluate(ON_CALL, rules, state, call, tool, rules)


def check_confidence(confidence: float, tool: str | None, rules: Rules) -> list[Finding]:
    return _evaluate(ON_CONFIDENCE, rules, confidence, tool, rules)


def check_task(
    *,
    queued_at: float | None,
    tokens: int,
    usual_tokens: float | None,
    successes: int,
    rules: Rules,
    now: float,
) -> list[Finding]:
    age = None if queued_at is None else now - queued_at
    return _evaluate(ON_TASK, rules, tasks.Task(age, tokens, usual_tokens, successes), rules)


def _strongest_first(findings: list[Finding], rules: Rules) -> list[Finding]:
    settings = {one.trigger: getattr(rules.triggers, one.trigger) for one in findings}
    nudges = any(setting.action == "nudge" for setting in settings.values())

    def rank(finding: Finding) -> int:
        setting = settings[finding.trigger]
        yields = nudges and "action" not in setting.model_fields_set
        return _STRONGEST_FIRST.index("default" if yields else setting.action)

    return sorted(findings, key=rank)


def _evaluate(rows: Iterable[TriggerRow], rules: Rules, *event: Any) -> list[Finding]:
    findings = []
    for check, kind, severity, route in rows:
        key = check.__name__
        setting = getattr(rules.triggers, key)
        if setting.action != "ignore" and (match := check(*event)):
            action = setting.then if setting.action == "nudge" else setting.action
            target, reason, evidence = match
            findings.append(Finding(key, kind, action, target, reason, severity, evidence, route))
    return findings
