"""Raising a signal from a finding, updating it, and resolving it."""

from msgspec import Struct

from proxy.config.rules import Rules
from proxy.core import keys
from proxy.core.budgets import gauges
from proxy.core.context import RunContext
from proxy.core.events import SignalChanged, SignalDecided, SignalRaised
from proxy.core.findings import Evidence, Finding, without_numbers
from proxy.core.recoveries import Recovery
from proxy.core.recovery_log import end_recoveries
from proxy.core.redaction import excerpt
from proxy.core.run import SHARED, OpenSignal, Run, ScopePauses, latest
from proxy.core.signal import BlockedCall, Decision, PastCall, Signal, choices_of
from proxy.core.signals.call_preview import keep_whole_calls
from proxy.core.signals.routing import route_for, timeout_for
from proxy.core.transaction import Transaction

QUESTIONS = "question"  # the agent's own. Its default may end that signal, so nothing joins it
_NEVER = 1e12
_MAX_OPEN = 32  # for each run; further findings join a signal of the same force and route
_MAX_ENDED_PAUSES = 8


class SignalDetails(Struct, kw_only=True):
    """What a finding doesn't say, and the place where it came up does."""

    tool: str | None = None
    step: str | None = None
    calls: list[BlockedCall] = []
    call_key: str | None = None  # what `action: block` blocks
    recovery: Recovery | None = None
    outage: bool = False
    after_outage: bool = False
    shortfall: dict[str, float] = {}
    key: str | None = None  # one of a fixed few, where two triggers share one signal
    by: str | None = None  # a reviewer, whose pause holds in shadow mode too
    again: bool = False  # a held call is being judged once more, which is no repeat


def raise_signal(ctx: RunContext, finding: Finding, details: SignalDetails) -> Signal:
    """One signal per run, trigger and target: a repeat updates it."""
    run = ctx.run
    in_force = finding.action if ctx.enforcing or details.by else "notify"
    if in_force == "block" and not (finding.gate or details.call_key):
        in_force = "notify"  # there is no call to block
    entry = OpenSignal(
        id=keys.new_id("sig"),
        key=details.key or finding.key,
        type=finding.type,
        action=in_force,
        reason=excerpt(finding.reason, 500),
        since=ctx.now,
        gate=finding.gate,
        upstream=ctx.upstream if run.is_shared else None,
        call=details.call_key,
        outage=details.outage,
        route=route_for(finding, details.tool, run.tenant, ctx.rules),
    )
    if details.tool and in_force != "notify":
        end_recoveries(ctx, "decision_requested", lambda one: one.tool == details.tool)
    if earlier := _signal_to_join(run, entry, may_overflow=not (details.key or details.by)):
        signal = load_signal(ctx.txn, earlier.id)
        if signal and signal.status != "resolved":
            if details.call_key:
                earlier.add_call(details.call_key)
            _repeat(ctx, signal, finding, details, same_key=earlier.key == entry.key)
            return signal
        run.remove_signal(earlier.id)  # it only notified, and has expired

    signal = new_run_signal(ctx, finding, details)
    signal.id = entry.id
    if in_force == "notify" and not signal.shadow:
        signal.action = "notify"
    run.add_signal(entry)
    scope = ctx.rules.paused.scope
    is_wider = scope == "tenant" or (scope == "user" and ctx.user)
    if is_wider and in_force == "pause" and not (run.is_shared or details.by):
        signal.scope = scope
        # The reason may quote this run's work, which other runs' agents must not read.
        reason = f"another run has paused all runs of the {scope}"
        ctx.scope_pauses[_scope_key(signal)] = pause_scope(ctx.txn, signal, entry.key, reason)
    publish(ctx.txn, signal, details.by)
    return signal


