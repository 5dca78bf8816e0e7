"""What reviewers have added to a tenant's, a user's or a tool's budget, for one window."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from proxy.config.policy import Policy
from proxy.core import keys
from proxy.core.budgets import NANOS, Window, spending_windows, tool_windows
from proxy.core.errors import BadInput
from proxy.core.events import WindowToppedUp
from proxy.core.problems import Refusal
from proxy.core.signal import Decision, iso
from proxy.core.signals.lifecycle import load_signal, record_decision
from proxy.core.transaction import Transaction


class WindowTopUps(Struct):
    """A tenant's."""

    added: dict[str, tuple[int, float]] = {}  # by a window's name: the amount, and its end

    def apply(self, window: Window) -> Window:
        if window.limit is None or window.name not in self.added:
            return window
        return replace(window, limit=window.limit + self.added[window.name][0])


def topped_up(txn: Transaction, tenant: str, windows: Iterable[Window]) -> list[Window]:
    windows = list(windows)
    for window in windows:
        if window.limit is not None:
            top_ups = txn.load(keys.top_ups(tenant), WindowTopUps, usually_absent=True)
            return list(map(top_ups.apply, windows)) if top_ups else windows
    return windows


def limited_windows(policy: Policy, tenant: str, user: str | None, now: float) -> list[Window]:
    """The current ones that have a limit, under any of the tenant's workflows."""
    found: dict[str, Window] = {}
    for workflow in (*policy.workflows_of(tenant), None):
        budgets = policy.rules_for(tenant, workflow).budgets
        windows = list(spending_windows(budgets, user, now))
        for glob in budgets.tools:
            windows += tool_windows(budgets, glob, now)
        found |= {window.name: window for window in windows if window.limit is not None}
    return list(found.values())


def top_up_window(
    txn: Transaction,
    tenant: str,
    user: str | None,
    window: Window,
    decision: Decision,
    tenants: frozenset[str] | None,
) -> None:
    """`tenants` are those of the reviewer. Raises forbidden or bad-request."""
    is_users = window.name.startswith("user:")
    if tenants is not None and not is_users:
        detail = "A token that is limited to some tenants can top up only their users' budgets."
        raise Refusal("forbidden", detail)
    amounts: Mapping[str, float] = decision.budget or {}
    if [name for name, amount in amounts.items() if amount] != [window.dimension]:
        raise Refusal("bad-request", f"Give only `{window.dimension}`, which this budget counts.")
    amount = round(amounts[window.dimension] * (NANOS if window.dimension == "usd" else 1))
    earlier = txn.load(keys.top_ups(tenant), WindowTopUps) or WindowTopUps()
    added = {name: one for name, one in earlier.added.items() if one[1] > txn.now}
    added[window.name] = (added.get(window.name, (0, 0))[0] + amount, window.ends_at)
    txn.put(keys.top_ups(tenant), WindowTopUps(added), max(end for _, end in added.values()))
    txn.put(keys.window_signal(tenant, window.name), None)  # so that it can signal again
    what = (window.label, user if is_users else None, dict(amounts), iso(window.ends_at) or "")
    txn.emit(WindowToppedUp(txn.now, tenant, None, decision.by, *what, decision.note))


def top_up_period(
    txn: Transaction,
    tenant: str,
    user: str | None,
    period: str,
    decision: Decision,
    tenants: frozenset[str] | None,
) -> None:
    """The user's windows of that period, or else the tenant's. Their open signals are resolved."""
    label = f"the {'user' if user else 'tenant'}'s budget for the {period}"
    windows = [
        one for one in limited_windows(txn.policy, tenant, user, txn.now) if one.label == label
    ]
    for dimension, amount in (decision.budget or {}).items():
        if (window := next((one for one in windows if one.dimension == dimension), None)) is None:
            raise BadInput(  # which, unlike a refusal, commits none of them
                f"The policy sets no limit on `{dimension}` in {label}."
            )
        own = replace(decision, budget={dimension: amount})
        signal_id = txn.load(keys.window_signal(tenant, window.name), str)
        top_up_window(txn, tenant, user, window, own, tenants)
        if signal_id and (signal := load_signal(txn, signal_id)) and signal.status != "resolved":
            record_decision(txn, signal, None, own, resolves=True)
