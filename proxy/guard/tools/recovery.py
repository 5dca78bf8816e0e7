"""Keeping recovery records, and ending them."""

from collections.abc import Callable
from urllib.parse import quote

from proxy.core.recoveries import Ending, RecoveryEntry, recovery_of
from proxy.core.redaction import excerpt
from proxy.core.routes import Verdict
from proxy.core.runs import Recovering
from proxy.guard import keys
from proxy.guard.visit import Visit

_MOST_OPEN = 16  # for each run; an older one counts as given up


async def leave_record(
    visit: Visit,
    verdict: Verdict,
    *,
    tool: str,
    identity: str,
    target: str,
    reply: str = "",
    writes: bool = False,
) -> RecoveryEntry:
    run, entry_id = visit.run, keys.new_id("rec")
    entry = RecoveryEntry(
        id=entry_id,
        tenant_id=run.tenant,
        run_id=run.id,
        at=visit.now,
        recovery=recovery_of(verdict, entry_id, target, run.last_safe_state),
        why=excerpt(verdict.why, 300),
        upstream=visit.upstream,
        code=verdict.code and excerpt(verdict.code, 200),
        unmapped=verdict.unmapped,
        reply=excerpt(reply or verdict.message, 2000),
    )
    scopes = ((run.tenant,), (run.tenant, run.id))
    lists = {keys.listed("recoveries", *scope): visit.now for scope in scopes}
    key = keys.recovery(run.tenant, entry_id)
    visit.txn.put(key, entry, visit.guard.kept_until(visit.now), lists)
    if entry.recovery.end_condition == "open":
        # A write that is safe to repeat only under its key may have been applied too.
        route = "inspect" if writes and verdict.same_key_only else verdict.route
        run.recovering.append(Recovering(entry_id, excerpt(tool, 200), identity, route, writes))
        if len(run.recovering) > _MOST_OPEN:
            await end_record(visit, run.recovering[0].entry, "stopped")
    return entry


async def end_recoveries(
    visit: Visit, ending: Ending, which: Callable[[Recovering], bool] = lambda _: True
) -> None:
    for recovering in [one for one in visit.run.recovering if which(one)]:
        await end_record(visit, recovering.entry, ending)


async def end_record(
    visit: Visit, entry_id: str, ending: Ending, confirmed: str | None = None
) -> None:
    run = visit.run
    if ending != "open":
        run.recovering = [one for one in run.recovering if one.entry != entry_id]
    key = keys.recovery(run.tenant, entry_id)
    if entry := await visit.txn.load(key, RecoveryEntry):
        recovery = entry.recovery
        is_verified = ending == "verified_complete" and not recovery.is_partial
        if recovery.end_condition == "open" or is_verified:
            recovery.end_condition = ending
        recovery.last_confirmed_state = confirmed or recovery.last_confirmed_state
        visit.txn.put(key, entry, visit.guard.kept_until(visit.now))


def ref_of(tenant: str, entry_id: str) -> str:
    """Where a reviewer, and nobody else, can read the entry."""
    return f"/api/v1/tenants/{quote(tenant, safe='')}/evidence/{entry_id}"
