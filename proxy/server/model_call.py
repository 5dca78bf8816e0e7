"""One model call that can yield tool calls: admit it, get its reply, judge that, and answer.

The reply is the model's, or one that was kept for this request. If a reviewer rejects it with
words for the model, the model is asked again, and the same response ends with its new reply.
"""

import asyncio
from contextlib import nullcontext
from functools import partial

from aiohttp import web

from proxy.core.conversation import HistoryRepair, ModelReply, RecordedReply, Usage
from proxy.core.errors import BadInput, TooLarge
from proxy.core.model.call import MAX_CORRECTIONS, Correction
from proxy.core.model.reply_triggers import SentBack
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.steering.wording import not_run
from proxy.core.transaction import encode
from proxy.guard import ModelReservation
from proxy.server import model_failures as failures
from proxy.server import usage_option
from proxy.server.headers import drop_body_headers
from proxy.server.model_holds import once_allowed
from proxy.server.model_refusals import ModelRefusal
from proxy.server.model_stream import ClientStream
from proxy.server.refusals import refusal_for
from proxy.server.request_context import RequestContext
from proxy.server.upstream import UpstreamFailed, UpstreamReply
from proxy.store.protocol import StoreUnavailable
from proxy.wire.format import Format
from proxy.wire.json_access import dump
from proxy.wire.recording import ReplyRecording
from proxy.wire.stream_buffer import StreamBuffer
from proxy.wire.stream_reader import NOT_RUN

_MAX_EDITS = 256


