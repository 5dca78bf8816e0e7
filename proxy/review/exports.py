"""Taking data out: the audit log, usage, approvals and eval cases. And deleting a tenant's."""

import csv
import io
import json
from collections.abc import AsyncIterator, Collection
from datetime import UTC, date, datetime, timedelta
from typing import Any

import msgspec
from aiohttp import web
from pydantic import Field

from proxy.config.names import checked_tenant_name
from proxy.core.budgets import DIMENSIONS, NANOS, window_name
from proxy.core.errors import BadInput
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.signals import Signal, iso, signal_view
from proxy.guard import keys
from proxy.guard.erasure import Erased, erase_tenant
from proxy.guard.events import Event
from proxy.guard.reports import reading
from proxy.review import actions
from proxy.review.inputs import Name
from proxy.review.routes import Ask, Input, Routes

routes = Routes()

_JSON_LINES = "application/x-ndjson"
_CHUNK = 64 * 1024
_MOST_DAYS = 3660
# What a reviewer knew before deciding, less what only the decision filled in.
_CASE_INPUT = (
    *("type", "trigger", "target", "severity", "tool", "reason", "goal", "blocked_step"),
    *("last_safe_state", "evidence", "last_calls", "blocked_calls", "questions", "budget"),
)


class Selection(Input):
    tenant: Name | None = None
    run_id: Name | None = None
    days: float | None = Field(None, gt=0, le=36_500, description="Default: all that is kept.")


class UsageQuery(Input):
    tenant: Name | None = None
    days: int | None = Field(
        None, ge=1, le=_MOST_DAYS, description="UTC days, today included. Default: all kept."
    )


class Erasure(Input):
    force: bool = Field(False, description="Even if unresolved signals still stop its runs.")


@routes.api("GET", "/api/v1/audit", query=Selection, media_type=_JSON_LINES)
async def export_audit(ask: Ask) -> web.StreamResponse:
    """Export every signal, decision and outcome as JSON Lines, oldest first."""
    chosen, tenants = _selection(ask)

    async def lines() -> AsyncIterator[str]:
        lists = reading.lists_of("events", tenants, chosen.run_id)
        async for _, event in reading.scan(ask.guard, lists, Event, after=_since(ask, chosen)):
            if _is_chosen(event, chosen, tenants):
                entry = msgspec.structs.asdict(event) | {"at": iso(event.at)}
                del entry["data"]
                yield json.dumps(entry | event.data) + "\n"

    return await _stream(ask, lines(), _JSON_LINES, "audit.jsonl")


@routes.api("GET", "/api/v1/eval-cases", query=Selection, media_type=_JSON_LINES)
async def export_eval_cases(ask: Ask) -> web.StreamResponse:
    """Export resolved signals as eval cases in JSON Lines: the packet, and what was decided."""
    chosen, tenants = _selection(ask)

    async def lines() -> AsyncIterator[str]:
        lists = reading.lists_of("signals", tenants, chosen.run_id)
        async for _, signal in reading.scan(ask.guard, lists, Signal, after=_since(ask, chosen)):
            if signal.status == "resolved" and _is_chosen(signal, chosen, tenants):
                yield json.dumps(_eval_case(signal)) + "\n"

    return await _stream(ask, lines(), _JSON_LINES, "eval-cases.jsonl")


@routes.api("GET", "/api/v1/usage", query=UsageQuery, media_type="text/csv")
async def export_usage(ask: Ask) -> web.StreamResponse:
    """Export each tenant's tokens, dollars and tool calls by day, as CSV."""
    ask.access.need_all_routes()
    guard, query = ask.guard, ask.query(UsageQuery)
    tenants = ask.access.within(query.tenant)
    today = datetime.fromtimestamp(guard.clock(), UTC).date()
    count = query.days or min(int(guard.policy.retention.days) + 2, _MOST_DAYS)
    days = [today - timedelta(back) for back in reversed(range(count))]

    async def lines() -> AsyncIterator[str]:
        yield _csv_row("tenant", "day", "tokens", "usd", "tool_calls")
        for tenant in await reading.known_tenants(guard):
            if tenants is None or tenant in tenants:
                counts = iter(await guard.store.counts(_usage_keys(tenant, days)))
                for day in days:
                    tokens, nanos, calls = (next(counts).used for _ in DIMENSIONS)
                    if tokens or nanos or calls:
                        yield _csv_row(tenant, str(day), tokens, nanos / NANOS, calls)

    return await _stream(ask, lines(), "text/csv", "usage.csv")


