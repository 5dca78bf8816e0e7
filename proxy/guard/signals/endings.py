"""Writing down how a signal or a run ended, whether a person or the policy ended it."""

from collections.abc import Callable

import msgspec

from proxy.core.budgets import past_warning, run_usage
from proxy.core.decisions import record
from proxy.core.runs import Answer
from proxy.core.signals import Decision, Signal
from proxy.core.triggers import reset_after_resume
from proxy.guard import keys
from proxy.guard.audit import audit
from proxy.guard.events import Event
from proxy.guard.guard import Guard
from proxy.guard.signals.alarms import event_on, resolve, save_signal
from proxy.guard.tools.recovery import end_recoveries
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit


async def conclude(
    guard: Guard, txn: Txn, signal: Signal, visit: Visit | None, decision: Decision, *, ends: bool
) -> None:
    """Put the decision on the signal, in the audit log, and where the agent can read it."""
    record(signal, decision)
    if ends:
        await resolve(guard, txn, signal, visit)
    else:
        save_signal(guard, txn, signal)
    data = msgspec.to_builtins(decision) | {
        "at": None,
        "trigger": signal.trigger,
        "target": signal.target,
        "route": signal.recommended_route,
        "resolved": ends,
        "age": round(decision.at - signal.created_at, 3),
    }
    audit(guard, txn, event_on(signal, "decision", txn.now, data))
    if visit:
        # The agent may not have read them yet.
        answered = visit.run.answer.questions if visit.run.answer else []
        visit.run.answer = Answer(
            signal_id=signal.id,
            decision=decision.decision,
            at=decision.at,
            note=decision.note,
            call=decision.call,
            questions=signal.questions or [one for one in answered if one.answer],
        )


def start_afresh(visit: Visit) -> None:
    """After a resume, what has already happened can't trip a trigger again."""
    run = visit.run
    reset_after_resume(run.watch)
    run.forgiven = list(run.tips.values())
    run.setbacks = [setback for setback in run.setbacks if setback.kind == "wait"]
    for handed in run.handed:
        handed.counted = True
    rules = [mark for mark in run.warned if " " not in mark]
    run.warned = rules + [mark for mark, _ in past_warning(run, visit.rules.budgets, visit.now)]


def ends_with_its_run(signal: Signal) -> bool:
    """Where no person closes the run: a person's pause stays, and so does one of other runs."""
    return signal.scope == "run" and signal.trigger != "manual"


async def close_run(
    visit: Visit, decision: Decision, *, ends: Callable[[Signal], bool] = ends_with_its_run
) -> None:
    """Nothing more of the run is forwarded. `ends` says which of its signals end with it."""
    run, guard, txn = visit.run, visit.guard, visit.txn
    run.closed = decision.reason or "closed"
    run.updated_at = visit.now
    run.stop_clock(visit.now)
    for entry in list(run.open):
        signal = await txn.load(keys.signal(entry.id), Signal)
        if signal is None or signal.status == "resolved":
            run.open.remove(entry)
        elif ends(signal):
            unrated = msgspec.structs.replace(decision, useful=None)
            await conclude(guard, txn, signal, visit, unrated, ends=True)
    await end_recoveries(visit, "stopped")
    data = {"reason": run.closed, "by": decision.by, "usage": run_usage(run, visit.now)}
    event = Event(kind="outcome", at=visit.now, tenant_id=run.tenant, run_id=run.id, data=data)
    audit(guard, txn, event)
