"""The agents' listener. It checks and addresses each request, and hands it to one handler."""

import asyncio
import logging
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, cast

from aiohttp import web
from multidict import CIMultiDict, istr

from proxy.config.policy import Policy
from proxy.core.allow import check_named
from proxy.core.hosts import HostAllowlist
from proxy.core.problems import Refusal
from proxy.core.redaction import set_request_secrets
from proxy.guard import Guard
from proxy.listening.connection import cut_off_stalled, drain, follow_response
from proxy.listening.responses import PROBES, probe
from proxy.listening.stalls import CHECK_SECONDS
from proxy.server.connection import AgentConnection
from proxy.server.headers import VIA, add_upstream_headers, request_headers
from proxy.server.memory_budget import REQUEST_BYTES, SMALL, TRIM_SECONDS, MemoryBudget, MemoryClaim
from proxy.server.otel_settings import open_spans
from proxy.server.paths import address_of
from proxy.server.refusals import refusal_for, render
from proxy.server.request_context import RequestContext
from proxy.server.request_log import log_request
from proxy.server.tenants import Tenants
from proxy.server.upstream import Target, UpstreamClient
from proxy.server.writing import write_whole
from proxy.wire.http import secrets_in

BACKLOG = 2048
MAX_HOPS = 8  # through a Mayday

_HOST, _ORIGIN, _SITE, _UPGRADE, _VIA = map(
    istr, ("Host", "Origin", "Sec-Fetch-Site", "Upgrade", "Via")
)

log = logging.getLogger(__name__)


