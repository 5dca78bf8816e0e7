"""One model call that can yield tool calls: admit it, send it, judge its reply, hold if need be."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from proxy.core.conversation import ModelRequest
from proxy.core.errors import BadInput, TooLarge
from proxy.core.history import carried_replies, is_midway
from proxy.core.json import parse
from proxy.core.model.replies import FinalAnswerWithheld
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.guard import ModelReservation
from proxy.server import model_failures as failures
from proxy.server.model_stream import ClientStream
from proxy.server.refusals import refusal_for
from proxy.server.request_context import RequestContext
from proxy.server.upstream import UpstreamFailed, UpstreamReply
from proxy.store.protocol import StoreUnavailable
from proxy.wire.codings import decode
from proxy.wire.format import Format

_STOPS = ("run-paused", "run-closed", "approval-required", "call-rejected", "budget-exhausted")
_NAME_THE_RUN = (
    "Do not retry: the request names no run, so sending it again starts another, which a "
    "decision on this one doesn't cover. Name the run with /r/ID or Mayday-Run."
)


class ModelCallHandler:
    def __init__(
        self, ctx: RequestContext, format: Format, reservation: ModelReservation, body: bytes
    ) -> None:
        self._ctx = ctx
        self._format = format
        self._reservation = reservation
        self._body = body
        self._client = (
            ClientStream(ctx, format, reservation) if reservation.request.stream else None
        )

    async def answer(self) -> web.StreamResponse:
        reservation = self._reservation
        try:
            async with reservation:
                await self._once_allowed(reservation.admit)
                try:
                    with await self._send() as reply:
                        return await self._relay(reply)
                except UpstreamFailed as failure:
                    if self._ctx.gone:
                        raise ConnectionResetError from None
                    raise await failures.no_reply(reservation, failure) from None
        except (Refusal, BadInput, StoreUnavailable) as error:
            return await self._refuse(refusal_for(error))
        except ConnectionError:
            self._ctx.abort()
            return web.Response(status=499)  # for the log alone: the agent has left

    async def _send(self) -> UpstreamReply:
        ctx, reservation, format = self._ctx, self._reservation, self._format
        body = self._body
        if reservation.request.document:
            if reservation.call.model:
                body = format.with_model(reservation.request, body, reservation.call.model)
                ctx.raw_path = format.path_with_model(ctx.raw_path, reservation.call.model)
            body = format.with_repair(reservation.request, body, reservation.repair)
            if ctx.target.upstream.ask_for_usage:
                body = format.ask_for_usage(reservation.request, body)
        reservation.sending()
        if body is self._body:
            return await ctx.send(await ctx.body())
        return await ctx.send(body, {"Content-Encoding": None})

    async def _relay(self, reply: UpstreamReply) -> web.StreamResponse:
        ctx, reservation, client = self._ctx, self._reservation, self._client
        if reply.status >= 300:
            if not (client and client.begun):
                return await failures.answer_error(ctx, self._format, reservation, reply)
            outcome, _ = await failures.note_error(ctx, self._format, reservation, reply)
            detail = f"The upstream answered {reply.status}: {excerpt(outcome.message, 300)}"
            raise Refusal("upstream-failed", detail, route=outcome.route)
        try:
            if await self._is_stream(reply):
                self._client = client or ClientStream(ctx, self._format, reservation)
                return await self._relay_stream(reply, self._client)
            return await self._relay_unstreamed(reply)
        except TooLarge as error:
            raise Refusal("upstream-failed", str(error), route="decide") from None
        except BadInput as error:
            cause = f"The model's reply can't be read. {excerpt(str(error), 300)}"
            raise failures.unjudged(ctx, cause, reservation.run_id, status=502) from None

    async def _is_stream(self, reply: UpstreamReply) -> bool:
        request = self._reservation.request
        is_stream = partial(
            self._format.framing(request).is_stream, reply.media_type, request.stream
        )
        if (known := is_stream(None)) is not None:
            return known
        return bool(is_stream(b"" if reply.coding else await reply.peek()))

    async def _relay_unstreamed(self, reply: UpstreamReply) -> web.StreamResponse:
        ctx, reservation, limits = (
            self._ctx,
            self._reservation,
            self._ctx.policy.limits,
        )
        body = await reply.start(limits.withheld_bytes)
        try:
            if len(body) > limits.withheld_bytes:
                most = f"{limits.withheld_bytes:,} bytes (limits.withheld_bytes)"
                raise TooLarge(f"The model's reply is over the limit of {most}.")
            content = decode(body, reply.coding, limits.decompressed_bytes)
            await reservation.record_reply(model_reply := self._format.read_reply(parse(content)))
        except BadInput:
            reservation.charge(None)
            if not failures.may_be_unjudged(ctx, reservation):
                raise
            return await ctx.relay(reply, reservation.headers("ok"), body)
        if self._client and self._client.begun:
            raise Refusal("upstream-failed", "The upstream answered a stream's request unstreamed.")
        route = "ok"
        if model_reply.failed:
            route = await failures.note_error_inside(ctx, self._format, reservation, content)
        client, self._client = self._client, None  # keep-alives would spoil these bytes
        try:
            await self._once_allowed(partial(reservation.judge, text_shown=False))
        finally:
            self._client = client
        return ctx.answer(reply, body, reservation.headers(route))

    async def _relay_stream(self, reply: UpstreamReply, client: ClientStream) -> web.StreamResponse:
        ctx, reservation, buffer = self._ctx, self._reservation, client.buffer
        try:
            with ctx.on_hang_up(reply.close):
                lenient = failures.may_be_unjudged(ctx, reservation)
                # In a task of its own, so that a chunk doesn't resume every caller above this one.
                was_read = await asyncio.create_task(client.pump(reply, lenient=lenient))
            model_reply = buffer.end() if was_read else None
        except BaseException:
            await reservation.record_reply(buffer.reader.reply())
            raise
        await reservation.record_reply(model_reply or buffer.reader.reply())
        if model_reply is None:
            return await client.end(b"")
        if not (
            model_reply.finished
            or reservation.request.background
            or reservation.rules.mode == "shadow"
        ):
            raise UpstreamFailed(ctx.target.name, "http_response_incomplete")
        if model_reply.failed:
            error = buffer.reader.error_event
            client.route = await failures.note_error_inside(ctx, self._format, reservation, error)
        text_shown = client.begun and not client.buffers_text and bool(model_reply.text)
        await self._once_allowed(partial(reservation.judge, text_shown=text_shown))
        return await client.end(buffer.release())

    async def _once_allowed(self, ask: Callable[[], Awaitable[None]]) -> None:
        """Ask the guard, and under `on_blocked: hold` ask again after each decision."""
        ctx, reservation, began = self._ctx, self._reservation, None
        while True:
            if ctx.gone:  # an approval must not be spent on nobody
                raise ConnectionResetError
            try:
                return await ask()
            except Refusal as refusal:
                if not reservation.can_hold(refusal):
                    raise
                began = began or asyncio.get_running_loop().time()
                if not await self._hold(refusal, began + reservation.hold_seconds):
                    raise

    async def _hold(self, refusal: Refusal, until: float) -> bool:
        """True if something has changed, and False once the time is up."""
        ctx, reservation, client = self._ctx, self._reservation, self._client
        changes, loop = ctx.guard.changes, asyncio.get_running_loop()
        if changes.holds >= (most := ctx.policy.limits.holds):
            refusal.detail += f" It wasn't held: {most:,} calls are held already (limits.holds)."
            return False
        changes.holds += 1
        changed = asyncio.create_task(reservation.changed())
        try:
            while (left := until - loop.time()) > 0 and not (changed.done() or ctx.gone):
                if client:
                    await client.write(client.buffer.keep_alive())
                interval = reservation.rules.paused.keep_alive_seconds if client else 3600
                await asyncio.wait(
                    (changed, ctx.hung_up),
                    timeout=min(left, interval),
                    return_when=asyncio.FIRST_COMPLETED,
                )
            woken = changed.done() or ctx.gone
        finally:
            changes.holds -= 1
            changed.cancel()
        if changes.draining:
            detail = "Mayday is stopping. The call is still waiting for a decision."
            raise Refusal("shutting-down", detail, signal_id=refusal.signal_id, retry_after=1)
        return woken

    async def _refuse(self, refusal: Refusal) -> web.StreamResponse:
        reservation, client, format = self._reservation, self._client, self._format
        refusal.run_id = refusal.run_id or reservation.run_id
        reservation.signal_id = refusal.signal_id or reservation.signal_id
        if client:
            client.route = refusal.route
        if self._takes_message(refusal):
            if client:
                body, shown = client.buffer.message(refusal.safe_message)
            else:
                body, shown = format.message_reply(
                    reservation.request, refusal.safe_message, reservation.call.reply
                )
            repair = format.plan_repair(
                reservation.request, reservation.call.reply, shown, reservation.repair
            )
            await reservation.record_substitute(shown, repair)
            if client:
                return await client.end(body)
            headers = reservation.headers(refusal.route)
            return web.Response(body=body, headers=headers, content_type="application/json")
        if refusal.resumable and reservation.call.is_inferred and _opens_a_run(reservation.request):
            refusal.next_step = _NAME_THE_RUN
        problem = refusal.document(model=True)
        if client and client.begun:
            may_work_later = refusal.route == "wait"
            return await client.end(client.buffer.error(problem, retryable=may_work_later))
        body = json.dumps(format.error_body(problem)).encode()
        return web.Response(status=refusal.status(model=True), headers=refusal.headers(), body=body)

    def _takes_message(self, refusal: Refusal) -> bool:
        reservation = self._reservation
        if reservation.request.forces_shape:
            return False
        if isinstance(refusal, FinalAnswerWithheld):  # an answer given as a call has a schema too
            return not (reservation.call.reply and reservation.call.reply.calls)
        return reservation.rules.paused.on_blocked == "message" and refusal.kind in _STOPS


def _opens_a_run(request: ModelRequest) -> bool:
    history = request.history
    return not (request.continues or is_midway(history) or carried_replies(history, 1))
