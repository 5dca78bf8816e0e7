"""/mayday/mcp: the agent's API as MCP tools. It keeps no session, in any revision."""

from functools import cache
from importlib.metadata import version
from typing import Any

from aiohttp import web
from pydantic import BaseModel, Field

from proxy.core.agent.requests import MAX_WAIT_SECONDS, HelpRequest, QuestionKind
from proxy.core.agent.runs import put_plan
from proxy.core.agent.signals import agents_view, ask_for_help
from proxy.core.caller import Caller
from proxy.core.errors import BadInput
from proxy.core.findings import SignalType
from proxy.core.gates import PlanRequest
from proxy.core.own_tools import DESCRIPTIONS
from proxy.core.problems import Refusal
from proxy.core.validation import validate_from_agent
from proxy.server.mcp_replies import invalid, json_reply, refused
from proxy.server.refusals import refusal_for, render
from proxy.server.request_context import RequestContext
from proxy.store.protocol import StoreUnavailable
from proxy.wire import mcp

MAX_BODY_BYTES = 256 * 1024  # of what an agent sends to Mayday itself
STATELESS = "2026-07-28"
HANDSHAKES = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

_META = "io.modelcontextprotocol/"
_CAPABILITIES: dict[str, Any] = {"tools": {}}
_CACHEABLE = {"ttlMs": 3_600_000, "cacheScope": "public"}
_INSTRUCTIONS = (
    "Mayday watches this run for the person in charge. When you are stuck or unsure, call "
    "ask_for_help instead of retrying or working around the problem."
)
_AFTER_ASKING = "Do not write anything yet. Call run_status with `wait` until you have an answer."


class AskForHelp(HelpRequest):
    type: SignalType | QuestionKind = Field(
        "unknown_blocker", description=HelpRequest.model_fields["type"].description
    )


class RunStatus(BaseModel):
    wait: float = Field(
        0,
        ge=0,
        le=MAX_WAIT_SECONDS,
        description="The most seconds to wait for a reviewer's decision.",
    )


_ARGUMENTS: dict[str, type[BaseModel]] = {
    "ask_for_help": AskForHelp,
    "run_status": RunStatus,
    "declare_plan": PlanRequest,
}


async def handle_own_mcp(ctx: RequestContext) -> web.StreamResponse:
    if ctx.method != "POST":
        response = render(Refusal("method-not-allowed", "/mayday/mcp has no stream or session."))
        response.headers["Allow"] = "POST"
        return response
    try:
        posted = mcp.read_post(await ctx.content(MAX_BODY_BYTES))
    except mcp.InvalidMessage as fault:
        return invalid(fault)
    answers = [await _answer(ctx, one) for one in posted.messages if mcp.is_request(one)]
    if not answers:
        return web.Response(status=202)
    if posted.is_batch:
        return json_reply(answers, {})
    return json_reply(answers[0], {}, _status(posted.messages[0], answers[0]))


async def _answer(ctx: RequestContext, message: mcp.Message) -> mcp.Message:
    request_id, method, asked = message["id"], message["method"], _revision(message)
    if asked not in (None, STATELESS):
        data = {"supported": [STATELESS, *HANDSHAKES], "requested": asked}
        return mcp.error(request_id, mcp.UNSUPPORTED_VERSION, "Unsupported protocol version", data)
    if request := mcp.call_message(message):
        return await _call(ctx, request)
    about = {"name": "mayday", "version": version("mayday-proxy")}
    offer = {"capabilities": _CAPABILITIES, "instructions": _INSTRUCTIONS}
    complete = {"resultType": "complete", "_meta": {f"{_META}serverInfo": about}, **_CACHEABLE}
    match method:
        case "initialize":
            wanted = mcp.member(message, "params").get("protocolVersion")
            agreed = wanted if wanted in HANDSHAKES else HANDSHAKES[0]
            return mcp.result(request_id, {"protocolVersion": agreed, "serverInfo": about, **offer})
        case "server/discover":
            return mcp.result(request_id, {"supportedVersions": [STATELESS], **offer, **complete})
        case "tools/list":
            return mcp.result(request_id, {"tools": _tools(), **(complete if asked else {})})
        case "ping" if not asked:
            return mcp.result(request_id, {})
    return mcp.error(request_id, mcp.NO_SUCH_METHOD, "Method not found")


async def _call(ctx: RequestContext, request: mcp.CallMessage) -> mcp.Message:
    if request.tool not in _ARGUMENTS:
        cause = f"Unknown tool. Mayday has {', '.join(_ARGUMENTS)}."
        return mcp.error(request.id, mcp.INVALID_PARAMS, cause)
    call = mcp.call_of(request, "mayday", "", None, "")
    try:
        caller = await ctx.guard.find_run(ctx.caller, call)
        document = await _run_tool(
            ctx, caller, validate_from_agent(_ARGUMENTS[call.name], call.arguments)
        )
    except (Refusal, BadInput, StoreUnavailable) as error:
        return refused(request.id, refusal_for(error))
    return mcp.tool_result(request.id, document, is_error=False)


async def _run_tool(ctx: RequestContext, caller: Caller, request: BaseModel) -> dict[str, Any]:
    guard = ctx.guard
    match request:
        case HelpRequest():
            if (signal := await guard.apply(caller, ask_for_help, request)) is None:
                return {"run_id": caller.run, "signal_id": None, "next_step": "Carry on."}
            step = _AFTER_ASKING if signal.stops else "A person has been told. Carry on."
            return agents_view(signal) | {"next_step": step}
        case PlanRequest():
            return await guard.apply(caller, put_plan, request)
    assert isinstance(request, RunStatus)
    reading = guard.read_run(caller, request.wait, until_decided=True)
    return await ctx.cancel_on_hang_up(reading)


def _revision(message: mcp.Message) -> Any:
    """None in the handshake revisions, whose requests don't state theirs."""
    return mcp.member(mcp.member(message, "params"), "_meta").get(f"{_META}protocolVersion")


def _status(request: mcp.Message, answer: mcp.Message) -> int:
    """Only the stateless revision gives its errors an HTTP status."""
    if "error" not in answer or _revision(request) is None:
        return 200
    return 404 if answer["error"]["code"] == mcp.NO_SUCH_METHOD else 400


@cache
def _tools() -> list[dict[str, Any]]:
    tools = []
    for name, arguments in _ARGUMENTS.items():
        schema = arguments.model_json_schema()
        schema.pop("description", None)
        hints = {
            "readOnlyHint": name == "run_status",
            "destructiveHint": False,
            "openWorldHint": False,
        }
        described = {"name": name, "description": DESCRIPTIONS[name]}
        tools.append(described | {"inputSchema": schema, "annotations": hints})
    return tools
