"""One tools/call, from its admission until its answer has reached the agent."""

import asyncio
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from proxy.core.calls import ToolUse
from proxy.core.routes import Verdict, classify_mcp, classify_transport
from proxy.core.uses import fingerprint_of
from proxy.guard.links import named_run
from proxy.guard.tools.attempts import Answer, Attempt, Report
from proxy.guard.tools.catalog import use_at_endpoint
from proxy.guard.tools.mcp_rounds import expect_round, take_round
from proxy.guard.tools.tool_calls import ToolCall
from proxy.server.fields import joined
from proxy.server.incoming import Incoming
from proxy.server.mcp_replies import refused
from proxy.server.refusals import unanswered
from proxy.server.upstream import UpstreamFailed
from proxy.store.protocol import StoreUnavailable
from proxy.wire import mcp
from proxy.wire.http import credentials_of
from proxy.wire.http_bodies import pairs_in
from proxy.wire.json_access import dump

LARGEST_KEPT = 1024 * 1024  # of a late answer


class McpCall:
    def __init__(
        self, incoming: Incoming, request_id: mcp.Id, attempt: Attempt, call: ToolCall
    ) -> None:
        self.id = request_id
        self.writes = call.effect == "write"
        self.rules = call.rules
        self.report: Report | None = None
        self.is_over = False
        self._incoming = incoming
        self._attempt = attempt
        self.call = call
        self._hearing = asyncio.Lock()  # a resumed stream may bring the same answer

    @classmethod
    async def begin(cls, incoming: Incoming, request: mcp.ToolRequest) -> Self:
        """Raises a Refusal, or StoreUnavailable."""
        guard, caller, upstream = incoming.guard, incoming.caller, incoming.target.name
        try:
            use = await use_at_endpoint(guard, caller, upstream, request.tool, request.arguments)
        except StoreUnavailable:
            if guard.policy.rules_unverified(caller.tenant, caller.workflow).mode != "shadow":
                raise
            use = ToolUse(request.tool, {}, fingerprint_of(request.arguments), opaque=True)
        identity, former = mcp.identities(upstream, incoming.path, use, incoming.target.contract)
        attempt = Attempt(
            use=use,
            upstream=upstream,
            tool=request.tool,
            identity=identity,
            former_identity=former,
            credentials=credentials_of(joined(incoming.headers), pairs_in(incoming.query)),
        )
        if request.continues is not None:
            with suppress(StoreUnavailable):  # `ToolCall` says what follows from that
                caller = await named_run(guard, caller)
                if run := await take_round(guard, caller, attempt, request.continues):
                    caller, attempt.counts = replace(caller, run=run), False
        return cls(incoming, request.id, attempt, await ToolCall.begin(guard, caller, attempt))

    def late_answer(self) -> mcp.Message | None:
        """What the agent missed when it left, addressed to the request that it has sent now."""
        if (answer := self.call.late_answer) is None:
            return None
        self.report = Report(self.call.run_id, "ok", "", self.call.signal_id)
        return {**mcp.read_reply(answer.body), "id": self.id}

    def fields(self) -> dict[str, str]:
        report, call = self.report, self.call
        fields = {
            "Mayday-Run": call.run_id,
            "Mayday-Route": report and report.route,
            "Mayday-Signal": report.signal_id if report else call.signal_id,
            "Mayday-Replayed": "true" if call.late_answer else None,
        }
        return {name: value for name, value in fields.items() if value}

    async def hear(self, response: mcp.Message) -> bool:
        """Route the server's answer. True if advice was added to it."""
        async with self._hearing:
            if self.report is None:
                self.report = await self._route(response)
        if self.report.route == "ok" or self.rules.mode == "shadow":
            return False
        return mcp.add_text(response, _advice(self.report))

    async def ended_by(self, verdict: Verdict, text: str = "") -> Report:
        """There is no JSON-RPC answer, so the verdict comes from HTTP."""
        async with self._hearing:
            self.report = self.report or await self.call.finish(verdict, text)
        return self.report

    async def failed(self, failure: UpstreamFailed) -> mcp.Message:
        report = await self.ended_by(classify_transport(failure.error, self.writes))
        return refused(self.id, unanswered(failure, report, "call"))

    async def close(self) -> None:
        if not self.is_over:
            self.is_over = True
            await self.call.__aexit__()

    async def _route(self, response: mcp.Message) -> Report:
        incoming, attempt = self._incoming, self._attempt
        verdict = classify_mcp(response, self.writes, incoming.target.contract, attempt.tool)
        state = mcp.awaited_state(response) if verdict.route == "ok" else None
        attempt.counts = state is None  # the triggers see only a call's last round
        report = await self.call.finish(verdict, mcp.text_of(response))
        if state is None and self.writes:
            body = dump(response)
            self.call.undelivered(Answer(200, [], body) if len(body) <= LARGEST_KEPT else None)
        elif state is not None:
            self.call.delivered()  # the call has not run, so nothing stands against a repeat
            with suppress(StoreUnavailable):  # then the next round counts as a call
                caller = replace(incoming.caller, run=report.run_id)
                await expect_round(incoming.guard, caller, attempt, state)
        return report


def _advice(report: Report) -> str:
    signal = f" A person has been told: signal {report.signal_id}." if report.signal_id else ""
    return f"[Mayday] Route: {report.route}. Next step: {report.next_step}{signal}"