class ModelCallHandler:
    def __init__(self, ctx: RequestContext, format: Format, reservation: ModelReservation) -> None:
        self._ctx = ctx
        self._format = format
        self._request = reservation.request
        self._reservation = reservation  # of the current round
        self._client = ClientStream(ctx, format, reservation) if self._request.stream else None
        self._repair: HistoryRepair | None = None  # that the current round's request needed
        self._withheld: ModelReply | None = None  # the reply of the round before

    async def answer(self) -> web.StreamResponse:
        try:
            while True:
                try:
                    async with self._reservation:
                        if (response := await self._round()) is not None:
                            return response
                except SentBack:
                    pass  # `_judge` has prepared the next round
                except Refusal as refusal:
                    if not self._begin_correction(refusal):
                        raise
        except (Refusal, BadInput, StoreUnavailable) as error:
            withheld = self._reservation.call.reply or self._withheld
            repair = self._repair if self._withheld else self._reservation.repair
            stop = ModelRefusal(self._format, self._reservation, self._client, withheld, repair)
            return await stop.answer(refusal_for(error))
        except ConnectionError:
            self._ctx.abort()
            return web.Response(status=499)  # for the log alone: the agent has left

    async def _round(self) -> web.StreamResponse | None:
        """None if the model is to be asked again."""
        reservation = self._reservation
        await once_allowed(self._ctx, reservation, self._client, self._admit)
        if kept := reservation.admitted.kept:
            self._ctx.count_reply(len(kept.recording.body))
            recording = ReplyRecording(self._format, self._request, kept.recording)
            await reservation.record_reply(recording.reply(), recording)
            if kept.is_due:
                return await self._deliver_kept(recording)
            self._next_round(recording, NOT_RUN)
            return None
        try:
            return await self._ask_model()
        except ConnectionError:
            reservation.abandon(was_sent=True)
            raise
        except UpstreamFailed as failure:
            raise await failures.no_reply(self._ctx, reservation, failure) from None

    async def _admit(self) -> None:
        """Whether it is admitted or held, the call then waits, and counts as what it keeps."""
        ctx, call = self._ctx, self._reservation.call
        try:
            if ctx.memory.is_parsing:
                await self._reservation.count_input()
                ctx.memory.end_parsing_soon()
            await self._reservation.admit()
        finally:
            ctx.memory.end_parsing()
            kept = ctx.parsed_bytes
            if self._request.full_body:  # its older turns are not in that document
                kept += call.abridged.size if call.abridged else len(call.body)
            if call.history:  # parsed again to be steered, and written out
                kept += 2 * len(call.body)
            ctx.keep_only(call.body, kept)

    async def _ask_model(self) -> web.StreamResponse:
        ctx, request, body = self._ctx, self._request, self._changed_body()
        asks_for_usage, was_rejected = bool(request.document), False
        while True:
            reply = await self._send(self._asking_for_usage(body) if asks_for_usage else body)
            with reply, nullcontext() if self._outlasts_agent else ctx.on_hang_up(reply.close):
                await self._read_head(reply)
                if request.usage_added and await usage_option.is_rejection(reply):
                    request.usage_added, asks_for_usage, was_rejected = False, False, True
                    continue
                if was_rejected and reply.status < 300:
                    model = self._reservation.call.model or request.model
                    usage_option.remember_rejection(ctx.target, model)
                return await self._relay(reply)

    @property
    def _outlasts_agent(self) -> bool:
        """A reply that the provider goes on with, or adds to a conversation, must be recorded."""
        request = self._request
        return not request.stream and (request.background or request.in_conversation)

    def _changed_body(self) -> bytes:
        ctx, reservation, format, request = (
            self._ctx,
            self._reservation,
            self._format,
            self._request,
        )
        body, self._repair = reservation.call.body, reservation.repair
        if (editor := reservation.editor) and reservation.admitted.insertions:
            for one in reservation.admitted.insertions:
                editor.add(one)
            body, self._repair = editor.body(), editor.repair_for(self._repair)
        if request.document:
            if model := reservation.call.model:
                body = format.with_model(request, body, model)
                ctx.raw_path = format.path_with_model(ctx.raw_path, model)
            body = format.with_repair(request, body, self._repair)
        return body

    async def _send(self, body: bytes) -> UpstreamReply:
        ctx, reservation, client = self._ctx, self._reservation, self._client
        if ctx.gone:
            raise ConnectionResetError
        reservation.sending()
        if body is reservation.call.body:
            sending = ctx.send(await ctx.body())
        else:
            sending = ctx.send(body, {"Content-Encoding": None})
        return await (client.keep_alive_during(sending) if client and client.begun else sending)

    async def _read_head(self, reply: UpstreamReply) -> None:
        client, reading = self._client, reply.read_head()
        await (client.keep_alive_during(reading) if client and client.begun else reading)
        if reply.status >= 300:
            self._reservation.charge(Usage())

    def _asking_for_usage(self, body: bytes) -> bytes:
        model = self._reservation.call.model or self._request.model
        asks = self._request.stream and usage_option.may_ask(self._ctx.target, model)
        return self._format.ask_for_usage(self._request, body) if asks else body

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
        framing = self._format.framing(self._request)
        is_stream = partial(framing.is_stream, reply.media_type, self._request.stream)
        if (known := is_stream(None)) is not None:
            return known
        return bool(is_stream(b"" if reply.coding else await reply.peek()))

    async def _relay_unstreamed(self, reply: UpstreamReply) -> web.StreamResponse:
        ctx, reservation, limits = self._ctx, self._reservation, self._ctx.policy.limits
        reserve = partial(ctx.reserve_reply_memory, outlast=self._outlasts_agent)
        body = await reply.start(limits.withheld_bytes, reserve)
        try:
            if len(body) > limits.withheld_bytes:
                most = f"{limits.withheld_bytes:,} bytes (limits.withheld_bytes)"
                raise TooLarge(f"The model's reply is over the limit of {most}.")
            content = await ctx.decode_reply(body, reply.coding, reserve) if reply.coding else body
            ctx.count_reply(len(content))
            recording = ReplyRecording(self._format, self._request, RecordedReply(content, False))
            await reservation.record_reply(model_reply := recording.reply(), recording)
        except BadInput:
            reservation.charge(None)
            if not self._may_be_unjudged():
                raise
            return await ctx.relay(reply, reservation.headers("ok"), body)
        route = "ok"
        if model_reply.failed:
            route = await failures.note_error_inside(ctx, self._format, reservation, content)
        if self._client and self._client.begun:
            if not reservation.call.round or model_reply.failed:
                raise Refusal(
                    "upstream-failed", "The upstream answered a stream's request unstreamed."
                )
            return await self._judge_and_write(recording)
        await self._judge(recording, None)  # keep-alives would spoil these bytes
        if reservation.call.round:
            await self._record_shown(recording, recording.reply())
        if recording.is_edited:
            body = dump(recording.document)
            drop_body_headers(reply.headers)
        return ctx.answer(reply, body, reservation.headers(route))

    async def _relay_stream(self, reply: UpstreamReply, client: ClientStream) -> web.StreamResponse:
        ctx, reservation = self._ctx, self._reservation
        # The client's stream may have the start of an earlier round's reply.
        buffer = client.new_buffer() if reservation.call.round else client.buffer
        try:
            # In a task of its own, so that a chunk doesn't resume every caller above this one.
            was_read = await asyncio.create_task(
                client.pump(reply, buffer, lenient=self._may_be_unjudged())
            )
            if reservation.call.was_cut_off:
                reply.close()
            read = buffer.reader.reply if reservation.call.was_cut_off else buffer.end
            model_reply = read() if was_read else None
        except BaseException:
            await reservation.record_reply(buffer.reader.reply())
            raise
        recording = ReplyRecording(self._format, self._request, buffer)
        await reservation.record_reply(model_reply or buffer.reader.reply(), recording)
        if model_reply is None:
            return await client.end(b"")
        if reservation.call.was_cut_off:
            await reservation.judge(text_shown=False)  # which refuses it
        may_be_unfinished = self._request.background or reservation.rules.mode == "shadow"
        if not (model_reply.finished or may_be_unfinished):
            raise UpstreamFailed(ctx.target.name, "http_response_incomplete")
        if model_reply.failed:
            error = buffer.reader.error_event
            client.route = await failures.note_error_inside(ctx, self._format, reservation, error)
        if buffer is client.buffer:
            text_shown = client.begun and not client.buffers_text and bool(model_reply.text)
            await self._judge(recording, client, text_shown=text_shown)
            return await client.end(_rest_of(buffer, recording))
        if model_reply.failed:
            detail = "The model's reply to a correction ended in an error."
            raise Refusal("upstream-failed", detail, route=client.route)
        return await self._judge_and_write(recording)

    async def _deliver_kept(self, recording: ReplyRecording) -> web.StreamResponse:
        reservation, client, recorded = self._reservation, self._client, recording.recorded
        if not (client and recorded.is_stream and recorded.framing == self._request.framing):
            return await self._judge_and_write(recording)
        self._asking_for_usage(reservation.call.body)  # so that the same chunk is left out again
        await self._judge(recording, client)
        if recording.is_edited or client.begun:
            return await self._write(recording)
        client.buffer.reader.start_buffering()
        client.buffer.feed(recorded.body)
        await self._record_shown(recording, client.buffer.end())
        return await client.end(client.buffer.release())

    async def _judge(
        self, recording: ReplyRecording, client: ClientStream | None, *, text_shown: bool = False
    ) -> None:
        """A call that a reviewer has edited is changed in the reply, and all is judged again."""
        reservation = self._reservation
        judge = partial(reservation.judge, text_shown=text_shown)
        edits_left = _MAX_EDITS
        while True:
            try:
                return await once_allowed(self._ctx, reservation, client, judge)
            except SentBack as sent_back:
                try:
                    self._next_round(recording, sent_back.tell or "")
                except BadInput:
                    continue  # the answer can't be put in a history, so it stands
                raise
            except Refusal as refusal:
                if not (refusal.kind == "call-edited" and refusal.call and edits_left):
                    raise
                try:
                    recording.edit(refusal.call, refusal.approved_arguments)
                except BadInput:
                    raise refusal from None
                reservation.call.reply, edits_left = recording.reply(), edits_left - 1

    async def _judge_and_write(self, recording: ReplyRecording) -> web.StreamResponse:
        await self._judge(recording, self._client)
        return await self._write(recording)

    async def _write(self, recording: ReplyRecording) -> web.StreamResponse:
        """A reply that didn't come as this response's own bytes, after what the client has."""
        if client := self._client:
            events, shown = client.buffer.continue_with(recording.document)
            await self._record_shown(recording, shown)
            return await client.end(events)
        await self._record_shown(recording, recording.reply())
        as_it_came = not (recording.is_edited or recording.recorded.is_stream)
        body = recording.recorded.body if as_it_came else dump(recording.document)
        headers = self._reservation.headers("ok")
        return web.Response(body=body, headers=headers, content_type="application/json")

    async def _record_shown(self, recording: ReplyRecording, shown: ModelReply) -> None:
        repair = self._format.plan_delivery(self._request, recording.document, shown)
        await self._reservation.record_shown(shown, repair)

    def _begin_correction(self, refusal: Refusal) -> bool:
        call, recording = self._reservation.call, self._reservation.recording
        can_wait = call.round or self._reservation.rules.paused.on_blocked == "hold"
        if not (refusal.tell and refusal.call and recording and can_wait):
            return False
        if call.kind != "generate" or call.round >= MAX_CORRECTIONS:
            return False
        try:
            text = not_run(refusal.call.name, refusal.tell)
            self._next_round(recording, text, refusal.call.fingerprint)
        except BadInput:  # then the rejection is an error, and the next request has the words
            return False
        return True

    def _next_round(self, withheld: ReplyRecording, text: str, rejected: str | None = None) -> None:
        reservation, client = self._reservation, self._client
        sent = client.buffer.sent_document() if client and not reservation.call.round else {}
        turn = encode(self._format.withheld_turn(withheld.document, sent))
        self._reservation = reservation.next_round(Correction(text, turn, rejected))
        self._withheld, self._repair = reservation.call.reply, self._repair or reservation.repair
        if client:
            client.reservation = self._reservation

    def _may_be_unjudged(self) -> bool:
        call = self._reservation.call
        return not call.round and failures.may_be_unjudged(self._ctx, self._reservation)


def _rest_of(buffer: StreamBuffer, recording: ReplyRecording) -> bytes:
    return buffer.replace(recording.document)[0] if recording.is_edited else buffer.release()
