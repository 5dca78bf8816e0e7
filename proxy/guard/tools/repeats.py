"""Whether a request may be sent to a tool again, given how it went before."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from proxy.core.findings import Evidence, Finding
from proxy.core.problems import Refusal
from proxy.core.recoveries import Ending, Recovery, RecoveryEntry, recovery_view
from proxy.core.redaction import excerpt
from proxy.core.routes import Verdict
from proxy.core.runs import Setback
from proxy.core.signals import BlockedCall
from proxy.guard import keys
from proxy.guard.calls import MAY_HAVE_COMPLETED
from proxy.guard.leases import Intent
from proxy.guard.signals.alarms import About, raise_signal
from proxy.guard.signals.rulings import binding_of, blocked_call, call_key
from proxy.guard.tools.attempts import Attempt, Found
from proxy.guard.tools.recovery import end_record, ref_of
from proxy.guard.tools.writes import Unknown, Write
from proxy.guard.visit import Visit

FOUND = {
    "present": "Mayday looked it up: the write was applied",
    "absent": "Mayday looked it up: the write was not applied",
    "unknown": "Mayday's lookup could not tell whether the write was applied",
}


def decide_finding(visit: Visit, tool: str, setback: Setback) -> Finding | None:
    action = visit.rules.triggers.decide.action
    if action == "ignore":
        return None
    ref = ref_of(visit.run.tenant, setback.entry) if setback.entry else None
    is_authority = setback.cause in ("credentials", "permission", "money")
    return Finding(
        "decide",
        "missing_authority"
        if is_authority
        else "policy_block"
        if setback.cause
        else "tool_failure",
        action,
        tool,
        setback.reason,
        "high",
        (Evidence("tool_error", setback.reason, ref),),
        "billing" if setback.cause == "money" else None,
    )


def setback_of(
    verdict: Verdict, target: str, identity: str, credentials: str, entry: str | None, now: float
) -> Setback | None:
    if verdict.route == "wait" and verdict.retry_after:
        return Setback(identity, "wait", until=now + verdict.retry_after)
    if verdict.route != "decide":
        return None
    said = f' ("{excerpt(verdict.message, 160)}")' if verdict.message else ""
    reason = excerpt(f"{excerpt(target, 120)} needs a person's decision. {verdict.why}", 300)
    reason = reason.rstrip(".") + said
    return Setback(identity, "decide", 0, credentials, reason, verdict.cause, entry)


async def look_up(lookup: Callable[[], Awaitable[Found]], *, pending: bool) -> Found:
    """A write that was accepted and isn't there may only be waiting its turn."""
    found = await lookup()
    return "unknown" if pending and found == "absent" else found


async def note_lookup(visit: Visit, entry_id: str, found: Found) -> None:
    ending: Ending = "verified_complete" if found == "present" else "open"
    await end_record(visit, entry_id, ending, FOUND[found])


def check_wait(visit: Visit, name: str, identity: str) -> None:
    waiting = visit.run.setback(identity, "wait")
    if waiting and not waiting.is_over(visit.now) and visit.enforcing:
        detail = f"{name} was not sent: the upstream asked for a wait that is not over yet."
        left = waiting.until - visit.now
        step = f"Wait {max(1, round(left))} s, then send the request again unchanged."
        raise visit.refusal("too-early", detail, retry_after=left, next_step=step)


async def check_setbacks(visit: Visit, attempt: Attempt, identity: str) -> None:
    run, use = visit.run, attempt.use
    name = excerpt(use.name, 200)
    check_wait(visit, name, identity)
    refused = run.setback(identity, "decide")
    if refused is None or refused.credentials != attempt.credentials:
        return
    if finding := decide_finding(visit, attempt.tool, refused):
        entry = await visit.txn.load(keys.recovery(run.tenant, refused.entry or ""), RecoveryEntry)
        about = _about(attempt, blocked_call(use, binding_of(use, "endpoint")))
        about.recovery = entry.recovery if entry else None
        signal = await raise_signal(visit, finding, about)
        if signal.stops:
            kind = "run-paused" if signal.action == "pause" else "approval-required"
            detail = f"{name} was not sent again with the same credentials: {refused.reason}."
            raise visit.refusal(kind, detail, signal.id, liftable=True)


def check_flights(visit: Visit, write: Write, intent: Intent) -> None:
    run = visit.run
    for lease_id, flight in write.flights.items():
        same_key = intent.key is not None and intent.key == flight.key
        if flight.run == run.id and not same_key and visit.enforcing:
            flying = Recovery(
                lease_id, intent.target, run.last_safe_state, [], "in_flight", "inspect"
            )
            raise visit.refusal(
                "outcome-unknown",
                f"{intent.target} was not sent: the same write is still in flight.",
                recovery=recovery_view(flying),
                next_step="Wait, then read the target. If you left before the answer came, the "
                "same request will get that answer once it is there.",
            )


def only_a_reviewer_releases(visit: Visit, unknown: Unknown) -> bool:
    """The stricter of the writer's rules and the repeater's."""
    return unknown.needs_reviewer or visit.rules.inspect.release == "reviewer"


async def refuse_blind_repeat(
    visit: Visit, attempt: Attempt, unknown: Unknown, found: Found | None
) -> None:
    """The first is only refused. The second goes to a person."""
    run, rules, intent = visit.run, visit.rules, unknown.intent
    recovery = replace(unknown.recovery)
    if found:
        recovery.last_confirmed_state = FOUND[found]
    if found == "present" or unknown.applied:
        state, recovery.end_condition = "was applied", "verified_complete"
    else:
        state = "was applied in part" if recovery.is_partial else "may have completed"
    reason = f"an earlier attempt at {intent.target} {state} ({recovery.response_class})"
    needs_reviewer = only_a_reviewer_releases(visit, unknown)
    is_second = run.setback(intent.identity, "blind") is not None
    run.set_back(Setback(intent.identity, "blind"))

    action, signal_id = rules.triggers.outcome_unknown.action, None
    if action != "ignore" and (is_second or needs_reviewer or not visit.enforcing):
        ref = ref_of(run.tenant, unknown.entry) if unknown.entry else None
        advice = "Wait for it to show at the target, or reconcile it. Approving allows a repeat."
        evidence = (Evidence("tool_error", reason, ref), Evidence("trace", advice))
        finding = Finding(
            "outcome_unknown", "tool_failure", action, attempt.tool, reason, "high", evidence
        )
        binding = replace(binding_of(attempt.use, "endpoint"), doubted=True)
        about = _about(attempt, blocked_call(attempt.use, binding, MAY_HAVE_COMPLETED))
        about.recovery = recovery
        signal_id = (await raise_signal(visit, finding, about)).id
    if visit.enforcing:
        raise _unknown(visit, reason, state, recovery, signal_id)


def _unknown(
    visit: Visit, reason: str, state: str, recovery: Recovery, signal_id: str | None
) -> Refusal:
    next_step = {
        "was applied": "Do not send it again. Carry on as if it had succeeded.",
        "was applied in part": "Do not send the whole batch again. Send only what failed.",
    }.get(state)
    if signal_id:
        next_step = "Do not send it again. A reviewer has been asked, and can approve it."
    return visit.refusal(
        "outcome-unknown",
        f"The write was not sent: {reason}.",
        signal_id,
        route="decide" if signal_id else "inspect",
        recovery=recovery_view(recovery),
        next_step=next_step,
    )


def _about(attempt: Attempt, call: BlockedCall) -> About:
    use = attempt.use
    return About(tool=attempt.tool, step=use.name, calls=[call], call_key=call_key(use))
