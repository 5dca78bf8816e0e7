"""One tools/call, from its admission until its answer has reached the agent."""

import asyncio
from typing import Self

from proxy.core.recoveries import OutcomeReport
from proxy.core.routes import Outcome, classify_mcp, classify_transport
from proxy.core.tools.late_answers import StoredResponse
from proxy.guard import ToolReservation
from proxy.server.headers import flatten_headers
from proxy.server.mcp_replies import refused
from proxy.server.refusals import unanswered
from proxy.server.request_context import RequestContext
from proxy.server.upstream import UpstreamFailed
from proxy.wire import mcp
from proxy.wire.http import credentials_of
from proxy.wire.http_bodies import pairs_in
from proxy.wire.json_access import dump

MAX_KEPT_BYTES = 1024 * 1024  # of a late answer


class McpCallHandler:
    def __init__(
        self, ctx: RequestContext, message: mcp.CallMessage, reservation: ToolReservation
    ) -> None:
        self.id = message.id
        self.reservation = reservation
        self.writes = reservation.is_write
        self.report: OutcomeReport | None = None
        self.is_over = False
        self._tool = message.tool
        self._contract = ctx.target.contract
        self._lock = asyncio.Lock()  # a resumed stream may bring the same answer

    @classmethod
    async def begin(cls, ctx: RequestContext, message: mcp.CallMessage) -> Self:
        """Raises a Refusal, or StoreUnavailable."""
        target = ctx.target
        credentials = credentials_of(flatten_headers(ctx.headers), pairs_in(ctx.query))
        call = mcp.call_of(message, target.name, ctx.path, target.contract, credentials)
        reservation = await ctx.guard.reserve_tool(ctx.caller, call, None, message.continues)
        return cls(ctx, message, reservation)

    def late_answer(self) -> mcp.Message | None:
        """What the agent missed when it left, addressed to the request that it has sent now."""
        if (answer := self.reservation.late_answer) is None:
            return None
        self.report = OutcomeReport(self.reservation.run_id, "ok", "")
        return {**mcp.read_reply(answer.body), "id": self.id}

    def fields(self) -> dict[str, str]:
        return self.reservation.headers(self.report.route if self.report else None)

    async def record_response(self, response: mcp.Message) -> bool:
        """Route the server's answer. True if advice was added to it."""
        async with self._lock:
            if self.report is None:
                self.report = await self._route(response)
        if self.report.route == "ok" or self.reservation.rules.mode == "shadow":
            return False
        report = self.report
        signal = f" A person has been told: signal {report.signal_id}." if report.signal_id else ""
        advice = f"[Mayday] Route: {report.route}. Next step: {report.next_step}{signal}"
        return mcp.add_text(response, advice)

    async def ended_by(self, outcome: Outcome, text: str = "") -> OutcomeReport:
        """There is no JSON-RPC answer, so the outcome comes from HTTP."""
        async with self._lock:
            self.report = self.report or await self.reservation.finish(outcome, text)
        return self.report

    async def failed(self, failure: UpstreamFailed) -> mcp.Message:
        report = await self.ended_by(classify_transport(failure.error, self.writes))
        return refused(self.id, unanswered(failure, report, "call"))

    async def close(self) -> None:
        self.is_over = True
        await self.reservation.__aexit__()

    async def _route(self, response: mcp.Message) -> OutcomeReport:
        reservation = self.reservation
        outcome = classify_mcp(response, self.writes, self._contract, self._tool)
        state = mcp.awaited_state(response) if outcome.route == "ok" else None
        report = await reservation.finish(
            outcome, mcp.text_of(response), is_interim=state is not None
        )
        if state is not None:
            await reservation.expect_round(state)
        elif self.writes:
            body = dump(response)
            reservation.keep_answer(
                StoredResponse(200, [], body) if len(body) <= MAX_KEPT_BYTES else None
            )
        return report
