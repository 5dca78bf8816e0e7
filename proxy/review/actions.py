"""What a reviewer can look up and do, within their access. The API and the inbox share it."""

from msgspec.structs import replace

from proxy.config.names import checked_tenant_name
from proxy.core import keys
from proxy.core.decisions import DecisionRequest, clean_note
from proxy.core.errors import BadInput
from proxy.core.problems import Refusal
from proxy.core.recoveries import RecoveryEntry
from proxy.core.redaction import excerpt
from proxy.core.signal import BlockedCall, Decision, Signal
from proxy.guard import queries
from proxy.guard.queries import Page, RunSearch, RunWithPauses
from proxy.review.access import AUTOMATION_LIMITS
from proxy.review.inputs import RunQuery, SignalQuery, WindowTopUp
from proxy.review.routes import ReviewerRequest

MAX_RUN_ID_LENGTH = 128


async def list_signals(req: ReviewerRequest, query: SignalQuery) -> Page[Signal]:
    lists = await queries.signal_lists(
        req.guard,
        req.access.tenant_scope(query.tenant),
        query.run_id,
        unresolved=query.status not in (None, "resolved"),
    )
    return await queries.page_of(
        req.guard,
        lists,
        Signal,
        lambda signal: query.matches(signal) and req.access.can_see(signal),
        limit=query.limit,
        cursor=query.cursor,
    )


async def visible_tenants(req: ReviewerRequest) -> list[str]:
    """The reviewer's tenants that the policy names, or that have had a run."""
    known = {*req.guard.policy.tenants, *await queries.known_tenants(req.guard)} - {"*"}
    return sorted(filter(req.access.has_tenant, known))


async def find_signal(req: ReviewerRequest, signal_id: str) -> Signal:
    signal = await queries.get_signal(req.guard, signal_id)
    if signal is None or not req.access.can_see(signal):
        raise not_found("signal", signal_id)
    return signal


async def find_whole_signal(req: ReviewerRequest, signal_id: str) -> Signal:
    signal = await find_signal(req, signal_id)
    await queries.fill_in_calls(req.guard, signal.tenant_id, signal.blocked_calls)
    return signal


async def find_call(req: ReviewerRequest, signal_id: str, call_id: str) -> BlockedCall:
    signal = await find_signal(req, signal_id)
    if not (calls := [call for call in signal.blocked_calls if call.id == call_id]):
        raise not_found("blocked call", call_id)
    await queries.fill_in_calls(req.guard, signal.tenant_id, calls)
    return calls[0]


async def list_runs(
    req: ReviewerRequest, tenant: str | None, query: RunQuery
) -> Page[RunWithPauses]:
    req.access.require_all_routes()
    search = RunSearch(
        req.access.tenant_scope(tenant), query.q or "", query.user or "", query.status
    )
    return await req.guard.run_index.search(search, query.limit, query.cursor)


async def decide(req: ReviewerRequest, signal_id: str, order: DecisionRequest) -> Signal:
    access = req.access
    if not access.may_make(order):
        await find_signal(req, signal_id)  # one that it can't see is not found, and not forbidden
        raise Refusal("forbidden", AUTOMATION_LIMITS)
    scoped = replace(order, tenants=access.tenants, routes=access.routes)
    return await req.guard.decide(signal_id, scoped)


async def find_run(req: ReviewerRequest, tenant: str, run_id: str) -> RunWithPauses:
    req.access.require_tenant(tenant)
    standing = await queries.get_run(req.guard, tenant, run_id)
    if (
        standing is None
        or standing.run.tenant != tenant
        or not await _sees_run(req, tenant, run_id)
    ):
        raise not_found("run", run_id)
    return standing


async def find_evidence(req: ReviewerRequest, tenant: str, entry_id: str) -> RecoveryEntry:
    req.access.require_tenant(tenant)
    entry = await queries.get_recovery(req.guard, tenant, entry_id)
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
    if run_id and not (
        run_id.isascii() and run_id.isprintable() and len(run_id) <= MAX_RUN_ID_LENGTH
    ):
        raise BadInput(f"A run's id is 1 to {MAX_RUN_ID_LENGTH} printable ASCII characters.")
    return await req.guard.pause(tenant, run_id, req.access.name, reason)


async def top_up(req: ReviewerRequest, tenant: str, body: WindowTopUp) -> None:
    req.access.require_tenant(tenant)
    req.access.require_all_routes()
    if not _is_tenant_name(tenant) or req.guard.policy.tenant(tenant) is None:
        raise not_found("tenant", tenant)
    if not (budget := {name: amount for name, amount in body.budget if amount}):
        raise BadInput("Give an amount of tokens, usd or tool_calls to add.")
    by, now, note = req.access.name, req.guard.clock(), clean_note(body.note)
    decision = Decision(decision="resume", by=by, at=now, note=note, budget=budget)
    await req.guard.top_up(tenant, body.user, body.period, decision, req.access.tenants)


async def _sees_run(req: ReviewerRequest, tenant: str, run_id: str) -> bool:
    """A token for some routes sees only the runs that raised a signal on one of them."""
    if req.access.routes is None:
        return True
    lists = [keys.listed("signals", tenant, run_id)]
    page = await queries.page_of(req.guard, lists, Signal, req.access.can_see, limit=1)
    return bool(page.items)


def _is_tenant_name(name: str) -> bool:
    try:
        return checked_tenant_name(name) != "*"
    except ValueError:
        return False


def not_found(what: str, name: str) -> Refusal:
    return Refusal("not-found", f"There is no {what} {excerpt(name, 60)}.")
