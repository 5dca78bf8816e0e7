"""What a call in flight owes. If its process dies, another one settles it from the lease."""

from msgspec import Struct

from proxy.core.budgets import Amount, Window
from proxy.guard import keys
from proxy.guard.guard import Guard
from proxy.guard.spending import add_to
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit

BEAT_SECONDS = 0.5
SILENT_SECONDS = 4  # a replica that has not been heard for this long is dead
_NOTHING = Amount()


class Intent(Struct, kw_only=True, omit_defaults=True):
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
    intent: Intent | None = None
    charged: bool = False  # in full, for want of the real figure, which may still come


class Replica(Struct):
    id: str
    alive_until: float


def beat(guard: Guard, txn: Txn) -> None:
    until = txn.now + SILENT_SECONDS
    txn.put(
        keys.replica(guard.replica), Replica(guard.replica, until), None, {keys.REPLICAS: until}
    )
    txn.committed.append(lambda: setattr(guard, "alive_until", until))


def open_lease(visit: Visit, lease: Lease) -> None:
    guard = visit.guard
    if guard.alive_until < visit.now + SILENT_SECONDS / 2:
        beat(guard, visit.txn)  # or nobody would know to look for this lease
    lists = {keys.listed("leases", guard.replica): 0.0}
    key = keys.lease(lease.tenant, lease.id)
    visit.txn.put(key, lease, None, lists)
    visit.txn.hand_on(key)


async def settle(visit: Visit, lease_id: str, spent: Amount | None) -> None:
    """The one way out of a reservation. It does nothing the second time.

    With None, all of the reservation is charged, and a later settle corrects that.
    """
    run, key = visit.run, keys.lease(visit.run.tenant, lease_id)
    lease = await visit.txn.load(key, Lease)
    if lease is None or (lease.charged and spent is None):
        return
    held, charged = (_NOTHING, lease.amount) if lease.charged else (lease.amount, _NOTHING)
    total = lease.amount if spent is None else spent
    owed = Amount(total.tokens - charged.tokens, total.nanos - charged.nanos)
    run.tokens += owed.tokens
    run.nanos += owed.nanos
    run.held_tokens = max(0, run.held_tokens - held.tokens)  # the run may have been erased
    run.held_nanos = max(0, run.held_nanos - held.nanos)
    for window in lease.windows:
        was_held = 0 if window.limit is None else held.of(window.dimension)
        add_to(visit, window, used=owed.of(window.dimension), held=-was_held)
    if spent is None:
        lease.charged = True
        visit.txn.put(key, lease, visit.now + 86400, {})
    else:
        visit.txn.put(key, None)
    if owed.tokens > 0:
        visit.tell("model", upstream=visit.upstream, tokens=owed.tokens, nanos=owed.nanos)
