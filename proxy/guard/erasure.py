"""Deleting a tenant's data: on request, and the last of it once all the rest has expired."""

import asyncio

from msgspec import Struct

from proxy.core.problems import Refusal
from proxy.core.runs import Run
from proxy.core.signals import Decision
from proxy.guard import keys
from proxy.guard.audit import audit
from proxy.guard.callers import Caller
from proxy.guard.changes import POLL_SECONDS
from proxy.guard.events import Event
from proxy.guard.guard import Guard
from proxy.guard.reports import reading
from proxy.guard.signals.deliveries import Delivery, save_delivery
from proxy.guard.signals.endings import close_run
from proxy.guard.signals.rulings import Rulings
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit, note_tenant, on_run

_PAGE = 200
_HOLDS_END_SECONDS = 5 * POLL_SECONDS


class Erased(Struct):
    tenant: str
    signals: int
    other_records: int


async def erase_tenant(
    guard: Guard, tenant: str, by: str, *, force: bool, keep_spend: bool = False
) -> Erased:
    """Leaves one audit entry, which says that it was done."""
    (stopping,) = await guard.store.counts([keys.stopping_signals(tenant)])
    if stopping.used > 0 and not force:
        raise Refusal(
            "conflict",
            f"Unresolved signals still stop this tenant's runs ({stopping.used:,}), and deleting "
            "them would let the runs go on. Decide them first, or use `force`.",
        )

    async def drop_shared_catalogs(txn: Txn) -> None:
        for upstream in guard.mcp_upstreams:
            txn.put(keys.shared_catalog(upstream), None)

    await _end_holds(guard, tenant, by)
    # The purge comes last, since it also rewrites an SQLite file to drop what was deleted.
    signals = await _delete_listed(guard, keys.listed("signals", tenant))
    await _drop_from_messages(guard, tenant)
    await guard.records.transact(keys.tenant(tenant), drop_shared_catalogs)
    # Without its lease, a call in flight would stay reserved in the counters, and go uncharged.
    keep = [keys.window(tenant, ""), keys.lease(tenant, "")] if keep_spend else []
    erased = Erased(tenant, signals, await guard.store.purge(keys.prefix(tenant), keep))
    guard.told_windows.clear()

    async def record(txn: Txn) -> None:
        data = {"by": by, "signals": erased.signals, "other_records": erased.other_records}
        audit(guard, txn, Event(kind="erasure", at=txn.now, tenant_id=tenant, data=data))

    if erased.signals or erased.other_records:
        await guard.records.transact(keys.tenant(tenant), record)
    return erased


async def forget_idle_tenants(guard: Guard) -> None:
    """A tenant's name, its count of signals and its rejections have no expiry of their own."""
    await _drop_rejections_of_expired_runs(guard)
    for tenant in await reading.known_tenants(guard):
        if await _has_records(guard, tenant):
            continue

        async def forget(txn: Txn, tenant: str = tenant) -> None:
            counter = keys.stopping_signals(tenant)
            if counter not in txn.over:
                txn.put(keys.tenant(tenant), None)
                txn.add(counter, limit=0, expires_at=txn.now)

        async def recall(txn: Txn, tenant: str = tenant) -> None:
            await note_tenant(txn, tenant)

        await guard.records.transact(keys.tenant(tenant), forget)
        if await _has_records(guard, tenant):  # a run began just then
            await guard.records.transact(keys.tenant(tenant), recall)


async def _drop_rejections_of_expired_runs(guard: Guard) -> None:
    async for (_, key), rulings in reading.scan(guard, [keys.REJECTIONS], Rulings):

        async def drop(txn: Txn, key: str = key, run_key: str = rulings.run or "") -> None:
            if await txn.load(run_key, Run) is None:
                txn.put(key, None)

        await guard.records.transact(key, drop)


async def _has_records(guard: Guard, tenant: str) -> bool:
    sizes = [await guard.store.size(keys.listed(kind, tenant)) for kind in ("runs", "signals")]
    return any(sizes)


async def _end_holds(guard: Guard, tenant: str, by: str) -> None:
    """A held reply that woke to find its pause deleted would be released."""

    async def close(visit: Visit) -> None:
        ending = Decision(decision="close", by=by, at=visit.now, reason="deleted")
        await close_run(visit, ending, ends=lambda signal: signal.scope == "run")

    held = [
        run
        async for _, run in reading.scan(guard, [keys.listed("runs", tenant)], Run)
        if run.holds and not run.is_shared
    ]
    for run in held:
        if not run.closed:
            await on_run(guard, Caller(tenant, run.id), None, close)
    if held:
        await asyncio.sleep(_HOLDS_END_SECONDS)


async def _delete_listed(guard: Guard, name: str) -> int:
    deleted = 0
    while page := await guard.store.page(name, limit=_PAGE):

        async def work(txn: Txn) -> None:
            for listed in page:
                txn.put(listed.record.key, None)

        await guard.records.transact(name, work)
        deleted += len(page)
    return deleted


async def _drop_from_messages(guard: Guard, tenant: str) -> None:
    async for (_, key), seen in reading.scan(guard, [keys.DELIVERIES, keys.DEAD_LETTERS], Delivery):

        async def work(txn: Txn, key: str = key) -> None:
            if delivery := await txn.load(key, Delivery):
                delivery.signals = {id_: of for id_, of in delivery.signals.items() if of != tenant}
                save_delivery(guard, txn, delivery)

        if tenant in seen.signals.values():
            await guard.records.transact(seen.id, work)
