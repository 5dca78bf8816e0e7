"""Saying that this replica lives, and settling what those that died left in flight."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from proxy.core import keys
from proxy.core.caller import Caller
from proxy.core.leases import (
    HEARTBEAT_SECONDS,
    SILENT_SECONDS,
    Lease,
    Replica,
    heartbeat,
    remove_replica,
    settle,
)
from proxy.core.tools.writes import mark_unknown
from proxy.core.transaction import decode
from proxy.guard.runner import RuleRunner
from proxy.store.protocol import StoreUnavailable

_PAGE_SIZE = 200

log = logging.getLogger(__name__)


async def start_heartbeat(runner: RuleRunner) -> None:
    reaps_from = 0.0

    async def send_heartbeat() -> None:
        nonlocal reaps_from
        # What silenced this replica, such as the store being down, may have silenced the others.
        if 0 < runner.alive_until < runner.clock() + SILENT_SECONDS / 2:
            reaps_from = runner.clock() + SILENT_SECONDS
        await runner.transact(runner.replica, heartbeat)

    async def reap_dead_replicas() -> None:
        now = runner.clock()
        if reaps_from <= now < runner.alive_until - SILENT_SECONDS / 2:
            for listed in await runner.store.page(keys.REPLICAS, limit=_PAGE_SIZE, until=now):
                await _reap(runner, decode(listed.record.value, Replica))

    runner.tasks.every(HEARTBEAT_SECONDS, send_heartbeat)
    runner.tasks.every(HEARTBEAT_SECONDS, reap_dead_replicas)
    with suppress(StoreUnavailable):
        await send_heartbeat()
        # After a crash, what was in flight is settled before the first call is judged.
        for listed in await runner.store.page(keys.REPLICAS, limit=_PAGE_SIZE):
            other = decode(listed.record.value, Replica).id
            if await runner.store.size(keys.listed("leases", other)):
                await wait_or_reap(runner, other)


async def wait_or_reap(runner: RuleRunner, replica_id: str) -> None:
    """Return once the replica has been heard from again, or its calls have been settled."""
    key = keys.replica(replica_id)
    first = replica = await runner.records.get(key, Replica)
    give_up = runner.clock() + SILENT_SECONDS  # its clock may be ahead of ours
    while replica and replica == first and runner.clock() < min(replica.alive_until, give_up):
        await asyncio.sleep(0.05)
        replica = await runner.records.get(key, Replica)
    if replica is None or replica == first:
        await _reap(runner, replica or Replica(replica_id, 0))


async def deregister(runner: RuleRunner) -> None:
    own = await runner.records.get(keys.replica(runner.replica), Replica)
    await _reap(runner, own or Replica(runner.replica, 0))


async def _reap(runner: RuleRunner, dead: Replica) -> None:
    while page := await runner.store.page(keys.listed("leases", dead.id), limit=_PAGE_SIZE):
        log.warning("Settling %d calls that replica %s left in flight", len(page), dead.id)
        for listed in page:
            lease = decode(listed.record.value, Lease)
            caller = Caller(lease.tenant, lease.run)
            if lease.intent:
                rule = partial(mark_unknown, lease_id=lease.id)
                await runner.on_run(caller, lease.intent.upstream, rule)
            else:
                await runner.on_run(caller, None, partial(settle, lease_id=lease.id, spent=None))
    await runner.transact(dead.id, remove_replica, dead)