def new_signal(
    finding: Finding, details: SignalDetails, tenant: str, rules: Rules, now: float
) -> Signal:
    """One that belongs to no run yet."""
    reason, timeout = excerpt(finding.reason, 500), timeout_for(finding, rules)
    signal = Signal(
        id=keys.new_id("sig"),
        run_id=None,
        tenant_id=tenant,
        type=finding.type,
        trigger=finding.trigger,
        target=excerpt(finding.target, 200),
        severity=finding.severity,
        action=finding.action,
        gate=finding.gate and rules.mode == "enforce",
        shadow=not (rules.mode == "enforce" or details.by),
        outage=details.outage,
        after_outage=details.after_outage,
        tripped_by=finding.tripped_by,
        tool=details.tool and excerpt(details.tool, 200),
        reason=reason,
        blocked_step=excerpt(details.step or details.tool or reason, 300),
        recommended_route=route_for(finding, details.tool, tenant, rules),
        safe_user_message=rules.paused.message,
        created_at=now,
        updated_at=now,
        timeout_at=None if timeout is None else now + timeout,
    )
    for call in details.calls:
        signal.list_call(call, now)
    return signal


def new_run_signal(ctx: RunContext, finding: Finding, details: SignalDetails) -> Signal:
    signal = new_signal(finding, details, ctx.run.tenant, ctx.rules, ctx.now)
    signal.run_id, signal.user_id, signal.workflow_name = ctx.run.id, ctx.user, ctx.workflow
    signal.upstream, signal.goal = ctx.upstream, ctx.run.goal
    signal.trace_id = ctx.caller.trace_id
    if signal.trace_id and (template := ctx.txn.policy.trace_url):
        signal.trace_url = template.replace("{trace_id}", signal.trace_id)
    _describe(ctx, signal, finding, details)
    return signal


def publish(txn: Transaction, signal: Signal, by: str | None = None) -> None:
    if signal.stops:
        # This takes back the expiry that an idle tenant's count is given.
        txn.add(keys.stopping_signals(signal.tenant_id), used=1, expires_at=_NEVER)
    save_signal(txn, signal)
    what = (signal.type, signal.trigger, signal.severity, signal.recommended_route, signal.action)
    txn.emit(
        SignalRaised(*signal.subject(txn.now), *what, signal.shadow, signal.reason, signal.tool, by)
    )


def load_signal(txn: Transaction, signal_id: str) -> Signal | None:
    return txn.load(keys.signal(signal_id), Signal)


def save_signal(txn: Transaction, signal: Signal) -> None:
    tenant = signal.tenant_id
    keep_whole_calls(txn, signal)
    signal.choices = choices_of(signal, closable=signal.run_id not in (None, SHARED))
    names = [keys.listed("signals", *scope) for scope in ((), (tenant,), (tenant, signal.run_id))]
    unresolved = signal.status != "resolved"
    if unresolved:
        names += [keys.listed("unresolved"), keys.listed("unresolved", tenant)]
        if signal.outage:
            names.append(keys.listed("outage", signal.upstream))
    lists = dict.fromkeys(names, signal.created_at)
    if unresolved and signal.timeout_at is not None:
        lists[keys.TIMEOUTS] = signal.timeout_at
    expires_at = None if unresolved and signal.stops else txn.kept_until
    txn.put(keys.signal(signal.id), signal, expires_at, lists)
    txn.durable = True


def list_call(ctx: RunContext, entry: OpenSignal, call: BlockedCall) -> None:
    """Show the reviewer a call that the signal has stopped. Another run's signal lists none."""
    signal = load_signal(ctx.txn, entry.id) if entry in ctx.run.open_signals else None
    if signal and signal.list_call(call, ctx.now):
        signal.version += 1
        signal.updated_at = ctx.now
        signal.budget = gauges(ctx.run, ctx.rules.budgets, ctx.now)
        save_signal(ctx.txn, signal)


def record_decision(
    txn: Transaction,
    signal: Signal,
    ctx: RunContext | None,
    decision: Decision,
    *,
    resolves: bool,
) -> None:
    """Put the decision on the signal, in an event, and where the agent can read it."""
    signal.add_decision(decision)
    if resolves:
        _resolve(txn, signal, ctx)
    save_signal(txn, signal)
    what = (signal.trigger, signal.target, signal.recommended_route)
    age = round(decision.at - signal.created_at, 3)
    txn.emit(SignalDecided(*signal.subject(txn.now), decision, *what, resolves, age))
    if ctx:
        ctx.run.note_decision(signal.as_written())


