"""Ending a model call that was refused: with an error, or with the safe message as its turn."""

import json
from dataclasses import dataclass

from aiohttp import web

from proxy.core.conversation import HistoryRepair, ModelReply, ModelRequest
from proxy.core.history import carried_replies, is_midway
from proxy.core.model.replies import FinalAnswerWithheld
from proxy.core.problems import Refusal
from proxy.guard import ModelReservation
from proxy.server.model_stream import ClientStream
from proxy.wire.format import Format

_STOPS = ("run-paused", "run-closed", "approval-required", "call-rejected", "budget-exhausted")
_NAME_THE_RUN = (
    "Do not retry: the request names no run, so sending it again starts another, which a "
    "decision on this one doesn't cover. Name the run with /r/ID or Mayday-Run."
)
_SEND_WHEN_APPROVED = (
    "Do not retry yet: the request names no run, so that would start another. Once a reviewer "
    "approves the call, send the same request again. Or name the run with /r/ID or Mayday-Run."
)


@dataclass
class ModelRefusal:
    format: Format
    reservation: ModelReservation
    client: ClientStream | None
    withheld: ModelReply | None  # the provider's latest reply
    repair: HistoryRepair | None  # that the request for it needed

    async def answer(self, refusal: Refusal) -> web.StreamResponse:
        reservation = self.reservation
        refusal.run_id = refusal.run_id or reservation.run_id
        reservation.signal_id = refusal.signal_id or reservation.signal_id
        if self.client:
            self.client.route = refusal.route
        return await (self._message if self._takes_message(refusal) else self._error)(refusal)

    async def _message(self, refusal: Refusal) -> web.StreamResponse:
        reservation, client, request = self.reservation, self.client, self.reservation.request
        if client:
            body, shown = client.buffer.message(refusal.safe_message)
        else:
            body, shown = self.format.message_reply(request, refusal.safe_message, self.withheld)
        repair = self.format.plan_repair(request, self.withheld, shown, self.repair)
        await reservation.record_substitute(refusal, shown, repair)
        if client:
            return await client.end(body)
        headers = reservation.headers(refusal.route)
        return web.Response(body=body, headers=headers, content_type="application/json")

    async def _error(self, refusal: Refusal) -> web.StreamResponse:
        call, client, request = self.reservation.call, self.client, self.reservation.request
        if refusal.resumable and call.is_inferred and _opens_a_run(request):
            is_kept = refusal.kind == "approval-required" and call.secret
            refusal.next_step = _SEND_WHEN_APPROVED if is_kept else _NAME_THE_RUN
        if request.is_appended and self.withheld and refusal.kind in _STOPS:
            # The provider waits for the withheld calls' results, whatever the client sends next.
            nothing = ModelReply(id=request.continues or "")
            if repair := self.format.plan_repair(request, self.withheld, nothing, self.repair):
                await self.reservation.save_repair(repair)
        problem = refusal.document(model=True)
        if client and client.begun:
            return await client.end(client.buffer.error(problem, retryable=refusal.route == "wait"))
        body = json.dumps(self.format.error_body(problem)).encode()
        return web.Response(status=refusal.status(model=True), headers=refusal.headers(), body=body)

    def _takes_message(self, refusal: Refusal) -> bool:
        reservation = self.reservation
        if reservation.request.forces_shape:
            return False
        if isinstance(refusal, FinalAnswerWithheld):  # an answer given as a call has a schema too
            return not (self.withheld and self.withheld.calls)
        return reservation.rules.paused.on_blocked == "message" and refusal.kind in _STOPS


def _opens_a_run(request: ModelRequest) -> bool:
    history = request.history
    return not (request.continues or is_midway(history) or carried_replies(history, 1))
