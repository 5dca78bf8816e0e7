"""/mayday: where an agent asks for help and reads about its run. No decision is made here."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from proxy.core.agent.requests import MAX_WAIT_SECONDS, HelpRequest, LimitsRequest, OutcomeRequest
from proxy.core.agent.runs import View, lower_limits, put_plan, report_outcome
from proxy.core.agent.signals import agents_view, ask_for_help, own_signal
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.errors import BadInput
from proxy.core.gates import PlanRequest
from proxy.core.json import parse_exact
from proxy.core.problems import Refusal, mayday_headers
from proxy.core.redaction import excerpt
from proxy.core.validation import Model, validate_from_agent
from proxy.guard import queries
from proxy.server.agent_mcp import MAX_BODY_BYTES, handle_own_mcp
from proxy.server.refusals import render
from proxy.server.request_context import RequestContext

Handler = Callable[[RequestContext, Caller], Awaitable[web.Response]]


async def handle_agent_api(ctx: RequestContext) -> web.StreamResponse:
    path = ctx.path.rstrip("/")
    if path == "/mcp":
        return await handle_own_mcp(ctx)
    if path.rpartition("/")[0] == "/v1/signals":
        path = "/v1/signals/{id}"
    if path not in ROUTES:
        known = ", ".join(f"{method} /mayday{path}" for path, (method, _) in ROUTES.items())
        raise Refusal("not-found", f"An agent has {known}, and /mayday/mcp.")
    method, handler = ROUTES[path]
    if ctx.method != method:
        response = render(Refusal("method-not-allowed", f"/mayday{path} takes only {method}."))
        response.headers["Allow"] = method
        return response
    return await handler(ctx, await ctx.guard.find_run(ctx.caller))


async def _raise_signal(ctx: RequestContext, caller: Caller) -> web.Response:
    request = await _body(ctx, HelpRequest)
    signal = await ctx.guard.apply(caller, ask_for_help, request)
    if signal is None:
        return _run(await ctx.guard.read_run(caller))
    view = agents_view(signal)
    return _reply(view, signal.id, stopped=signal.stops, status=201)


async def _read_signal(ctx: RequestContext, caller: Caller) -> web.Response:
    signal_id = ctx.path.rstrip("/").rpartition("/")[2]
    signal = own_signal(caller, await queries.get_signal(ctx.guard, excerpt(signal_id, 60)))
    is_open = signal.status != "resolved"
    view = agents_view(signal)
    return _reply(view, signal.id if is_open else None, stopped=is_open and signal.stops)


async def _read_run(ctx: RequestContext, caller: Caller) -> web.Response:
    query = dict(parse_qsl(ctx.query))
    try:
        wait = float(query.get("wait", 0))
    except ValueError:
        wait = -1
    if not 0 <= wait <= MAX_WAIT_SECONDS:
        raise BadInput(f"`wait` must be a number of seconds from 0 to {MAX_WAIT_SECONDS}.")
    if query.get("until") not in (None, "decided"):
        raise BadInput("`until` can only be `decided`.")
    reading = ctx.guard.read_run(caller, wait, until_decided="until" in query)
    return _run(await ctx.cancel_on_hang_up(reading))


async def _apply(
    kind: type[Model],
    rule: Callable[[RunContext, Model], View],
    ctx: RequestContext,
    caller: Caller,
) -> web.Response:
    return _run(await ctx.guard.apply(caller, rule, await _body(ctx, kind)))


ROUTES: dict[str, tuple[str, Handler]] = {
    "/v1/signals": ("POST", _raise_signal),
    "/v1/signals/{id}": ("GET", _read_signal),
    "/v1/run": ("GET", _read_run),
    "/v1/run/limits": ("PUT", partial(_apply, LimitsRequest, lower_limits)),
    "/v1/run/outcome": ("POST", partial(_apply, OutcomeRequest, report_outcome)),
    "/v1/plan": ("PUT", partial(_apply, PlanRequest, put_plan)),
}


async def _body(ctx: RequestContext, kind: type[Model]) -> Model:
    return validate_from_agent(kind, parse_exact(await ctx.content(MAX_BODY_BYTES)))


def _run(view: dict[str, Any]) -> web.Response:
    return _reply(view, view["signal_id"], stopped=view["status"] == "paused")


def _reply(
    view: dict[str, Any], signal_id: str | None, *, stopped: bool, status: int = 200
) -> web.Response:
    headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
    headers |= mayday_headers(view["run_id"], "decide" if stopped else "ok", signal_id)
    return web.Response(status=status, headers=headers, body=json.dumps(view).encode())
