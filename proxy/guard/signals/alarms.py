"""Raising a signal from a finding, and resolving it."""

from msgspec import Struct

from proxy.core.budgets import gauges
from proxy.core.findings import Evidence, Finding
from proxy.core.recoveries import Recovery
from proxy.core.redaction import excerpt
from proxy.core.routing import route_for, timeout_for
from proxy.core.runs import SHARED, Open, Pauses, latest
from proxy.core.signals import BlockedCall, PastCall, Scope, Signal, choices_of
from proxy.guard import keys
from proxy.guard.audit import audit
from proxy.guard.events import Event
from proxy.guard.guard import Guard
from proxy.guard.signals.outbox import announce
from proxy.guard.tools.recovery import end_recoveries
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit

_NEVER = 1e12
_MOST_OPEN = 32  # for each run; further findings join a signal of the same force and route
_ENDED_KEPT = 8
QUESTIONS = "question"  # the agent's own. Its default may end that signal, so nothing joins it


class About(Struct, kw_only=True):
    """What a finding doesn't say, and the place where it came up does."""

    tool: str | None = None
    step: str | None = None
    calls: list[BlockedCall] = []
    call_key: str | None = None  # what `action: block` blocks
    gate: bool = False
    recovery: Recovery | None = None
    outage: bool = False
    key: str | None = None  # one of a fixed few, where two triggers share one signal
    by: str | None = None  # a reviewer, whose pause holds in shadow mode too
    again: bool = False  # a held call is being judged once more, which is no repeat


async def raise_signal(visit: Visit, finding: Finding, about: About | None = None) -> Signal:
    """One signal per run, trigger and target: a repeat updates it."""
    about = about or About()
    run = visit.run
    in_force = finding.action if visit.enforcing or about.by else "notify"
    if in_force == "block" and not (about.gate or about.call_key):
        in_force = "notify"  # there is no call to block
    upstream = visit.upstream if run.is_shared else None
    key = about.key or excerpt(f"{finding.trigger} {finding.target}", 300)
    alike = [
        entry
        for entry in run.open
        if (entry.action, entry.gate, entry.upstream) == (in_force, about.gate, upstream)
    ]
    route = route_for(finding, about.tool, run.tenant, visit.rules)
    same = (one for one in alike if not about.gate or one.route in (None, route))
    entry = next((entry for entry in same if entry.key == key), None)
    # A signal that has an ending of its own would take a stranger's stop with it.
    if entry is None and len(run.open) >= _MOST_OPEN and not (about.key or about.by):
        hosts = (one for one in reversed(alike) if about.outage or not one.outage)
        entry = next((one for one in hosts if one.key != QUESTIONS and one.route == route), None)
    if about.tool and in_force != "notify":
        await end_recoveries(visit, "decision_requested", lambda one: one.tool == about.tool)
    if entry:
        signal = await visit.txn.load(keys.signal(entry.id), Signal)
        if signal and signal.status != "resolved":
            if about.call_key:
                entry.add_call(about.call_key)
            _repeat(visit, signal, finding, about, same_key=entry.key == key)
            return signal
        run.open.remove(entry)  # it only notified, and has expired

    signal = new_signal(visit, finding, about)
    if in_force == "notify" and not signal.shadow:
        signal.action = "notify"
    entry = Open(
        signal.id, key, signal.type, in_force, signal.reason, visit.now, about.gate, upstream
    )
    entry.call, entry.outage, entry.route = about.call_key, about.outage, route
    run.open.append(entry)
    if in_force == "pause" and not (run.is_shared or about.by):
        await _widen(visit, signal, entry)
    publish(visit.guard, visit.txn, signal, about.by)
    return signal


def new_signal(visit: Visit, finding: Finding, about: About) -> Signal:
    run, rules, now = visit.run, visit.rules, visit.now
    reason = excerpt(finding.reason, 500)
    timeout = timeout_for(finding, rules)
    signal = Signal(
        id=keys.new_id("sig"),
        run_id=run.id,
        tenant_id=run.tenant,
        user_id=visit.user,
        workflow_name=visit.workflow,
        type=finding.type,
        trigger=finding.trigger,
        target=excerpt(finding.target, 200),
        severity=finding.severity,
        action=finding.action,
        gate=about.gate and visit.enforcing,
        shadow=not (visit.enforcing or about.by),
        outage=about.outage,
        upstream=visit.upstream,
        tool=about.tool and excerpt(about.tool, 200),
        reason=reason,
        goal=run.goal,
        blocked_step=excerpt(about.step or about.tool or reason, 300),
        recommended_route=route_for(finding, about.tool, run.tenant, rules),
        safe_user_message=rules.paused.message,
        created_at=now,
        updated_at=now,
        timeout_at=None if timeout is None else now + timeout,
    )
    _describe(visit, signal, finding, about)
    for call in about.calls:
        signal.list_call(call, now)
    return signal


