"""One request at a tool endpoint, from admission to its outcome. `attempts` shows its use."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Self

from msgspec.structs import replace

from proxy.config.rules import Rules
from proxy.core.calls import Effect
from proxy.core.effects import effect_of
from proxy.core.problems import Refusal
from proxy.core.recoveries import RecoveryEntry, recovery_view
from proxy.core.routes import Verdict, limit_wait, next_step
from proxy.core.runs import SHARED
from proxy.core.triggers import ToolResult
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.guard import Guard
from proxy.guard.leases import Lease
from proxy.guard.links import await_again, run_of_tool_call
from proxy.guard.results import observe
from proxy.guard.signals.alarms import About, raise_signal
from proxy.guard.signals.rulings import call_key, return_pass
from proxy.guard.tools import writes
from proxy.guard.tools.admission import Admission
from proxy.guard.tools.attempts import Answer, Attempt, Found, Report
from proxy.guard.tools.late_answers import LateAnswer
from proxy.guard.tools.reads import may_free_a_write, note_read
from proxy.guard.tools.recovery import end_recoveries, leave_record, ref_of
from proxy.guard.tools.repeats import decide_finding, look_up, note_lookup, setback_of
from proxy.guard.tools.sealing import key_of
from proxy.guard.visit import Visit, on_run
from proxy.store.protocol import StoreUnavailable

Work = Callable[[Visit], Awaitable[None]]

_AFTER_LOOKUP = {
    "present": "Do not send it again: Mayday looked it up, and it was applied.",
    "absent": "Mayday looked it up, and it was not applied. You may send it again.",
}


class ToolCall:
    effect: Effect
    rules: Rules

    def __init__(self, guard: Guard, caller: Caller, attempt: Attempt) -> None:
        self.late_answer: Answer | None = None
        self.signal_id: str | None = None
        self._guard = guard
        self._caller = caller
        self._attempt = attempt
        self._intent = writes.intent_of(attempt)
        self._lease = keys.new_id("op")
        self._began_at = guard.clock()
        self._judged = False  # False where it passed with the store down
        self._flying = False
        # These may wait out a store's outage, so they must not keep the request in memory.
        self._last_step: Work = partial(writes.abandon, lease_id=self._lease)
        self._land_unsent: Work = partial(
            writes.land, lease_id=self._lease, intent=self._intent, unknown=None
        )
        self._late: LateAnswer | None = None
        self._worked = False
        self._approved = False

    @property
    def run_id(self) -> str:
        return self._caller.run or SHARED

    @classmethod
    async def begin(cls, guard: Guard, caller: Caller, attempt: Attempt) -> Self:
        call, admission = cls(guard, caller, attempt), None
        try:
            call._caller = await run_of_tool_call(guard, caller, attempt)
            admission = Admission(guard, call._caller, attempt, call._intent, call._lease)
            await admission.ask()
        except Refusal:
            if not (caller.run or caller.conversation) and call.run_id != SHARED:
                with suppress(StoreUnavailable):
                    await await_again(guard, call._caller, attempt)
            raise
        except StoreUnavailable as error:
            call.rules = guard.policy.rules_unverified(caller.tenant, caller.workflow)
            call.effect = attempt.effect or effect_of(attempt.use, call.rules.tools).effect
            if call.effect == "write" and error.may_have_arrived:
                # If the commit went through, a kept answer is gone, and the write stays in doubt.
                undo = call._last_step if admission and admission.late_answer else call._land_unsent
                guard.insist(partial(on_run, guard, call._caller, attempt.upstream, undo))
            is_http_read = call.effect == "read" and attempt.path is not None
            if is_http_read or call.rules.mode == "shadow":
                return call
            raise
        call._judged, call._approved = True, admission.approved
        call.effect, call.rules = admission.effect, admission.visit.rules
        call.late_answer, call.signal_id = admission.late_answer, admission.visit.signal_id
        call._flying = call.effect == "write"
        call._worked = call.late_answer is not None
        call._began_at = guard.clock()
        if call.late_answer:
            call.undelivered(call.late_answer)
        return call

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._flying:
            self._flying = False
            await asyncio.shield(self._commit_surely(self._last_step))

    async def finish(self, verdict: Verdict, text: str = "") -> Report:
        """`text` is the reply's body, or its start."""
        verdict = limit_wait(verdict, self.rules.wait.longest)
        report = Report(self.run_id, verdict.route, next_step(verdict), self.signal_id)
        if not self._judged:
            return report
        attempt, found = self._attempt, None
        doubtful = self._flying and (verdict.route == "inspect" or verdict.same_key_only)
        if doubtful and attempt.lookup and not verdict.partial:
            found = await look_up(attempt.lookup, pending=verdict.pending)
            if found == "present" or self.rules.inspect.release == "read":
                report.next_step = _AFTER_LOOKUP.get(found, report.next_step)
        is_a_look = False
        if self.effect == "read" and verdict.route == "ok":
            with suppress(StoreUnavailable):
                tenant = self._caller.tenant
                is_a_look = await may_free_a_write(self._guard, tenant, attempt, self._began_at)

        async def work(visit: Visit) -> None:
            if is_a_look:
                await note_read(visit, attempt, self._began_at)
            entry = await self._note(visit, verdict, text, found)
            if self._flying:
                await self._note_write(visit, verdict, entry if doubtful else None, found)
            if verdict.unsent and self._approved:
                await return_pass(visit, attempt.use)
            report.signal_id = visit.signal_id
            report.recovery = recovery_view(entry.recovery) if entry else None

        async def doubt_later(visit: Visit) -> None:
            if await visit.txn.load(keys.lease(visit.run.tenant, self._lease), Lease):
                entry = await self._note(visit, verdict, text, found)
                await self._note_write(visit, verdict, entry, found)

        self._worked = verdict.route == "ok"
        try:
            await self._commit(work)
            self._flying = self._flying and self._worked
        except StoreUnavailable:
            if doubtful:
                self._last_step = doubt_later
            elif not self._worked:
                self._last_step = self._land_unsent
        return report

    def undelivered(self, answer: Answer | None) -> None:
        """Unless `delivered` follows, a repeat gets `answer`, or a refusal if it is None."""
        if self._worked and self._flying:
            guard, caller, attempt = self._guard, self._caller, self._attempt
            key = key_of(attempt, attempt.identity, caller.user)
            self._late = LateAnswer(guard, caller, self._lease, self._intent, key, answer)
            self._last_step = self._late.keep

    def delivered(self) -> Callable[[], None] | None:
        """The agent may send the same write again. Gives what to call if it had not read it."""
        if not (self._worked and self._flying):
            return None
        self._last_step = partial(
            writes.land, lease_id=self._lease, intent=self._intent, unknown=None, worked=True
        )
        late, self._late = self._late, None
        return late.take_back if late else None

    async def _note(
        self, visit: Visit, verdict: Verdict, text: str, found: Found | None
    ) -> RecoveryEntry | None:
        run, attempt, intent = visit.run, self._attempt, self._intent
        use, entry, is_write = attempt.use, None, self.effect == "write"
        visit.tell("reply", upstream=attempt.upstream, route=verdict.route, outage=verdict.outage)
        if verdict.route == "ok":
            await end_recoveries(
                visit,
                "verified_complete",
                lambda one: (
                    one.identity == intent.identity
                    or (
                        one.route != "inspect"
                        and one.tool == intent.tool
                        and (is_write or not one.writes)
                    )
                ),
            )
            run.setbacks = [one for one in run.setbacks if one.identity != intent.identity]
        else:
            entry = await leave_record(
                visit,
                verdict,
                tool=intent.tool,
                identity=intent.identity,
                target=use.name,
                reply=text,
                writes=is_write,
            )
            if found:
                await note_lookup(visit, entry.id, found)
        about = About(
            tool=intent.tool,
            step=use.name,
            call_key=call_key(use),
            recovery=entry.recovery if entry else None,
            outage=verdict.outage,
        )
        setback = entry and setback_of(
            verdict, use.name, intent.identity, attempt.credentials, entry.id, visit.now
        )
        if setback:
            run.set_back(setback)
            # A read that is refused may be one of several ways to the same thing.
            needs_person = setback.kind == "decide" and (is_write or not setback.cause)
            finding = decide_finding(visit, attempt.tool, setback) if needs_person else None
            if finding and not run.closed:
                await raise_signal(visit, finding, about)
        if attempt.counts or verdict.route != "ok":
            result = ToolResult(
                use,
                attempt.tool,
                self.effect,
                text or verdict.message,
                verdict.failure,
                verdict.route,
                verdict.response_class if entry else None,
                verdict.timeout,
                ref_of(run.tenant, entry.id) if entry else None,
            )
            await observe(visit, result, replace(about))
        if verdict.route != "ok" and attempt.path is not None:
            run.echoes += bool(run.handed)
        return entry

    async def _note_write(
        self, visit: Visit, verdict: Verdict, doubt: RecoveryEntry | None, found: Found | None
    ) -> None:
        intent = self._intent
        if verdict.route == "ok":  # it stays in flight until the agent has the answer
            write = await writes.load_write(visit, intent.identity)
            if flight := write.flights.get(self._lease):
                flight.answered = True
                writes.save_write(visit, intent.identity, write)
            return
        unknown = writes.unknown_of(visit, self._lease, intent, doubt) if doubt else None
        if unknown:
            unknown.location = writes.location_of(verdict, self._attempt)
            unknown.applied, unknown.pending = found == "present", verdict.pending
        await writes.land(visit, self._lease, intent, unknown)

    async def _commit(self, work: Work) -> None:
        await on_run(self._guard, self._caller, self._attempt.upstream, work)

    async def _commit_surely(self, work: Work) -> None:
        try:
            await self._commit(work)
        except (StoreUnavailable, Refusal):
            self._guard.insist(lambda: self._commit(work))
