"""Saying that this replica lives, and settling what those that died left in flight."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from proxy.core import keys
from proxy.core.caller import Caller
from proxy.core.leases import (
    HEARTBEAT_SECONDS,
    Lease,
    Replica,
    heartbeat,
    remove_replica,
    settle,
)
from proxy.core.reload_failure import ReloadFailure
from proxy.core.tools.writes import mark_unknown
from proxy.core.transaction import decode
from proxy.guard.queries import scan
from proxy.guard.runner import RuleRunner
from proxy.store.protocol import StoreUnavailable

_PAGE_SIZE = 200
_WATCHED = 32  # of the oldest heartbeats, which a dead replica's soon is among

log = logging.getLogger(__name__)


async def start_heartbeat(runner: RuleRunner) -> None:
    generation = runner.store.generation

    async def send_heartbeat() -> None:
        await runner.transact(runner.replica, heartbeat, runner.reload_failure)

    async def reap() -> None:
        nonlocal generation
        for replica in await _others(runner, _WATCHED):
            if runner.liveness.is_dead(replica):
                await _reap(runner, replica)
        if generation != (current := runner.store.generation):
            await _settle_revived_leases(runner)
            generation = current

    runner.tasks.every(HEARTBEAT_SECONDS, send_heartbeat)
    runner.tasks.every(HEARTBEAT_SECONDS, reap)
    with suppress(StoreUnavailable):
        await send_heartbeat()
        # After a crash, what was in flight is settled before the first call is judged.
        others = await _others(runner, _PAGE_SIZE)
        for other in others:
            runner.liveness.is_dead(other)  # so that the waits for all begin now
        for other in others:
            if await runner.store.size(keys.listed("leases", other.id)):
                await wait_or_reap(runner, other.id)


async def wait_or_reap(runner: RuleRunner, replica_id: str) -> None:
    """Return once the replica has been heard from again, or its calls have been settled."""
    key = keys.replica(replica_id)
    first = replica = await runner.records.get(key, Replica)
    while replica and replica == first and not runner.liveness.is_dead(replica):
        if not runner.liveness.is_beating:  # this raises if the store takes nobody's heartbeat
            await runner.transact(runner.replica, heartbeat, runner.reload_failure)
        await asyncio.sleep(0.05)
        replica = await runner.records.get(key, Replica)
    if replica is None or replica == first:
        await _reap(runner, replica or Replica(replica_id, 0))


async def reload_failures(runner: RuleRunner) -> list[ReloadFailure]:
    """Of all processes that share the store, as their heartbeats say. Each is given once."""
    found = [runner.reload_failure]
    with suppress(StoreUnavailable):
        found += [one.reload_failure for one in await _others(runner, _PAGE_SIZE)]
    return list(dict.fromkeys(filter(None, found)))


async def deregister(runner: RuleRunner) -> None:
    own = await runner.records.get(keys.replica(runner.replica), Replica)
    await _reap(runner, own or Replica(runner.replica, 0))


async def _others(runner: RuleRunner, limit: int) -> list[Replica]:
    page = await runner.store.page(keys.REPLICAS, limit=limit)
    replicas = (decode(listed.record.value, Replica) for listed in page)
    return [replica for replica in replicas if replica.id != runner.replica]


async def _reap(runner: RuleRunner, dead: Replica) -> None:
    while page := await runner.store.page(keys.listed("leases", dead.id), limit=_PAGE_SIZE):
        log.warning("Settling %d calls that replica %s left in flight", len(page), dead.id)
        for listed in page:
            await _settle(runner, decode(listed.record.value, Lease))
    await runner.transact(dead.id, remove_replica, dead)


async def _settle_revived_leases(runner: RuleRunner) -> None:
    """A restore or a failover can bring back leases of calls that this replica has finished."""
    async for (_, key), lease in scan(runner, [keys.listed("leases", runner.replica)], Lease):
        if key not in runner.open_leases:
            await _settle(runner, lease)


async def _settle(runner: RuleRunner, lease: Lease) -> None:
    caller = Caller(lease.tenant, lease.run)
    if lease.intent:
        await runner.on_run(caller, lease.intent.upstream, partial(mark_unknown, lease_id=lease.id))
    else:
        await runner.on_run(caller, None, partial(settle, lease_id=lease.id, spent=None))
