"""Resuming and closing a run, whether a person, the agent or the policy does it."""

from collections.abc import Callable

from msgspec.structs import replace

from proxy.core.budgets import past_warning, run_usage
from proxy.core.context import RunContext
from proxy.core.events import RunClosed
from proxy.core.recovery_log import end_recoveries
from proxy.core.signal import Decision, Signal
from proxy.core.signals.lifecycle import load_signal, record_decision
from proxy.core.transaction import Transaction

RECOVERED = "upstream_recovered"


def resume_run(ctx: RunContext) -> None:
    ctx.run.resume(list(past_warning(ctx.run, ctx.rules.budgets, ctx.now)))


def ends_with_its_run(signal: Signal) -> bool:
    """Where no person closes the run: a person's pause stays, and so does one of other runs."""
    return signal.scope == "run" and signal.trigger != "manual"


def close_run(
    ctx: RunContext, decision: Decision, *, ends: Callable[[Signal], bool] = ends_with_its_run
) -> None:
    """Nothing more of the run is forwarded. `ends` says which of its signals end with it."""
    run, txn, reason = ctx.run, ctx.txn, decision.reason or "closed"
    run.close(reason, ctx.now, while_paused=decision.by == "agent" and bool(ctx.pauses))
    for entry in list(run.open_signals):
        signal = load_signal(txn, entry.id)
        if signal is None or signal.status == "resolved":
            run.remove_signal(entry.id)
        elif ends(signal):
            record_decision(txn, signal, ctx, replace(decision, useful=None), resolves=True)
    end_recoveries(ctx, "stopped")
    usage = run_usage(run, ctx.now)
    txn.emit(RunClosed(*ctx.subject, reason, decision.by, usage, run.unpriced_tokens or None))


def resume_after_outage(txn: Transaction, signal: Signal, ctx: RunContext | None) -> None:
    if ctx and signal.status != "resolved":
        resume_run(ctx)
        note = f"{signal.upstream} answers again."
        ending = Decision(decision=RECOVERED, by="policy", at=txn.now, note=note)
        record_decision(txn, signal, ctx, ending, resolves=True)
