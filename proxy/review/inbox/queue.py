"""The pages that list unresolved signals."""

from typing import get_args

from aiohttp import web

from proxy.config.checks import BUILT_IN_ROUTES
from proxy.core.findings import SignalType
from proxy.core.hosts import SESSION_COOKIE
from proxy.core.signal import Signal
from proxy.core.signals.grouping import SignalSummary, inbox_rows
from proxy.guard import queries
from proxy.review import actions
from proxy.review.auth import see_other
from proxy.review.inbox.forms import ListQuery
from proxy.review.inputs import SignalQuery
from proxy.review.routes import ReviewerRequest, Routes

PAGE_SIZE = 50
MAX_LISTED = 50_000

routes = Routes()


@routes.page("/", nav="Inbox")
async def inbox(req: ReviewerRequest) -> web.Response:
    view = req.query(ListQuery)
    req.access.tenant_scope(view.tenant)
    policy, visible = req.guard.policy, await unresolved(req)
    # Other tenants' names must not show, and a route may be named after one.
    on_routes = {*BUILT_IN_ROUTES, *(one.recommended_route for one in visible)}
    on_routes |= policy.notify.keys() if req.access.unlimited else set()
    if req.access.routes is None or req.access.tenants is not None:
        tenants = await actions.visible_tenants(req)
    else:
        tenants = sorted({one.tenant_id for one in visible})
    choices = {
        "tenant": tenants,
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
        decided=await _decided(req, view),
        more=more,
    )


@routes.page("/sign-out", method="POST")
async def sign_out(req: ReviewerRequest) -> web.Response:
    response = see_other("/")
    response.del_cookie(SESSION_COOKIE)
    return response


async def _decided(req: ReviewerRequest, view: ListQuery) -> Signal | None:
    """The signal whose resume has just left something in its run's way."""
    signal = await queries.get_signal(req.guard, view.signal) if view.signal else None
    return signal if signal and signal.decisions and req.access.can_see(signal) else None


async def unresolved(req: ReviewerRequest) -> list[SignalSummary]:
    found = []
    lists = queries.lists_of("unresolved", req.access.tenants)
    async for _, signal in queries.scan(req.guard, lists, SignalSummary, newest_first=True):
        if req.access.can_see(signal):
            found.append(signal)
            if len(found) == MAX_LISTED:
                break
    return found
