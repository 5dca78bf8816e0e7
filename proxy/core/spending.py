"""Holding calls against budgets, and the signals that budgets raise."""

from collections.abc import Callable
from typing import NoReturn

from msgspec import Struct

from proxy.core import budgets, keys
from proxy.core.budgets import NANOS, Amount, Window, quantity, window_quantity
from proxy.core.call import Call
from proxy.core.context import RunContext
from proxy.core.events import SignalChanged
from proxy.core.findings import Evidence, Finding
from proxy.core.globs import first_match
from proxy.core.run import CallCounts, OpenSignal
from proxy.core.signal import BlockedCall, Decision
from proxy.core.signals.lifecycle import (
    SignalDetails,
    load_signal,
    new_run_signal,
    publish,
    raise_signal,
    record_decision,
    save_signal,
)
from proxy.core.top_ups import topped_up
from proxy.core.triggers import check_task

_RUN_BUDGET = "budget run"  # a warning that comes true stays the same signal


class UsualCost(Struct):
    """Of a workflow's successful runs."""

    successes: int = 0
    tokens: float = 0


def reserve(ctx: RunContext, amount: Amount, *, again: bool = False) -> list[Window]:
    """Hold the amount in the run and in every window with a limit. A free call needs no dollars."""
    run, rules, txn = ctx.run, ctx.rules, ctx.txn
    limits = budgets.run_limits(run, rules.budgets)
    if "seconds" in limits:
        _check_time(ctx, again)
    crowded, is_free = None, amount.is_free
    for dimension, used, held, needed, scale in (
        ("tokens", run.tokens, run.held_tokens, amount.tokens, 1),
        ("usd", run.nanos, run.held_nanos, amount.nanos, NANOS),
    ):
        limit = None if is_free and dimension == "usd" else limits.get(dimension)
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
        shortfall = {dimension: (used + needed) / scale - limit}
        _exhausted(
            ctx, reason, SignalDetails(step="A model call", again=again, shortfall=shortfall)
        )

    current = budgets.spending_windows(rules.budgets, ctx.user, ctx.now, ("tokens", "usd"))
    windows = topped_up(txn, run.tenant, current)
    for window in windows if txn.exceeded else ():
        if (spent := txn.exceeded.get(keys.window(run.tenant, window.name))) is not None:
            needed = amount.of(window.dimension)
            if spent + needed > (window.limit or 0):
                _window_spent(ctx, window, spent, needed)
            crowded = window.label
    if crowded and ctx.enforcing:
        detail = f"The call fits {crowded}, but calls in flight have reserved the rest."
        raise ctx.refusal("too-early", detail, retry_after=1)

    run.reserve(amount.tokens, amount.nanos)
    for window in windows:
        if window.limit is not None and not (is_free and window.dimension == "usd"):
            add_to(ctx, window, held=amount.of(window.dimension), within_limit=True)
    return windows


def count_calls(
    ctx: RunContext,
    calls: list[Call],
    excused: int,
    blocked: Callable[[], list[BlockedCall]],
    *,
    again: bool,
) -> None:
    """`excused` calls were approved though they don't fit."""
    if not calls:
        return
    run, limits, site = ctx.run, ctx.rules.budgets, calls[0].site
    if site == "endpoint" and not excused:
        _check_time(ctx, again)
    matching = {}
    for pattern in limits.tools:
        if count := sum(first_match([pattern], call.names) is not None for call in calls):
            matching[pattern] = count
    adds = []
    for glob, count in [(None, len(calls)), *matching.items()]:
        if glob is None:
            earlier, limit = run.calls, budgets.run_limits(run, limits).get("tool_calls")
            windows = budgets.spending_windows(limits, ctx.user, ctx.now, ("tool_calls",))
        else:
            earlier, limit = (
                run.tool_calls.get(glob, CallCounts()),
                budgets.tool_limit(run, limits, glob),
            )
            windows = tuple(budgets.tool_windows(limits, glob, ctx.now))
        before, total = earlier.count, earlier.plus(site, count).count
        if limit is not None and total - excused > max(limit, before):
            of = f" to {glob}" if glob else ""
            reason = f"that makes {total} tool calls{of}, and the run's budget is {limit:.0f}"
            details = SignalDetails(step=calls[0].name, calls=blocked(), again=again)
            details.shortfall = {"tool_calls": total - limit}
            _exhausted(ctx, reason, details, glob)
        if total > before:
            adds += [(one, total - before) for one in topped_up(ctx.txn, run.tenant, windows)]
    for window, _ in adds if ctx.txn.exceeded else ():
        if (used := ctx.txn.exceeded.get(keys.window(run.tenant, window.name))) is not None:
            _window_spent(ctx, window, used)
    for window, count in adds:
        add_to(ctx, window, used=count, within_limit=True)
    run.count_calls(site, len(calls), matching)


def add_to(
    ctx: RunContext, window: Window, used: int = 0, held: int = 0, *, within_limit: bool = False
) -> None:
    limit = window.limit if within_limit and ctx.enforcing else None
    if not (used or held) and limit is None:
        return
    # A day's counts are what reports are made from. The others only have to outlast a call.
    is_day = window.is_day or window.ends_at % 86400 == 0  # as an earlier release tells
    expires_at = window.ends_at + (ctx.txn.kept_until - ctx.now if is_day else 86400)
    counter = keys.window(ctx.run.tenant, window.name)
    ctx.txn.add(counter, used, held, limit, expires_at)
    if used > 0 and window.limit is not None:
        ctx.charged.append((counter, window))