class _PolicyState:
    """What follows from one policy."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.hosts = HostAllowlist(policy.listen, policy.allowed_hosts, policy.allowed_origins)
        self.tenants = Tenants(policy)
        self.targets = {
            name: Target(name, upstream, policy.contracts)
            for name, upstream in policy.upstreams.items()
        }


class Listener:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._state = _PolicyState(guard.policy)
        self._client = UpstreamClient()
        self._memory = MemoryBudget()
        self._spans = open_spans(os.environ)
        # A handler is never cancelled when its agent leaves: a write must be seen to its end.
        self._server = web.Server(self._handle, handler_cancellation=False)
        self._draining: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._busy: set[asyncio.Task[Any]] = set()

    async def start(self, sock: socket.socket) -> None:
        loop, connection = asyncio.get_running_loop(), partial(AgentConnection, self._server)
        self._accepting = await loop.create_server(connection, sock=sock, backlog=BACKLOG)
        self._guard.tasks.every(CHECK_SECONDS, partial(cut_off_stalled, self._server))
        self._guard.tasks.every(TRIM_SECONDS, self._memory.trim)

    async def stop(self, seconds: float) -> None:
        """Take no more requests, end the holds, and give the rest `seconds` to finish."""
        self._accepting.close()
        self._draining.set_result(None)
        self._guard.changes.release_all()
        await drain(self._server, self._busy, seconds)
        await self._client.close()
        if self._spans:
            await self._spans.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._busy.add(task)
        memory = MemoryClaim(self._memory, self._guard.policy.limits.buffered_bytes)
        try:
            response = await self._answer(request, memory)
            body = response.body if isinstance(response, web.Response) else None
            if isinstance(body, bytes) and len(body) > SMALL:  # it counts until it is written
                memory.end_parsing()
                memory.resize(REQUEST_BYTES, len(body))
                with suppress(ConnectionError):
                    await write_whole(request, cast(web.Response, response))
            return response
        finally:
            self._busy.discard(task)
            memory.release()

    async def _answer(self, request: web.BaseRequest, memory: MemoryClaim) -> web.StreamResponse:
        ctx = refusal = None
        progress = follow_response(request)
        end_spans = self._spans.begin() if self._spans else None
        try:
            raw_path, _, query = request.raw_path.partition("#")[0].partition("?")
            if raw_path in PROBES:
                return await probe(self._guard, raw_path, draining=self._draining.done())
            ctx = self._admit(request, raw_path, query, memory)
            if progress and ctx.upstream:
                progress.allow_at_most(ctx.upstream.silence)
            memory.take(REQUEST_BYTES)
            check_named(ctx.policy, ctx.caller, ctx.upstream.name if ctx.upstream else None)
            if ctx.upstream is None:
                response = await _handler("agent_api")(ctx)
            elif request.method in ("OPTIONS", "TRACE") and (own := _last_hop(ctx)):
                response = own
            else:
                response = await _handler(ctx.upstream.upstream.kind)(ctx)
        except Exception as error:
            if isinstance(error, ConnectionError) and ctx and ctx.gone:
                response = web.Response(status=499)  # for the log alone: the agent has left
            else:
                refusal = refusal_for(error)
                if refusal.kind == "internal-error":
                    log.exception("A request failed")
                target = ctx and ctx.upstream
                is_model = bool(target and target.upstream.kind == "model")
                response = render(refusal, model=is_model, aws="amz-sdk-request" in request.headers)
            if request.writer.output_size and request.transport:
                request.transport.close()  # a reply that just ended would pass for a whole one
            error.__traceback__ = None  # or a cycle through this frame would keep the body
        # A client that was refused before its body may or may not go on to send it.
        if self._draining.done() or not request.content.is_eof():
            response.force_close()
        log_request(request, ctx, response, refusal)
        if end_spans and ctx:
            end_spans(ctx, response, refusal)
        return response

    def _admit(
        self, request: web.BaseRequest, raw_path: str, query: str, memory: MemoryClaim
    ) -> RequestContext:
        if self._state.policy is not self._guard.policy:
            self._state = _PolicyState(self._guard.policy)
        state, given = self._state, request.headers
        if self._draining.done():
            raise Refusal("shutting-down", "Mayday is stopping, and sent nothing.", retry_after=1)
        _check_sender(request, state.hosts)
        address = address_of(raw_path)
        onward = request_headers(given)
        caller, query, keys = state.tenants.identify(address, given, onward, query)
        set_request_secrets(keys + secrets_in(onward.items(), query))
        target = state.targets.get(address.upstream)
        if target:
            add_upstream_headers(onward, target.name, target.upstream)
        elif address.upstream != "mayday":
            names = ", ".join(f"/{name}" for name in state.targets) or "none"
            raise Refusal("not-found", f"The path names no upstream. The policy has: {names}.")
        return RequestContext(
            request,
            self._guard,
            state.policy,
            caller,
            self._client,
            memory,
            target,
            address.path,
            address.raw_path,
            query,
            onward,
            cast(AgentConnection, request.protocol).hung_up,
            self._draining,
        )


@cache
def _handler(kind: str) -> Callable[[RequestContext], Awaitable[web.StreamResponse]]:
    """Each is imported when first needed: most policies use only some kinds of upstream."""
    if kind == "model":
        from proxy.server.model import handle_model

        return handle_model
    if kind == "http":
        from proxy.server.http_tools import handle_http_tool

        return handle_http_tool
    if kind == "mcp":
        from proxy.server.mcp import handle_mcp

        return handle_mcp
    from proxy.server.agent_api import handle_agent_api

    return handle_agent_api


def _check_sender(request: web.BaseRequest, hosts: HostAllowlist) -> None:
    given = request.headers
    host, origin = given.get(_HOST), given.get(_ORIGIN)
    if fault := hosts.host_error(host) or hosts.origin_error(origin, host):
        raise Refusal("forbidden", fault)
    # A page's images and links carry no Origin.
    if origin is None and given.get(_SITE) in ("cross-site", "same-site"):
        raise Refusal("forbidden", "The request comes from a web page of another origin.")
    if "websocket" in given.get(_UPGRADE, "").lower():
        raise Refusal("upgrade-required", "Mayday can't judge what crosses a WebSocket.")
    if _VIA in given and ",".join(given.getall(_VIA)).count(VIA) >= MAX_HOPS:
        raise Refusal(
            "upstream-failed",
            "The request keeps coming back to Mayday: an upstream's url points at it.",
            route="decide",
            next_step="Do not retry. Ask a person to change the policy.",
            proxy_error="proxy_loop_detected",
        )


def _last_hop(ctx: RequestContext) -> web.Response | None:
    """RFC 9110, section 7.6.2. TRACE would also echo the upstream's credential to the agent."""
    onward: CIMultiDict[str] = ctx.headers
    hops, upstream = onward.get("Max-Forwards", ""), ctx.target.upstream
    left = int(hops) if hops.isascii() and hops.isdigit() and len(hops) < 10 else None
    if ctx.method == "TRACE" and (left == 0 or upstream.headers or upstream.sign):
        raise Refusal("method-not-allowed", "TRACE could echo credentials, and is not answered.")
    if left == 0:
        return web.Response(status=204)
    if left:
        onward["Max-Forwards"] = str(left - 1)
    return None
