"""Tenants' spend against their budgets."""

from typing import Any

from aiohttp import web

from proxy.core import keys
from proxy.core.budgets import UNPRICED, Dimension
from proxy.core.run import ScopePauses
from proxy.guard import queries
from proxy.review import actions
from proxy.review.inbox.forms import ListQuery
from proxy.review.routes import ReviewerRequest, Routes

DAYS = 30
PAGE_SIZE = 10

routes = Routes()


class SpendQuery(ListQuery):
    unit: Dimension | None = None


@routes.page("/spend", nav="Spend", all_routes=True)
async def spend_page(req: ReviewerRequest) -> web.Response:
    req.access.require_all_routes()
    view = req.query(SpendQuery)
    req.access.tenant_scope(view.tenant)
    tenants = await actions.visible_tenants(req)
    chosen = [tenant for tenant in tenants if view.tenant in (None, tenant)]
    shown, more = view.paginate(chosen, PAGE_SIZE)
    return req.page(
        "spend.html",
        view=view,
        tenants=tenants,
        cards=[await _card(req, tenant, view.unit) for tenant in shown],
        more=more,
    )


async def _card(req: ReviewerRequest, tenant: str, unit: Dimension | None) -> dict[str, Any]:
    limits = req.guard.policy.rules_for(tenant).budgets
    in_dollars = getattr(limits.tenant.day, "usd", None) is not None
    unit = unit or ("usd" if in_dollars else "tokens")
    pauses = await req.guard.records.get(keys.scope_pauses(tenant)[0], ScopePauses)
    unpriced = await queries.spent_by_day(req.guard, tenant, UNPRICED, DAYS)
    last_seen = await req.guard.records.get(keys.unpriced_models(tenant), dict[str, str]) or {}
    return {
        "tenant": tenant,
        "unpriced": {day.label: day.used for day in unpriced if day.used},
        "unpriced_models": [name for name, day in last_seen.items() if day >= unpriced[0].label],
        "timezone": limits.timezone or "UTC",
        "days": await queries.spent_by_day(req.guard, tenant, unit, DAYS),
        "windows": await queries.spent_against_limits(req.guard, tenant),
        "warn_at": limits.warn_at,
        "paused_by": pauses.open[0].id if pauses and pauses.open else None,
    }
