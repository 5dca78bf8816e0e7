"""A request to a model upstream: tell what it is, and pass what can't yield a tool call."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl

from aiohttp import web

from proxy.core.allow import is_allowed_unverified
from proxy.core.conversation import ModelRequest, Usage
from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.core.model.call import ModelCall
from proxy.core.redaction import excerpt
from proxy.guard import ModelReservation, queries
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
from proxy.server.upstream import UpstreamFailed
from proxy.store.protocol import StoreUnavailable
from proxy.wire.codings import decode
from proxy.wire.model_names import models_named
from proxy.wire.registry import Endpoint, endpoint_of, metered_usage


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
        request = await ctx.guard.request_cache.read(
            format, ctx.path, query, body, ctx.reserve_parse_memory
        )
    call = ModelCall(
        request,
        ctx.target.name,
        kind="fetch" if endpoint.kind == "fetch" else "generate",
        body=body,
        fetches=endpoint.reply_id,
        is_stored=format.is_stored(request),
        is_retry=ctx.headers.get("x-stainless-retry-count", "0") != "0",
        destination=partial(destination, ctx),
        credentials=partial(credentials_in, ctx),
    )
    if ctx.policy.has_allow and call.kind == "generate":
        call.models = [request.model, *models_named(ctx.path, ctx.query, request.document)]
    reservation = ctx.guard.reserve_model(ctx.caller, call, format)
    return await ModelCallHandler(ctx, format, reservation).answer()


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
            yield chunk

    length = ctx.request.headers.get("Content-Length")
    body = await ctx.body() if ctx.request.content.is_eof() else upload()
    with await ctx.send(body, {"Content-Length": length}) as reply:
        if reply.status >= 300:
            return await answer_error(ctx, None, reservation, reply, recorded=False)
        return await ctx.relay(reply, reservation.headers("ok"))


async def _pass_metered(ctx: RequestContext, *, is_unjudged: bool) -> web.StreamResponse:
    def check(reservation: ModelReservation, *, in_shadow: bool = False) -> None:
        if is_unjudged and not (in_shadow or may_be_unjudged(ctx, reservation)):
            what = f"{excerpt(ctx.method, 20)} {excerpt(ctx.path or '/', 200)}"
            raise unjudged(ctx, f"{what} may generate tool calls that Mayday can't read.")

    is_json = "json" in ctx.headers.get("Content-Type", "")
    content = await ctx.content() if is_json else b""
    await ctx.reserve_parse_memory(content)
    request = ModelRequest(document=None, model=await asyncio.to_thread(_model_in, content))
    target, limits = ctx.target, ctx.policy.limits
    body = await ctx.body()
    call = ModelCall(request, target.name, "metered", content, max_usage=Usage(len(content) // 4))
    call.models = await read_models(ctx, runs_model=True)
    reservation = ctx.guard.reserve_model(ctx.caller, call)
    named = ctx.policy.rules_for(ctx.caller.tenant, ctx.caller.workflow)
    check(
        reservation, in_shadow=named.mode == "shadow"
    )  # whether the run agrees shows on admission
    async with reservation:
        await reservation.admit()
        check(reservation)
        try:
            with await ctx.send(body) as reply:
                if reply.status >= 300:
                    return await answer_error(ctx, None, reservation, reply)
                if reply.media_type != "application/json":
                    return await ctx.relay(reply, reservation.headers("ok"))
                start = await reply.start(limits.body_bytes)
                with suppress(BadInput):
                    document = await asyncio.to_thread(
                        lambda: parse(decode(start, reply.coding, limits.decompressed_bytes))
                    )
                    reservation.charge(metered_usage(document) or Usage())
                return await ctx.relay(reply, reservation.headers("ok"), start)
        except UpstreamFailed as failure:
            raise await no_reply(reservation, failure) from None


def _model_in(content: bytes) -> str:
    with suppress(BadInput):
        document = parse(content)
        if isinstance(document, dict) and isinstance(model := document.get("model"), str):
            return model
    return ""
