"""Runs, their timelines, and pausing by hand."""

from typing import NamedTuple

from aiohttp import web

from proxy.core.recoveries import RecoveryEntry
from proxy.core.runs import Run
from proxy.guard.events import Event
from proxy.guard.reports import reading
from proxy.review import actions
from proxy.review.door import see_other
from proxy.review.inbox.forms import View
from proxy.review.inputs import Pause
from proxy.review.routes import Ask, Routes, parsed
from proxy.review.views import run_view
from proxy.review.wording import DONE, sentence, words

ROWS = 50
MOST_MOMENTS = 200  # of each kind

routes = Routes()


class Moment(NamedTuple):
    at: float
    tone: str
    title: str
    text: str | None = None
    link: str | None = None  # the id of a signal, or of an evidence entry
    is_evidence: bool = False


@routes.page("/runs", nav="Runs")
async def runs_page(ask: Ask) -> web.Response:
    ask.access.need_all_routes()
    view = ask.query(View)
    tenants = ask.access.within(view.tenant)

    def wanted(run: Run) -> bool:
        return (tenants is None or run.tenant in tenants) and (view.run_id or "") in run.id

    lists = reading.lists_of("runs", tenants)
    page = await reading.page_of(ask.guard, lists, Run, wanted, limit=ROWS, cursor=view.cursor)
    return ask.page(
        "runs.html",
        view=view,
        tenants=await actions.tenants_of(ask),
        standings=await reading.standings(ask.guard, page.items),
        cursor=page.next,
    )


@routes.page("/tenants/{tenant}/runs/{run}")
async def run_page(ask: Ask) -> web.Response:
    standing = await actions.find_run(ask, ask["tenant"], ask["run"])
    return ask.page(
        "run.html",
        run=await run_view(ask.guard, standing),
        pauses=standing.pauses if ask.access.routes is None else [],
        timeline=await _timeline(ask, standing.run),
    )


@routes.page("/tenants/{tenant}/pause", method="POST")
@routes.page("/tenants/{tenant}/runs/{run}/pause", method="POST")
async def pause(ask: Ask) -> web.Response:
    body = parsed(Pause, {"reason": (await ask.form()).get("reason")})
    run_id = ask.request.match_info.get("run")
    signal = await actions.pause(ask, ask["tenant"], run_id, body.reason)
    return see_other(f"/signals/{signal.id}")


async def _timeline(ask: Ask, run: Run) -> list[Moment]:
    where = (run.tenant, run.id, MOST_MOMENTS)
    moments = [Moment(run.created_at, "plain", "The run began", run.goal)]
    for step in run.watch.steps:
        # A step comes after the run's start, and before a signal of the same moment.
        at = max(run.created_at, step.at - 0.001)
        outcome, tone = ("failed", "bad") if step.failed else ("worked", "good")
        moments.append(Moment(at, tone, f"{step.tool} {outcome}", step.summary))
    for entry in await reading.latest_of_run(ask.guard, "recoveries", RecoveryEntry, *where):
        recovery = entry.recovery
        title = f"{recovery.target}: {recovery.response_class}, route {recovery.route}"
        moments.append(Moment(entry.at, "warn", title, sentence(entry.why), entry.id, True))
    if ask.access.routes is None:  # the log tells of the other routes' signals too
        events = await reading.latest_of_run(ask.guard, "events", Event, *where)
        moments += map(_moment_of, events)
    return sorted(moments, key=lambda moment: moment.at)


def _moment_of(event: Event) -> Moment:
    data = event.data
    if event.kind == "signal":
        title = f"Signal: {data['trigger']}{' (shadow)' if data.get('shadow') else ''}"
        return Moment(event.at, "signal", title, sentence(data["reason"]), event.signal_id)
    if event.kind == "decision":
        title = f"{DONE.get(data['decision']) or words(data['decision'])} by {data['by']}"
        return Moment(event.at, "decided", title, data.get("note"), event.signal_id)
    title = "The run ended" if event.kind == "outcome" else words(event.kind)
    return Moment(event.at, "plain", title, data.get("reason"), event.signal_id)
