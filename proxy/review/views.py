"""Runs and evidence as the API gives them."""

from typing import Literal

from msgspec.structs import asdict
from pydantic import BaseModel, Field

from proxy.core.budgets import NANOS, gauges, run_usage
from proxy.core.recoveries import Ending, RecoveryEntry, recovery_view
from proxy.core.routes import Route
from proxy.core.signal import iso
from proxy.guard import Guard, queries
from proxy.guard.queries import RunWithPauses

MAX_RECOVERIES = 1000


class RunUsage(BaseModel):
    tokens: int
    tool_calls: int
    usd: float
    seconds: float


class ModelUsage(BaseModel):
    model: str
    tokens: int
    usd: float
    unpriced_tokens: int


class Reserved(BaseModel):
    """What calls in flight may still spend."""

    tokens: int


class RecoveryRecord(BaseModel):
    operation_id: str
    target: str
    last_confirmed_state: str | None
    completed_items: list[str]
    response_class: str
    route: Route
    end_condition: Ending


class RunSummary(BaseModel):
    run_id: str
    tenant_id: str
    user_id: str | None
    workflow_name: str | None
    status: Literal["active", "paused", "closed"]
    closed_reason: str | None
    goal: str | None
    last_safe_state: str | None
    paused_by: list[str] = Field(description="The ids of the signals that pause it.")
    usage: RunUsage
    unpriced_tokens: int = Field(description="Those that `usage.usd` leaves out.")
    by_model: list[ModelUsage] = Field(description="The first 16 models, and then `(other)`.")
    reserved: Reserved
    reserved_usd: float
    limits: dict[str, float | None] = Field(description="Its budget, with what reviewers added.")
    created_at: str
    updated_at: str


class RunView(RunSummary):
    recoveries: list[RecoveryRecord] = Field(description="The last 1,000, oldest first.")


class RunPage(BaseModel):
    items: list[RunSummary]
    next: str | None = Field(description="The next page's `cursor`.")


class EvidenceView(BaseModel):
    id: str
    tenant_id: str
    run_id: str
    at: str
    upstream: str | None
    code: str | None = Field(description="The upstream's own error code.")
    why: str = Field(description="Why the reply got its route.")
    reply: str = Field(description="A redacted excerpt.")
    recovery: RecoveryRecord


async def run_view(guard: Guard, standing: RunWithPauses) -> RunView:
    run, now = standing.run, guard.clock()
    entries = await queries.latest_of_run(
        guard, "recoveries", RecoveryEntry, run.tenant, run.id, MAX_RECOVERIES
    )
    recoveries = [recovery_view(entry.recovery, now - entry.at) for entry in entries]
    return RunView.model_validate(dict(run_summary(guard, standing), recoveries=recoveries))


def run_summary(guard: Guard, standing: RunWithPauses) -> RunSummary:
    run, now = standing.run, guard.clock()
    if standing.pauses:  # a tenant's pause stops the clock of a run that has not called since
        run.stop_clock(min(now, *(entry.since for entry in standing.pauses)))
    budgets = guard.policy.rules_for(run.tenant, run.workflow).budgets
    return RunSummary.model_validate(
        {
            "run_id": run.id,
            "tenant_id": run.tenant,
            "user_id": run.user,
            "workflow_name": run.workflow,
            "status": standing.status,
            "closed_reason": run.closed,
            "goal": run.goal,
            "last_safe_state": run.last_safe_state,
            "paused_by": [entry.id for entry in standing.pauses],
            "usage": run_usage(run, now),
            "unpriced_tokens": run.unpriced_tokens,
            "by_model": [
                asdict(spend) | {"model": model, "usd": spend.nanos / NANOS}
                for model, spend in run.by_model.items()
            ],
            "reserved": {"tokens": run.held_tokens},
            "reserved_usd": run.held_nanos / NANOS,
            "limits": {name: gauge.limit for name, gauge in gauges(run, budgets, now).items()},
            "created_at": iso(run.created_at),
            "updated_at": iso(run.updated_at),
        }
    )


def evidence_view(entry: RecoveryEntry, now: float) -> EvidenceView:
    same = {name: getattr(entry, name) for name in EvidenceView.model_fields}
    recovery = recovery_view(entry.recovery, now - entry.at)
    return EvidenceView.model_validate(same | {"at": iso(entry.at), "recovery": recovery})
