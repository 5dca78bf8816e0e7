"""What reviewers do: the five decisions, and pausing a run or a tenant."""

from collections.abc import Awaitable, Callable

from proxy.core.decisions import (
    Order,
    answer_questions,
    call_meant,
    check_order,
    decision_of,
    may_decide,
    text_of,
)
from proxy.core.findings import Evidence, Finding
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.routing import route_for
from proxy.core.runs import Open, Pauses
from proxy.core.signals import Signal
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.guard import Guard
from proxy.guard.signals.alarms import About, pause_widely, publish, raise_signal
from proxy.guard.signals.endings import close_run, conclude, start_afresh
from proxy.guard.signals.rulings import rule
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit, note_tenant, on_run

OnSignal = Callable[[Txn, Signal, Visit | None], Awaitable[None]]


async def decide(guard: Guard, signal_id: str, order: Order) -> Signal:
    """Raises a Refusal: not-found, conflict or bad-request."""

    async def work(txn: Txn, signal: Signal, visit: Visit | None) -> None:
        await apply_order(guard, txn, signal, visit, order)

    return await on_signal(guard, signal_id, work)


async def on_signal(guard: Guard, signal_id: str, work: OnSignal) -> Signal:
    """One transaction on a signal, and on its run if it has one."""
    key = keys.signal(signal_id)
    missing = Refusal("not-found", f"There is no signal {excerpt(signal_id, 60)}.")
    if (found := await guard.records.get(key, Signal)) is None:
        raise missing

    async def on_it(txn: Txn, visit: Visit | None = None) -> Signal:
        if (signal := await txn.load(key, Signal)) is None:
            raise missing
        await work(txn, signal, visit)
        return signal

    if found.run_id is None:
        return await guard.records.transact(key, on_it)
    caller = Caller(found.tenant_id, found.run_id, found.user_id, found.workflow_name)
    return await on_run(guard, caller, None, lambda visit: on_it(visit.txn, visit))


async def apply_order(
    guard: Guard, txn: Txn, signal: Signal, visit: Visit | None, order: Order
) -> None:
    check_order(signal, order)
    decision, ends = decision_of(order, txn.now), order.decision in ("resume", "close")
    if order.decision == "close" and (visit is None or visit.run.is_shared):
        what = "The shared run" if visit else "A tenant"
        raise Refusal("conflict", f"{what} can't be closed. Resume it.", signal_id=signal.id)
    if order.budget and signal.trigger == "budget_window":
        detail = "A resume adds only to a run's budget. Raise this one in the policy."
        raise Refusal("conflict", detail, signal_id=signal.id)
    if order.decision in ("approve", "reject"):
        call = call_meant(signal, order)
        assert visit, "only a run's own signals list calls"
        if order.for_run and order.decision == "approve" and call.binding.gate is None:
            raise Refusal("conflict", "No gate stopped this call, so there is none to lift.")
        decision = decision_of(order, txn.now, call)
        call.status = "approved" if order.decision == "approve" else "rejected"
        if order.for_run and call.status == "approved" and (gate := call.binding.gate):
            # One rule may go to several routes, by its tool.
            routes = sorted({*order.routes, *_raised_for(visit, signal)}) if order.routes else []
            visit.run.lifted += [f"{gate} @{route}" for route in routes] or [gate]
            for other in signal.pending_calls:
                other.status = "approved" if other.binding.gate == gate else "pending"
        await rule(visit, signal, call, decision.note, order.routes)
        ends = signal.gate and not signal.pending_calls
    if order.decision == "resume":
        answer_questions(signal, order)
        if visit:
            _top_up(visit, signal, order.budget)
            if any(entry.id == signal.id for entry in visit.run.open):
                start_afresh(visit)

    await conclude(guard, txn, signal, visit, decision, ends=ends)
    if visit and visit.run.answer:
        visit.run.answer.answer = text_of(order.answer)
    if visit and order.decision == "close" and not visit.run.closed:
        await close_run(visit, decision, ends=lambda other: may_decide(order.routes, other))


async def pause_run(guard: Guard, tenant: str, run_id: str, by: str, reason: str | None) -> Signal:
    """A run that has not begun can be paused too: it then starts paused."""

    async def work(visit: Visit) -> Signal:
        if visit.run.closed:
            raise Refusal("conflict", "The run is closed already.", run_id=run_id)
        return await raise_signal(visit, _by_person(by, reason), About(step="Every write", by=by))

    return await on_run(guard, Caller(tenant, run_id), None, work)


async def pause_tenant(guard: Guard, tenant: str, by: str, reason: str | None) -> Signal:
    finding, rules = _by_person(by, reason), guard.policy.rules_for(tenant)

    async def work(txn: Txn) -> Signal:
        pauses = await txn.load(keys.pauses(tenant), Pauses) or Pauses()
        earlier = next((entry for entry in pauses.open if entry.key == "manual tenant"), None)
        if earlier and (signal := await txn.load(keys.signal(earlier.id), Signal)):
            return signal
        signal = Signal(
            id=keys.new_id("sig"),
            run_id=None,
            tenant_id=tenant,
            type=finding.type,
            trigger=finding.trigger,
            target="tenant",
            severity=finding.severity,
            action="pause",
            scope="tenant",
            reason=finding.reason,
            blocked_step="Every write of the tenant",
            evidence=list(finding.evidence),
            recommended_route=route_for(finding, None, tenant, rules),
            safe_user_message=rules.paused.message,
            created_at=txn.now,
            updated_at=txn.now,
        )
        entry = Open(signal.id, "manual tenant", signal.type, "pause", signal.reason, txn.now)
        await pause_widely(txn, signal, entry)
        await note_tenant(txn, tenant)
        publish(guard, txn, signal, by)
        return signal

    return await guard.records.transact(keys.pauses(tenant), work)


def _raised_for(visit: Visit, signal: Signal) -> list[str]:
    """Its route before any escalation."""
    return [entry.route for entry in visit.run.open if entry.id == signal.id and entry.route]


def _by_person(by: str, reason: str | None) -> Finding:
    said = f": {excerpt(reason, 400)}" if reason else ""
    evidence = (Evidence("policy", f"Paused by {by}{said}"),)
    return Finding(
        "manual", "policy_block", "pause", "run", f"a reviewer paused it{said}", "high", evidence
    )


def _top_up(visit: Visit, signal: Signal, budget: dict[str, float]) -> None:
    extra = visit.run.extra
    for dimension, amount in budget.items():
        extra[dimension] = extra.get(dimension, 0) + amount
        if dimension == "tool_calls" and signal.target.startswith("tool "):
            extra[signal.target] = extra.get(signal.target, 0) + amount
