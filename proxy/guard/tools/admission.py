"""Letting a request through to a tool, and committing a write's intent before it is sent."""

import asyncio
from collections.abc import Awaitable, Callable

from proxy.core.calls import Effect
from proxy.core.effects import effect_of
from proxy.core.problems import Refusal
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.calls import Proposal, admit_calls
from proxy.guard.guard import Guard
from proxy.guard.leases import Intent
from proxy.guard.signals.rulings import Ruling
from proxy.guard.spending import check_pressure, warn_of_windows
from proxy.guard.tools import writes
from proxy.guard.tools.attempts import Answer, Attempt, Found
from proxy.guard.tools.late_answers import is_being_kept
from proxy.guard.tools.reads import has_read
from proxy.guard.tools.recovery import end_record
from proxy.guard.tools.repeats import (
    check_flights,
    check_setbacks,
    look_up,
    note_lookup,
    only_a_reviewer_releases,
    refuse_blind_repeat,
)
from proxy.guard.tools.sealing import unseal
from proxy.guard.tools.writes import Unknown, Write
from proxy.guard.upkeep import outlive
from proxy.guard.visit import Visit, on_run

_DELIVERY_POLLS = 100
_DELIVERY_POLL_SECONDS = 0.02
_SENT_AGAIN = "It was sent again. Whether this attempt was applied is not known"


class _FindOut(Exception):
    """Something that takes time must be learned, outside the transaction, before the verdict."""

    def __init__(self, learn: Callable[[], Awaitable[None]]) -> None:
        self.learn = learn


class Admission:
    visit: Visit
    effect: Effect

    def __init__(
        self, guard: Guard, caller: Caller, attempt: Attempt, intent: Intent, lease: str
    ) -> None:
        self.late_answer: Answer | None = None
        self.approved = False  # by a reviewer, other than as a repeat of a doubted write
        self._guard = guard
        self._caller = caller
        self._attempt = attempt
        self._intent = intent
        self._former = writes.former_identity_of(attempt)
        self._identities = [one for one in (intent.identity, self._former) if one]
        self._lease = lease
        self._alive = {guard.replica}
        self._polls = 0
        self._looked: dict[str, Found] = {}  # by the lease of the attempt that was looked up

    async def ask(self) -> None:
        guard = self._guard
        while True:
            try:
                await on_run(guard, self._caller, self._attempt.upstream, self._admit)
            except _FindOut as needed:
                await needed.learn()
                tenant = self._caller.tenant
                await guard.records.read([keys.write(tenant, one) for one in self._identities])
            else:
                return await warn_of_windows(self.visit, self._caller)

    async def _admit(self, visit: Visit) -> None:
        run, attempt = visit.run, self._attempt
        self.visit, self.late_answer = visit, None
        # The run's own workflow may differ from the one that the request names.
        self.effect = attempt.effect or effect_of(attempt.use, visit.rules.tools).effect
        for handed in run.handed if attempt.path is None else []:
            if handed.fingerprint == attempt.use.fingerprint and handed.name.endswith(attempt.tool):
                handed.counted = True
        try:
            visit.come_in()
            await check_pressure(visit)
            await self._judge(visit)
        except Refusal:
            run.echoes += bool(run.handed) and attempt.path is not None
            raise

    async def _judge(self, visit: Visit) -> None:
        attempt, intent = self._attempt, self._intent
        is_write = self.effect == "write"
        write, former = await self._load(visit) if is_write else (Write(), Write())
        unknown = write.unknown
        if unknown and unknown.answer and visit.enforcing:
            self.late_answer = unseal(unknown.answer, attempt, self._caller.user)
        if self.late_answer:  # nothing is sent, so no pause or budget stands in the way
            write.unknown = None
            writes.take_off(visit, write, self._lease, intent)
            return
        is_same_key = unknown is not None and writes.repeats_key(unknown, intent)
        doubt = None if is_same_key else unknown
        has_looked = doubt is not None and await _is_freed_by_a_read(visit, doubt)
        is_settled = False  # for every run: by a person, or by a lookup

        async def hurdle(approval: Ruling | None) -> None:
            nonlocal is_settled
            self.approved = approval is not None and not approval.binding.doubted
            for one in (write, former):
                check_flights(visit, one, intent)
            for identity in self._identities if approval is None else ():
                await check_setbacks(visit, attempt, identity)
            if doubt and not has_looked:
                is_approved = approval is not None and approval.binding.doubted
                is_settled = is_approved or await self._look_first(visit, doubt)

        proposal = Proposal(attempt.use, self.effect, attempt.tool, attempt.counts)
        proposal.doubted, proposal.hurdle = doubt is not None and not has_looked, hurdle
        await admit_calls(visit, [proposal], "endpoint")
        if is_write:
            run = visit.run
            run.setbacks = [one for one in run.setbacks if one.identity not in self._identities]
            if is_settled:
                write.unknown = None
            elif doubt:
                await self._go_past(visit, write)
            writes.take_off(visit, write, self._lease, intent)

    async def _load(self, visit: Visit) -> tuple[Write, Write]:
        """The write's record, and the one that an earlier release would have made of it."""
        identity = self._intent.identity
        write = await writes.load_write(visit, identity)
        former = await writes.load_write(visit, self._former) if self._former else Write()
        if is_being_kept(visit, identity):
            self._await_delivery()
            if visit.enforcing:
                detail = "The write was not sent: an earlier attempt's answer is being stored."
                raise visit.refusal("too-early", detail, retry_after=1)
        for flight in (*write.flights.values(), *former.flights.values()):
            if flight.answered:
                self._await_delivery()
            self._await_replica(flight.replica)
        writes.move_unknown(visit, former, write, identity)
        return write, former

    async def _go_past(self, visit: Visit, write: Write) -> None:
        """After a read, or in shadow mode. Neither shows how the earlier attempt ended."""
        writes.release(write, writes.sender_of(visit))
        for one in visit.run.recovering:
            if one.identity in self._identities and one.route == "inspect":
                await end_record(visit, one.entry, "stopped", _SENT_AGAIN)

    async def _look_first(self, visit: Visit, unknown: Unknown) -> bool:
        """Whether a lookup frees it. One is made now: an earlier one may have come too soon."""
        lookup, found = self._attempt.lookup, self._looked.get(unknown.lease)
        if lookup and found is None and not unknown.applied:

            async def look() -> None:
                self._looked[unknown.lease] = await look_up(lookup, pending=unknown.pending)

            raise _FindOut(look)
        if found and unknown.entry:
            await note_lookup(visit, unknown.entry, found)
        is_absent = found == "absent" and not unknown.recovery.is_partial
        if is_absent and not only_a_reviewer_releases(visit, unknown):
            return True
        await refuse_blind_repeat(visit, self._attempt, unknown, found)
        return False

    def _await_delivery(self) -> None:
        """The agent may have its answer, or have left without it, before the store knows that."""
        if self._polls < _DELIVERY_POLLS:
            self._polls += 1
            raise _FindOut(lambda: asyncio.sleep(_DELIVERY_POLL_SECONDS))

    def _await_replica(self, replica: str) -> None:
        if replica not in self._alive:
            self._alive.add(replica)
            raise _FindOut(lambda: outlive(self._guard, replica))


async def _is_freed_by_a_read(visit: Visit, unknown: Unknown) -> bool:
    may = unknown.yields_to_a_read and not only_a_reviewer_releases(visit, unknown)
    return may and await has_read(visit, unknown)
