"""Reading what is stored, outside any transaction: signals, runs, events and spend."""

import asyncio
import base64
import math
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import Generic, NamedTuple

import msgspec

from proxy.core import keys
from proxy.core.budgets import (
    NANOS,
    last_days,
    window_name,
)
from proxy.core.context import KnownTenant
from proxy.core.errors import BadInput
from proxy.core.model.stored_replies import StoredReply
from proxy.core.recoveries import RecoveryEntry
from proxy.core.run import OpenSignal, Run, ScopePauses
from proxy.core.signal import BlockedCall, Signal
from proxy.core.signals.call_preview import WholeCall, looks_cut
from proxy.core.top_ups import WindowTopUps, limited_windows
from proxy.core.transaction import Value, decode
from proxy.guard.runner import RuleRunner

Mark = tuple[float, str]  # a place in a list

Series = tuple[str, ...]  # of a metric: its name, then its labels' values
AGE_BUCKETS = (10, 30, 60, 300, 900, 3600, 14_400, 86_400, float("inf"))

_BATCH = 200
_MAX_FILLED_IN_BYTES = 3_000_000
_MAX_SCANNED = 20_000  # for one page; a rare filter then gives a short page and a cursor
_MAX_MERGED = 20  # lists; with more tenants it is cheaper to filter the list of all


class Page(NamedTuple, Generic[Value]):
    items: list[Value]
    next: str | None


class RunWithPauses(NamedTuple):
    run: Run
    pauses: list[OpenSignal]  # its own, its user's and its tenant's

    @property
    def status(self) -> str:
        return self.run.status(self.pauses)


class RunSearch(NamedTuple):
    tenants: Collection[str] | None
    words: str = ""  # each must be part of its id, user or goal
    user: str = ""
    status: str | None = None


class Erased(msgspec.Struct):
    tenant: str
    signals: int
    other_records: int


async def scan(
    runner: RuleRunner,
    lists: Sequence[str],
    kind: type[Value],
    *,
    newest_first: bool = False,
    after: Mark | None = None,
) -> AsyncIterator[tuple[Mark, Value]]:
    """The records of these lists as one list. Other work gets its turn between batches."""
    while True:
        batch = [
            ((listed.score, listed.record.key), listed.record.value)
            for name in lists
            for listed in await runner.store.page(
                name, limit=_BATCH, after=after, descending=newest_first
            )
        ]
        batch.sort(reverse=newest_first)
        for after, value in batch[:_BATCH]:
            yield after, decode(value, kind)
        if len(batch) < _BATCH:
            return
        await asyncio.sleep(0)


async def page_of(
    runner: RuleRunner,
    lists: Sequence[str],
    kind: type[Value],
    keep: Callable[[Value], bool] = lambda _: True,
    *,
    limit: int,
    cursor: str | None = None,
) -> Page[Value]:
    """Newest first. Raises BadInput for a cursor that no page gave."""
    items: list[Value] = []
    last, scanned = mark_of(cursor) if cursor else None, 0
    async for mark, value in scan(runner, lists, kind, newest_first=True, after=last):
        wanted, scanned = keep(value), scanned + 1
        if (wanted and len(items) == limit) or scanned > _MAX_SCANNED:
            return Page(items, cursor_of(last))
        if wanted:
            items.append(value)
        last = mark
    return Page(items, None)


def lists_of(kind: str, tenants: Collection[str] | None, run_id: str | None = None) -> list[str]:
    """Lists that hold all such records of these tenants, and maybe others. None is every one."""
    if tenants is None or len(tenants) > _MAX_MERGED:
        return [keys.listed(kind)]
    return [keys.listed(kind, tenant, run_id) for tenant in set(tenants)]


async def signal_lists(
    runner: RuleRunner, tenants: Collection[str] | None, run_id: str | None, *, unresolved: bool
) -> list[str]:
    if run_id and tenants is None and await runner.store.size(keys.TENANTS) <= _MAX_MERGED:
        tenants = await known_tenants(runner)
    if run_id and tenants is not None:
        return lists_of("signals", tenants, run_id)
    return lists_of("unresolved" if unresolved else "signals", tenants)


async def known_tenants(runner: RuleRunner) -> list[str]:
    """Those that have had a run or a signal."""
    return [tenant.name async for _, tenant in scan(runner, [keys.TENANTS], KnownTenant)]


async def get_signal(runner: RuleRunner, signal_id: str) -> Signal | None:
    return await runner.records.get(keys.signal(signal_id), Signal)


async def get_signals(runner: RuleRunner, signal_ids: Sequence[str]) -> AsyncIterator[Signal]:
    for start in range(0, len(signal_ids), _BATCH):
        batch = [keys.signal(id_) for id_ in signal_ids[start : start + _BATCH]]
        for record in filter(None, await runner.store.get(batch)):
            yield decode(record.value, Signal)


