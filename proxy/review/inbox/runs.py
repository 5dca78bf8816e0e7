"""Runs, their timelines, and pausing by hand."""

from typing import NamedTuple

from aiohttp import web

from proxy.core.audit import AuditEntry
from proxy.core.recoveries import RecoveryEntry
from proxy.core.run import Run
from proxy.core.validation import validate
from proxy.guard import queries
from proxy.review import actions
from proxy.review.auth import see_other
from proxy.review.inbox.forms import ListQuery
from proxy.review.inputs import Pause
from proxy.review.routes import ReviewerRequest, Routes, read_form
from proxy.review.views import run_view
from proxy.review.wording import DONE, sentence, words

PAGE_SIZE = 50
MAX_TIMELINE_ENTRIES = 200  # of each kind

routes = Routes()


class TimelineEntry(NamedTuple):
    at: float
    tone: str
    title: str
    text: str | None = None
    link: str | None = None  # the id of a signal, or of an evidence entry
    is_evidence: bool = False


@routes.page("/runs", nav="Runs")
async def runs_page(req: ReviewerRequest) -> web.Response:
    req.access.require_all_routes()
    view = req.query(ListQuery)
    tenants = req.access.tenant_scope(view.tenant)

    def wanted(run: Run) -> bool:
        return (tenants is None or run.tenant in tenants) and (view.run_id or "") in run.id

    lists = queries.lists_of("runs", tenants)
    page = await queries.page_of(req.guard, lists, Run, wanted, limit=PAGE_SIZE, cursor=view.cursor)
    return req.page(
        "runs.html",
        view=view,
        tenants=await actions.visible_tenants(req),
        standings=await queries.statuses(req.guard, page.items),
        cursor=page.next,
    )


@routes.page("/tenants/{tenant}/runs/{run}")
async def run_page(req: ReviewerRequest) -> web.Response:
    standing = await actions.find_run(req, req["tenant"], req["run"])
    return req.page(
        "run.html",
        run=await run_view(req.guard, standing),
        pauses=standing.pauses if req.access.routes is None else [],
        timeline=await _timeline(req, standing.run),
    )


@routes.page("/tenants/{tenant}/pause", method="POST")
@routes.page("/tenants/{tenant}/runs/{run}/pause", method="POST")
async def pause(req: ReviewerRequest) -> web.Response:
    body = validate(Pause, {"reason": (await read_form(req.http)).get("reason")})
    run_id = req.http.match_info.get("run")
    signal = await actions.pause(req, req["tenant"], run_id, body.reason)
    return see_other(f"/signals/{signal.id}")


async def _timeline(req: ReviewerRequest, run: Run) -> list[TimelineEntry]:
    where = (run.tenant, run.id, MAX_TIMELINE_ENTRIES)
    timeline = [TimelineEntry(run.created_at, "plain", "The run began", run.goal)]
    for step in run.triggers.steps:
        # A step comes after the run's start, and before a signal of the same moment.
        at = max(run.created_at, step.at - 0.001)
        outcome, tone = ("failed", "bad") if step.failed else ("worked", "good")
        timeline.append(TimelineEntry(at, tone, f"{step.tool} {outcome}", step.summary))
    for entry in await queries.latest_of_run(req.guard, "recoveries", RecoveryEntry, *where):
        recovery = entry.recovery
        title = f"{recovery.target}: {recovery.response_class}, route {recovery.route}"
        timeline.append(TimelineEntry(entry.at, "warn", title, sentence(entry.why), entry.id, True))
    if req.access.routes is None:  # the log also covers other routes' signals
        events = await queries.latest_of_run(req.guard, "events", AuditEntry, *where)
        timeline += map(_timeline_entry, events)
    return sorted(timeline, key=lambda moment: moment.at)


def _timeline_entry(event: AuditEntry) -> TimelineEntry:
    data = event.data
    if event.kind == "signal":
        title = f"Signal: {data['trigger']}{' (shadow)' if data.get('shadow') else ''}"
        return TimelineEntry(event.at, "signal", title, sentence(data["reason"]), event.signal_id)
    if event.kind == "decision":
        title = f"{DONE.get(data['decision']) or words(data['decision'])} by {data['by']}"
        return TimelineEntry(event.at, "decided", title, data.get("note"), event.signal_id)
    title = "The run ended" if event.kind == "outcome" else words(event.kind)
    return TimelineEntry(event.at, "plain", title, data.get("reason"), event.signal_id)
