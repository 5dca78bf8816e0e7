"""One log entry for each request that did not simply work, and at `debug` for all."""

import logging

from aiohttp import web

from proxy.core.problems import Refusal
from proxy.server.request_context import RequestContext
from proxy.wire.trace_context import trace_id_in

log = logging.getLogger(__name__)


def log_request(
    request: web.BaseRequest,
    ctx: RequestContext | None,
    response: web.StreamResponse,
    refusal: Refusal | None,
) -> None:
    """No query, header or body goes into it."""
    fields = response.headers
    route, signal_id = fields.get("Mayday-Route"), fields.get("Mayday-Signal")
    level = logging.DEBUG if route in (None, "ok") and not signal_id else logging.INFO
    if not log.isEnabledFor(level):
        return
    extra = {
        "tenant": ctx and ctx.caller.tenant,
        "run_id": fields.get("Mayday-Run") or (ctx and ctx.caller.run),
        "signal_id": signal_id,
        "trace_id": trace_id_in(request.headers.get("traceparent")),
        "upstream": ctx and ctx.upstream and ctx.upstream.name,
        "status": response.status,
        "route": route,
        "problem": refusal and refusal.kind,
    }
    line = f"{request.method} {ctx.path or '/'}" if ctx else request.method
    log.log(level, "%s", f"{line}: {refusal.detail}" if refusal else line, extra=extra)
