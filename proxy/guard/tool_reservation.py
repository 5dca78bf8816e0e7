"""One request at a tool endpoint, from its admission to its outcome.

    async with await guard.reserve_tool(caller, call) as reservation:    # or raises a Refusal
        if reservation.late_answer: ...      # send that instead, and nothing upstream
        report = await reservation.finish(outcome, text)
        reservation.keep_answer(answer)      # in case the agent has left
        ...                                  # answer the agent
        reservation.delivered()

Leaving the block in any other way leaves a write's outcome unknown.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from proxy.core import keys
from proxy.core.allow import is_allowed_unverified
from proxy.core.call import Call
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.effects import effect_of
from proxy.core.leases import WriteIntent
from proxy.core.problems import Refusal
from proxy.core.recoveries import OutcomeReport
from proxy.core.routes import Outcome, limit_wait
from proxy.core.routes.lookups import LookupResult
from proxy.core.run import SHARED
from proxy.core.run_links import released_mark, requeue_link
from proxy.core.tools.admission import (
    Admitted,
    Known,
    NeedDelivery,
    NeedLookup,
    NeedReplica,
    admit_tool_call,
)
from proxy.core.tools.late_answers import StoredResponse, keep_late_answer, late_answer_key
from proxy.core.tools.mcp_rounds import expect_round, take_round
from proxy.core.tools.outcomes import ToolReply, record_tool_reply, record_unless_settled
from proxy.core.tools.writes import finish_write, intent_of, mark_unknown, write_identities
from proxy.guard.replicas import wait_or_reap
from proxy.guard.reservation import Reservation
from proxy.guard.run_lookup import named_run, run_of_tool_call
from proxy.guard.runner import RuleRunner, RunRule
from proxy.store.protocol import StoreUnavailable

_DELIVERY_POLLS = 100
_DELIVERY_POLL_SECONDS = 0.02


class ToolReservation(Reservation):
    def __init__(
        self,
        runner: RuleRunner,
        caller: Caller,
        call: Call,
        lookup: Callable[[], Awaitable[LookupResult]] | None,
    ) -> None:
        super().__init__(runner, caller, call.upstream)
        self._admitted = Admitted(call, "write")
        self._lookup = lookup
        self._intent = intent_of(call)
        self._lease = keys.new_id("op")
        self._began_at = 0.0
        self._has_worked = False  # of a write
        self._keep_answer: RunRule[None] | None = None
        self._mark_unknown = partial(mark_unknown, lease_id=self._lease)
        self._finish = partial(
            finish_write, lease_id=self._lease, intent=self._intent, unknown=None
        )

    @property
    def tool(self) -> str:
        return self._admitted.call.tool

    @property
    def is_write(self) -> bool:
        return self._admitted.effect == "write"

    @property
    def late_answer(self) -> StoredResponse | None:
        return self._admitted.late_answer

    def headers(self, route: str | None) -> dict[str, str]:
        return super().headers(route) | ({"Mayday-Replayed": "true"} if self.late_answer else {})

    async def admit(self, mcp_round: str | None) -> None:
        runner, named, call = self._runner, self._caller, self._admitted.call
        try:
            if mcp_round is not None:
                named = await named_run(runner, named)
                if run := await runner.transact(
                    call.request_key, take_round, named, call, mcp_round
                ):
                    named, call = replace(named, run=run), replace(call, is_continuation=True)
            self._caller = await run_of_tool_call(runner, named, call)
            await self._admit(call)
        except Refusal:
            if not (named.run or named.conversation) and self.run_id != SHARED:
                key = keys.link(named.tenant, released_mark(call, call.tool))
                with suppress(StoreUnavailable):
                    await runner.transact(key, requeue_link, key, self.run_id)
            raise
        except StoreUnavailable as error:
            effect = effect_of(call, self.rules.tools).effect
            is_http_read = effect == "read" and call.origin == "http"
            if error.may_have_arrived and not is_http_read:
                # If the commit went through, a kept answer is gone, and the write stays unknown.
                self._commit_later(self._mark_unknown if self.late_answer else self._finish)
            is_allowed = is_allowed_unverified(runner.policy, named.tenant, call.upstream)
            if not ((is_http_read and is_allowed) or self.rules.mode == "shadow"):
                raise
            self._admitted, self._is_unjudged = Admitted(call, effect), True
            return
        self._began_at = runner.store.known_time
        self._on_exit = self._mark_unknown if self.is_write else None
        if self.late_answer:
            self._has_worked = True
            self.keep_answer(self.late_answer)

    async def finish(
        self, outcome: Outcome, text: str = "", *, is_interim: bool = False
    ) -> OutcomeReport:
        outcome, entry = limit_wait(outcome, self.rules.wait.longest), None
        reply = ToolReply(self._admitted, self._intent, self._lease, outcome, text, is_interim)
        if self._is_unjudged:
            return self._report(outcome.route, reply.next_step(self.rules), None)
        if reply.leaves_unknown and self._lookup and not outcome.partial:
            reply.found = await self._look_up(pending=outcome.pending)
        self._has_worked = self.is_write and outcome.route == "ok"
        try:
            if not (self.is_write or is_interim) and outcome.route == "ok":
                reply.read_at = self._began_at if await self._has_unknown_writes() else None
            entry = await self._commit(partial(record_tool_reply, reply=reply))
            self._on_exit = self._on_exit if self._has_worked else None
        except StoreUnavailable:
            if reply.leaves_unknown:
                self._on_exit = partial(record_unless_settled, reply=reply)
            elif self.is_write and not self._has_worked:
                self._on_exit = self._finish
        return self._report(outcome.route, reply.next_step(self.rules), entry)

    async def expect_round(self, state: str) -> None:
        """An MCP server has asked for input, so the call has not run and will come again."""
        self.delivered()
        with suppress(StoreUnavailable):  # then the next round counts as a call
            await self._commit(partial(expect_round, call=self._admitted.call, state=state))

    def keep_answer(self, answer: StoredResponse | None) -> None:
        """Unless `delivered` follows, a repeat gets `answer`, or a refusal if it is None."""
        if self._has_worked and self._on_exit:
            call = self._admitted.call
            key = late_answer_key(call, call.request_key, self._caller.user)
            self._on_exit = self._keep_answer = partial(
                keep_late_answer, lease=self._lease, intent=self._intent, key=key, answer=answer
            )

    def delivered(self) -> Callable[[], None] | None:
        """The agent may send the same write again. Gives what to call if it had not read it."""
        if not (self._has_worked and self._on_exit):
            return None
        self._on_exit = partial(self._finish, worked=True)
        keep, self._keep_answer = self._keep_answer, None
        return keep and partial(
            _take_back, self._runner, self._caller, self._lease, self._intent, keep
        )

    async def _admit(self, call: Call) -> None:
        runner, tenant = self._runner, self._caller.tenant
        known = Known(delivery_polls_left=_DELIVERY_POLLS)

        def rule(ctx: RunContext) -> None:
            unstored = runner.unstored_answers.values()
            known.is_storing_answer = (tenant, self._intent.identity) in unstored
            self._admitted = Admitted(call, "write")
            self._admitted = admit_tool_call(ctx, call, self._intent, self._lease, known)

        while True:
            try:
                return await self._commit(rule)
            except NeedLookup as need:
                known.lookups[need.unknown.lease] = await self._look_up(
                    pending=need.unknown.pending
                )
            except NeedReplica as need:
                await wait_or_reap(runner, need.replica)
                known.live_replicas.add(need.replica)
            except NeedDelivery:
                await asyncio.sleep(_DELIVERY_POLL_SECONDS)
                known.delivery_polls_left -= 1
            await runner.records.read([keys.write(tenant, one) for one in write_identities(call)])

    async def _look_up(self, *, pending: bool) -> LookupResult:
        """A write that was accepted and isn't there may only be waiting its turn."""
        assert self._lookup
        found = await self._lookup()
        return "unknown" if pending and found == "absent" else found

    async def _has_unknown_writes(self) -> bool:
        """False for nearly every read, which then leaves no mark."""
        name = keys.listed("unknown", self._caller.tenant, self._upstream)
        return bool(await self._runner.store.page(name, limit=1, until=self._began_at))


def _take_back(
    runner: RuleRunner, caller: Caller, lease: str, intent: WriteIntent, keep: RunRule[None]
) -> None:
    """The answer counted as delivered, and was not read. Its repeat may outrun the store."""

    async def store() -> None:
        await runner.on_run(caller, intent.upstream, keep)
        del runner.unstored_answers[lease]

    runner.unstored_answers[lease] = (caller.tenant, intent.identity)
    runner.tasks.spawn(runner.tasks.run_until_stored(store))