def pause_scope(txn: Transaction, signal: Signal, key: str, reason: str) -> ScopePauses:
    """Pause all runs of the signal's tenant or user."""
    pauses = txn.load(_scope_key(signal), ScopePauses) or ScopePauses()
    pauses.open.append(
        OpenSignal(signal.id, key, signal.type, "pause", reason, txn.now, signal.gate)
    )
    txn.put(_scope_key(signal), pauses)
    return pauses


def _resolve(txn: Transaction, signal: Signal, ctx: RunContext | None) -> None:
    signal.status, signal.resolved_at = "resolved", txn.now
    if signal.stops:
        txn.add(keys.stopping_signals(signal.tenant_id), used=-1)
    if signal.scope != "run" and (pauses := txn.load(_scope_key(signal), ScopePauses)):
        pauses.open = [entry for entry in pauses.open if entry.id != signal.id]
        pauses.ended = latest([*pauses.ended, (signal.created_at, txn.now)], _MAX_ENDED_PAUSES)
        txn.put(_scope_key(signal), pauses, None if pauses.open else txn.kept_until)
    if ctx:
        ctx.run.remove_signal(signal.id)
        ctx.run.carry_allowance_past(signal.id, ctx.pauses)


def _scope_key(signal: Signal) -> str:
    return keys.scope_pauses(signal.tenant_id, signal.user_id if signal.scope == "user" else None)[
        -1
    ]


def _signal_to_join(run: Run, new: OpenSignal, *, may_overflow: bool) -> OpenSignal | None:
    force = (new.action, new.gate, new.upstream)
    alike = [one for one in run.open_signals if (one.action, one.gate, one.upstream) == force]
    for one in alike:
        if one.key == new.key and (not new.gate or one.route in (None, new.route)):
            return one
    if may_overflow and len(run.open_signals) >= _MAX_OPEN:
        # A signal that has an ending of its own would take a stranger's stop with it.
        for one in reversed(alike):
            if one.route == new.route and one.key != QUESTIONS and (new.outage or not one.outage):
                return one
    return None


def _repeat(
    ctx: RunContext, signal: Signal, finding: Finding, details: SignalDetails, same_key: bool
) -> None:
    new_calls = [call for call in details.calls if signal.list_call(call, ctx.now)]
    worsens = same_key and finding.trigger == "budget_exhausted" != signal.trigger
    if details.again and not (new_calls or worsens):
        return
    signal.count += 1
    signal.updated_at = ctx.now
    reason = excerpt(finding.reason, 500)
    if same_key:
        says_more = not signal.gate and without_numbers(reason) != without_numbers(signal.reason)
    else:  # it has joined for want of room
        said = [one.summary for one in finding.evidence] or [reason]
        says_more = not {excerpt(one, 500) for one in said} <= {e.summary for e in signal.evidence}
    # An agent that keeps retrying must not keep the reviewer's version stale.
    if new_calls or worsens or (says_more and not details.calls):
        signal.version += 1
    if worsens:
        signal.trigger, signal.severity = finding.trigger, finding.severity
    if same_key and not signal.gate:
        signal.reason = reason
    _describe(ctx, signal, finding, details)
    save_signal(ctx.txn, signal)
    if worsens or (new_calls and signal.gate):
        ctx.txn.emit(SignalChanged(*signal.subject(ctx.now), "updated"))


def _describe(ctx: RunContext, signal: Signal, finding: Finding, details: SignalDetails) -> None:
    run = ctx.run
    evidence = finding.evidence or (Evidence("trace", finding.reason),)
    signal.add_evidence(tuple(Evidence(e.kind, excerpt(e.summary, 500), e.ref) for e in evidence))
    signal.last_safe_state = run.last_safe_state
    signal.last_calls = [PastCall(s.tool, s.failed, s.summary, s.at) for s in run.triggers.steps]
    signal.budget = gauges(run, ctx.rules.budgets, ctx.now)
    signal.shortfall = signal.shortfall | details.shortfall
    if details.recovery:
        signal.recovery = details.recovery
        if signal.stops and details.recovery.end_condition == "open":
            details.recovery.end_condition = "decision_requested"