def check_budget_warnings(ctx: RunContext) -> None:
    """Raise what the run's spending and age call for, each thing once."""
    run, rules = ctx.run, ctx.rules
    if run.closed or run.is_shared:
        return
    for mark, reason in budgets.past_warning(run, rules.budgets, ctx.now).items():
        action = rules.triggers.budget_warning.action
        if action == "ignore" or not run.warn_once(mark):
            continue
        falls_back = bool(rules.fallback_model) and ctx.enforcing and not run.on_fallback
        evidence = (Evidence("budget", reason),)
        finding = Finding(
            "budget_warning", "budget_pressure", action, "run", reason, evidence=evidence
        )
        key = "budget fallback" if falls_back else _RUN_BUDGET
        signal = raise_signal(ctx, finding, SignalDetails(step="The run's next step", key=key))
        if falls_back:
            note = f"The run goes on with {rules.fallback_model}."
            ending = Decision(decision="fallback_model", by="policy", at=ctx.now, note=note)
            record_decision(ctx.txn, signal, ctx, ending, resolves=True)
            run.switch_to_fallback(list(budgets.past_warning(run, rules.budgets, ctx.now)))

    key = keys.usual_cost(run.tenant, run.workflow)
    usual = ctx.txn.load(key, UsualCost, usually_absent=True) if run.tokens else None
    if usual is None and run.queued_at is None:
        return
    for finding in check_task(
        queued_at=run.queued_at,
        tokens=run.tokens,
        usual_tokens=usual.tokens if usual else None,
        successes=usual.successes if usual else 0,
        rules=rules,
        now=ctx.now,
    ):
        if run.warn_once(finding.trigger):
            raise_signal(ctx, finding, SignalDetails(step="The run's next step"))


def check_time_past_warning(ctx: RunContext, pause: OpenSignal, again: bool) -> None:
    """Time can pass its warning and its limit between two calls. Then the limit is the cause."""
    if pause.key == _RUN_BUDGET:
        _check_time(ctx, again)


def _check_time(ctx: RunContext, again: bool) -> None:
    limit = budgets.run_limits(ctx.run, ctx.rules.budgets).get("seconds")
    if limit is not None and ctx.run.seconds(ctx.now) >= limit:
        reason = f"the run has used all of its {quantity(limit, 'seconds')}"
        details = SignalDetails(step="The run's next step", again=again)
        details.shortfall = {"seconds": int(ctx.run.seconds(ctx.now) - limit) + 1}
        _exhausted(ctx, reason, details)


def _exhausted(
    ctx: RunContext, reason: str, details: SignalDetails, glob: str | None = None
) -> None:
    details.key = None if glob else _RUN_BUDGET
    target = f"tool {glob}" if glob else "run"
    evidence = (Evidence("budget", reason),)
    finding = Finding(
        "budget_exhausted", "budget_pressure", "pause", target, reason, "high", evidence
    )
    signal = raise_signal(ctx, finding, details)
    if signal.stops:
        detail = f"The run's budget is spent: {reason}."
        raise ctx.refusal("budget-exhausted", detail, signal.id, resumable=True)


def _window_spent(ctx: RunContext, window: Window, used: int, needed: int = 0) -> NoReturn:
    signal_id = signal_window(ctx, window, used, spent=True, needed=needed)
    step = f"Do not retry before it rolls over, in {window.ends_at - ctx.now:,.0f} s."
    if needed > (window.limit or 0):
        step = "Do not retry it unchanged: it can never fit. Send less, or lower its output limit."
    detail = f"The call doesn't fit {window.label}: {_standing(window, used, needed)}."
    raise ctx.refusal("budget-exhausted", detail, signal_id, next_step=step)


def signal_window(
    ctx: RunContext, window: Window, used: int, *, spent: bool, needed: int = 0
) -> str:
    """One signal for the window, whichever runs and replicas spend in it."""
    txn = ctx.txn
    state = "is spent" if spent else "is running low"
    if needed and used < (window.limit or 0):
        state = "has no room for a call"
    reason = f"{window.label} {state}: {_standing(window, used, needed)}"
    evidence = (Evidence("budget", reason),)
    lacking = max(0, used + max(needed, 1) - (window.limit or 0))
    shortfall = {str(window.dimension): lacking / NANOS if window.dimension == "usd" else lacking}
    key = keys.window_signal(ctx.run.tenant, window.name)
    if signal_id := txn.load(key, str):
        signal = load_signal(txn, signal_id)
        if spent and signal and signal.status != "resolved" and signal.severity != "high":
            signal.severity, signal.reason, signal.updated_at = "high", reason, ctx.now
            signal.count, signal.version = signal.count + 1, signal.version + 1
            signal.add_evidence(evidence)
            signal.shortfall = shortfall
            save_signal(txn, signal)
            txn.emit(SignalChanged(*signal.subject(ctx.now), "updated"))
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
    signal = new_run_signal(ctx, finding, SignalDetails(step=f"Calls under {window.label}"))
    signal.shortfall = shortfall
    publish(txn, signal)
    txn.put(key, signal.id, window.ends_at + 86400)
    return signal.id


def _standing(window: Window, used: int, needed: int) -> str:
    limit = window_quantity(window.limit or 0, window.dimension)
    standing = f"{window_quantity(used, window.dimension)} used of {limit}"
    if needed:
        standing += f", and the call needs up to {window_quantity(needed, window.dimension)}"
    return standing
