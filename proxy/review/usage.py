"""A month's usage by tenant, user, workflow or model."""

from calendar import monthrange
from collections import defaultdict
from collections.abc import Collection
from decimal import Decimal
from typing import Any, Literal

from aiohttp import web
from msgspec.structs import asdict
from pydantic import BaseModel, Field

from proxy.core import keys
from proxy.core.budgets import NANOS, UNPRICED, day_of, window_name
from proxy.core.model_spend import ModelSpend
from proxy.core.usage_records import UsageRecord, month_score
from proxy.guard import Guard, queries
from proxy.review.exports import csv_row
from proxy.review.inputs import Name
from proxy.review.routes import Input, ReviewerRequest, Routes

NOT_ITEMISED = "(not itemised)"  # what an earlier release counted, by tenant and day alone

Grouping = Literal["tenant", "user", "workflow", "model"]
_Line = tuple[str, str | None, str | None, str]  # by tenant, user, workflow and model
_NAMES = ("tenant", "user", "workflow", "model")

routes = Routes()


class MonthQuery(Input):
    month: str | None = Field(
        None,
        pattern=r"^2[0-9]{3}-(0[1-9]|1[0-2])$",
        description="Such as 2026-12, in each tenant's time zone. Default: this month.",
    )
    by: Grouping = "tenant"
    tenant: Name | None = None
    format: Literal["json", "csv"] = "json"


class UsageTotal(BaseModel):
    tokens: int
    usd: float
    nanos: int = Field(description="Billionths of a dollar. These add up exactly.")
    unpriced_tokens: int = Field(description="Those of `tokens` that the dollars leave out.")


class UsageRow(UsageTotal):
    tenant: str | None = Field(description="Null in a report by model.")
    name: str | None = Field(description="Its tenant, user, workflow or model, if it named one.")


class MonthlyUsage(BaseModel):
    month: str
    by: Grouping
    rows: list[UsageRow] = Field(description="The dearest first.")
    total: UsageTotal
    unpriced_models: list[str]


@routes.api("GET", "/api/v1/usage/monthly", query=MonthQuery, reply=MonthlyUsage)
async def get_monthly_usage(req: ReviewerRequest) -> MonthlyUsage | web.Response:
    """Read a month's tokens and dollars by tenant, user, workflow or model, as JSON or CSV."""
    req.access.require_all_routes()
    guard, query = req.guard, req.query(MonthQuery)
    tenants = req.access.tenant_scope(query.tenant)
    own = guard.policy.rules_for(query.tenant) if query.tenant else guard.policy.defaults
    month = query.month or day_of(guard.clock(), own.budgets.timezone)[:7]
    report = _report(month, query.by, await _lines(guard, month, tenants))
    if query.format == "json":
        return report
    headers = {"Content-Disposition": f'attachment; filename="usage-{month}-by-{query.by}.csv"'}
    return web.Response(text=_csv(report), content_type="text/csv", headers=headers)


async def _lines(
    guard: Guard, month: str, tenants: Collection[str] | None
) -> dict[_Line, ModelSpend]:
    everyone = {*await queries.known_tenants(guard), *guard.policy.tenants}
    # The days come first, so that a call charged meanwhile isn't taken for one with no record.
    counted = {
        tenant: await _sum_of_days(guard, tenant, month)
        for tenant in (everyone if tenants is None else tenants)
    }
    lines: dict[_Line, ModelSpend] = defaultdict(ModelSpend)
    recorded: dict[str, ModelSpend] = defaultdict(ModelSpend)
    lists, start = queries.lists_of("usage", tenants), (month_score(month), "")
    async for _, record in queries.scan(guard, lists, UsageRecord, after=start):
        if record.month != month:
            break
        if tenants is None or record.tenant in tenants:
            for model, spend in record.by_model.items():
                lines[record.tenant, record.user, record.workflow, model] += spend
                recorded[record.tenant] += spend
    for tenant, days in counted.items():
        known = recorded[tenant]
        if rest := ModelSpend(max(0, days.tokens - known.tokens), max(0, days.nanos - known.nanos)):
            lines[tenant, NOT_ITEMISED, NOT_ITEMISED, NOT_ITEMISED] += rest
    return lines


async def _sum_of_days(guard: Guard, tenant: str, month: str) -> ModelSpend:
    _, length = monthrange(*map(int, month.split("-")))
    names = [
        keys.window(tenant, window_name("tenant", f"{month}-{day:02}", dimension))
        for dimension in ("tokens", "usd")
        for day in range(1, length + 1)
    ]
    used = [count.used for count in await guard.store.counts(names)]
    return ModelSpend(sum(used[:length]), sum(used[length:]))


def _report(month: str, by: Grouping, lines: dict[_Line, ModelSpend]) -> MonthlyUsage:
    groups: dict[tuple[str | None, str | None], ModelSpend] = defaultdict(ModelSpend)
    for line, spend in lines.items():
        groups[None if by == "model" else line[0], line[_NAMES.index(by)] or None] += spend
    rows = [UsageRow(tenant=t, name=name, **_figures(spend)) for (t, name), spend in groups.items()]
    rows.sort(key=lambda row: (-row.nanos, -row.tokens, row.tenant or "", row.name or ""))
    return MonthlyUsage(
        month=month,
        by=by,
        rows=rows,
        total=UsageTotal(**_figures(sum(groups.values(), ModelSpend()))),
        unpriced_models=sorted({line[3] for line, one in lines.items() if one.unpriced_tokens}),
    )


def _figures(spend: ModelSpend) -> dict[str, Any]:
    return asdict(spend) | {"usd": spend.nanos / NANOS}


def _csv(report: MonthlyUsage) -> str:
    has_tenant = report.by in ("user", "workflow")
    lines = [csv_row("month", *["tenant"] * has_tenant, report.by, "tokens", "usd", UNPRICED)]
    for row in report.rows:
        names = (*[row.tenant] * has_tenant, row.name)
        usd = f"{Decimal(row.nanos) / NANOS:.9f}"
        lines.append(csv_row(report.month, *names, row.tokens, usd, row.unpriced_tokens))
    return "".join(lines)
