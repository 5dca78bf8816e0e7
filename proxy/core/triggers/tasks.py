"""Triggers on the task as a whole: its age, its cost, and the agent's confidence."""

from msgspec import Struct

from proxy.config.rules import Rules
from proxy.core.findings import Evidence
from proxy.core.globs import first_match
from proxy.core.redaction import excerpt
from proxy.core.triggers.state import TriggerMatch


class Task(Struct, frozen=True):
    age: float | None
    tokens: int
    usual_tokens: float | None  # per successful task of the workflow
    successes: int  # that the usual cost rests on


def sla(task: Task, rules: Rules) -> TriggerMatch | None:
    limit = rules.triggers.sla.seconds
    if limit is None or task.age is None or task.age <= limit:
        return None
    evidence = Evidence("budget", f"queued {task.age:,.0f} s ago")
    return TriggerMatch("task", f"the task is older than its SLA of {limit:,g} s", (evidence,))


def unusual_cost(task: Task, rules: Rules) -> TriggerMatch | None:
    setting, usual = rules.triggers.unusual_cost, task.usual_tokens
    if not usual or task.successes < setting.successes or task.tokens <= setting.factor * usual:
        return None
    reason = f"the run has cost {task.tokens / usual:.1f} times as much as a successful one"
    summary = f"{task.tokens:,} tokens, against {usual:,.0f} over {task.successes:,} successes"
    return TriggerMatch("task", reason, (Evidence("budget", summary),))


def low_confidence(confidence: float, tool: str | None, rules: Rules) -> TriggerMatch | None:
    bound = rules.triggers.low_confidence.below
    risky_tool = tool is not None and first_match(rules.tools.high_risk, [tool]) is not None
    if confidence >= bound or not (rules.high_risk or risky_tool):
        return None
    name = excerpt(tool or "", 80)
    work = f"{name}, a high-risk tool" if risky_tool else "high-risk work"
    evidence = Evidence("policy", f"confidence {confidence:g}, and {bound:g} is needed")
    return TriggerMatch(name or "run", f"the agent is not confident about {work}", (evidence,))
