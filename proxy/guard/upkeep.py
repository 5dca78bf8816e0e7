"""Background work: saying that this replica lives, and clearing up after those that died."""

import asyncio
import logging
from contextlib import suppress

from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.changes import POLL_SECONDS
from proxy.guard.guard import Guard
from proxy.guard.leases import BEAT_SECONDS, SILENT_SECONDS, Lease, Replica, beat, settle
from proxy.guard.tools.writes import abandon
from proxy.guard.txn import Txn, decode
from proxy.guard.visit import Visit, on_run
from proxy.store.protocol import StoreUnavailable

_SWEEP_SECONDS = 30
_PAGE = 200

log = logging.getLogger(__name__)


async def start_upkeep(guard: Guard) -> None:
    judges_from = 0.0

    async def pulse() -> None:
        nonlocal judges_from
        # What silenced this replica, such as the store being down, may have silenced the others.
        if 0 < guard.alive_until < guard.clock() + SILENT_SECONDS / 2:
            judges_from = guard.clock() + SILENT_SECONDS

        async def work(txn: Txn) -> None:
            beat(guard, txn)

        await guard.records.transact(guard.replica, work)

    async def bury_the_dead() -> None:
        now = guard.clock()
        if judges_from <= now < guard.alive_until - SILENT_SECONDS / 2:
            for listed in await guard.store.page(keys.REPLICAS, limit=_PAGE, until=now):
                await _bury(guard, decode(listed.record.value, Replica))

    async def sweep() -> None:
        swept = _PAGE
        while swept == _PAGE:
            swept = await guard.store.sweep(guard.clock(), _PAGE)
            await asyncio.sleep(0.01)

    guard.every(BEAT_SECONDS, pulse)
    guard.every(BEAT_SECONDS, bury_the_dead)
    guard.every(POLL_SECONDS, guard.changes.poll)
    guard.every(_SWEEP_SECONDS, sweep)
    guard.every(_SWEEP_SECONDS, guard.request_cache.evict_idle)
    with suppress(StoreUnavailable):
        await pulse()
        # After a crash, what was in flight is settled before the first call is judged.
        for listed in await guard.store.page(keys.REPLICAS, limit=_PAGE):
            other = decode(listed.record.value, Replica).id
            if await guard.store.size(keys.listed("leases", other)):
                await outlive(guard, other)


async def outlive(guard: Guard, replica_id: str) -> None:
    """Return once the replica has been heard from again, or has been cleared up after."""
    key = keys.replica(replica_id)
    first = replica = await guard.records.get(key, Replica)
    give_up = guard.clock() + SILENT_SECONDS  # its clock may be ahead of ours
    while replica and replica == first and guard.clock() < min(replica.alive_until, give_up):
        await asyncio.sleep(0.05)
        replica = await guard.records.get(key, Replica)
    if replica is None or replica == first:
        await _bury(guard, replica or Replica(replica_id, 0))


async def retire(guard: Guard) -> None:
    with suppress(StoreUnavailable):  # then the others will find it silent
        own = await guard.records.get(keys.replica(guard.replica), Replica)
        await _bury(guard, own or Replica(guard.replica, 0))


async def _bury(guard: Guard, dead: Replica) -> None:
    while page := await guard.store.page(keys.listed("leases", dead.id), limit=_PAGE):
        log.warning("Settling %d calls that replica %s left in flight", len(page), dead.id)
        for listed in page:
            lease = decode(listed.record.value, Lease)

            async def expire(visit: Visit, lease: Lease = lease) -> None:
                if lease.intent:
                    await abandon(visit, lease.id)
                else:
                    await settle(visit, lease.id, None)

            upstream = lease.intent.upstream if lease.intent else None
            await on_run(guard, Caller(lease.tenant, lease.run), upstream, expire)

    async def remove(txn: Txn) -> None:
        if await txn.load(keys.replica(dead.id), Replica) == dead:
            txn.put(keys.replica(dead.id), None)

    await guard.records.transact(dead.id, remove)
