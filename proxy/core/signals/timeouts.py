"""What the policy does with a signal that nobody has attended to in time."""

from proxy.config.review import OnTimeout
from proxy.core.context import RunContext
from proxy.core.events import SignalChanged
from proxy.core.signal import SEVERITIES, Decision, Signal
from proxy.core.signals.endings import close_run
from proxy.core.signals.lifecycle import record_decision, save_signal
from proxy.core.transaction import Transaction


def end_if_overdue(txn: Transaction, signal: Signal, ctx: RunContext | None) -> None:
    due = signal.timeout_at
    if signal.status == "resolved" or due is None or due > txn.now:
        return  # a person or another replica came first
    signal.timeout_at = None
    save_signal(txn, signal)
    if ctx and signal.status == "open":
        _time_out(ctx, signal, due)


def _time_out(ctx: RunContext, signal: Signal, due: float) -> None:
    """The policy may have been reloaded since the timer was set, so it is asked again."""
    rule, own = ctx.rules.on_timeout, ctx.rules.question_timeout
    rule_due = signal.created_at + rule.after if rule and signal.stops else None
    if own and (due != rule_due or due == signal.defaults_at) and _has_defaults(signal):
        earliest = signal.created_at + own.shortest
        if ctx.now >= earliest:
            _take_defaults(ctx, signal)
        else:
            _set_timer(ctx, signal, min(earliest, rule_due or earliest))
    elif rule is None or rule_due is None:
        return
    elif ctx.now < rule_due:
        _set_timer(ctx, signal, rule_due)
    elif rule.action == "default" and _has_defaults(signal):
        _take_defaults(ctx, signal)
    elif rule.action == "close" and not (ctx.run.is_shared or ctx.run.closed):
        closing = _ending(ctx, signal, "close", "The run was closed.", reason="timeout")
        close_run(ctx, closing)
        if signal.status != "resolved":
            _escalate(ctx, signal, rule)
    else:
        if all(earlier.decision != "escalate" for earlier in signal.decisions):
            _escalate(ctx, signal, rule)
        if signal.defaults_at and signal.defaults_at > due:
            _set_timer(ctx, signal, signal.defaults_at)


def _has_defaults(signal: Signal) -> bool:
    answerable = all(question.default is not None for question in signal.questions)
    return bool(signal.questions) and answerable and not signal.gate


def _take_defaults(ctx: RunContext, signal: Signal) -> None:
    """Unlike a resume it clears no trigger, or an agent could reset its counts by asking."""
    for question in signal.questions:
        question.answer = question.answer or question.default
    ending = _ending(ctx, signal, "default", "The agent's default was taken.")
    record_decision(ctx.txn, signal, ctx, ending, resolves=True)


def _escalate(ctx: RunContext, signal: Signal, rule: OnTimeout) -> None:
    signal.severity = SEVERITIES[min(SEVERITIES.index(signal.severity) + 1, len(SEVERITIES) - 1)]
    signal.recommended_route = rule.route or signal.recommended_route
    note = f"It is now {signal.severity}, for {signal.recommended_route}."
    ending = _ending(ctx, signal, "escalate", note)
    record_decision(ctx.txn, signal, ctx, ending, resolves=False)
    ctx.txn.emit(SignalChanged(*signal.subject(ctx.now), "escalated"))


def _set_timer(ctx: RunContext, signal: Signal, at: float) -> None:
    signal.timeout_at = at
    save_signal(ctx.txn, signal)


def _ending(
    ctx: RunContext, signal: Signal, name: str, outcome: str, reason: str | None = None
) -> Decision:
    note = f"Nobody answered in {ctx.now - signal.created_at:,.0f} s. {outcome}"
    return Decision(decision=name, by="policy", at=ctx.now, note=note, reason=reason)
