"""/mayday: where an agent asks for help and reads about its run. No decision is made here."""

import json
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web
from msgspec.structs import replace

from proxy.core.errors import BadInput
from proxy.core.gates import PlanRequest
from proxy.core.json import parse_exact
from proxy.core.problems import Refusal
from proxy.core.runs import SHARED
from proxy.guard.agent import runs as agent_runs
from proxy.guard.agent import signals as agent_signals
from proxy.guard.agent.requests import LONGEST_WAIT, HelpRequest, LimitsRequest, OutcomeRequest
from proxy.guard.callers import Caller
from proxy.guard.links import named_run
from proxy.server.agent_input import LARGEST_BODY, Model, checked, unless_gone
from proxy.server.agent_mcp import handle_own_mcp
from proxy.server.incoming import Incoming
from proxy.server.refusals import render

Handler = Callable[[Incoming, Caller], Awaitable[web.Response]]


async def handle_agent_api(incoming: Incoming) -> web.StreamResponse:
    path = incoming.path.rstrip("/")
    if path == "/mcp":
        return await handle_own_mcp(incoming)
    if path.rpartition("/")[0] == "/v1/signals":
        path = "/v1/signals/{id}"
    if path not in ROUTES:
        known = ", ".join(f"{method} /mayday{path}" for path, (method, _) in ROUTES.items())
        raise Refusal("not-found", f"An agent has {known}, and /mayday/mcp.")
    method, handler = ROUTES[path]
    if incoming.method != method:
        response = render(Refusal("method-not-allowed", f"/mayday{path} takes only {method}."))
        response.headers["Allow"] = method
        return response
    caller = await named_run(incoming.guard, incoming.caller)
    return await handler(incoming, replace(caller, run=caller.run or SHARED))


async def _raise_signal(incoming: Incoming, caller: Caller) -> web.Response:
    request = await _body(incoming, HelpRequest)
    signal = await agent_signals.ask_for_help(incoming.guard, caller, request)
    if signal is None:
        return _run(await agent_runs.read_run(incoming.guard, caller, 0, until_decided=False))
    view = agent_signals.agents_view(signal)
    return _reply(view, signal.id, stopped=signal.stops, status=201)


async def _read_signal(incoming: Incoming, caller: Caller) -> web.Response:
    signal_id = incoming.path.rstrip("/").rpartition("/")[2]
    signal = await agent_signals.own_signal(incoming.guard, caller, signal_id)
    is_open = signal.status != "resolved"
    view = agent_signals.agents_view(signal)
    return _reply(view, signal.id if is_open else None, stopped=is_open and signal.stops)


async def _read_run(incoming: Incoming, caller: Caller) -> web.Response:
    query = dict(parse_qsl(incoming.query))
    try:
        wait = float(query.get("wait", 0))
    except ValueError:
        wait = -1
    if not 0 <= wait <= LONGEST_WAIT:
        raise BadInput(f"`wait` must be a number of seconds from 0 to {LONGEST_WAIT}.")
    if query.get("until") not in (None, "decided"):
        raise BadInput("`until` can only be `decided`.")
    reading = agent_runs.read_run(incoming.guard, caller, wait, until_decided="until" in query)
    return _run(await unless_gone(incoming, reading))


async def _declare_plan(incoming: Incoming, caller: Caller) -> web.Response:
    request = await _body(incoming, PlanRequest)
    return _run(await agent_runs.declare_plan(incoming.guard, caller, request))


async def _lower_limits(incoming: Incoming, caller: Caller) -> web.Response:
    request = await _body(incoming, LimitsRequest)
    return _run(await agent_runs.lower_limits(incoming.guard, caller, request))


async def _report_outcome(incoming: Incoming, caller: Caller) -> web.Response:
    request = await _body(incoming, OutcomeRequest)
    return _run(await agent_runs.report_outcome(incoming.guard, caller, request))


ROUTES: dict[str, tuple[str, Handler]] = {
    "/v1/signals": ("POST", _raise_signal),
    "/v1/signals/{id}": ("GET", _read_signal),
    "/v1/run": ("GET", _read_run),
    "/v1/run/limits": ("PUT", _lower_limits),
    "/v1/run/outcome": ("POST", _report_outcome),
    "/v1/plan": ("PUT", _declare_plan),
}


async def _body(incoming: Incoming, kind: type[Model]) -> Model:
    return checked(kind, parse_exact(await incoming.content(LARGEST_BODY)))


def _run(view: dict[str, Any]) -> web.Response:
    return _reply(view, view["signal_id"], stopped=view["status"] == "paused")


def _reply(
    view: dict[str, Any], signal_id: str | None, *, stopped: bool, status: int = 200
) -> web.Response:
    headers = {
        "Content-Type": "application/json",
        "Cache-Control": "no-store",
        "Mayday-Run": view["run_id"],
        "Mayday-Route": "decide" if stopped else "ok",
    }
    if signal_id:
        headers["Mayday-Signal"] = signal_id
    return web.Response(status=status, headers=headers, body=json.dumps(view).encode())
