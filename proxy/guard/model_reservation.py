"""One model call, from its admission to the judgement on its reply.

    async with guard.reserve_model(caller, call) as reservation:
        await reservation.admit()                 # or raises a Refusal
        reservation.sending()
        await reservation.record_reply(reply)     # or `record_error`
        await reservation.judge(text_shown=...)   # or raises a Refusal

After a Refusal that `can_hold`, wait for `changed` and ask again.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from msgspec.structs import replace

from proxy.core import keys
from proxy.core.budgets import Amount
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.conversation import HistoryRepair, ModelReply, ModelRequest, RecordedReply, Usage
from proxy.core.hashing import digest
from proxy.core.leases import settle
from proxy.core.model.abridged_history import Abridged, abridge, unabridged
from proxy.core.model.admission import AdmittedModelCall, NeedPrice, admit_model_call
from proxy.core.model.call import Correction, ModelCall
from proxy.core.model.holds import with_hold
from proxy.core.model.insertions import NeedHistory
from proxy.core.model.kept_replies import NeedRecording, NeedRequestSecret, NeedRun, leave_hold
from proxy.core.model.outcomes import record_model_error, settle_model_call
from proxy.core.model.replies import judge_reply, record_shown, record_substitute
from proxy.core.model.stored_replies import save_repair
from proxy.core.problems import Refusal
from proxy.core.recoveries import OutcomeReport
from proxy.core.routes import Outcome, limit_wait, next_step
from proxy.core.transaction import Need, Value
from proxy.guard.reservation import Reservation
from proxy.guard.run_lookup import run_of_model_call
from proxy.guard.runner import RuleRunner
from proxy.metering.estimates import input_tokens, max_output, usage_of
from proxy.metering.prices import PricedModel
from proxy.store.protocol import StoreUnavailable
from proxy.wire.format import Format
from proxy.wire.history_editor import HistoryEditor
from proxy.wire.recording import ReplyRecording

_MAX_INLINE_BYTES = 256 * 1024
_MAX_UNABRIDGED_BYTES = 128 * 1024
_OF_THE_REQUEST = (
    "request",
    "upstream",
    "body",
    "abridged",
    "is_stored",
    "is_inferred",
    "destination",
    "credentials",
    "models",
)


class ModelReservation(Reservation):
    def __init__(
        self, runner: RuleRunner, caller: Caller, call: ModelCall, format: Format | None = None
    ) -> None:
        super().__init__(runner, caller, call.upstream)
        self.call = call
        self.request = call.request
        self.repair: HistoryRepair | None = None
        self.admitted = AdmittedModelCall()
        self.recording: ReplyRecording | None = None
        self.editor: HistoryEditor | None = None  # if anything is to be inserted
        self.hold_seconds = 0.0
        self.usage: Usage | None = None  # as it is charged
        self._format = format
        self._input_tokens: int | None = None
        self._is_prepared = False
        self._awaits_reply = False
        upstream = runner.policy.upstreams.get(call.upstream)
        self._url = upstream.url if upstream else ""  # a price depends on the provider
        self._asked = ""  # the model that the upstream is asked for
        self._priced = PricedModel("")
        self._watched: dict[str, int] = {}

    @property
    def format(self) -> Format | None:
        return self._format

    async def count_input(self) -> int:
        """The slow part of admission, which needs no store. It may be done ahead of `admit`."""
        if self._input_tokens is None:
            self._input_tokens = await input_tokens(self._runner.tokens, self.request)
        return self._input_tokens

    async def admit(self) -> None:
        while not self._is_unjudged:
            try:
                if not self._is_prepared:
                    await self._prepare()
                self.admitted = admitted = await self._commit_or_hold(admit_model_call)
                if admitted.kept:
                    self.call.kept_id = admitted.kept.id
                elif self.call.kind != "fetch":
                    self.call.is_reserved = True
                    self._on_exit = partial(settle_model_call, call=self.call)
                if len(self.call.body) > _MAX_UNABRIDGED_BYTES:
                    self.call.abridged = abridge(self.request)
                return
            except StoreUnavailable as error:
                if error.may_have_arrived and self._is_prepared:
                    self._commit_later(partial(settle, lease_id=self.call.lease, spent=Amount()))
                self._pass_in_shadow()

    def sending(self) -> None:
        """From here on the provider may bill the input, even if no reply ever comes."""
        self.charge(Usage(self.call.max_usage.input, units=self.call.max_usage.units))
        self._awaits_reply = True

    def abandon(self, *, was_sent: bool) -> None:
        """The agent has left. An unstreamed reply that nobody saw may have been billed in full."""
        if not was_sent:
            self.charge(Usage())
        elif self._awaits_reply and not self.request.stream:
            self.charge(self.call.max_usage)

    def charge(self, usage: Usage | None) -> None:
        """None is for a reply that can't be read, and may have used all that was reserved."""
        self.usage, self._awaits_reply = usage, False
        self.call.spent = self._priced.amount(usage) if usage else None

    async def record_usage(self, usage: Usage, model: str) -> None:
        """`model` is the one that answered, where the reply names it."""
        try:
            spent = await self._runner.prices.charge(usage, model, self._asked, self._url)
        except BaseException:  # such as a look-up that is cancelled
            self.charge(Usage(usage.input, usage.output))
            raise
        self.usage, self.call.spent, self._awaits_reply = usage, spent, False

    async def record_reply(
        self, reply: ModelReply, recording: ReplyRecording | None = None
    ) -> None:
        """The reply, or as much of it as came."""
        self.call.reply, self.recording = reply, recording
        if self.request.background and not reply.finished:
            self.charge(None)
        else:
            usage = await usage_of(self._runner.tokens, reply, self.call.max_usage.input)
            await self.record_usage(usage, reply.model)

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
            if self.admitted.keeps_text or (self.call.reply and self.call.reply.calls):
                self._pass_in_shadow()

    async def record_substitute(
        self, refusal: Refusal, shown: ModelReply, repair: HistoryRepair | None
    ) -> None:
        call, follow_up = self.call, None
        if self._format and call.is_stored and call.secret:
            follow_up = self._secret(self._format.follow_up_key(self.request, shown))
        with suppress(StoreUnavailable):
            await self._commit(
                lambda ctx: record_substitute(ctx, call, refusal, shown, repair, follow_up)
            )

    async def record_shown(self, shown: ModelReply, repair: HistoryRepair | None) -> None:
        """The released reply reaches the client in another form than the provider gave it."""
        with suppress(StoreUnavailable):
            await self._commit(
                lambda ctx: record_shown(ctx, self.call, shown, repair, released=True)
            )

    async def save_repair(self, repair: HistoryRepair) -> None:
        with suppress(StoreUnavailable):
            await self._commit(partial(save_repair, repair=repair))

    def next_round(self, correction: Correction) -> "ModelReservation":
        """For asking the model again, within the same response."""
        first = self.call
        asked = {name: getattr(first, name) for name in _OF_THE_REQUEST}
        call = ModelCall(**asked, correction=correction, round=first.round + 1)
        caller = replace(self._caller, run=self.run_id)
        following = ModelReservation(self._runner, caller, call, self._format)
        following.rules = self.rules
        return following

    def can_hold(self, refusal: Refusal) -> bool:
        return self.call.can_hold(self.rules, refusal)

    async def changed(self) -> None:
        await self._runner.changes.wait(self._watched, None)

    async def _prepare(self) -> None:
        runner, call, request = self._runner, self.call, self.request
        if call.abridged:  # by the round before
            request.history = (await self._compute(self._whole, call.abridged)).history
            call.abridged = None
        call.is_inferred |= not (self._caller.run or self._caller.conversation)
        self._caller, stored = await run_of_model_call(runner, self._caller, call)
        if call.kind == "generate":
            sent = await self.count_input()
            call.max_usage = Usage(sent + (stored.tokens if stored else 0), max_output(request))
            if stored:
                self.repair = stored.repair
                request.provider_writes = stored.provider_writes or request.provider_writes
        if call.kind != "fetch":
            await self._price(request.model)
        self._is_prepared = True

    async def _commit_or_hold(self, rule: Callable[[RunContext, ModelCall], Value]) -> Value:
        call = self.call
        while True:
            try:
                result = await self._commit(lambda ctx: with_hold(ctx, call, rule))
            except Need as need:
                await self._provide(need)
            except Refusal as refusal:
                call.is_held |= self.can_hold(refusal)
                if call.is_held and call.secret and not call.is_reserved:
                    self._on_exit = partial(leave_hold, kept_id=call.kept_id, lease=call.lease)
                raise
            else:
                self._on_exit = self._on_exit if call.is_reserved else None
                self.refused = None
                return result

    async def _provide(self, need: Need) -> None:
        call, format = self.call, self._format
        match need:
            case NeedPrice(model):
                await self._price(model)
            case NeedRun(run):
                self._caller = replace(self._caller, run=run)
            case NeedRecording():
                call.recording = (
                    self.recording.recorded if self.recording else RecordedReply(b"", False)
                )
            case NeedRequestSecret():
                message = need.safe_message
                call.secret = self._secret(await self._compute(self._request_key, message))
            case NeedHistory():
                assert format
                call.history = self.editor = await self._compute(format.history_editor, call.body)

    async def _compute(self, work: Callable[[ModelRequest, Any], Value], given: object) -> Value:
        """It passes over the whole request, which for a long one would delay the others."""
        if len(self.call.body) <= _MAX_INLINE_BYTES:
            return work(self.request, given)
        return await asyncio.to_thread(work, self.request, given)

    def _request_key(self, request: ModelRequest, ignoring: str) -> str:
        assert self._format
        return self._format.request_key(self._whole(request, self.call.abridged), ignoring)

    def _whole(self, request: ModelRequest, abridged: Abridged | None) -> ModelRequest:
        """The request as it was admitted, with the older turns read from its body again."""
        if not (abridged and (format := self._format)):
            return request
        entries = {format.history_key: request.full_document()[format.history_key]}
        turns = format.read_request("", {}, entries).history
        return replace(request, history=unabridged(request, abridged, turns))

    def _secret(self, request_key: str) -> str:
        return digest(request_key, self._upstream, self.call.credentials(), self._caller.user or "")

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
        self._asked, self._priced = model, await self._runner.prices.model(model, self._url)
        self.call.max_amounts = {model: self._priced.most(self.call.max_usage)}
