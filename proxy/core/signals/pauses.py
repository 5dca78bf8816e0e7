"""A reviewer pausing a run or a tenant."""

from textwrap import wrap

from proxy.core import keys
from proxy.core.context import RunContext, note_tenant
from proxy.core.findings import Evidence, Finding
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.run import ScopePauses
from proxy.core.signal import MAX_NOTE_CHARS, Signal
from proxy.core.signals.lifecycle import (
    SignalDetails,
    load_signal,
    new_signal,
    pause_scope,
    publish,
    raise_signal,
)
from proxy.core.transaction import Transaction

_TENANT_PAUSE = "manual tenant"


def pause_run(ctx: RunContext, by: str, reason: str | None) -> Signal:
    """A run that has not begun can be paused too: it then starts paused."""
    if ctx.run.closed:
        raise Refusal("conflict", "The run is closed already.", run_id=ctx.run.id)
    return raise_signal(ctx, _finding("run", by, reason), SignalDetails(step="Every write", by=by))


def pause_tenant(txn: Transaction, tenant: str, by: str, reason: str | None) -> Signal:
    pauses = txn.load(keys.scope_pauses(tenant)[0], ScopePauses) or ScopePauses()
    for entry in pauses.open:
        if entry.key == _TENANT_PAUSE and (earlier := load_signal(txn, entry.id)):
            return earlier
    finding = _finding("tenant", by, reason)
    details = SignalDetails(step="Every write of the tenant", by=by)
    signal = new_signal(finding, details, tenant, txn.policy.rules_for(tenant), txn.now)
    signal.scope, signal.evidence = "tenant", list(finding.evidence)
    pause_scope(txn, signal, _TENANT_PAUSE, signal.reason)
    note_tenant(txn, tenant)
    publish(txn, signal, by)
    return signal


def _finding(target: str, by: str, reason: str | None) -> Finding:
    said = f": {excerpt(reason, 400)}" if reason else ""
    whole = f"Paused by {by}: {excerpt(reason, MAX_NOTE_CHARS)}" if reason else f"Paused by {by}"
    evidence = tuple(Evidence("policy", part) for part in wrap(whole, 500))  # an entry's limit
    return Finding(
        "manual", "policy_block", "pause", target, f"a reviewer paused it{said}", "high", evidence
    )