async def fill_in_calls(runner: RuleRunner, tenant: str, calls: Sequence[BlockedCall]) -> None:
    """Put back what the signal had no room for, in as many of them as fit one reply."""
    room = _MAX_FILLED_IN_BYTES
    for call in sorted(calls, key=lambda one: one.status != "pending"):
        call.is_cut = call.is_cut or looks_cut(call)
        if call.is_cut and room > 0:
            (record,) = await runner.store.get([keys.whole_call(tenant, call.id)])
            if record:
                whole, room = decode(record.value, WholeCall), room - len(record.value)
                call.arguments, call.diff, call.is_cut = whole.arguments, whole.diff, whole.is_cut


async def get_recovery(runner: RuleRunner, tenant: str, entry_id: str) -> RecoveryEntry | None:
    return await runner.records.get(keys.recovery(tenant, entry_id), RecoveryEntry)


async def get_run(runner: RuleRunner, tenant: str, run_id: str) -> RunWithPauses | None:
    run = await runner.records.get(keys.run(tenant, run_id), Run)
    return None if run is None else (await statuses(runner, [run]))[0]


async def statuses(runner: RuleRunner, runs: Sequence[Run]) -> list[RunWithPauses]:
    scopes = [keys.scope_pauses(run.tenant, run.user) for run in runs]
    records = await runner.store.get(list({key for own in scopes for key in own})) if runs else []
    pauses = {record.key: decode(record.value, ScopePauses) for record in records if record}
    return [
        RunWithPauses(run, run.pauses(map(pauses.get, own), None))
        for run, own in zip(runs, scopes, strict=True)
    ]


async def latest_of_run(
    runner: RuleRunner, name: str, kind: type[Value], tenant: str, run_id: str, most: int
) -> list[Value]:
    """The last of a run's signals, events or recoveries, oldest first."""
    page = await page_of(runner, [keys.listed(name, tenant, run_id)], kind, limit=most)
    return page.items[::-1]


def cursor_of(mark: Mark | None) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(mark)).decode()


def mark_of(cursor: str) -> Mark:
    try:
        mark = msgspec.msgpack.decode(base64.urlsafe_b64decode(cursor), type=Mark)
    except (ValueError, msgspec.DecodeError):
        mark = (math.nan, "")
    if not math.isfinite(mark[0]):
        raise BadInput("`cursor` is not the `next` of an earlier page.")
    return mark


class Spent(NamedTuple):
    label: str  # a day's date, or what a window is for
    dimension: str
    used: float
    limit: float | None
    window: str = ""  # its name

    @property
    def share(self) -> float:
        return 0 if self.limit is None else self.used / self.limit if self.limit else 1


async def spent_by_day(runner: RuleRunner, tenant: str, dimension: str, days: int) -> list[Spent]:
    """Up to the tenant's today. Each has today's limit, since earlier ones aren't kept."""
    budgets = runner.policy.rules_for(tenant).budgets
    limit = getattr(budgets.tenant.day, dimension, None)
    stamps = last_days(runner.clock(), budgets.timezone, days)
    names = [window_name("tenant", stamp, dimension) for stamp in stamps]
    counts = await runner.store.counts([keys.window(tenant, name) for name in names])
    return [
        Spent(stamp, dimension, _scaled(count.used, dimension), limit)
        for stamp, count in zip(stamps, counts, strict=True)
    ]


async def spent_against_limits(runner: RuleRunner, tenant: str) -> list[Spent]:
    """The tenant's and its tools' current windows that have a limit, with top-ups."""
    top_ups = await runner.records.get(keys.top_ups(tenant), WindowTopUps) or WindowTopUps()
    windows = map(top_ups.apply, limited_windows(runner.policy, tenant, None, runner.clock()))
    limited = [(window, window.limit) for window in windows if window.limit is not None]
    if not limited:
        return []
    counts = await runner.store.counts([keys.window(tenant, window.name) for window, _ in limited])
    spent = []
    for (window, limit), count in zip(limited, counts, strict=True):
        used, most = (_scaled(amount, window.dimension) for amount in (count.used, limit))
        spent.append(Spent(window.label, window.dimension, used, most, window.name))
    return spent


def _scaled(amount: int, dimension: str) -> float:
    return amount / NANOS if dimension == "usd" else amount


async def holds_withheld_call(runner: RuleRunner, tenant: str, conversation: str) -> bool:
    stored = await runner.records.get(keys.reply(tenant, conversation), StoredReply)
    return stored is not None and stored.withheld
