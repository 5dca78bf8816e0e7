"""Writes that a signal stops but doesn't ask about: other runs', and those behind a gate."""

from typing import Any

from msgspec import Struct

from proxy.core import keys
from proxy.core.signal import Signal, iso
from proxy.core.steps import CallStep
from proxy.guard import queries
from proxy.review.routes import ReviewerRequest

MAX_WAITING = 100


class WaitingWrite(Struct):
    run_id: str | None
    tool: str
    arguments: Any  # redacted, and cut short
    at: str | None  # its latest try


class WaitingWrites(Struct):
    """`items` are the latest, newest first."""

    items: list[WaitingWrite]
    has_more: bool


async def waiting_writes(req: ReviewerRequest, signal: Signal) -> WaitingWrites:
    if signal.status == "resolved":
        return WaitingWrites([], has_more=False)
    lists = [keys.listed("waiting", signal.tenant_id, signal.id)]
    page = await queries.page_of(req.guard, lists, CallStep, limit=MAX_WAITING)
    items = [
        WaitingWrite(step.run_id, call.tool, call.arguments, iso(step.at))
        for step in page.items
        for call in step.calls
    ]
    return WaitingWrites(items, has_more=page.next is not None)
