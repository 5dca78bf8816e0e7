"""An OpenTelemetry span for each call, by the GenAI conventions. No content goes into one."""

import asyncio
import threading
import time
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from proxy.core.problems import Refusal
from proxy.core.redaction import mask_addresses, redact_name
from proxy.guard import ModelReservation, Reservation, ToolReservation, collect_reservations
from proxy.server.request_context import RequestContext

FLUSH_SECONDS = 1.5

_PROVIDERS = {"gemini": "gcp.gemini"}

Attributes = dict[str, Any]


class Spans:
    def __init__(self) -> None:
        resource = Resource.create({"service.name": "mayday"})
        resource = resource.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("mayday")

    def begin(self) -> "partial[None]":
        """Call it in a request's task, and call its result once the request is answered."""
        return partial(self._end, time.time_ns(), collect_reservations())

    async def close(self) -> None:
        """A collector that is down must not hold up the exit."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, FLUSH_SECONDS)

    def _end(
        self,
        start: int,
        reservations: list[Reservation],
        ctx: RequestContext,
        response: web.StreamResponse,
        refusal: Refusal | None,
    ) -> None:
        if ctx.upstream is None:
            return
        common = {
            "server.address": urlsplit(ctx.target.upstream.url).hostname,
            "http.response.status_code": response.status,
            "gen_ai.conversation.id": ctx.caller.run,
            "mayday.tenant": ctx.caller.tenant,
            "mayday.upstream": ctx.target.name,
        }
        parent = TraceContextTextMapPropagator().extract(ctx.request.headers)
        calls = [_of_reservation(ctx, one) for one in reservations] or ([{}] if refusal else [])
        if refusal and not calls[-1].get("mayday.route"):
            calls[-1] |= _of_refusal(refusal.kind, refusal.route)
        for call in calls:
            attributes = {key: value for key, value in (common | call).items() if value is not None}
            what = attributes.get("gen_ai.request.model") or attributes.get("gen_ai.tool.name")
            operation = attributes.get("gen_ai.operation.name", ctx.method)
            span = self._tracer.start_span(
                f"{operation} {what or ctx.target.name}",
                parent,
                SpanKind.CLIENT,
                attributes,
                start_time=start,
            )
            if "error.type" in attributes:
                span.set_status(StatusCode.ERROR)
            span.end()


def _of_reservation(ctx: RequestContext, reservation: Reservation) -> Attributes:
    route = reservation.route
    attributes: Attributes = {
        "gen_ai.conversation.id": reservation.run_id,
        "mayday.signal_id": reservation.signal_id,
        "mayday.verdict": "allowed",
        "mayday.route": route,
        "error.type": None if route == "ok" else route,
    }
    if isinstance(reservation, ModelReservation):
        attributes |= _of_model_call(ctx, reservation)
    elif isinstance(reservation, ToolReservation):
        attributes["gen_ai.operation.name"] = "execute_tool"
        attributes["gen_ai.tool.name"] = _name(reservation.tool)
    return attributes | (_of_refusal(*reservation.refused) if reservation.refused else {})


def _of_model_call(ctx: RequestContext, reservation: ModelReservation) -> Attributes:
    call, vendor = reservation.call, reservation.format and reservation.format.vendor
    attributes: Attributes = {
        "gen_ai.provider.name": _PROVIDERS.get(vendor or "", vendor) or ctx.target.name,
        "gen_ai.request.model": _name(call.model or call.request.model),
        "gen_ai.request.max_tokens": call.request.output_limit,
        "mayday.held": call.is_held,
    }
    if call.kind == "generate":
        attributes["gen_ai.operation.name"] = "generate_content" if vendor == "gemini" else "chat"
    elif "embed" in ctx.path.lower():
        attributes["gen_ai.operation.name"] = "embeddings"
    if call.reply:
        attributes["gen_ai.response.id"] = _name(call.reply.id)
        attributes["gen_ai.response.model"] = _name(call.reply.model)
    if (usage := reservation.usage) and usage.tokens:
        attributes["gen_ai.usage.input_tokens"] = usage.input
        attributes["gen_ai.usage.output_tokens"] = usage.output
    return attributes


def _of_refusal(kind: str, route: str) -> Attributes:
    verdict = "allowed" if kind == "upstream-failed" else kind
    return {"mayday.verdict": verdict, "mayday.route": route, "error.type": kind}


def _name(name: str) -> str | None:
    return mask_addresses(redact_name(name, 200)) or None