@routes.api("GET", "/api/v1/signals/{id}/trailers", media_type="text/plain")
async def export_trailers(ask: Ask) -> web.Response:
    """Export a signal's approvals as git trailers: who, when, and the note."""
    signal = await actions.find_signal(ask, ask["id"])
    tools = {call.id: call.tool for call in signal.blocked_calls}
    approvals = [one for one in signal.decisions if one.decision == "approve"]
    if not approvals:
        raise Refusal("conflict", "No call of this signal has been approved.", signal_id=signal.id)
    trailers: list[tuple[str, str | None]] = [("Mayday-Signal", signal.id)]
    for approval in approvals:
        trailers += [
            ("Approved-by", approval.by),
            ("Approved-at", iso(approval.at)),
            ("Approved-call", tools.get(approval.call or "")),
            ("Approval-note", approval.note),
        ]
    # `excerpt` gives one line, so that a note can't add a trailer of its own.
    text = "".join(f"{name}: {excerpt(value, 2000)}\n" for name, value in trailers if value)
    return web.Response(text=text)


@routes.api("DELETE", "/api/v1/tenants/{tenant}", query=Erasure, reply=Erased)
async def delete_tenant(ask: Ask) -> Erased:
    """Delete all that is stored about a tenant. A token limited to tenants leaves its spend."""
    ask.access.need_tenant(ask["tenant"])
    ask.access.need_all_routes()
    tenant = _checked(ask["tenant"])
    access, force = ask.access, ask.query(Erasure).force
    return await erase_tenant(
        ask.guard, tenant, access.name, force=force, keep_spend=not access.unlimited
    )


def _checked(tenant: str) -> str:
    try:
        return checked_tenant_name(tenant)
    except ValueError as error:
        raise BadInput(f"That is no tenant: {error}.") from None


def _selection(ask: Ask) -> tuple[Selection, Collection[str] | None]:
    ask.access.need_all_routes()
    chosen = ask.query(Selection)
    return chosen, ask.access.within(chosen.tenant)


def _since(ask: Ask, chosen: Selection) -> reading.Mark | None:
    return (ask.guard.clock() - chosen.days * 86400, "") if chosen.days else None


def _is_chosen(record: Event | Signal, chosen: Selection, tenants: Collection[str] | None) -> bool:
    of_tenant = tenants is None or record.tenant_id in tenants
    return of_tenant and chosen.run_id in (None, record.run_id)


def _eval_case(signal: Signal) -> dict[str, Any]:
    view, last = signal_view(signal), signal.decisions[-1]
    ratings = [one.useful for one in signal.decisions if one.useful is not None]
    expected = {
        "decision": last.decision,
        "calls": {call["id"]: call.pop("status") for call in view["blocked_calls"]},
        "answers": {question["id"]: question.pop("answer") for question in view["questions"]},
        "useful": ratings[-1] if ratings else None,
        "reason": last.reason,
        "note": last.note,
    }
    about = ("tenant_id", "run_id", "workflow_name", "shadow", "created_at", "resolved_at")
    return {
        "id": signal.id,
        "input": {name: view[name] for name in _CASE_INPUT},
        "expected": expected,
        "metadata": {name: view[name] for name in about} | {"decided_by": last.by},
    }


def _usage_keys(tenant: str, days: list[date]) -> list[str]:
    names = (window_name("tenant", str(day), what) for day in days for what in DIMENSIONS)
    return [keys.window(tenant, name) for name in names]


def _csv_row(*cells: str | float) -> str:
    """A spreadsheet takes a cell for a formula unless it starts with a letter or a digit."""
    row = io.StringIO()
    csv.writer(row, quoting=csv.QUOTE_NONNUMERIC).writerow(
        f"'{cell}" if isinstance(cell, str) and not cell[:1].isalnum() else cell for cell in cells
    )
    return row.getvalue()


async def _stream(
    ask: Ask, lines: AsyncIterator[str], media_type: str, name: str
) -> web.StreamResponse:
    """The reply begins with its first chunk, so that an early failure is still a clear error."""
    response = web.StreamResponse(headers={"Content-Disposition": f'attachment; filename="{name}"'})
    response.content_type, response.charset = media_type, "utf-8"
    waiting = bytearray()
    async for line in lines:
        waiting += line.encode()
        if len(waiting) >= _CHUNK:
            await response.prepare(ask.request)
            await response.write(bytes(waiting))
            waiting.clear()
    await response.prepare(ask.request)
    await response.write_eof(bytes(waiting))
    return response
