"""Holding calls against budgets, and the signals that budgets raise."""

from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from msgspec import Struct

from proxy.core import budgets
from proxy.core.budgets import NANOS, Amount, Window, quantity, window_quantity
from proxy.core.calls import ToolUse
from proxy.core.findings import Evidence, Finding
from proxy.core.globs import first_match
from proxy.core.runs import Open, Twice
from proxy.core.signals import BlockedCall, Decision, Place, Signal
from proxy.core.triggers import check_task
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.signals.alarms import About, new_signal, publish, raise_signal, save_signal
from proxy.guard.signals.endings import conclude
from proxy.guard.signals.outbox import announce
from proxy.guard.visit import Visit, on_run
from proxy.store.protocol import StoreUnavailable

_RUN_BUDGET = "budget run"  # a warning that comes true stays the same signal
_MOST_TOLD = 10_000


class UsualCost(Struct):
    """Of a workflow's successful runs."""

    successes: int = 0
    tokens: float = 0


async def reserve(visit: Visit, amount: Amount, *, again: bool = False) -> list[Window]:
    """Hold the amount in the run and in every window with a limit."""
    run, rules, txn = visit.run, visit.rules, visit.txn
    limits = budgets.run_limits(run, rules.budgets)
    if "seconds" in limits:
        await _check_time(visit, again)
    crowded = None
    for dimension, used, held, needed, scale in (
        ("tokens", run.tokens, run.held_tokens, amount.tokens, 1),
        ("usd", run.nanos, run.held_nanos, amount.nanos, NANOS),
    ):
        limit = limits.get(dimension)
        if limit is None or used + held + needed <= round(limit * scale):
            continue
        if used + needed <= round(limit * scale):
            crowded = "the run's budget"
            continue
        left = quantity(max(0, limit - used / scale), dimension)
        reason = (
            f"the call needs up to {quantity(needed / scale, dimension)}, and the run has {left} "
            f"left of its {quantity(limit, dimension)}"
        )
        await _exhausted(visit, reason, About(step="A model call", again=again))

    current = budgets.spending_windows(rules.budgets, visit.user, visit.now)
    windows = [window for window in current if window.dimension != "tool_calls"]
    for window in windows if txn.over else ():
        if count := txn.over.get(keys.window(run.tenant, window.name)):
            needed = amount.of(window.dimension)
            if count.used + needed > (window.limit or 0):
                await _window_spent(visit, window, count.used, needed)
            crowded = window.label
    if crowded and visit.enforcing:
        detail = f"The call fits {crowded}, but calls in flight have reserved the rest."
        raise visit.refusal("too-early", detail, retry_after=1)

    run.held_tokens += amount.tokens
    run.held_nanos += amount.nanos
    for window in windows:
        if window.limit is not None:
            add_to(visit, window, held=amount.of(window.dimension), within_limit=True)
    return windows


async def count_calls(
    visit: Visit,
    uses: list[ToolUse],
    place: Place,
    excused: int,
    blocked: Callable[[], list[BlockedCall]],
    *,
    again: bool,
) -> None:
    """`excused` calls were approved though they don't fit."""
    run, limits = visit.run, visit.rules.budgets
    if not uses:
        return
    if place == "endpoint" and not excused:
        await _check_time(visit, again)
    counts: dict[str | None, tuple[int, Twice]] = {
        None: (run.calls.count, run.calls.after(place, len(uses)))
    }
    for pattern in limits.tools:
        if matching := sum(first_match([pattern], use.names) is not None for use in uses):
            earlier = run.tool_calls.get(pattern, Twice())
            counts[pattern] = (earlier.count, earlier.after(place, matching))
    adds = []
    for glob, (before, after) in counts.items():
        total = after.count
        if glob is None:
            limit = budgets.run_limits(run, limits).get("tool_calls")
            windows = budgets.spending_windows(limits, visit.user, visit.now)
        else:
            limit = budgets.tool_limit(run, limits, glob)
            windows = tuple(budgets.tool_windows(limits, glob, visit.now))
        if limit is not None and total - excused > max(limit, before):
            of = f" to {glob}" if glob else ""
            reason = f"that makes {total} tool calls{of}, and the run's budget is {limit:.0f}"
            about = About(step=uses[0].name, calls=blocked(), again=again)
            await _exhausted(visit, reason, about, glob)
        for window in windows:
            if total > before and window.dimension == "tool_calls":
                adds.append((window, total - before))
    for window, _ in adds:
        if count := visit.txn.over.get(keys.window(run.tenant, window.name)):
            await _window_spent(visit, window, count.used)

    for window, calls in adds:
        add_to(visit, window, used=calls, within_limit=True)
    for glob, (_, after) in counts.items():
        if glob is None:
            run.calls = after
        else:
            run.tool_calls[glob] = after


def add_to(
    visit: Visit, window: Window, used: int = 0, held: int = 0, *, within_limit: bool = False
) -> None:
    limit = window.limit if within_limit and visit.enforcing else None
    if not (used or held) and limit is None:
        return
    # A day's counts are what reports are made from. The others only have to outlast a call.
    is_day = window.ends_at % 86400 == 0
    expires_at = visit.guard.kept_until(window.ends_at) if is_day else window.ends_at + 86400
    visit.txn.add(keys.window(visit.run.tenant, window.name), used, held, limit, expires_at)
    if used > 0 and window.limit is not None:
        visit.charged.append(window)


