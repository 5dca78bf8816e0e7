"""Exports of the audit log, usage, approvals and eval cases, and deletion of a tenant's data."""

import csv
import io
import json
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from pydantic import Field

from proxy.config.names import checked_tenant_name
from proxy.core import keys
from proxy.core.audit import AuditEntry
from proxy.core.budgets import DIMENSIONS, NANOS, UNPRICED, last_days, window_name
from proxy.core.errors import BadInput
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.signal import Signal, iso, signal_view
from proxy.guard import queries
from proxy.guard.queries import Erased
from proxy.review import actions
from proxy.review.inputs import Name
from proxy.review.routes import Input, ReviewerRequest, Routes

Exported = TypeVar("Exported", AuditEntry, Signal)

routes = Routes()

_JSON_LINES = "application/x-ndjson"
_CHUNK_BYTES = 64 * 1024
_MAX_DAYS = 3660
_COUNTED = (*DIMENSIONS, UNPRICED)
# What a reviewer knew before deciding, less what only the decision filled in.
_CASE_INPUT = (
    *("type", "trigger", "target", "severity", "tool", "reason", "goal", "blocked_step"),
    *("last_safe_state", "evidence", "last_calls", "blocked_calls", "questions", "budget"),
)


class ExportQuery(Input):
    tenant: Name | None = None
    run_id: Name | None = None
    days: float | None = Field(None, gt=0, le=36_500, description="Default: all that is kept.")


class UsageQuery(Input):
    tenant: Name | None = None
    days: int | None = Field(
        None, ge=1, le=_MAX_DAYS, description="Days, today included. Default: all kept."
    )


class DeleteTenantQuery(Input):
    force: bool = Field(False, description="Even if unresolved signals still stop its runs.")


@routes.api("GET", "/api/v1/audit", query=ExportQuery, media_type=_JSON_LINES)
async def export_audit(req: ReviewerRequest) -> web.StreamResponse:
    """Export every signal, decision and outcome as JSON Lines, oldest first."""
    lines = (_audit_line(event) async for event in _scan(req, "events", AuditEntry))
    return await _stream(req, lines, _JSON_LINES, "audit.jsonl")


@routes.api("GET", "/api/v1/eval-cases", query=ExportQuery, media_type=_JSON_LINES)
async def export_eval_cases(req: ReviewerRequest) -> web.StreamResponse:
    """Export resolved signals as eval cases in JSON Lines: the packet, and what was decided."""
    resolved = (one async for one in _scan(req, "signals", Signal) if one.status == "resolved")
    lines = (json.dumps(_eval_case(signal)) + "\n" async for signal in resolved)
    return await _stream(req, lines, _JSON_LINES, "eval-cases.jsonl")


@routes.api("GET", "/api/v1/usage", query=UsageQuery, media_type="text/csv")
async def export_usage(req: ReviewerRequest) -> web.StreamResponse:
    """Export each tenant's tokens, dollars and tool calls by day, as CSV."""
    req.access.require_all_routes()
    guard, query = req.guard, req.query(UsageQuery)
    tenants = req.access.tenant_scope(query.tenant)
    count = query.days or min(int(guard.policy.retention.days) + 2, _MAX_DAYS)

    async def lines() -> AsyncIterator[str]:
        yield csv_row("tenant", "day", *_COUNTED)
        for tenant in await queries.known_tenants(guard):
            if tenants is None or tenant in tenants:
                zone = guard.policy.rules_for(tenant).budgets.timezone
                days = last_days(guard.clock(), zone, count)
                counts = iter(await guard.store.counts(_usage_keys(tenant, days)))
                for day in days:
                    tokens, nanos, calls, unpriced = (next(counts).used for _ in _COUNTED)
                    if tokens or nanos or calls:
                        yield csv_row(tenant, day, tokens, nanos / NANOS, calls, unpriced)

    return await _stream(req, lines(), "text/csv", "usage.csv")


@routes.api("GET", "/api/v1/signals/{id}/trailers", media_type="text/plain")
async def export_trailers(req: ReviewerRequest) -> web.Response:
    """Export a signal's approvals as git trailers: who, when, and the note."""
    signal = await actions.find_signal(req, req["id"])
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
            ("Told-model", approval.tell),
            ("Original-arguments", _as_json(approval.original_arguments)),
            ("Approved-arguments", _as_json(approval.approved_arguments)),
        ]
    # `excerpt` gives one line, so that a note can't add a trailer of its own.
    text = "".join(f"{name}: {excerpt(value, 2000)}\n" for name, value in trailers if value)
    return web.Response(text=text)


