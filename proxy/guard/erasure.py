"""Deleting a tenant's data: on request, and the last of it once all the rest has expired."""

import asyncio
from functools import partial

from proxy.core import keys
from proxy.core.approvals import CallDecisions, drop_if_run_expired
from proxy.core.caller import Caller
from proxy.core.context import forget_tenant, note_tenant
from proxy.core.events import TenantErased
from proxy.core.problems import Refusal
from proxy.core.run import Run
from proxy.core.signal import Decision
from proxy.core.signals.endings import close_run
from proxy.core.signals.notifications import Delivery, drop_tenant_from
from proxy.core.transaction import Transaction
from proxy.core.usage_records import UsageRecord, forget_names
from proxy.guard.queries import Erased, known_tenants, scan
from proxy.guard.runner import RuleRunner
from proxy.guard.version_watcher import POLL_SECONDS

_PAGE_SIZE = 200
_HOLDS_END_SECONDS = 5 * POLL_SECONDS


async def erase_tenant(
    runner: RuleRunner, tenant: str, by: str, *, force: bool, keep_spend: bool
) -> Erased:
    """Leaves one audit entry, which says that it was done."""
    (stopping,) = await runner.store.counts([keys.stopping_signals(tenant)])
    if stopping.used > 0 and not force:
        raise Refusal(
            "conflict",
            f"Unresolved signals still stop this tenant's runs ({stopping.used:,}), and deleting "
            "them would let the runs go on. Decide them first, or use `force`.",
        )
    await _end_holds(runner, tenant, by)
    signals = 0
    while page := await runner.store.page(keys.listed("signals", tenant), limit=_PAGE_SIZE):
        await runner.transact(tenant, _delete, [listed.record.key for listed in page])
        signals += len(page)
    async for _, message in scan(runner, [keys.DELIVERIES, keys.DEAD_LETTERS], Delivery):
        if tenant in message.signals.values():
            await runner.transact(message.id, drop_tenant_from, message.id, tenant)
    await runner.transact(tenant, _delete, [*map(keys.shared_catalog, runner.policy.mcp_upstreams)])
    # Without its lease, a call in flight would stay reserved in the counters, and go uncharged.
    keep = [keys.window(tenant, ""), keys.lease(tenant, "")] if keep_spend else []
    if keep_spend:
        async for (_, key), _ in scan(runner, [keys.listed("usage", tenant)], UsageRecord):
            await runner.transact(key, forget_names, key)
    # The purge comes last, since it also rewrites an SQLite file to drop what was deleted.
    others = await runner.store.purge(keys.prefix(tenant), keep)
    runner.warned_windows.clear()
    if signals or others:
        event = TenantErased(runner.clock(), tenant, None, by, signals, others)
        await runner.transact(tenant, Transaction.emit, event)
    return Erased(tenant, signals, others)


async def forget_idle_tenants(runner: RuleRunner) -> None:
    """A tenant's name, its count of signals and its rejections have no expiry of their own."""
    async for (_, key), decisions in scan(runner, [keys.REJECTIONS], CallDecisions):
        await runner.transact(key, drop_if_run_expired, key, decisions.run or "")
    for tenant in await known_tenants(runner):
        if not await _has_records(runner, tenant):
            await runner.transact(keys.tenant(tenant), forget_tenant, tenant)
            if await _has_records(runner, tenant):  # a run began just then
                await runner.transact(keys.tenant(tenant), note_tenant, tenant)


async def _has_records(runner: RuleRunner, tenant: str) -> bool:
    sizes = [await runner.store.size(keys.listed(kind, tenant)) for kind in ("runs", "signals")]
    return any(sizes)


async def _end_holds(runner: RuleRunner, tenant: str, by: str) -> None:
    """A held reply that woke to find its pause deleted would be released."""
    ending = Decision(decision="close", by=by, at=runner.clock(), reason="deleted")
    close = partial(close_run, decision=ending, ends=lambda signal: signal.scope == "run")
    runs = scan(runner, [keys.listed("runs", tenant)], Run)
    held = [run async for _, run in runs if run.holds and not run.is_shared]
    for run in held:
        if not run.closed:
            await runner.on_run(Caller(tenant, run.id), None, close)
    if held:
        await asyncio.sleep(_HOLDS_END_SECONDS)


def _delete(txn: Transaction, doomed: list[str]) -> None:
    for key in doomed:
        txn.put(key, None)
