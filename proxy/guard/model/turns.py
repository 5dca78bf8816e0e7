"""One model call, from its reservation to the verdict on its reply.

    async with ModelTurn(...) as turn:      # settles the reservation on every way out
        await turn.admit()                  # or raises a Refusal
        turn.sending()
        await turn.heard(reply)             # or `failed`
        await turn.judge(text_shown=...)    # or raises a Refusal

After a Refusal that `can_hold`, wait for `changed` and ask again.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial
from math import inf
from typing import Literal, Self

from msgspec.structs import replace

from proxy.config.rules import Rules
from proxy.core.budgets import Amount, counts_usd
from proxy.core.calls import Usage
from proxy.core.hashing import digest
from proxy.core.history import is_midway
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.routes import Verdict
from proxy.core.runs import SHARED
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.guard import Guard
from proxy.guard.leases import Lease, open_lease, settle
from proxy.guard.links import follow, link, named_run, run_of_history
from proxy.guard.model.errors import note_model_error, note_model_success
from proxy.guard.model.holds import begin_hold, check_pause, take_turn
from proxy.guard.model.replies import judge_reply, link_reply
from proxy.guard.model.stored_replies import (
    StoredReply,
    note_shown,
    stored_conversation,
    stored_reply,
)
from proxy.guard.results import read_history
from proxy.guard.spending import check_pressure, reserve, warn_of_windows
from proxy.guard.tools.attempts import Report
from proxy.guard.tools.repeats import check_wait
from proxy.guard.visit import Visit, on_run
from proxy.metering import estimates
from proxy.metering.prices import Rates
from proxy.store.protocol import StoreUnavailable
from proxy.wire.format import Format
from proxy.wire.types import HistoryRepair, ModelReply, ModelRequest


class ModelTurn:
    def __init__(
        self,
        guard: Guard,
        caller: Caller,
        upstream: str,
        request: ModelRequest,
        *,
        kind: Literal["generate", "fetch", "metered"] = "generate",
        format: Format | None = None,
        body: bytes = b"",
        fetches: str | None = None,  # the id of a stored reply
        is_retry: bool = False,  # the client says so
        destination: Callable[[], str] = str,  # a digest of its path, query and credentials
    ) -> None:
        self.request = request
        self.rules = guard.policy.rules_unverified(caller.tenant, caller.workflow)  # until a commit
        self.signal_id: str | None = None
        self.model: str | None = None  # to ask in place of the request's
        self.repair: HistoryRepair | None = None
        self.keeps_text = False
        self.reply: ModelReply | None = None
        self._guard = guard
        self._caller = caller
        self._upstream = upstream
        self._kind = kind
        self._format = format
        self._body = body
        self._fetches = fetches
        self._is_retry = is_retry
        self._destination = destination
        self._lease = keys.new_id("op")
        self.inferred = caller.run is None and caller.conversation is None
        self._sent = 0  # tokens
        self._rates: Rates | None = None
        self._used: Usage | None = Usage()  # None: unknown, so all that was reserved
        self._is_stored = format is not None and format.is_stored(request)
        self._owing = False
        self._unjudged = False  # shadow mode, with the store down
        self._held = False
        self._holds_until_decided = False
        self._watched: dict[str, int] = {}

    @property
    def run_id(self) -> str:
        return self._caller.run or SHARED

    @property
    def hold_seconds(self) -> float:
        return inf if self._holds_until_decided else self.rules.paused.hold_seconds

    async def __aenter__(self) -> Self:
        try:
            await self._find_run()
        except StoreUnavailable:
            self._pass_in_shadow()
        return self

    async def __aexit__(self, *_: object) -> None:
        async def settle_surely() -> None:
            try:
                await self._commit(self._settle)
            except StoreUnavailable:
                self._guard.insist(lambda: self._commit(self._settle))

        if self._owing:
            await asyncio.shield(settle_surely())

    async def admit(self) -> None:
        if self._unjudged:
            return
        try:
            await self._commit(self._admit, may_hold=True)
            self._owing = self._kind != "fetch"
        except StoreUnavailable as error:
            if error.may_have_arrived:
                undo = partial(settle, lease_id=self._lease, spent=Amount())
                self._guard.insist(partial(on_run, self._guard, self._caller, self._upstream, undo))
            self._pass_in_shadow()

    def sending(self) -> None:
        """From here on the provider may bill the input, even if no reply ever comes."""
        if self._kind == "generate":
            self._used = Usage(self._sent)

    def unread(self) -> None:
        """A reply came that can't be read, so it may have used all that was reserved."""
        self._used = None

    def metered(self, usage: Usage | None) -> None:
        self._used = usage or Usage()

    async def heard(self, reply: ModelReply) -> None:
        """The reply, or as much of it as came."""
        self.reply = reply
        if self._kind == "fetch":
            self._rates = await self._rates_of(reply.model)
        if self.request.background and not reply.finished:
            self._used = None
        else:
            self._used = await estimates.usage_of(self._guard.tokens, reply, self._sent)

    async def failed(self, verdict: Verdict, text: str, credentials: str, *, free: bool) -> Report:
        if free:
            self._used = Usage()
        report = Report(self.run_id, verdict.route, "", self.signal_id)

        async def work(visit: Visit) -> None:
            nonlocal report
            await self._settle(visit)
            report = await note_model_error(visit, verdict, text, credentials, self._identity())

        if not self._unjudged:
            with suppress(StoreUnavailable):
                await self._commit(work)
        return report

    async def judge(self, *, text_shown: bool) -> None:
        reply = self.reply
        assert reply, "`heard` comes first"

        async def work(visit: Visit) -> None:
            paused_by = pauses[0] if (pauses := visit.pauses) else None
            stored = await self._settle(visit)
            if stored and not self._fetches:  # some servers give every reply the same id
                stored.released = False
            if stored and stored.released and not (paused_by or visit.run.closed):
                return
            await judge_reply(
                visit,
                self.request,
                reply,
                paused_by=paused_by,
                text_shown=text_shown,
                again=self._held,
            )
            if stored:
                stored.released = reply.finished
            await self._remember(visit, reply, None)

        try:
            if not self._unjudged:
                await self._commit(work, may_hold=True)
        except StoreUnavailable:
            if reply.calls or self.keeps_text:
                self._pass_in_shadow()

    async def answered(self, shown: ModelReply) -> None:
        """Mayday has ended the turn in the model's place, and the client may go on from that."""
        assert self._format
        repair = self._format.plan_repair(self.request, self.reply, shown, self.repair)

        async def work(visit: Visit) -> None:
            visit.run.stop_clock(visit.now)
            await self._remember(visit, shown, repair)

        with suppress(StoreUnavailable):
            await self._commit(work)

    def can_hold(self, refusal: Refusal) -> bool:
        return self._holds(self.rules, refusal)

    def _holds(self, rules: Rules, refusal: Refusal) -> bool:
        return rules.paused.on_blocked == "hold" and self._kind != "metered" and refusal.liftable

    async def changed(self) -> None:
        await self._guard.changes.wait(self._watched, None)

    def headers(self, route: str) -> dict[str, str]:
        headers = {"Mayday-Run": self.run_id, "Mayday-Route": route}
        return headers | {"Mayday-Signal": self.signal_id} if self.signal_id else headers

    async def _find_run(self) -> None:
        guard, request = self._guard, self.request
        caller = await named_run(guard, self._caller)
        stored = None
        if reply_id := self._fetches or request.continues:
            stored = await guard.records.get(keys.reply(caller.tenant, reply_id), StoredReply)
        run = caller.run
        if stored and (self._fetches or not run):  # under another id it would escape its pause
            run = stored.run
        if run is None and self._kind == "generate":
            run = await run_of_history(guard, caller.tenant, request.history, request.item_ids)
            if run is None and (self._is_retry or is_midway(request.history)):
                run = await follow(guard, caller.tenant, [self._digest], guard.clock() - 3600)
            run = run or keys.new_id("run")
        self._caller = replace(caller, run=run or SHARED)
        if self._kind == "generate":
            self._sent = await estimates.input_tokens(guard.tokens, request)
            self._sent += stored.tokens if stored else 0
            self.repair = stored.repair if stored else None
            if stored and stored.provider_writes:
                request.provider_writes = stored.provider_writes
        elif self._kind == "metered":
            self._sent = len(self._body) // 4

    async def _admit(self, visit: Visit) -> None:
        run, rules, request = visit.run, visit.rules, self.request
        visit.come_in()
        if self._kind == "generate":
            await read_history(visit, request)
            await check_pressure(visit)
        pauses = visit.pauses
        wording = rules.triggers.answer_wording
        self.keeps_text = bool(pauses) or (
            visit.enforcing and bool(wording.patterns) and wording.action in ("pause", "block")
        )
        if self._kind == "fetch":
            return
        generates = self._kind == "generate"
        self.model = rules.fallback_model if run.on_fallback and generates else None
        if generates and run.setbacks and any(one.kind == "wait" for one in run.setbacks):
            check_wait(visit, "The model call", self._identity())
        self._rates = await self._rates_of(self.model or request.model)
        needs_price = generates and self._rates is None and visit.enforcing
        if needs_price and ("usd" in run.caps or counts_usd(rules.budgets)):
            name = excerpt(self.model or request.model, 100)
            detail = f"The model `{name}` has no known price, and a `usd` budget applies."
            raise visit.refusal("unknown-price", f"{detail} Add it under `prices:` in the policy.")
        if pauses:
            check_pause(visit, request)
        most = Usage(self._sent, estimates.max_output(request) if generates else 0)
        amount = estimates.amount_of(most, self._rates)
        windows = await reserve(visit, amount, again=self._held)
        if pauses:
            visit.allowance().model_calls += 1
        open_lease(visit, Lease(self._lease, run.tenant, run.id, amount, windows))
        visit.go_on()

    async def _settle(self, visit: Visit) -> StoredReply | None:
        reply = self.reply
        reply_id = self._fetches or (reply.id if reply and self._is_stored else None)
        stored = await stored_reply(visit, reply_id) if reply_id else None
        spent = estimates.amount_of(self._used, self._rates) if self._used else None
        if self._owing:
            await settle(visit, self._lease, spent)
            visit.txn.committed.append(lambda: setattr(self, "_owing", False))
            if stored and spent is None:
                stored.lease = self._lease
            if reply and not reply.failed:
                await note_model_success(visit)
            if reply and reply.calls and (listed := await stored_conversation(visit, self.request)):
                listed.withheld = True  # until they are released
        elif self._fetches and stored and stored.lease and reply and reply.finished and reply.usage:
            await settle(visit, stored.lease, spent)
            stored.lease = None
        if stored:
            stored.note_turn(self.request, reply)
        await check_pressure(visit)
        return stored

    async def _remember(
        self, visit: Visit, shown: ModelReply, repair: HistoryRepair | None
    ) -> None:
        if self.inferred:
            await link_reply(visit, self.request, shown)
        if self._is_stored and shown.id:
            await stored_reply(visit, shown.id)
        await note_shown(visit, self.request, shown, repair, released=shown is self.reply)

    async def _commit(
        self, work: Callable[[Visit], Awaitable[object]], *, may_hold: bool = False
    ) -> None:
        visits: list[Visit] = []

        async def visiting(visit: Visit) -> None:
            visits.append(visit)
            visit.txn.hand_on(visit.key)
            if may_hold and visit.run.holds:
                is_new = self.reply is None
                take_turn(visit, self._digest, self._lease, is_held=self._held, is_new=is_new)
            try:
                await work(visit)
            except Refusal as refusal:
                if may_hold and self._holds(visit.rules, refusal) and not self._held:
                    await self._begin_hold(visit)
                elif refusal.liftable and self.inferred and is_midway(self.request.history):
                    await link(visit, self._digest, unique=True)
                raise

        try:
            await on_run(self._guard, self._caller, self._upstream, visiting)
        except Refusal:
            self._watched = visits[-1].watched()
            await self._committed(visits[-1])
            raise
        await self._committed(visits[-1])

    async def _committed(self, visit: Visit) -> None:
        self.rules, self._holds_until_decided = visit.rules, visit.run.holds_until_decided
        self.signal_id = visit.signal_id
        if visit.charged:
            await warn_of_windows(visit, self._caller)

    async def _begin_hold(self, visit: Visit) -> None:
        begin_hold(visit, self._digest, self._lease)
        if self.inferred:
            await link(visit, self._digest, unique=True)
        visit.txn.committed.append(lambda: setattr(self, "_held", True))

    def _pass_in_shadow(self) -> None:
        """Call it while handling StoreUnavailable."""
        if self.rules.mode != "shadow":
            raise
        self._unjudged = True

    async def _rates_of(self, model: str) -> Rates | None:
        upstream = self._guard.policy.upstreams.get(self._upstream)
        return await self._guard.prices.rates(model, upstream.url if upstream else "")

    def _identity(self) -> str:
        return digest(self._digest, self._destination(), self.model or "")

    @cached_property
    def _digest(self) -> str:
        return digest("request", self._upstream, self._fetches or "", self._body)