async def check_pressure(visit: Visit) -> None:
    """Raise what the run's spending and age call for, each thing once."""
    run, rules = visit.run, visit.rules
    if run.closed or run.is_shared:
        return
    for mark, reason in budgets.past_warning(run, rules.budgets, visit.now):
        action = rules.triggers.budget_warning.action
        if mark in run.warned or action == "ignore":
            continue
        run.warned.append(mark)
        falls_back = bool(rules.fallback_model) and visit.enforcing and not run.on_fallback
        evidence = (Evidence("budget", reason),)
        finding = Finding(
            "budget_warning", "budget_pressure", action, "run", reason, evidence=evidence
        )
        key = "budget fallback" if falls_back else _RUN_BUDGET
        signal = await raise_signal(visit, finding, About(step="The run's next step", key=key))
        if falls_back:
            run.on_fallback = True
            note = f"The run goes on with {rules.fallback_model}."
            ending = Decision(decision="fallback_model", by="policy", at=visit.now, note=note)
            await conclude(visit.guard, visit.txn, signal, visit, ending, ends=True)
            run.warned = [m for m, _ in budgets.past_warning(run, rules.budgets, visit.now)]

    key = keys.usual_cost(run.tenant, run.workflow)
    usual = await visit.txn.load(key, UsualCost, rare=True) if run.tokens else None
    if usual is None and run.queued_at is None:
        return
    for finding in check_task(
        queued_at=run.queued_at,
        tokens=run.tokens,
        usual_tokens=usual.tokens if usual else None,
        successes=usual.successes if usual else 0,
        rules=rules,
        now=visit.now,
    ):
        if finding.trigger not in run.warned:
            run.warned.append(finding.trigger)
            await raise_signal(visit, finding, About(step="The run's next step"))


async def warn_of_windows(visit: Visit, caller: Caller) -> None:
    """Only the commit shows where a window stands, so this comes after it."""
    guard, warn_at = visit.guard, visit.rules.budgets.warn_at
    for window in visit.charged:
        key = keys.window(caller.tenant, window.name)
        used, limit = visit.txn.counts[key].used, window.limit or 0
        if used < limit * warn_at or (mark := f"{key} {used >= limit}") in guard.told_windows:
            continue

        async def warn(later: Visit, window: Window = window, used: int = used) -> None:
            await _window_signal(later, window, used, spent=used >= (window.limit or 0))

        with suppress(StoreUnavailable):  # the next call that is charged will try again
            await on_run(guard, caller, visit.upstream, warn)
            if len(guard.told_windows) >= _MOST_TOLD:
                guard.told_windows.clear()
            guard.told_windows.add(mark)


async def check_time_past_warning(visit: Visit, pause: Open, again: bool) -> None:
    """Time can pass its warning and its limit between two calls. Then the limit is the cause."""
    if pause.key == _RUN_BUDGET:
        await _check_time(visit, again)


async def _check_time(visit: Visit, again: bool) -> None:
    limit = budgets.run_limits(visit.run, visit.rules.budgets).get("seconds")
    if limit is not None and visit.run.seconds(visit.now) >= limit:
        reason = f"the run has used all of its {quantity(limit, 'seconds')}"
        await _exhausted(visit, reason, About(step="The run's next step", again=again))


async def _exhausted(visit: Visit, reason: str, about: About, glob: str | None = None) -> None:
    about.key = None if glob else _RUN_BUDGET
    target = f"tool {glob}" if glob else "run"
    evidence = (Evidence("budget", reason),)
    finding = Finding(
        "budget_exhausted", "budget_pressure", "pause", target, reason, "high", evidence
    )
    signal = await raise_signal(visit, finding, about)
    if signal.stops:
        detail = f"The run's budget is spent: {reason}."
        raise visit.refusal("budget-exhausted", detail, signal.id, liftable=True)


async def _window_spent(visit: Visit, window: Window, used: int, needed: int = 0) -> NoReturn:
    signal_id = await _window_signal(visit, window, used, spent=True, needed=needed)
    step = f"Do not retry before it rolls over, in {window.ends_at - visit.now:,.0f} s."
    if needed > (window.limit or 0):
        step = "Do not retry it unchanged: it can never fit. Send less, or lower its output limit."
    detail = f"The call doesn't fit {window.label}: {_standing(window, used, needed)}."
    raise visit.refusal("budget-exhausted", detail, signal_id, next_step=step)


async def _window_signal(
    visit: Visit, window: Window, used: int, *, spent: bool, needed: int = 0
) -> str:
    """One signal for the window, whichever runs and replicas spend in it."""
    txn, guard = visit.txn, visit.guard
    state = "is spent" if spent else "is running low"
    if needed and used < (window.limit or 0):
        state = "has no room for a call"
    reason = f"{window.label} {state}: {_standing(window, used, needed)}"
    evidence = (Evidence("budget", reason),)
    key = keys.window_signal(visit.run.tenant, window.name)
    if signal_id := await txn.load(key, str):
        signal = await txn.load(keys.signal(signal_id), Signal)
        if spent and signal and signal.status != "resolved" and signal.severity != "high":
            signal.severity, signal.reason, signal.updated_at = "high", reason, visit.now
            signal.count, signal.version = signal.count + 1, signal.version + 1
            signal.add_evidence(evidence)
            save_signal(guard, txn, signal)
            announce(guard, txn, signal)
        return signal_id
    finding = Finding(
        "budget_window",
        "budget_pressure",
        "notify",
        window.name,
        reason,
        "high" if spent else "medium",
        evidence,
    )
    signal = new_signal(visit, finding, About(step=f"Calls under {window.label}"))
    publish(guard, txn, signal)
    txn.put(key, signal.id, window.ends_at + 86400)
    return signal.id


def _standing(window: Window, used: int, needed: int) -> str:
    limit = window_quantity(window.limit or 0, window.dimension)
    standing = f"{window_quantity(used, window.dimension)} used of {limit}"
    if needed:
        standing += f", and the call needs up to {window_quantity(needed, window.dimension)}"
    return standing
