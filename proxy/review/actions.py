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
from proxy.review.routes import Ask

LONGEST_RUN_ID = 128


async def list_signals(ask: Ask, query: SignalQuery) -> Page[Signal]:
    lists = await reading.signal_lists(
        ask.guard,
        ask.access.within(query.tenant),
        query.run_id,
        unresolved=query.status not in (None, "resolved"),
    )
    return await reading.page_of(
        ask.guard,
        lists,
        Signal,
        lambda signal: query.matches(signal) and ask.access.sees(signal),
        limit=query.limit,
        cursor=query.cursor,
    )


async def tenants_of(ask: Ask) -> list[str]:
    """The reviewer's tenants that the policy names, or that have had a run."""
    known = {*ask.guard.policy.tenants, *await reading.known_tenants(ask.guard)} - {"*"}
    return sorted(filter(ask.access.has_tenant, known))


async def find_signal(ask: Ask, signal_id: str) -> Signal:
    signal = await reading.get_signal(ask.guard, signal_id)
    if signal is None or not ask.access.sees(signal):
        raise _missing("signal", signal_id)
    return signal


async def decide(ask: Ask, signal_id: str, order: Order, seen_at: float = inf) -> Signal:
    async def work(txn: Txn, signal: Signal, visit: Visit | None) -> None:
        if not ask.access.sees(signal):  # here, since an escalation changes its route
            raise _missing("signal", signal_id)
        ask.access.need_right_to(order)
        routes = ask.access.routes
        if order.decision == "resume" and signal.listed_at > seen_at:
            raise Refusal("conflict", "It has blocked another call since.", signal_id=signal.id)
        await desk.apply_order(ask.guard, txn, signal, visit, replace(order, routes=routes))

    return await desk.on_signal(ask.guard, signal_id, work)


async def find_run(ask: Ask, tenant: str, run_id: str) -> Standing:
    ask.access.need_tenant(tenant)
    standing = await reading.get_run(ask.guard, tenant, run_id)
    if standing is None or standing.run.tenant != tenant or not await _sees(ask, tenant, run_id):
        raise _missing("run", run_id)
    return standing


async def find_evidence(ask: Ask, tenant: str, entry_id: str) -> RecoveryEntry:
    ask.access.need_tenant(tenant)
    entry = await reading.get_recovery(ask.guard, tenant, entry_id)
    if entry is None or entry.tenant_id != tenant or not await _sees(ask, tenant, entry.run_id):
        raise _missing("evidence", entry_id)
    return entry


async def pause(ask: Ask, tenant: str, run_id: str | None, reason: str | None) -> Signal:
    ask.access.need_tenant(tenant)
    ask.access.need_all_routes()
    if not _is_tenant_name(tenant) or ask.guard.policy.tenant(tenant) is None:
        raise _missing("tenant", tenant)
    if run_id is None:
        return await desk.pause_tenant(ask.guard, tenant, ask.access.name, reason)
    if not (run_id.isascii() and run_id.isprintable() and len(run_id) <= LONGEST_RUN_ID):
        raise BadInput(f"A run's id is 1 to {LONGEST_RUN_ID} printable ASCII characters.")
    return await desk.pause_run(ask.guard, tenant, run_id, ask.access.name, reason)


async def _sees(ask: Ask, tenant: str, run_id: str) -> bool:
    """A token for some routes sees only the runs that raised a signal on one of them."""
    if ask.access.routes is None:
        return True
    lists = [keys.listed("signals", tenant, run_id)]
    return bool((await reading.page_of(ask.guard, lists, Signal, ask.access.sees, limit=1)).items)


def _is_tenant_name(name: str) -> bool:
    try:
        return checked_tenant_name(name) != "*"
    except ValueError:
        return False


def _missing(what: str, name: str) -> Refusal:
    return Refusal("not-found", f"There is no {what} {excerpt(name, 60)}.")
