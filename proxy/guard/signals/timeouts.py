"""What the policy does with a signal that nobody has attended to in time."""

from contextlib import suppress

from proxy.config.review import OnTimeout
from proxy.core.problems import Refusal
from proxy.core.signals import SEVERITIES, Decision, Signal
from proxy.guard import keys
from proxy.guard.guard import Guard
from proxy.guard.signals.alarms import save_signal
from proxy.guard.signals.desk import on_signal
from proxy.guard.signals.endings import close_run, conclude
from proxy.guard.signals.outbox import announce
from proxy.guard.txn import Txn, decode
from proxy.guard.visit import Visit

_PAGE = 200


async def end_overdue(guard: Guard) -> None:
    async def work(txn: Txn, signal: Signal, visit: Visit | None) -> None:
        due = signal.timeout_at
        if signal.status == "resolved" or due is None or due > txn.now:
            return  # a person or another replica came first
        signal.timeout_at = None
        save_signal(guard, txn, signal)
        if visit and signal.status == "open":
            await _time_out(visit, signal, due)

    for listed in await guard.store.page(keys.TIMEOUTS, limit=_PAGE, until=guard.clock()):
        with suppress(Refusal):  # it was deleted meanwhile
            await on_signal(guard, decode(listed.record.value, Signal).id, work)


async def _time_out(visit: Visit, signal: Signal, due: float) -> None:
    """The policy may have been reloaded since the timer was set, so it is asked again."""
    rule, own = visit.rules.on_timeout, visit.rules.question_timeout
    rule_due = signal.created_at + rule.after if rule and signal.stops else None
    if own and (due != rule_due or due == signal.defaults_at) and _has_defaults(signal):
        earliest = signal.created_at + own.shortest
        if visit.now >= earliest:
            await _take_defaults(visit, signal)
        else:
            _set_timer(visit, signal, min(earliest, rule_due or earliest))
    elif rule is None or rule_due is None:
        return
    elif visit.now < rule_due:
        _set_timer(visit, signal, rule_due)
    elif rule.action == "default" and _has_defaults(signal):
        await _take_defaults(visit, signal)
    elif rule.action == "close" and not (visit.run.is_shared or visit.run.closed):
        closing = _ending(visit, signal, "close", "The run was closed.", reason="timeout")
        await close_run(visit, closing)
        if signal.status != "resolved":
            await _escalate(visit, signal, rule)
    else:
        if all(earlier.decision != "escalate" for earlier in signal.decisions):
            await _escalate(visit, signal, rule)
        if signal.defaults_at and signal.defaults_at > due:
            _set_timer(visit, signal, signal.defaults_at)


def _has_defaults(signal: Signal) -> bool:
    answerable = all(question.default is not None for question in signal.questions)
    return bool(signal.questions) and answerable and not signal.gate


async def _take_defaults(visit: Visit, signal: Signal) -> None:
    """Unlike a resume it clears no trigger, or an agent could reset its counts by asking."""
    for question in signal.questions:
        question.answer = question.answer or question.default
    ending = _ending(visit, signal, "default", "The agent's default was taken.")
    await conclude(visit.guard, visit.txn, signal, visit, ending, ends=True)


async def _escalate(visit: Visit, signal: Signal, rule: OnTimeout) -> None:
    signal.severity = SEVERITIES[min(SEVERITIES.index(signal.severity) + 1, len(SEVERITIES) - 1)]
    signal.recommended_route = rule.route or signal.recommended_route
    note = f"It is now {signal.severity}, for {signal.recommended_route}."
    ending = _ending(visit, signal, "escalate", note)
    await conclude(visit.guard, visit.txn, signal, visit, ending, ends=False)
    announce(visit.guard, visit.txn, signal, "escalated")


def _set_timer(visit: Visit, signal: Signal, at: float) -> None:
    signal.timeout_at = at
    save_signal(visit.guard, visit.txn, signal)


def _ending(
    visit: Visit, signal: Signal, name: str, outcome: str, reason: str | None = None
) -> Decision:
    note = f"Nobody answered in {visit.now - signal.created_at:,.0f} s. {outcome}"
    return Decision(decision=name, by="policy", at=visit.now, note=note, reason=reason)
