"""Tenants' spend against their budgets."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from aiohttp import web

from proxy.core import keys
from proxy.core.budgets import UNPRICED, Dimension, overlaps_day
from proxy.core.run import ScopePauses
from proxy.core.top_ups import limited_windows
from proxy.core.validation import validate
from proxy.guard import queries
from proxy.guard.queries import Spent
from proxy.review import actions
from proxy.review.auth import see_other
from proxy.review.inbox.forms import ListQuery
from proxy.review.inputs import WindowTopUp
from proxy.review.routes import ReviewerRequest, Routes, read_form

DAYS = 30
PAGE_SIZE = 50

routes = Routes()


class SpendQuery(ListQuery):
    unit: Dimension | None = None
    topped_up: bool = False


class TenantSpend(NamedTuple):
    tenant: str
    days: list[Spent]

    @property
    def total(self) -> float:
        return sum(day.used for day in self.days)


@routes.page("/spend", nav="Spend", all_routes=True)
async def spend_page(req: ReviewerRequest) -> web.Response:
    req.access.require_all_routes()
    view = req.query(SpendQuery)
    req.access.tenant_scope(view.tenant)
    tenants = await actions.visible_tenants(req)
    chosen = [tenant for tenant in tenants if view.tenant in (None, tenant)]
    ranked = await _ranked(req, chosen, view.unit or "usd")
    if view.unit is None and not _are_in_dollars(req, ranked, view.tenant):
        ranked = await _ranked(req, chosen, "tokens")
    shown, more = view.paginate(ranked, PAGE_SIZE)
    return req.page(
        "spend.html",
        view=view,
        tenants=tenants,
        cards=[await _card(req, one) for one in shown],
        more=more,
    )


@routes.page("/tenants/{tenant}/top-up", method="POST")
async def top_up(req: ReviewerRequest) -> web.Response:
    form = await read_form(req.http)
    period, _, unit = form.get("window", "").partition(" ")
    fields = {"user": form.get("user"), "note": form.get("note"), "period": period}
    body = validate(WindowTopUp, fields | {"budget": {unit: form.get("amount")}})
    await actions.top_up(req, req["tenant"], body)
    return see_other(f"/spend?{urlencode({'tenant': req['tenant'], 'topped_up': 'yes'})}")


async def _ranked(req: ReviewerRequest, tenants: list[str], unit: Dimension) -> list[TenantSpend]:
    spends = [TenantSpend(t, await queries.spent_by_day(req.guard, t, unit, DAYS)) for t in tenants]
    return sorted(spends, key=lambda one: -one.total)


def _are_in_dollars(req: ReviewerRequest, spends: list[TenantSpend], tenant: str | None) -> bool:
    """One tenant is shown in the unit of its daily budget, and all in dollars if any are spent."""
    if tenant:
        return (
            getattr(req.guard.policy.rules_for(tenant).budgets.tenant.day, "usd", None) is not None
        )
    return any(one.total for one in spends)


async def _card(req: ReviewerRequest, spend: TenantSpend) -> dict[str, Any]:
    guard, tenant = req.guard, spend.tenant
    limits = guard.policy.rules_for(tenant).budgets
    pauses = await guard.records.get(keys.scope_pauses(tenant)[0], ScopePauses)
    of_month = await queries.spent_by_day(guard, tenant, UNPRICED, max(DAYS, 31))
    unpriced, unpriced_days = of_month[-DAYS:], [day.label for day in of_month if day.used]
    last_seen = await guard.records.get(keys.unpriced_models(tenant), dict[str, str]) or {}
    limited = limited_windows(guard.policy, tenant, "any user", guard.clock())
    windows = await queries.spent_against_limits(guard, tenant)
    return {
        "tenant": tenant,
        "unpriced": {day.label: day.used for day in unpriced if day.used},
        "unpriced_models": [name for name, day in last_seen.items() if day >= unpriced[0].label],
        "timezone": limits.timezone or "UTC",
        "days": spend.days,
        "windows": windows,
        "unpriced_windows": [
            one for one in windows if any(overlaps_day(one.window, day) for day in unpriced_days)
        ],
        "tenant_windows": [one for one in limited if one.name.startswith("tenant/")],
        "user_windows": [one for one in limited if one.name.startswith("user:")],
        "warn_at": limits.warn_at,
        "paused_by": pauses.open[0].id if pauses and pauses.open else None,
    }
