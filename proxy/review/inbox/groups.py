"""Signals with one cause on one page, and one decision for them all."""

import asyncio
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from aiohttp import web
from msgspec.structs import replace

from proxy.core.decisions import DecisionRequest
from proxy.core.errors import BadInput
from proxy.core.problems import Refusal
from proxy.core.run import SHARED
from proxy.core.signal import BlockedCall, Signal
from proxy.core.signals.call_preview import looks_cut
from proxy.core.signals.grouping import Group, group_by_cause
from proxy.core.signals.remains import suggested_top_up
from proxy.guard import queries
from proxy.review import actions
from proxy.review.access import AUTOMATION_LIMITS
from proxy.review.auth import see_other
from proxy.review.inbox.forms import ListQuery, parse_decision_form, unused_fields
from proxy.review.inbox.queue import PAGE_SIZE, unresolved
from proxy.review.routes import ReviewerRequest, Routes, read_form

_MAX_CONCURRENT_DECISIONS = 32  # concurrent commits share one disk sync
_MAX_SHOWN_CALLS = 10_000  # their ids go into the form
_MAX_SHOWN_CHARS = 300_000

routes = Routes()


@dataclass
class Releases:
    """What resuming a group lets go on. A run whose calls don't all fit the page is left out."""

    # Calls with the same arguments are shown once: by tool, then by their text.
    by_tool: defaultdict[str, defaultdict[str, list[Signal]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    call_ids: list[str] = field(default_factory=list)
    left_out: int = 0
    unknown_writes: Counter[str] = field(default_factory=Counter)  # by tool
    was_applied: bool = False
    top_up: dict[str, float] = field(default_factory=dict)  # enough for each of them
    room: int = _MAX_SHOWN_CHARS

    def add(self, signal: Signal) -> None:
        calls = signal.pending_calls if signal.stops else []
        texts = [(call.tool, _text(call)) for call in calls]
        size = sum(
            len(text) + 200 for tool, text in texts if text not in self.by_tool.get(tool, ())
        )
        is_cut = any(call.is_cut or looks_cut(call) for call in calls) or signal.has_unlisted_calls
        if is_cut or size > self.room or len(self.call_ids) + len(calls) > _MAX_SHOWN_CALLS:
            self.left_out += 1
            return
        self.room -= size
        self.call_ids += [call.id for call in calls]
        for tool, text in texts:
            self.by_tool[tool][text].append(signal)
        self.unknown_writes.update(call.tool for call in calls if call.identity.outcome_unknown)
        self.was_applied |= bool(signal.unknown_writes) and signal.was_applied
        for dimension, amount in suggested_top_up(signal).items():
            self.top_up[dimension] = max(amount, self.top_up.get(dimension, 0))


@routes.page("/groups/{id}")
async def group_page(req: ReviewerRequest) -> web.Response:
    return await _page(req, {})


async def _refill(req: ReviewerRequest, problem: str) -> web.Response:
    return await _page(req, await read_form(req.http), problem=problem, status=403)


@routes.page("/groups/{id}/{decision}", method="POST", refill=_refill)
async def decide_group(req: ReviewerRequest) -> web.Response:
    """Decide on the group's signals that existed when the page was loaded."""
    view, form = req.query(ListQuery), await read_form(req.http)
    try:
        order, until = _parse(req, form)
    except BadInput as error:
        return await _page(req, form, problem=str(error), status=400)
    seen = [one for one in (await _group(req, view)).members if one.created_at <= until]
    waiting, decided, stopped = iter(seen), 0, 0

    async def work() -> None:
        nonlocal decided, stopped
        for member in waiting:
            own = replace(order, tell=None) if member.run_id in (None, SHARED) else order
            try:
                signal = await actions.decide(req, member.id, own)
            except Refusal:  # it was decided or has changed, or its run can't be closed
                continue
            decided += 1
            stopped += bool(signal.decisions[-1].remains)

    await asyncio.gather(*(work() for _ in range(_MAX_CONCURRENT_DECISIONS)))
    if order.decision == "ack" and (unused := unused_fields(form, order)):
        return await _page(req, unused, acknowledged=decided)
    counts = {"count": decided, "skipped": len(seen) - decided or None, "stopped": stopped or None}
    return see_other(view.link("/", done=order.decision, **counts))


def _parse(req: ReviewerRequest, form: dict[str, str]) -> tuple[DecisionRequest, float]:
    order = parse_decision_form(req, form)
    if order.decision in ("approve", "reject"):
        raise BadInput("Calls are approved and rejected one at a time.")
    if not req.access.may_make(order):
        raise Refusal("forbidden", AUTOMATION_LIMITS)
    order.shown_calls = frozenset(form.get("shown", "").split())
    try:
        return order, float(form.get("until", ""))
    except ValueError:
        raise BadInput("The form lacks `until`, the time when its page was loaded.") from None


async def _page(
    req: ReviewerRequest,
    submitted: dict[str, str],
    *,
    problem: str | None = None,
    acknowledged: int | None = None,
    status: int = 200,
) -> web.Response:
    view, loaded_at, releases = req.query(ListQuery), req.guard.clock(), Releases()
    group = await _group(req, view)
    async for signal in queries.get_signals(req.guard, [one.id for one in group.members]):
        releases.add(signal)
    members, more = view.paginate(group.members, PAGE_SIZE)
    return req.page(
        "group.html",
        status=status,
        view=view,
        group=group,
        loaded_at=loaded_at,
        signal=await actions.find_signal(req, group.lead.id),
        releases=releases,
        members=members,
        more=more,
        submitted=submitted,
        problem=problem,
        acknowledged=acknowledged,
    )


async def _group(req: ReviewerRequest, view: ListQuery) -> Group:
    groups = group_by_cause(one for one in await unresolved(req) if view.matches(one))
    if group := next((group for group in groups if group.id == req["id"]), None):
        return group
    raise Refusal("not-found", "No signal of this group is unresolved.")


def _text(call: BlockedCall) -> str:
    return json.dumps(call.arguments, ensure_ascii=False)
