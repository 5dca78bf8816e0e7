"""Counting events. Each process adds its counts to one record, so any of them can report all."""

import asyncio
from collections import defaultdict

from proxy.core import keys
from proxy.core.budgets import NANOS
from proxy.core.events import (
    CallRefused,
    Event,
    ModelCharged,
    NotificationAttempted,
    Nudged,
    NudgeFailed,
    RunClosed,
    SignalDecided,
    SignalRaised,
    SummaryAttempted,
    UpstreamReplied,
)
from proxy.core.transaction import Transaction
from proxy.guard.queries import AGE_BUCKETS, Series
from proxy.guard.runner import RuleRunner

_Stored = list[tuple[Series, float]]


class Totals:
    """A listener. No label's value comes from an agent, so the number of series is bounded."""

    def __init__(self, runner: RuleRunner) -> None:
        self._runner = runner
        self._new: defaultdict[Series, float] = defaultdict(float)
        self._flushing = asyncio.Lock()

    def count(self, event: Event) -> None:
        new = self._new
        match event:
            case UpstreamReplied():
                new["replies", event.upstream or "", event.route] += 1
            case ModelCharged():
                new["tokens", event.upstream or ""] += event.tokens
                new["spend_usd", event.upstream or ""] += max(0, event.nanos) / NANOS
                if event.unpriced_tokens > 0:
                    new["unpriced_tokens", event.upstream or ""] += event.unpriced_tokens
            case CallRefused():
                new["refusals", event.problem] += 1
            case SignalRaised():
                action = "shadow" if event.shadow else event.action
                new["signals", event.trigger, event.severity, event.route, action] += 1
            case SignalDecided(decision=decision):
                by = decision.by if decision.by in ("policy", "agent") else "reviewer"
                new["decisions", decision.decision, by] += 1
                if event.resolved:
                    age = max(0, event.age)
                    new["resolved_in", str(next(b for b in AGE_BUCKETS if age <= b))] += 1
                    new["resolved_in", "sum"] += age
            case Nudged(shadow=False):
                new["nudges", event.trigger] += 1
            case NudgeFailed(shadow=False):
                new["failed_nudges", event.trigger] += 1
            case RunClosed():
                new["runs_closed",] += 1
            case NotificationAttempted():
                new["notifications", event.route, event.result] += 1
            case SummaryAttempted():
                new["drafts", event.result] += 1

    async def flush(self) -> None:
        async with self._flushing:
            counts = dict(self._new)

            def work(txn: Transaction) -> None:
                totals = dict(txn.load(keys.TOTALS, _Stored) or ())
                for series, count in counts.items():
                    totals[series] = totals.get(series, 0) + count
                txn.put(keys.TOTALS, list(totals.items()), txn.kept_until)

            if counts:
                await self._runner.transact(keys.TOTALS, work)
            for series, count in counts.items():
                self._new[series] -= count
                if not self._new[series]:
                    del self._new[series]

    async def read(self) -> dict[Series, float]:
        await self.flush()
        return dict(await self._runner.records.get(keys.TOTALS, _Stored) or ())
