"""Runs, their timelines, and pausing by hand."""

from urllib.parse import urlencode

from aiohttp import web

from proxy.core.validation import validate
from proxy.review import actions
from proxy.review.auth import see_other
from proxy.review.inputs import Name, Pause, RunQuery
from proxy.review.routes import ReviewerRequest, Routes, read_form
from proxy.review.timeline import TimelineQuery, timeline_of
from proxy.review.views import run_view

PAGE_SIZE = 50

routes = Routes()


class RunsPageQuery(RunQuery):
    tenant: Name | None = None
    run_id: Name | None = None  # the first release's name for `q`


@routes.page("/runs", nav="Runs", all_routes=True)
async def runs_page(req: ReviewerRequest) -> web.Response:
    view = req.query(RunsPageQuery)
    view.q, view.limit = view.q or view.run_id, PAGE_SIZE
    page = await actions.list_runs(req, view.tenant, view)
    filters = view.model_dump(include={"q", "user", "status", "tenant"}, exclude_none=True)
    return req.page(
        "runs.html",
        view=view,
        tenants=await actions.visible_tenants(req),
        standings=page.items,
        older=page.next and f"/runs?{urlencode(filters | {'cursor': page.next})}",
    )


@routes.page("/tenants/{tenant}/runs/{run}")
async def run_page(req: ReviewerRequest) -> web.Response:
    standing = await actions.find_run(req, req["tenant"], req["run"])
    return req.page(
        "run.html",
        run=await run_view(req.guard, standing),
        pauses=standing.pauses if req.access.routes is None else [],
        timeline=await timeline_of(req, standing.run, req.query(TimelineQuery).cursor),
    )


@routes.page("/tenants/{tenant}/pause", method="POST")
@routes.page("/tenants/{tenant}/runs/{run}/pause", method="POST")
async def pause(req: ReviewerRequest) -> web.Response:
    body = validate(Pause, {"reason": (await read_form(req.http)).get("reason")})
    run_id = req.http.match_info.get("run")
    signal = await actions.pause(req, req["tenant"], run_id, body.reason)
    return see_other(f"/signals/{signal.id}")
