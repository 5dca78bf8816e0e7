"""The pages that list unresolved signals and their groups."""

import asyncio
from typing import get_args

from aiohttp import web
from msgspec.structs import replace

from proxy.config.checks import BUILT_IN_ROUTES
from proxy.core.errors import BadInput
from proxy.core.findings import SignalType
from proxy.core.hosts import SESSION_COOKIE
from proxy.core.problems import Refusal
from proxy.core.run import SHARED
from proxy.core.signals.grouping import Group, SignalSummary, group_by_cause, inbox_rows
from proxy.guard import queries
from proxy.review import actions
from proxy.review.access import AUTOMATION_LIMITS
from proxy.review.auth import see_other
from proxy.review.inbox.forms import ListQuery, parse_decision_form
from proxy.review.inputs import SignalQuery
from proxy.review.routes import ReviewerRequest, Routes, read_form

PAGE_SIZE = 50
MAX_LISTED = 50_000
_MAX_CONCURRENT_DECISIONS = 32  # concurrent commits share one disk sync

routes = Routes()


@routes.page("/", nav="Inbox")
async def inbox(req: ReviewerRequest) -> web.Response:
    view = req.query(ListQuery)
    req.access.tenant_scope(view.tenant)
    policy, visible = req.guard.policy, await _unresolved(req)
    on_routes = {*BUILT_IN_ROUTES, *policy.notify, *(one.recommended_route for one in visible)}
    choices = {
        "tenant": await actions.visible_tenants(req),
        "route": sorted(req.access.routes or on_routes),
        "type": get_args(SignalType),
    }
    if view.status == "resolved":
        query = SignalQuery.model_validate(
            view.filters | {"limit": PAGE_SIZE, "cursor": view.cursor}
        )
        page = await actions.list_signals(req, query)
        return req.page("resolved.html", view=view, choices=choices, page=page)
    signals = [one for one in visible if view.matches(one)]
    rows, more = view.paginate(inbox_rows(signals), PAGE_SIZE)
    return req.page(
        "inbox.html",
        view=view,
        choices=choices,
        signals=len(signals),
        stopped=len({(one.tenant_id, one.run_id) for one in signals if one.stops and one.run_id}),
        cut_at=MAX_LISTED if len(visible) == MAX_LISTED else None,
        rows=rows,
        more=more,
    )


@routes.page("/groups/{id}")
async def group_page(req: ReviewerRequest) -> web.Response:
    view, loaded_at = req.query(ListQuery), req.guard.clock()
    group = await _group(req, view)
    members, more = view.paginate(group.members, PAGE_SIZE)
    return req.page(
        "group.html",
        view=view,
        group=group,
        loaded_at=loaded_at,
        signal=await actions.find_signal(req, group.lead.id),
        members=members,
        more=more,
    )


@routes.page("/groups/{id}/{decision}", method="POST")
async def decide_group(req: ReviewerRequest) -> web.Response:
    """Decide on the group's signals that existed when the page was loaded."""
    view, form = req.query(ListQuery), await read_form(req.http)
    order = parse_decision_form(req, form)
    if order.decision in ("approve", "reject"):
        raise BadInput("Calls are approved and rejected one at a time.")
    if not req.access.may_make(order):
        raise Refusal("forbidden", AUTOMATION_LIMITS)
    try:
        until = float(form.get("until", ""))
    except ValueError:
        raise BadInput("The form lacks `until`, the time when its page was loaded.") from None
    seen = [one for one in (await _group(req, view)).members if one.created_at <= until]
    waiting, decided = iter(seen), 0

    async def work() -> None:
        nonlocal decided
        for member in waiting:
            try:
                has_model = member.run_id not in (None, SHARED)
                own = order if has_model else replace(order, tell=None)
                await actions.decide(req, member.id, own, until)
            except Refusal:  # it was decided or has changed, or its run can't be closed
                continue
            decided += 1

    await asyncio.gather(*(work() for _ in range(_MAX_CONCURRENT_DECISIONS)))
    skipped = len(seen) - decided or None
    return see_other(view.link("/", done=order.decision, count=decided, skipped=skipped))


@routes.page("/sign-out", method="POST")
async def sign_out(req: ReviewerRequest) -> web.Response:
    response = see_other("/")
    response.del_cookie(SESSION_COOKIE)
    return response


async def _unresolved(req: ReviewerRequest) -> list[SignalSummary]:
    found = []
    lists = queries.lists_of("unresolved", req.access.tenants)
    async for _, signal in queries.scan(req.guard, lists, SignalSummary, newest_first=True):
        if req.access.can_see(signal):
            found.append(signal)
            if len(found) == MAX_LISTED:
                break
    return found


async def _group(req: ReviewerRequest, view: ListQuery) -> Group:
    groups = group_by_cause(one for one in await _unresolved(req) if view.matches(one))
    if group := next((group for group in groups if group.id == req["id"]), None):
        return group
    raise Refusal("not-found", "No signal of this group is unresolved.")