@routes.api("DELETE", "/api/v1/tenants/{tenant}", query=DeleteTenantQuery, reply=Erased)
async def delete_tenant(req: ReviewerRequest) -> Erased:
    """Delete all that is stored about a tenant. A token limited to tenants leaves its spend."""
    req.access.require_tenant(req["tenant"])
    req.access.require_all_routes()
    try:
        tenant = checked_tenant_name(req["tenant"])
    except ValueError as error:
        raise BadInput(f"That is no tenant: {error}.") from None
    access, force = req.access, req.query(DeleteTenantQuery).force
    return await req.guard.erase(tenant, access.name, force=force, keep_spend=not access.unlimited)


async def _scan(
    req: ReviewerRequest, list_name: str, kind: type[Exported]
) -> AsyncIterator[Exported]:
    """The records that the request's query selects, oldest first."""
    req.access.require_all_routes()
    query = req.query(ExportQuery)
    tenants = req.access.tenant_scope(query.tenant)
    since = (req.guard.clock() - query.days * 86400, "") if query.days else None
    lists = queries.lists_of(list_name, tenants, query.run_id)
    async for _, record in queries.scan(req.guard, lists, kind, after=since):
        in_scope = tenants is None or record.tenant_id in tenants
        if in_scope and query.run_id in (None, record.run_id):
            yield record


def _as_json(arguments: Any) -> str | None:
    return None if arguments is None else json.dumps(arguments, ensure_ascii=False)


def _audit_line(event: AuditEntry) -> str:
    entry = msgspec.structs.asdict(event) | {"at": iso(event.at)}
    del entry["data"]
    return json.dumps(entry | event.data) + "\n"


def _eval_case(signal: Signal) -> dict[str, Any]:
    view, last = signal_view(signal), signal.decisions[-1]
    ratings = [one.useful for one in signal.decisions if one.useful is not None]
    edits = {call["id"]: call.pop("approved_arguments") for call in view["blocked_calls"]}
    expected = {
        "decision": last.decision,
        "calls": {call["id"]: call.pop("status") for call in view["blocked_calls"]},
        "answers": {question["id"]: question.pop("answer") for question in view["questions"]},
        "useful": ratings[-1] if ratings else None,
        "reason": last.reason,
        "note": last.note,
        "tell": "\n".join(one.tell for one in signal.decisions if one.tell) or None,
        "arguments": {id_: edit for id_, edit in edits.items() if edit is not None},
    }
    about = ("tenant_id", "run_id", "workflow_name", "shadow", "created_at", "resolved_at")
    return {
        "id": signal.id,
        "input": {name: view[name] for name in _CASE_INPUT},
        "expected": expected,
        "metadata": {name: view[name] for name in about} | {"decided_by": last.by},
    }


def _usage_keys(tenant: str, days: list[str]) -> list[str]:
    names = (window_name("tenant", day, what) for day in days for what in _COUNTED)
    return [keys.window(tenant, name) for name in names]


def csv_row(*cells: str | float | None) -> str:
    """A spreadsheet takes a cell for a formula unless it starts with a letter or a digit."""
    row = io.StringIO()
    csv.writer(row, quoting=csv.QUOTE_NONNUMERIC).writerow(
        f"'{cell}" if isinstance(cell, str) and not cell[:1].isalnum() else cell for cell in cells
    )
    return row.getvalue()


async def _stream(
    req: ReviewerRequest, lines: AsyncIterator[str], media_type: str, name: str
) -> web.StreamResponse:
    """The reply begins with its first chunk, so that an early failure is still a clear error."""
    response = web.StreamResponse(headers={"Content-Disposition": f'attachment; filename="{name}"'})
    response.content_type, response.charset = media_type, "utf-8"
    waiting = bytearray()
    async for line in lines:
        waiting += line.encode()
        if len(waiting) >= _CHUNK_BYTES:
            await response.prepare(req.http)
            await response.write(bytes(waiting))
            waiting.clear()
    await response.prepare(req.http)
    await response.write_eof(bytes(waiting))
    return response
