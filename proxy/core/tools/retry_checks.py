"""Whether a request may be sent to a tool again, given how it went before."""

from msgspec.structs import replace

from proxy.core import keys
from proxy.core.admission import MAY_HAVE_COMPLETED
from proxy.core.call import Call, call_key, identity_of
from proxy.core.context import RunContext
from proxy.core.findings import Evidence, Finding
from proxy.core.leases import WriteIntent
from proxy.core.problems import Refusal
from proxy.core.recoveries import Ending, Recovery, RecoveryEntry, recovery_view
from proxy.core.recovery_log import end_recovery, evidence_url
from proxy.core.redaction import excerpt
from proxy.core.restrictions import check_retry_after, decide_finding
from proxy.core.routes.lookups import LookupResult
from proxy.core.run import RetryRestriction
from proxy.core.signals.call_preview import blocked_call
from proxy.core.signals.lifecycle import SignalDetails, raise_signal
from proxy.core.tools.writes import UnknownOutcome, WriteState

_LOOKUP_STATES = {
    "present": "Mayday looked it up: the write was applied",
    "absent": "Mayday looked it up: the write was not applied",
    "unknown": "Mayday's lookup could not tell whether the write was applied",
}


def note_lookup(ctx: RunContext, entry_id: str, found: LookupResult) -> None:
    ending: Ending = "verified_complete" if found == "present" else "open"
    end_recovery(ctx, entry_id, ending, _LOOKUP_STATES[found])


def check_restrictions(ctx: RunContext, call: Call, identity: str) -> None:
    run = ctx.run
    name = excerpt(call.name, 200)
    check_retry_after(ctx, name, identity)
    refused = run.restriction(identity, "decide")
    if refused is None or refused.credentials != call.credentials:
        return
    if finding := decide_finding(ctx, call.tool, refused):
        entry = ctx.txn.load(keys.recovery(run.tenant, refused.entry or ""), RecoveryEntry)
        signal = raise_signal(ctx, finding, _details(call, entry.recovery if entry else None))
        if signal.stops:
            kind = "run-paused" if signal.action == "pause" else "approval-required"
            detail = f"{name} was not sent again with the same credentials: {refused.reason}."
            raise ctx.refusal(kind, detail, signal.id, resumable=True)


def check_in_flight(ctx: RunContext, write: WriteState, intent: WriteIntent) -> None:
    run = ctx.run
    for lease_id, earlier in write.in_flight.items():
        same_key = intent.key is not None and intent.key == earlier.key
        if earlier.run == run.id and not same_key and ctx.enforcing:
            recovery = Recovery(
                lease_id, intent.target, run.last_safe_state, [], "in_flight", "inspect"
            )
            raise ctx.refusal(
                "outcome-unknown",
                f"{intent.target} was not sent: the same write is still in flight.",
                recovery=recovery_view(recovery),
                next_step="Wait, then read the target. If you left before the answer came, the "
                "same request will get that answer once it is there.",
            )


def needs_reviewer(ctx: RunContext, unknown: UnknownOutcome) -> bool:
    """The stricter of the writer's rules and the repeater's."""
    return unknown.needs_reviewer or ctx.rules.inspect.release == "reviewer"


def refuse_blind_repeat(
    ctx: RunContext, call: Call, unknown: UnknownOutcome, found: LookupResult | None
) -> None:
    """The first is only refused. The second goes to a person."""
    run, rules, intent = ctx.run, ctx.rules, unknown.intent
    recovery = replace(unknown.recovery)
    if found:
        recovery.last_confirmed_state = _LOOKUP_STATES[found]
    if found == "present" or unknown.applied:
        state, recovery.end_condition = "was applied", "verified_complete"
    else:
        state = "was applied in part" if recovery.is_partial else "may have completed"
    reason = f"an earlier attempt at {intent.target} {state} ({recovery.response_class})"
    is_second = run.restriction(intent.identity, "blind") is not None
    run.restrict(RetryRestriction(intent.identity, "blind"))

    action, signal_id = rules.triggers.outcome_unknown.action, None
    if action != "ignore" and (is_second or needs_reviewer(ctx, unknown) or not ctx.enforcing):
        ref = evidence_url(run.tenant, unknown.entry) if unknown.entry else None
        advice = "Wait for it to show at the target, or reconcile it. Approving allows a repeat."
        evidence = (Evidence("tool_error", reason, ref), Evidence("trace", advice))
        finding = Finding(
            "outcome_unknown", "tool_failure", action, call.tool, reason, "high", evidence
        )
        details = _details(call, recovery, outcome_unknown=True)
        entry = ctx.txn.load(keys.recovery(run.tenant, unknown.entry or ""), RecoveryEntry)
        details.after_outage = bool(entry and entry.outage) and state == "may have completed"
        signal_id = raise_signal(ctx, finding, details).id
    if ctx.enforcing:
        raise _unknown(ctx, reason, state, recovery, signal_id)


def _unknown(
    ctx: RunContext, reason: str, state: str, recovery: Recovery, signal_id: str | None
) -> Refusal:
    next_step = {
        "was applied": "Do not send it again. Carry on as if it had succeeded.",
        "was applied in part": "Do not send the whole batch again. Send only what failed.",
    }.get(state)
    if signal_id:
        next_step = "Do not send it again. A reviewer has been asked, and can approve it."
    return ctx.refusal(
        "outcome-unknown",
        f"The write was not sent: {reason}.",
        signal_id,
        route="decide" if signal_id else "inspect",
        recovery=recovery_view(recovery),
        next_step=next_step,
    )


def _details(
    call: Call, recovery: Recovery | None, *, outcome_unknown: bool = False
) -> SignalDetails:
    identity = replace(identity_of(call), outcome_unknown=outcome_unknown)
    listed = blocked_call(call, identity, MAY_HAVE_COMPLETED if outcome_unknown else None)
    return SignalDetails(
        tool=call.tool, step=call.name, calls=[listed], call_key=call_key(call), recovery=recovery
    )
