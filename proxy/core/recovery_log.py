"""Keeping recovery records, and ending them."""

from collections.abc import Callable
from urllib.parse import quote

from proxy.core import keys
from proxy.core.context import RunContext
from proxy.core.recoveries import Ending, RecoveryEntry, recovery_of
from proxy.core.redaction import excerpt
from proxy.core.routes import Outcome
from proxy.core.run import OpenRecovery

_MAX_OPEN = 16  # for each run; an older one counts as given up


def create_recovery(
    ctx: RunContext,
    outcome: Outcome,
    tool: str,
    identity: str,
    target: str,
    reply: str = "",
    *,
    writes: bool = False,
) -> RecoveryEntry:
    run, entry_id = ctx.run, keys.new_id("rec")
    entry = RecoveryEntry(
        id=entry_id,
        tenant_id=run.tenant,
        run_id=run.id,
        at=ctx.now,
        recovery=recovery_of(outcome, entry_id, target, run.last_safe_state),
        why=excerpt(outcome.why, 300),
        upstream=ctx.upstream,
        code=outcome.code and excerpt(outcome.code, 200),
        unmapped=outcome.unmapped,
        outage=outcome.outage,
        reply=excerpt(reply or outcome.message, 2000),
    )
    scopes = ((run.tenant,), (run.tenant, run.id))
    lists = {keys.listed("recoveries", *scope): ctx.now for scope in scopes}
    key = keys.recovery(run.tenant, entry_id)
    ctx.txn.put(key, entry, ctx.txn.kept_until, lists)
    if entry.recovery.end_condition == "open":
        # A write that is safe to repeat only under its key may have been applied too.
        route = "inspect" if writes and outcome.same_key_only else outcome.route
        run.open_recovery(OpenRecovery(entry_id, excerpt(tool, 200), identity, route, writes))
        if len(run.open_recoveries) > _MAX_OPEN:
            end_recovery(ctx, run.open_recoveries[0].entry, "stopped")
    return entry


def end_recoveries(
    ctx: RunContext, ending: Ending, which: Callable[[OpenRecovery], bool] = lambda _: True
) -> None:
    for recovery in [one for one in ctx.run.open_recoveries if which(one)]:
        end_recovery(ctx, recovery.entry, ending)


def end_recovery(
    ctx: RunContext, entry_id: str, ending: Ending, confirmed: str | None = None
) -> None:
    run = ctx.run
    if ending != "open":
        run.end_recovery(entry_id)
    key = keys.recovery(run.tenant, entry_id)
    if entry := ctx.txn.load(key, RecoveryEntry):
        recovery = entry.recovery
        is_verified = ending == "verified_complete" and not recovery.is_partial
        if recovery.end_condition == "open" or is_verified:
            recovery.end_condition = ending
        recovery.last_confirmed_state = confirmed or recovery.last_confirmed_state
        ctx.txn.put(key, entry, ctx.txn.kept_until)


def evidence_url(tenant: str, entry_id: str) -> str:
    """Where a reviewer, and nobody else, can read the entry."""
    return f"/api/v1/tenants/{quote(tenant, safe='')}/evidence/{entry_id}"