def publish(guard: Guard, txn: Txn, signal: Signal, by: str | None = None) -> None:
    """Commit a new signal together with its audit entry and its notification."""
    if signal.stops:
        # This takes back the expiry that an idle tenant's count is given.
        txn.add(keys.stopping_signals(signal.tenant_id), used=1, expires_at=_NEVER)
    save_signal(guard, txn, signal)
    data = {
        "type": signal.type,
        "trigger": signal.trigger,
        "severity": signal.severity,
        "route": signal.recommended_route,
        "action": signal.action,
        "shadow": signal.shadow,
        "reason": signal.reason,
        "tool": signal.tool,
        "by": by,
    }
    audit(guard, txn, event_on(signal, "signal", txn.now, data))
    announce(guard, txn, signal)


def save_signal(guard: Guard, txn: Txn, signal: Signal) -> None:
    tenant = signal.tenant_id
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
    expires_at = None if unresolved and signal.stops else guard.kept_until(txn.now)
    txn.put(keys.signal(signal.id), signal, expires_at, lists)
    txn.durable = True


async def list_calls(visit: Visit, entry: Open, calls: list[BlockedCall]) -> None:
    """Show the reviewer a call that the signal has stopped. Another run's signal lists none."""
    if entry not in visit.run.open:
        return
    signal = await visit.txn.load(keys.signal(entry.id), Signal)
    if signal and [call for call in calls if signal.list_call(call, visit.now)]:
        signal.version += 1
        signal.updated_at = visit.now
        signal.budget = gauges(visit.run, visit.rules.budgets, visit.now)
        save_signal(visit.guard, visit.txn, signal)


async def resolve(guard: Guard, txn: Txn, signal: Signal, visit: Visit | None) -> None:
    signal.status, signal.resolved_at = "resolved", txn.now
    if signal.stops:
        txn.add(keys.stopping_signals(signal.tenant_id), used=-1)
    if visit:
        visit.run.open = [entry for entry in visit.run.open if entry.id != signal.id]
    if signal.scope != "run":
        key = _wide_key(signal)
        if pauses := await txn.load(key, Pauses):
            pauses.open = [entry for entry in pauses.open if entry.id != signal.id]
            pauses.ended = latest([*pauses.ended, (signal.created_at, txn.now)], _ENDED_KEPT)
            txn.put(key, pauses, None if pauses.open else guard.kept_until(txn.now))
    if visit and (allowance := visit.run.allowance) and allowance.pause == signal.id:
        if still := visit.pauses:
            allowance.pause = still[0].id
        else:
            visit.run.allowance = None
    save_signal(guard, txn, signal)


async def pause_widely(txn: Txn, signal: Signal, entry: Open) -> Pauses:
    key = _wide_key(signal)
    pauses = await txn.load(key, Pauses) or Pauses()
    pauses.open.append(entry)
    txn.put(key, pauses)
    return pauses


def event_on(signal: Signal, kind: str, at: float, data: dict[str, object]) -> Event:
    return Event(
        kind=kind,
        at=at,
        tenant_id=signal.tenant_id,
        run_id=signal.run_id,
        signal_id=signal.id,
        data={name: value for name, value in data.items() if value is not None},
    )


async def _widen(visit: Visit, signal: Signal, entry: Open) -> None:
    scope: Scope = visit.rules.paused.scope
    if scope == "tenant" or (scope == "user" and visit.user):
        signal.scope = scope
        # The reason may quote this run's work, which other runs' agents must not read.
        reason = f"another run has paused all runs of the {scope}"
        for_others = Open(entry.id, entry.key, entry.type, "pause", reason, entry.since, entry.gate)
        visit.wide[_wide_key(signal)] = await pause_widely(visit.txn, signal, for_others)


def _wide_key(signal: Signal) -> str:
    return keys.pauses(signal.tenant_id, signal.user_id if signal.scope == "user" else None)


def _repeat(visit: Visit, signal: Signal, finding: Finding, about: About, same_key: bool) -> None:
    new_calls = [call for call in about.calls if signal.list_call(call, visit.now)]
    worsens = same_key and finding.trigger == "budget_exhausted" != signal.trigger
    if about.again and not (new_calls or worsens):
        return
    signal.count += 1
    signal.updated_at = visit.now
    # An agent that keeps sending a listed call must not keep the reviewer's version stale.
    if new_calls or worsens or not about.calls:
        signal.version += 1
    if worsens:
        signal.trigger, signal.severity = finding.trigger, finding.severity
    if same_key and not signal.gate:
        signal.reason = excerpt(finding.reason, 500)
    _describe(visit, signal, finding, about)
    save_signal(visit.guard, visit.txn, signal)
    if worsens or (new_calls and signal.gate):
        announce(visit.guard, visit.txn, signal)


def _describe(visit: Visit, signal: Signal, finding: Finding, about: About) -> None:
    run = visit.run
    evidence = finding.evidence or (Evidence("trace", finding.reason),)
    signal.add_evidence(tuple(Evidence(e.kind, excerpt(e.summary, 500), e.ref) for e in evidence))
    signal.last_safe_state = run.last_safe_state
    signal.last_calls = [PastCall(s.tool, s.failed, s.summary, s.at) for s in run.watch.steps]
    signal.budget = gauges(run, visit.rules.budgets, visit.now)
    if about.recovery:
        signal.recovery = about.recovery
        if signal.stops and about.recovery.end_condition == "open":
            about.recovery.end_condition = "decision_requested"
