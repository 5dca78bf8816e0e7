"""A request to a model upstream: tell what it is, and pass what can't yield a tool call."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl

from aiohttp import web

from proxy.core.conversation import ModelRequest, Usage
from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.core.model.call import ModelCall
from proxy.core.redaction import excerpt
from proxy.guard import ModelReservation, queries
from proxy.server.incoming import Incoming
from proxy.server.model_call import ModelCallHandler
from proxy.server.model_failures import (
    answer_error,
    destination,
    may_be_unjudged,
    no_reply,
    unjudged,
)
from proxy.server.upstream import UpstreamFailed
from proxy.store.protocol import StoreUnavailable
from proxy.wire.codings import decode
from proxy.wire.registry import Endpoint, endpoint_of, metered_usage


async def handle_model(incoming: Incoming) -> web.StreamResponse:
    method, path = incoming.method, incoming.path or incoming.target.prefix
    endpoint = endpoint_of(method, path)
    for override in incoming.request.headers.getall("X-HTTP-Method-Override", ()):
        if endpoint_of(override.upper(), path) != endpoint:  # some providers heed it, some don't
            endpoint = Endpoint("unjudged")
    if endpoint.kind == "harmless":
        return await _pass_harmless(incoming, endpoint.conversation)
    if (format := endpoint.format) is None:
        return await _pass_metered(incoming, is_unjudged=endpoint.kind == "unjudged")

    body = await incoming.content()
    query = dict(parse_qsl(incoming.query)) if incoming.query else {}
    if endpoint.kind == "fetch":
        request = format.fetch_request(incoming.path, query)
    else:
        request = await incoming.guard.request_cache.read(
            format, incoming.path, query, body, incoming.weigh
        )
    call = ModelCall(
        request,
        incoming.target.name,
        kind="fetch" if endpoint.kind == "fetch" else "generate",
        body=body,
        fetches=endpoint.reply_id,
        is_stored=format.is_stored(request),
        is_retry=incoming.headers.get("x-stainless-retry-count", "0") != "0",
        destination=partial(destination, incoming),
    )
    reservation = incoming.guard.reserve_model(incoming.caller, call)
    return await ModelCallHandler(incoming, format, reservation, body).answer()


async def _pass_harmless(incoming: Incoming, listed: str | None) -> web.StreamResponse:
    caller = incoming.caller
    call = ModelCall(ModelRequest(document=None), incoming.target.name, "fetch")
    reservation = incoming.guard.reserve_model(caller, call)
    if caller.run or caller.conversation:  # nothing of a closed run is forwarded
        with suppress(StoreUnavailable):
            await reservation.admit()
    is_strict = not may_be_unjudged(incoming, reservation)
    if (
        listed
        and is_strict
        and await queries.holds_withheld_call(incoming.guard, caller.tenant, listed)
    ):
        raise unjudged(incoming, "The conversation's items end in a call that was withheld.")

    async def upload() -> AsyncIterator[bytes]:
        while chunk := await incoming.chunk():
            yield chunk

    length = incoming.request.headers.get("Content-Length")
    body = await incoming.body() if incoming.request.content.is_eof() else upload()
    with await incoming.send(body, {"Content-Length": length}) as reply:
        if reply.status >= 300:
            return await answer_error(incoming, None, reservation, reply, recorded=False)
        return await incoming.relay(reply, reservation.headers("ok"))


async def _pass_metered(incoming: Incoming, *, is_unjudged: bool) -> web.StreamResponse:
    def check(reservation: ModelReservation, *, in_shadow: bool = False) -> None:
        if is_unjudged and not (in_shadow or may_be_unjudged(incoming, reservation)):
            what = f"{excerpt(incoming.method, 20)} {excerpt(incoming.path or '/', 200)}"
            raise unjudged(incoming, f"{what} may generate tool calls that Mayday can't read.")

    is_json = "json" in incoming.headers.get("Content-Type", "")
    content = await incoming.content() if is_json else b""
    await incoming.weigh(content)
    request = ModelRequest(document=None, model=await asyncio.to_thread(_model_in, content))
    target, limits = incoming.target, incoming.policy.limits
    body = await incoming.body()
    call = ModelCall(request, target.name, "metered", content)
    reservation = incoming.guard.reserve_model(incoming.caller, call)
    named = incoming.policy.rules_for(incoming.caller.tenant, incoming.caller.workflow)
    check(
        reservation, in_shadow=named.mode == "shadow"
    )  # whether the run agrees shows on admission
    async with reservation:
        await reservation.admit()
        check(reservation)
        try:
            with await incoming.send(body) as reply:
                if reply.status >= 300:
                    return await answer_error(incoming, None, reservation, reply)
                if reply.media_type != "application/json":
                    return await incoming.relay(reply, reservation.headers("ok"))
                start = await reply.start(limits.body_bytes)
                with suppress(BadInput):
                    document = await asyncio.to_thread(
                        lambda: parse(decode(start, reply.coding, limits.decompressed_bytes))
                    )
                    reservation.charge(metered_usage(document) or Usage())
                return await incoming.relay(reply, reservation.headers("ok"), start)
        except UpstreamFailed as failure:
            raise await no_reply(reservation, failure) from None


def _model_in(content: bytes) -> str:
    with suppress(BadInput):
        document = parse(content)
        if isinstance(document, dict) and isinstance(model := document.get("model"), str):
            return model
    return ""
