"""What a resume leaves in the way of a run, so that nobody is told it is going when it is not."""

from collections.abc import Mapping
from math import ceil

from proxy.core.budgets import quantity
from proxy.core.run import OpenSignal
from proxy.core.signal import Signal

_WINDOW_STAYS = "The budget stays spent, so calls are refused until its window ends."


def what_remains(
    signal: Signal, top_up: Mapping[str, float], pauses: list[OpenSignal]
) -> list[str]:
    if not signal.stops:
        is_spent = any(lack > top_up.get(name, 0) for name, lack in signal.shortfall.items())
        return [_WINDOW_STAYS] if signal.trigger == "budget_window" and is_spent else []
    remains = []
    if tools := dict.fromkeys(call.tool for call in signal.unknown_writes):
        more = f" and {len(tools) - 1} more" if len(tools) > 1 else ""
        remains.append(
            f"{next(iter(tools))}{more} may have completed, and is refused again until the agent "
            "reads its target or you decide it."
        )
    for dimension, lacking in shortfall_of(signal).items():
        if (left := lacking - top_up.get(dimension, 0)) > 1e-9:
            short = quantity(left, dimension)
            remains.append(f"The budget is {short} short, so the run stops again at its next step.")
    # The first release stored no shortfall.
    if signal.trigger == "budget_exhausted" and not (signal.shortfall or any(top_up.values())):
        remains.append("The budget stays spent, so the run stops again at its next step.")
    if others := sum(entry.id != signal.id for entry in pauses):
        them = "another signal is" if others == 1 else f"{others} other signals are"
        remains.append(f"The run stays paused until {them} resolved.")
    return remains


def shortfall_of(signal: Signal) -> dict[str, float]:
    """Calls that have been approved past the budget, or rejected, need none of it."""
    shortfall = dict(signal.shortfall)
    if signal.blocked_calls and not signal.pending_calls:
        shortfall.pop("tool_calls", None)
    return shortfall


def suggested_top_up(signal: Signal) -> dict[str, float]:
    """What the stopped step lacks, and half the budget again, so that it is not the last."""
    if signal.trigger == "budget_window":  # that is for many runs, and no guess would be right
        return {}
    suggested = {}
    for dimension, lacking in shortfall_of(signal).items():
        gauge = None if signal.target.startswith("tool ") else signal.budget.get(dimension)
        amount = lacking + ((gauge and gauge.limit) or 0) / 2
        suggested[dimension] = ceil(amount * 100) / 100 if dimension == "usd" else ceil(amount)
    return suggested
