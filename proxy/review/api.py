"""The reviewers' API for signals and runs."""

from typing import Any

from proxy.core.signal import DecisionName, call_view, signal_view
from proxy.review import actions
from proxy.review.inputs import DECISION_BODIES, Pause, RunQuery, SignalQuery, WindowTopUp
from proxy.review.routes import ReviewerRequest, Routes
from proxy.review.timeline import Timeline, TimelineQuery, timeline_of
from proxy.review.views import EvidenceView, RunPage, RunView, evidence_view, run_summary, run_view
from proxy.review.waiting import WaitingWrites, waiting_writes

routes = Routes()

_DESCRIPTIONS: dict[DecisionName, str] = {
    "ack": "Say that someone is looking. The run stays paused.",
    "approve": "Let one blocked call pass once, or lift its gate for the run.",
    "reject": "Refuse one blocked call for the rest of the run.",
    "resume": "Resolve the signal, with more budget or answers if given. 409 on a gate's signal.",
    "close": "End the run. Nothing more of it is forwarded.",
}


@routes.api("GET", "/api/v1/signals", query=SignalQuery, reply="SignalPage")
async def list_signals(req: ReviewerRequest) -> dict[str, Any]:
    """List signals, newest first."""
    page = await actions.list_signals(req, req.query(SignalQuery))
    return {"items": [signal_view(signal) for signal in page.items], "next": page.next}


@routes.api("GET", "/api/v1/signals/{id}", reply="Signal")
async def get_signal(req: ReviewerRequest) -> dict[str, Any]:
    """Read one signal, with its blocked calls whole."""
    return signal_view(await actions.find_whole_signal(req, req["id"]))


@routes.api("GET", "/api/v1/signals/{id}/waiting", reply=WaitingWrites)
async def get_waiting_writes(req: ReviewerRequest) -> WaitingWrites:
    """Read the writes, besides its blocked calls, that go on once a signal is resolved."""
    return await waiting_writes(req, await actions.find_signal(req, req["id"]))


@routes.api("GET", "/api/v1/signals/{id}/calls/{call}", reply="BlockedCall")
async def get_call(req: ReviewerRequest) -> dict[str, Any]:
    """Read one blocked call whole, where its signal has too many long ones to give them all."""
    return call_view(await actions.find_call(req, req["id"], req["call"]))


def _add_decision(name: DecisionName) -> None:
    async def decide(req: ReviewerRequest) -> dict[str, Any]:
        order = (await req.body(DECISION_BODIES[name])).to_order(name, req.access.name)
        return signal_view(await actions.decide(req, req["id"], order))

    decide.__doc__ = _DESCRIPTIONS[name]
    path = f"/api/v1/signals/{{id}}/{name}"
    routes.api("POST", path, name=name, body=DECISION_BODIES[name], reply="Signal")(decide)


for _name in DECISION_BODIES:
    _add_decision(_name)


@routes.api("GET", "/api/v1/tenants/{tenant}/runs", query=RunQuery, reply=RunPage)
@routes.api("GET", "/api/v1/runs", name="list_all_runs", query=RunQuery, reply=RunPage)
async def list_runs(req: ReviewerRequest) -> RunPage:
    """Search runs, newest first."""
    page = await actions.list_runs(req, req.http.match_info.get("tenant"), req.query(RunQuery))
    return RunPage(items=[run_summary(req.guard, one) for one in page.items], next=page.next)


@routes.api(
    "GET", "/api/v1/tenants/{tenant}/runs/{run}/timeline", query=TimelineQuery, reply=Timeline
)
async def get_timeline(req: ReviewerRequest) -> Timeline:
    """Read the latest of a run's writes, refusals, failures, nudges, signals and decisions."""
    standing = await actions.find_run(req, req["tenant"], req["run"])
    return await timeline_of(req, standing.run, req.query(TimelineQuery).cursor)


@routes.api("GET", "/api/v1/tenants/{tenant}/runs/{run}", reply=RunView)
async def get_run(req: ReviewerRequest) -> RunView:
    """Read a run's status, usage and recovery records."""
    return await run_view(req.guard, await actions.find_run(req, req["tenant"], req["run"]))


@routes.api("POST", "/api/v1/tenants/{tenant}/runs/{run}/pause", body=Pause, reply="Signal")
async def pause_run(req: ReviewerRequest) -> dict[str, Any]:
    """Pause a run. One that has not begun starts paused."""
    return await _pause(req, req["run"])


@routes.api("POST", "/api/v1/tenants/{tenant}/pause", body=Pause, reply="Signal")
async def pause_tenant(req: ReviewerRequest) -> dict[str, Any]:
    """Pause all of a tenant's runs, new ones too."""
    return await _pause(req, None)


@routes.api("POST", "/api/v1/tenants/{tenant}/top-up", body=WindowTopUp, reply=WindowTopUp)
async def top_up_window(req: ReviewerRequest) -> WindowTopUp:
    """Add to a tenant's or a user's budget, for the current window only."""
    await actions.top_up(req, req["tenant"], body := await req.body(WindowTopUp))
    return body


async def _pause(req: ReviewerRequest, run_id: str | None) -> dict[str, Any]:
    body = await req.body(Pause)
    return signal_view(await actions.pause(req, req["tenant"], run_id, body.reason or body.note))


@routes.api("GET", "/api/v1/tenants/{tenant}/evidence/{id}", reply=EvidenceView)
async def get_evidence(req: ReviewerRequest) -> EvidenceView:
    """Read the reply behind an evidence entry's `ref`."""
    entry = await actions.find_evidence(req, req["tenant"], req["id"])
    return evidence_view(entry, req.guard.clock())
