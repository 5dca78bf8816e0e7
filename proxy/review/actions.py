"""What a reviewer can look up and do, within their access. The API and the inbox share it."""

from math import inf

from msgspec.structs import replace

from proxy.config.names import checked_tenant_name
from proxy.core.decisions import Order
from proxy.core.errors import BadInput
from proxy.core.problems import Refusal
from proxy.core.recoveries import RecoveryEntry
from proxy.core.redaction import excerpt
from proxy.core.signals import Signal
from proxy.guard import keys
from proxy.guard.reports import reading
from proxy.guard.reports.reading import Page, Standing
from proxy.guard.signals import desk
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit
from proxy.review.inputs import SignalQuery
from proxy.review.routes import ReviewerRequest

MAX_RUN_ID_LENGTH = 128


async def list_signals(req: ReviewerRequest, query: SignalQuery) -> Page[Signal]:
    lists = await reading.signal_lists(
        req.guard,
        req.access.tenant_scope(query.tenant),
        query.run_id,
        unresolved=query.status not in (None, "resolved"),
    )
    return await reading.page_of(
        req.guard,
        lists,
        Signal,
        lambda signal: query.matches(signal) and req.access.can_see(signal),
        limit=query.limit,
        cursor=query.cursor,
    )


async def visible_tenants(req: ReviewerRequest) -> list[str]:
    """The reviewer's tenants that the policy names, or that have had a run."""
    known = {*req.guard.policy.tenants, *await reading.known_tenants(req.guard)} - {"*"}
    return sorted(filter(req.access.has_tenant, known))


async def find_signal(req: ReviewerRequest, signal_id: str) -> Signal:
    signal = await reading.get_signal(req.guard, signal_id)
    if signal is None or not req.access.can_see(signal):
        raise not_found("signal", signal_id)
    return signal


async def decide(
    req: ReviewerRequest, signal_id: str, order: Order, seen_at: float = inf
) -> Signal:
    async def work(txn: Txn, signal: Signal, visit: Visit | None) -> None:
        if not req.access.can_see(signal):  # here, since an escalation changes its route
            raise not_found("signal", signal_id)
        req.access.require_can_decide(order)
        scoped = replace(order, routes=req.access.routes)
        if order.decision == "resume" and signal.listed_at > seen_at:
            raise Refusal("conflict", "It has blocked another call since.", signal_id=signal.id)
        await desk.apply_order(req.guard, txn, signal, visit, scoped)

    return await desk.on_signal(req.guard, signal_id, work)


async def find_run(req: ReviewerRequest, tenant: str, run_id: str) -> Standing:
    req.access.require_tenant(tenant)
    standing = await reading.get_run(req.guard, tenant, run_id)
    if (
        standing is None
        or standing.run.tenant != tenant
        or not await _sees_run(req, tenant, run_id)
    ):
        raise not_found("run", run_id)
    return standing


async def find_evidence(req: ReviewerRequest, tenant: str, entry_id: str) -> RecoveryEntry:
    req.access.require_tenant(tenant)
    entry = await reading.get_recovery(req.guard, tenant, entry_id)
    if entry is None or entry.tenant_id != tenant or not await _sees_run(req, tenant, entry.run_id):
        raise not_found("evidence", entry_id)
    return entry


async def pause(
    req: ReviewerRequest, tenant: str, run_id: str | None, reason: str | None
) -> Signal:
    req.access.require_tenant(tenant)
    req.access.require_all_routes()
    if not _is_tenant_name(tenant) or req.guard.policy.tenant(tenant) is None:
        raise not_found("tenant", tenant)
    if run_id is None:
        return await desk.pause_tenant(req.guard, tenant, req.access.name, reason)
    if not (run_id.isascii() and run_id.isprintable() and len(run_id) <= MAX_RUN_ID_LENGTH):
        raise BadInput(f"A run's id is 1 to {MAX_RUN_ID_LENGTH} printable ASCII characters.")
    return await desk.pause_run(req.guard, tenant, run_id, req.access.name, reason)


async def _sees_run(req: ReviewerRequest, tenant: str, run_id: str) -> bool:
    """A token for some routes sees only the runs that raised a signal on one of them."""
    if req.access.routes is None:
        return True
    lists = [keys.listed("signals", tenant, run_id)]
    page = await reading.page_of(req.guard, lists, Signal, req.access.can_see, limit=1)
    return bool(page.items)


def _is_tenant_name(name: str) -> bool:
    try:
        return checked_tenant_name(name) != "*"
    except ValueError:
        return False


def not_found(what: str, name: str) -> Refusal:
    return Refusal("not-found", f"There is no {what} {excerpt(name, 60)}.")
