"""A request to a model upstream: tell what it is, and pass what can't yield a tool call."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from proxy.core.allow import is_allowed_unverified
from proxy.core.conversation import ModelRequest, Usage
from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.core.model.call import ModelCall
from proxy.core.redaction import excerpt
from proxy.guard import ModelReservation, queries
from proxy.server.memory_budget import SMALL
from proxy.server.model_call import ModelCallHandler
from proxy.server.model_failures import (
    answer_error,
    credentials_in,
    destination,
    may_be_unjudged,
    no_reply,
    unjudged,
)
from proxy.server.model_names import read_models
from proxy.server.request_context import RequestContext
from proxy.server.upstream import UpstreamFailed, UpstreamReply
from proxy.store.protocol import StoreUnavailable
from proxy.wire import metered
from proxy.wire.model_names import models_named
from proxy.wire.registry import Endpoint, endpoint_of

_AWS_RETRY = re.compile(r"attempt=(?!1\b)")


async def handle_model(ctx: RequestContext) -> web.StreamResponse:
    method, path = ctx.method, ctx.path or ctx.target.prefix
    endpoint = endpoint_of(method, path)
    for override in ctx.request.headers.getall("X-HTTP-Method-Override", ()):
        if endpoint_of(override.upper(), path) != endpoint:  # some providers heed it, some don't
            endpoint = Endpoint("unjudged")
    if endpoint.kind == "harmless":
        return await _pass_harmless(ctx, endpoint.conversation)
    if (format := endpoint.format) is None:
        return await _pass_metered(ctx, is_unjudged=endpoint.kind == "unjudged")

    body = await ctx.content()
    query = dict(parse_qsl(ctx.query)) if ctx.query else {}
    if endpoint.kind == "fetch":
        request = format.fetch_request(ctx.path, query)
    else:
        reserve = partial(_reserve_parse_memory, ctx)
        request = await ctx.guard.request_cache.read(format, ctx.path, query, body, reserve)
    call = ModelCall(
        request,
        ctx.target.name,
        kind="fetch" if endpoint.kind == "fetch" else "generate",
        body=body,
        fetches=endpoint.reply_id,
        is_stored=format.is_stored(request),
        is_retry=ctx.headers.get("x-stainless-retry-count", "0") != "0"
        or bool(_AWS_RETRY.search(ctx.headers.get("amz-sdk-request", ""))),
        destination=partial(destination, ctx),
        credentials=partial(credentials_in, ctx),
    )
    if ctx.policy.has_allow and call.kind == "generate":
        call.models = [request.model, *models_named(ctx.path, ctx.query, request.document)]
    reservation = ctx.guard.reserve_model(ctx.caller, call, format)
    return await ModelCallHandler(ctx, format, reservation).answer()


async def _reserve_parse_memory(ctx: RequestContext, data: bytes) -> None:
    if len(data) > SMALL:
        await ctx.memory.begin_parsing()  # until it is admitted
        if ctx.gone:
            raise ConnectionResetError
    await ctx.reserve_parse_memory(data)


async def _pass_harmless(ctx: RequestContext, listed: str | None) -> web.StreamResponse:
    caller = ctx.caller
    call = ModelCall(ModelRequest(document=None), ctx.target.name, "fetch")
    call.models = await read_models(ctx, runs_model=False)
    reservation = ctx.guard.reserve_model(caller, call)
    if caller.run or caller.conversation or ctx.policy.has_allow:
        try:
            await reservation.admit()  # nothing of a closed run is forwarded
        except StoreUnavailable:
            if not is_allowed_unverified(ctx.policy, caller.tenant, call.upstream, call.models):
                raise
    is_strict = not may_be_unjudged(ctx, reservation)
    if listed and is_strict and await queries.holds_withheld_call(ctx.guard, caller.tenant, listed):
        raise unjudged(ctx, "The conversation's items end in a call that was withheld.")

    async def upload() -> AsyncIterator[bytes]:
        while chunk := await ctx.chunk():
            if ctx.target.upstream.sign:  # which reads it whole
                ctx.memory.take(len(chunk))
            yield chunk

    length = ctx.request.headers.get("Content-Length")
    body = await ctx.body() if ctx.request.content.is_eof() else upload()
    with await ctx.send(body, {"Content-Length": length}) as reply:
        del body
        ctx.forget_body()
        await reply.read_head()
        if reply.status >= 300:
            return await answer_error(ctx, None, reservation, reply, recorded=False)
        return await ctx.relay(reply, reservation.headers("ok"))


async def _pass_metered(ctx: RequestContext, *, is_unjudged: bool) -> web.StreamResponse:
    def check(reservation: ModelReservation, *, in_shadow: bool = False) -> None:
        if is_unjudged and not (in_shadow or may_be_unjudged(ctx, reservation)):
            what = f"{excerpt(ctx.method, 20)} {excerpt(ctx.path or '/', 200)}"
            raise unjudged(ctx, f"{what} may generate tool calls that Mayday can't read.")

    model, estimate = await _read_metered(ctx)
    request = ModelRequest(document=None, model=model)
    call = ModelCall(request, ctx.target.name, "metered", max_usage=estimate)
    # A moderation is free, and a path that Mayday doesn't know may run no model at all.
    is_billed = bool(model) if is_unjudged else not ctx.path.rstrip("/").endswith("/moderations")
    call.models = await read_models(ctx, runs_model=True)
    reservation = ctx.guard.reserve_model(ctx.caller, call)
    named = ctx.policy.rules_for(ctx.caller.tenant, ctx.caller.workflow)
    check(
        reservation, in_shadow=named.mode == "shadow"
    )  # whether the run agrees shows on admission
    async with reservation:
        await reservation.admit()
        check(reservation)
        if ctx.gone:
            raise ConnectionResetError
        if is_billed:
            reservation.sending()
        try:
            with await ctx.send(await ctx.body()) as reply, ctx.on_hang_up(reply.close):
                ctx.forget_body()
                await reply.read_head()
                if reply.status >= 300:
                    reservation.charge(Usage())
                    return await answer_error(ctx, None, reservation, reply)
                if is_billed:
                    reservation.charge(estimate)  # unless the reply says what it used
                return await _relay_metered(ctx, reservation, reply)
        except UpstreamFailed as failure:
            raise await no_reply(ctx, reservation, failure) from None


async def _read_metered(ctx: RequestContext) -> tuple[str, Usage]:
    kind, body = ctx.headers.get("Content-Type", ""), await ctx.body()
    content = await ctx.content() if "json" in kind else b""
    await ctx.reserve_parse_memory(content)
    readable = body if kind.lower().startswith("multipart/") else content
    return await asyncio.to_thread(metered.read_request, ctx.path, kind, readable)


async def _relay_metered(
    ctx: RequestContext, reservation: ModelReservation, reply: UpstreamReply
) -> web.StreamResponse:
    limits, headers = ctx.policy.limits, reservation.headers("ok")

    async def charge(document: Any) -> None:
        if usage := metered.reported_usage(ctx.path, document):
            model = document.get("model")
            await reservation.record_usage(usage, model if type(model) is str else "")

    if reply.media_type == "application/json":
        reserve = ctx.reserve_reply_memory
        start = await reply.start(limits.body_bytes, reserve)
        with suppress(BadInput):
            content = (
                await ctx.decode_reply(start, reply.coding, reserve) if reply.coding else start
            )
            await charge(await asyncio.to_thread(parse, content))
        return await ctx.relay(reply, headers, start)
    if ctx.method == "GET":  # a file, such as a batch's output
        return await ctx.relay(reply, headers)
    scanner = metered.UsageScanner()
    response = await ctx.relay(reply, headers, on_chunk=scanner.feed)
    await charge(scanner.document)
    return response
