"""Insights in the API and the inbox."""

from aiohttp import web
from pydantic import Field

from proxy.core import keys
from proxy.core.audit import AuditEntry
from proxy.core.recoveries import RecoveryEntry
from proxy.core.signal import Signal
from proxy.guard import queries
from proxy.review.inputs import Name
from proxy.review.insights.report import MIN_APPROVALS, InsightsAggregator, InsightsReport
from proxy.review.routes import Input, ReviewerRequest, Routes

routes = Routes()


class InsightsQuery(Input):
    tenant: Name | None = None
    days: float = Field(30, gt=0, le=36_500, description="How far back to look.")


@routes.api("GET", "/api/v1/insights", query=InsightsQuery, reply=InsightsReport)
async def get_insights(req: ReviewerRequest) -> InsightsReport:
    """Read what past signals say about the policy."""
    req.access.require_all_routes()
    guard, period, aggregator = req.guard, req.query(InsightsQuery), InsightsAggregator()
    tenants = req.access.tenant_scope(period.tenant)
    since = (guard.clock() - period.days * 86400, "")
    async for _, signal in queries.scan(guard, [keys.listed("signals")], Signal, after=since):
        if tenants is None or signal.tenant_id in tenants:
            aggregator.add_signal(signal)
        else:
            aggregator.add_other_tenants_signal(signal)
    lists = queries.lists_of("events", tenants)
    async for _, event in queries.scan(guard, lists, AuditEntry, after=since):
        if tenants is None or event.tenant_id in tenants:
            aggregator.add_event(event)
    for tenant in await queries.known_tenants(guard):
        if tenants is None or tenant in tenants:
            lists = [keys.listed("recoveries", tenant)]
            async for _, entry in queries.scan(guard, lists, RecoveryEntry, after=since):
                aggregator.add_recovery(entry)
    return aggregator.report(guard.policy, period.days)


@routes.page("/insights", nav="Insights", all_routes=True)
async def insights_page(req: ReviewerRequest) -> web.Response:
    report, tenant = await get_insights(req), req.query(InsightsQuery).tenant
    return req.page("insights.html", report=report, tenant=tenant, min_approvals=MIN_APPROVALS)
