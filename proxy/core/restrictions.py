"""What a reply that says to wait, or to ask a person, means for the same request again."""

from proxy.config.base import SignalType
from proxy.core.context import RunContext
from proxy.core.findings import Evidence, Finding
from proxy.core.recovery_log import evidence_url
from proxy.core.redaction import excerpt
from proxy.core.routes import Outcome
from proxy.core.run import RetryRestriction


def decide_finding(ctx: RunContext, tool: str, restriction: RetryRestriction) -> Finding | None:
    action = ctx.rules.triggers.decide.action
    if action == "ignore":
        return None
    ref = evidence_url(ctx.run.tenant, restriction.entry) if restriction.entry else None
    evidence = (Evidence("tool_error", restriction.reason, ref),)
    kind: SignalType = "policy_block" if restriction.cause else "tool_failure"
    if restriction.cause in ("credentials", "permission", "money"):
        kind = "missing_authority"
    route = "billing" if restriction.cause == "money" else None
    return Finding("decide", kind, action, tool, restriction.reason, "high", evidence, route)


def restriction_for(
    outcome: Outcome, target: str, identity: str, credentials: str, entry: str | None, now: float
) -> RetryRestriction | None:
    if outcome.route == "wait" and outcome.retry_after:
        return RetryRestriction(identity, "wait", until=now + outcome.retry_after)
    if outcome.route != "decide":
        return None
    said = f' ("{excerpt(outcome.message, 160)}")' if outcome.message else ""
    reason = excerpt(f"{excerpt(target, 120)} needs a person's decision. {outcome.why}", 300)
    reason = reason.rstrip(".") + said
    return RetryRestriction(identity, "decide", 0, credentials, reason, outcome.cause, entry)


def check_retry_after(ctx: RunContext, name: str, identity: str) -> None:
    waiting = ctx.run.restriction(identity, "wait")
    if waiting and not waiting.is_over(ctx.now) and ctx.enforcing:
        detail = f"{name} was not sent: the upstream asked for a wait that is not over yet."
        left = waiting.until - ctx.now
        step = f"Wait {max(1, round(left))} s, then send the request again unchanged."
        raise ctx.refusal("too-early", detail, retry_after=left, next_step=step)
