"""One model call, from its admission to the judgement on its reply.

    async with guard.reserve_model(caller, call) as reservation:
        await reservation.admit()                 # or raises a Refusal
        reservation.sending()
        await reservation.record_reply(reply)     # or `record_error`
        await reservation.judge(text_shown=...)   # or raises a Refusal

After a Refusal that `can_hold`, wait for `changed` and ask again.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf

from proxy.core import keys
from proxy.core.budgets import Amount
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.conversation import HistoryRepair, ModelReply, Usage
from proxy.core.leases import settle
from proxy.core.model.admission import NeedPrice, admit_model_call
from proxy.core.model.call import ModelCall
from proxy.core.model.holds import with_hold
from proxy.core.model.outcomes import record_model_error, settle_model_call
from proxy.core.model.replies import judge_reply, record_substitute
from proxy.core.problems import Refusal
from proxy.core.recoveries import OutcomeReport
from proxy.core.routes import Outcome, limit_wait, next_step
from proxy.core.transaction import Value
from proxy.guard.reservation import Reservation
from proxy.guard.run_lookup import run_of_model_call
from proxy.guard.runner import RuleRunner
from proxy.metering.estimates import amount_of, input_tokens, max_output, usage_of
from proxy.metering.prices import Rates
from proxy.store.protocol import StoreUnavailable


class ModelReservation(Reservation):
    def __init__(self, runner: RuleRunner, caller: Caller, call: ModelCall) -> None:
        super().__init__(runner, caller, call.upstream)
        self.call = call
        self.request = call.request
        self.repair: HistoryRepair | None = None
        self.keeps_text = False
        self.hold_seconds = 0.0
        self._is_prepared = False
        self._rates: Rates | None = None
        self._watched: dict[str, int] = {}

    async def admit(self) -> None:
        while not self._is_unjudged:
            try:
                if not self._is_prepared:
                    await self._prepare()
                self.keeps_text = await self._commit_or_hold(admit_model_call)
                self.call.is_reserved = self.call.kind != "fetch"
                if self.call.is_reserved:
                    self._on_exit = partial(settle_model_call, call=self.call)
                return
            except NeedPrice as need:
                await self._price(need.model)
            except StoreUnavailable as error:
                if error.may_have_arrived and self._is_prepared:
                    self._commit_later(partial(settle, lease_id=self.call.lease, spent=Amount()))
                self._pass_in_shadow()

    def sending(self) -> None:
        """From here on the provider may bill the input, even if no reply ever comes."""
        self.charge(Usage(self.call.max_usage.input))

    def charge(self, usage: Usage | None) -> None:
        """None is for a reply that can't be read, and may have used all that was reserved."""
        self.call.spent = amount_of(usage, self._rates) if usage else None

    async def record_reply(self, reply: ModelReply) -> None:
        """The reply, or as much of it as came."""
        self.call.reply = reply
        if self.call.kind == "fetch":
            await self._price(reply.model)
        if self.request.background and not reply.finished:
            self.charge(None)
        else:
            self.charge(await usage_of(self._runner.tokens, reply, self.call.max_usage.input))

    async def record_error(
        self, outcome: Outcome, text: str, credentials: str, *, free: bool
    ) -> OutcomeReport:
        outcome, entry = limit_wait(outcome, self.rules.wait.longest), None
        if free:
            self.charge(Usage())
        if not self._is_unjudged:
            with suppress(StoreUnavailable):
                entry = await self._commit(
                    lambda ctx: record_model_error(ctx, self.call, outcome, text, credentials)
                )
        return self._report(outcome.route, next_step(outcome), entry)

    async def judge(self, *, text_shown: bool) -> None:
        try:
            if not self._is_unjudged:
                await self._commit_or_hold(partial(judge_reply, text_shown=text_shown))
        except StoreUnavailable:
            if self.keeps_text or (self.call.reply and self.call.reply.calls):
                self._pass_in_shadow()

    async def record_substitute(self, shown: ModelReply, repair: HistoryRepair | None) -> None:
        with suppress(StoreUnavailable):
            await self._commit(lambda ctx: record_substitute(ctx, self.call, shown, repair))

    def can_hold(self, refusal: Refusal) -> bool:
        return self.call.can_hold(self.rules, refusal)

    async def changed(self) -> None:
        await self._runner.changes.wait(self._watched, None)

    async def _prepare(self) -> None:
        runner, call, request = self._runner, self.call, self.request
        call.is_inferred = not (self._caller.run or self._caller.conversation)
        self._caller, stored = await run_of_model_call(runner, self._caller, call)
        if call.kind == "metered":
            call.max_usage = Usage(len(call.body) // 4)
        elif call.kind == "generate":
            sent = await input_tokens(runner.tokens, request)
            call.max_usage = Usage(sent + (stored.tokens if stored else 0), max_output(request))
            if stored:
                self.repair = stored.repair
                request.provider_writes = stored.provider_writes or request.provider_writes
        if call.kind != "fetch":
            await self._price(request.model)
        self._is_prepared = True

    async def _commit_or_hold(self, rule: Callable[[RunContext, ModelCall], Value]) -> Value:
        try:
            return await self._commit(lambda ctx: with_hold(ctx, self.call, rule))
        except Refusal as refusal:
            self.call.is_held |= self.can_hold(refusal)
            raise

    def _on_commit(self, ctx: RunContext) -> None:
        super()._on_commit(ctx)
        self._watched = ctx.watched()
        self.hold_seconds = inf if ctx.run.holds_until_decided else ctx.rules.paused.hold_seconds
        if (
            self.call.is_reserved
            and keys.lease(ctx.run.tenant, self.call.lease) in ctx.txn.versions
        ):
            self.call.is_reserved, self._on_exit = False, None  # this commit has settled it

    def _pass_in_shadow(self) -> None:
        """Call it while handling StoreUnavailable."""
        if self.rules.mode != "shadow":
            raise
        self._is_unjudged = True

    async def _price(self, model: str) -> None:
        runner, call = self._runner, self.call
        upstream = runner.policy.upstreams.get(self._upstream)
        self._rates = rates = await runner.prices.rates(model, upstream.url if upstream else "")
        call.max_nanos = {model: amount_of(call.max_usage, rates).nanos if rates else None}
