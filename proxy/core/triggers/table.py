"""Every trigger, by the event that it looks at. A function's name is its key in the policy."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from proxy.config.base import Severity
from proxy.config.rules import Rules
from proxy.core.calls import ToolUse
from proxy.core.findings import Finding, SignalType
from proxy.core.triggers import context, stuck, tasks, wording
from proxy.core.triggers.record import record
from proxy.core.triggers.watch import FRESH, Hit, Result, Watch


class Row(NamedTuple):
    fires: Callable[..., Hit | None]
    type: SignalType
    severity: Severity = "medium"
    route: str | None = None


# Ways to say that a run is stuck, the most specific first. Only one of them is reported.
WHEN_STUCK = (
    Row(stuck.timeout, "tool_failure", "high"),
    Row(stuck.same_error, "tool_failure"),
    Row(stuck.mixed_errors, "tool_failure"),
    Row(stuck.tool_failures, "tool_failure"),
    Row(stuck.tool_hopping, "tool_failure"),
    Row(stuck.loop, "unknown_blocker"),
    Row(stuck.no_progress, "unknown_blocker"),
)
ON_RESULT = (
    Row(wording.injection, "policy_block", "high", route="security"),
    Row(context.conflicting_values, "conflicting_context"),
    Row(context.stale_data, "conflicting_context"),
)
ON_CALL = (
    Row(context.changed_target, "conflicting_context", "high"),
    Row(stuck.low_trust_fallback, "tool_failure"),
)
ON_USER = (Row(wording.user_frustration, "user_frustration"),)
ON_ANSWER = (Row(wording.answer_wording, "policy_block", "high"),)
ON_CONFIDENCE = (Row(tasks.low_confidence, "low_confidence_high_risk", "high"),)
ON_TASK = (
    Row(tasks.sla, "budget_pressure"),
    Row(tasks.unusual_cost, "budget_pressure", "low"),
)

_STRONGEST_FIRST = ("pause", "block", "notify")


def observe_result(watch: Watch, result: Result, rules: Rules, now: float) -> list[Finding]:
    record(watch, result, rules, now)
    context.remember_aims(watch, result, rules)
    findings = []
    if result.timeout or not watch.marks[-1] & FRESH:
        findings = _run(WHEN_STUCK, rules, watch, result, rules, now)
        # A specific trigger that only notifies must not hide a general one that pauses.
        findings.sort(key=lambda finding: _STRONGEST_FIRST.index(finding.action))
    return findings[:1] + _run(ON_RESULT, rules, watch, result, rules, now)


def observe_user(watch: Watch, text: str, rules: Rules, media: int = 0) -> list[Finding]:
    is_unhappy = wording.hear(watch, text, rules, media)
    return _run(ON_USER, rules, watch, text, rules) if is_unhappy else []


def observe_answer(text: str, rules: Rules) -> list[Finding]:
    return _run(ON_ANSWER, rules, text, rules)


def check_retry(watch: Watch, use: ToolUse, tool: str, rules: Rules) -> list[Finding]:
    """Judge a call against earlier failures, before it is let through. Changes nothing."""
    return _run(ON_CALL, rules, watch, use, tool, rules)


def check_confidence(confidence: float, tool: str | None, rules: Rules) -> list[Finding]:
    return _run(ON_CONFIDENCE, rules, confidence, tool, rules)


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
    return _run(ON_TASK, rules, tasks.Task(age, tokens, usual_tokens, successes), rules)


def _run(rows: Iterable[Row], rules: Rules, *event: Any) -> list[Finding]:
    findings = []
    for fires, signal_type, severity, route in rows:
        key = fires.__name__
        action = getattr(rules.triggers, key).action
        if action != "ignore" and (hit := fires(*event)):
            findings.append(
                Finding(
                    key, signal_type, action, hit.target, hit.reason, severity, hit.evidence, route
                )
            )
    return findings
