"""What a call in flight owes. If its process dies, another one settles it from the lease."""

from msgspec import Struct

from proxy.core import keys
from proxy.core.budgets import Amount, Window, day_of
from proxy.core.context import RunContext
from proxy.core.events import ModelCharged
from proxy.core.model_spend import ModelSpend
from proxy.core.reload_failure import ReloadFailure
from proxy.core.spending import add_to
from proxy.core.transaction import Transaction
from proxy.core.usage_records import record_usage

HEARTBEAT_SECONDS = 0.5
SILENT_SECONDS = 4  # a replica that has not been heard for this long is dead
_NOTHING = Amount()


class WriteIntent(Struct, kw_only=True, omit_defaults=True):
    """A write that is about to be sent. A path may hold a secret, so paths are digests."""

    identity: str
    upstream: str
    tool: str
    target: str
    path: str | None = None
    parent: str | None = None
    key: str | None = None  # its Idempotency-Key, where the upstream honours that
    has_lookup: bool = False
    sender: str = ""  # its run, as `sender_of` gives it; earlier releases stored none
    needs_reviewer: bool = False  # by the sender's `inspect.release`


class Lease(Struct, omit_defaults=True):
    id: str
    tenant: str
    run: str
    amount: Amount = Amount()
    windows: list[Window] = []
    intent: WriteIntent | None = None
    charged: bool = False  # in full, for want of the real figure, which may still come
    day: str = ""  # the tenant's, on which a model call was admitted
    # Only on the shared run, which has neither.
    user: str | None = None
    workflow: str | None = None


class Replica(Struct):
    id: str
    alive_until: float
    reload_failure: ReloadFailure | None = None


def heartbeat(txn: Transaction, reload_failure: ReloadFailure | None = None) -> None:
    until = txn.now + SILENT_SECONDS
    replica = Replica(txn.replica, until, reload_failure)
    txn.put(keys.replica(txn.replica), replica, None, {keys.REPLICAS: until})


def remove_replica(txn: Transaction, dead: Replica) -> None:
    """Unless it has been heard from since."""
    if txn.load(keys.replica(dead.id), Replica) == dead:
        txn.put(keys.replica(dead.id), None)


def model_lease(ctx: RunContext, lease_id: str, amount: Amount, windows: list[Window]) -> Lease:
    run, day = ctx.run, day_of(ctx.now, ctx.rules.budgets.timezone)
    lease = Lease(lease_id, run.tenant, run.id, amount, windows, day=day)
    if run.is_shared:
        lease.user, lease.workflow = ctx.user, ctx.workflow
    return lease


def open_lease(ctx: RunContext, lease: Lease) -> None:
    txn = ctx.txn
    if txn.alive_until < ctx.now + SILENT_SECONDS / 2:
        heartbeat(txn)  # or nobody would know to look for this lease
    key = keys.lease(lease.tenant, lease.id)
    txn.put(key, lease, None, {keys.listed("leases", txn.replica): 0})
    txn.opened_leases.add(key)


def settle(ctx: RunContext, lease_id: str, spent: Amount | None) -> None:
    """The one way out of a reservation. It does nothing the second time.

    With None, all of the reservation is charged, and a later settle corrects that.
    """
    run, key = ctx.run, keys.lease(ctx.run.tenant, lease_id)
    lease = ctx.txn.load(key, Lease)
    if lease is None or (lease.charged and spent is None):
        return
    total = lease.amount if spent is None else spent
    held, owed, charges = lease.amount, total, _by_model(total, 1)
    if lease.charged:
        unpriced = total.unpriced_tokens - held.unpriced_tokens
        owed = Amount(total.tokens - held.tokens, total.nanos - held.nanos, unpriced)
        held, charges = _NOTHING, _by_model(lease.amount, -1) + charges
    if charges:
        day = lease.day or day_of(ctx.now, ctx.rules.budgets.timezone)
        record_usage(ctx, day, run.user or lease.user, run.workflow or lease.workflow, charges)
    run.reserve(-held.tokens, -held.nanos)
    for window in lease.windows:
        was_held = 0 if window.limit is None else held.of(window.dimension)
        add_to(ctx, window, used=owed.of(window.dimension), held=-was_held)
    if spent is None:
        lease.charged = True
        ctx.txn.put(key, lease, ctx.now + 86400, {})
    else:
        ctx.txn.put(key, None)
    if owed.tokens > 0:
        figures = (owed.tokens, owed.nanos, owed.unpriced_tokens)
        ctx.txn.emit(ModelCharged(*ctx.subject, ctx.upstream, *figures))


def _by_model(amount: Amount, sign: int) -> list[tuple[str, ModelSpend]]:
    return [
        (one.model, ModelSpend(sign * one.tokens, sign * one.nanos, sign * one.unpriced_tokens))
        for one in amount.parts or (amount,)
        if one.tokens or one.nanos
    ]
