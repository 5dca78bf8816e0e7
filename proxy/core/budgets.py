"""What a run may spend, and the calendar windows that tenants, users and tools spend in."""

from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import product
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from proxy.config.rules import Budgets, WindowLimits
from proxy.core.hashing import digest
from proxy.core.run import Run
from proxy.core.signal import Gauge

NANOS = 10**9
DEFAULT_OUTPUT = 4096
PERIODS = ("minute", "hour", "day", "week", "month")
_DAY = PERIODS.index("day")
UNPRICED = "unpriced_tokens"  # counted for each day, like a dimension

Dimension = Literal["tokens", "usd", "tool_calls"]
DIMENSIONS: tuple[Dimension, ...] = ("tokens", "usd", "tool_calls")


class Amount(Struct, frozen=True, array_like=True, gc=False):
    tokens: int = 0
    nanos: int = 0
    unpriced_tokens: int = 0  # those of `tokens` that `nanos` leaves out
    model: str = ""
    parts: tuple["Amount", ...] = ()  # each of one model, where there are several

    @property
    def is_free(self) -> bool:
        return not (self.nanos or self.unpriced_tokens)

    def of(self, dimension: str) -> int:
        return self.tokens if dimension == "tokens" else self.nanos


class Window(Struct, frozen=True, array_like=True, gc=False):
    name: str  # unique within a tenant
    dimension: Dimension
    limit: int | None  # dollars are in nanos
    ends_at: float
    label: str  # "the tenant's budget for the day"
    is_day: bool = False


def run_limits(run: Run, budgets: Budgets) -> Mapping[str, float]:
    """By dimension, of those that have one."""
    if run.is_shared:
        return {}
    limits = budgets.run.given
    if run.caps or run.top_ups:
        lower = {name: min(cap, limits.get(name, cap)) for name, cap in run.caps.items()}
        return {name: most + run.top_ups.get(name, 0) for name, most in (limits | lower).items()}
    return limits


def tool_limit(run: Run, budgets: Budgets, glob: str) -> float | None:
    limit = budgets.tools[glob].run
    return None if limit is None or run.is_shared else limit + run.top_ups.get(f"tool {glob}", 0)


def counts_usd(budgets: Budgets) -> bool:
    return "usd" in budgets.run.given or any(key[2] == "usd" for key, _ in budgets.window_limits)


def run_usage(run: Run, now: float) -> dict[str, float]:
    return {
        "tokens": run.tokens,
        "tool_calls": run.calls.count,
        "usd": run.nanos / NANOS,
        "seconds": round(run.seconds(now), 3),
    }


def gauges(run: Run, budgets: Budgets, now: float) -> dict[str, Gauge]:
    limits = run_limits(run, budgets)
    return {
        name: Gauge(used, limits.get(name), run.unpriced_tokens if name == "usd" else 0)
        for name, used in run_usage(run, now).items()
    }


def past_warning(run: Run, budgets: Budgets, now: float) -> dict[str, str]:
    """How each budget past `warn_at` stands, by a name that changes with its limit."""
    past, limits = {}, run_limits(run, budgets)
    spent = (("tokens", run.tokens), ("usd", run.nanos / NANOS), ("seconds", run.seconds(now)))
    for dimension, used in spent:
        limit = limits.get(dimension)
        if limit and used >= limit * budgets.warn_at:
            standing = f"{quantity(used, dimension)} of its {quantity(limit, dimension)}"
            past[f"{dimension} {float(limit)}"] = f"the run has used {standing}"
    return past


def quantity(value: float, dimension: str) -> str:
    if dimension == "usd":
        return f"${value:,.2f}" if value >= 0.1 or not value else f"${value:.6f}".rstrip("0")
    unit = dimension.replace("_", " ")
    return f"{value:,.0f} {unit.removesuffix('s') if round(value) == 1 else unit}"


def window_quantity(value: int, dimension: str) -> str:
    return quantity(value / NANOS if dimension == "usd" else value, dimension)


def spending_windows(
    budgets: Budgets, user: str | None, now: float, dimensions: tuple[Dimension, ...] = DIMENSIONS
) -> tuple[Window, ...]:
    """Those with a limit, and always the tenant's day, which reports are made from."""
    minute = int(now // 60)
    return _spending_windows(budgets.window_limits, budgets.timezone, user, minute, dimensions)


@lru_cache(maxsize=1024)
def _spending_windows(
    limits: WindowLimits,
    zone: str | None,
    user: str | None,
    minute: int,
    dimensions: tuple[Dimension, ...],
) -> tuple[Window, ...]:
    given = dict(limits)
    owners = {"tenant": "tenant"} | ({} if user is None else {"user": f"user:{digest(user)}"})
    windows = []
    for (owner, who), (period, stamp, ends_at), dimension in product(
        owners.items(), _periods(minute, zone), dimensions
    ):
        limit = given.get((owner, period, dimension))
        if limit is not None or (owner, period) == ("tenant", "day"):
            most = None if limit is None else round(limit * (NANOS if dimension == "usd" else 1))
            label = f"the {owner}'s budget for the {period}"
            name = window_name(who, stamp, dimension)
            windows.append(Window(name, dimension, most, ends_at, label, period == "day"))
    return tuple(windows)


def tool_windows(budgets: Budgets, glob: str, now: float) -> Iterator[Window]:
    for period, stamp, ends_at in periods(now, budgets.timezone):
        if (limit := getattr(budgets.tools[glob], period)) is not None:
            label = f"the budget of {glob} for the {period}"
            yield Window(f"tool:{glob}/{stamp}", "tool_calls", limit, ends_at, label)


def window_name(who: str, stamp: str, dimension: str) -> str:
    return f"{who}/{stamp}/{dimension}"


def overlaps_day(name: str, day: str) -> bool:
    """Whether the tenant's window of this name and the day have any time in common."""
    stamp, week = name.rsplit("/", 2)[1], f"{date.fromisoformat(day):%G-W%V}"
    return stamp == week or day.startswith(stamp) or stamp.startswith(day)


def periods(now: float, zone: str | None = None) -> tuple[tuple[str, str, float], ...]:
    """Each period that `now` is in, with its stamp and its end."""
    return _periods(int(now // 60), zone)


def day_of(now: float, zone: str | None) -> str:
    return _periods(int(now // 60), zone)[_DAY][1]


def last_days(now: float, zone: str | None, count: int) -> list[str]:
    """Oldest first, up to today."""
    today = date.fromisoformat(day_of(now, zone))
    return [str(today - timedelta(back)) for back in reversed(range(count))]


@lru_cache(maxsize=256)
def _periods(minute: int, zone: str | None) -> tuple[tuple[str, str, float], ...]:
    now = datetime.fromtimestamp(minute * 60, ZoneInfo(zone) if zone else UTC)
    today = now.date()
    # The same hour comes twice on the night that clocks go back.
    offset = f"{now:%z}" if now.utcoffset() else ""

    def start_of(day: date) -> float:
        return datetime.combine(day, time(), now.tzinfo).timestamp()

    return (
        ("minute", f"{now:%Y-%m-%dT%H:%M}{offset}", (minute + 1) * 60),
        ("hour", f"{now:%Y-%m-%dT%H}{offset}", (minute - now.minute + 60) * 60),
        ("day", f"{now:%Y-%m-%d}", start_of(today + timedelta(1))),
        ("week", f"{now:%G-W%V}", start_of(today + timedelta(7 - today.weekday()))),
        ("month", f"{now:%Y-%m}", start_of((today.replace(day=1) + timedelta(32)).replace(day=1))),
    )
