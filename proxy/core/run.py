"""A run's record, and every way in which it changes. Nothing else assigns to a `Run`.

It is read and written on every call, so each part of it has a bound. `field(name=…)` gives the
name that a field is stored under.
"""

from collections.abc import Callable, Iterable
from typing import Literal, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from proxy.core.call import Call, CallIdentity, CallSite, Effect, identity_of, split_prefixes
from proxy.core.caller import Caller
from proxy.core.conversation import ModelRequest
from proxy.core.gates import GateState
from proxy.core.hashing import digest
from proxy.core.model_spend import ModelSpend, add_spend
from proxy.core.signal import Question, Signal
from proxy.core.triggers import TriggerState, reset_after_resume

SHARED = "shared"  # the run of the tenant's requests that name none

_MAX_RELEASED = 32
_MAX_RESTRICTIONS = 32
_MAX_SEEN_STEPS = 32
_MAX_THREADS = 16
_MAX_HOLDS = 16
_MAX_WORDED_DECISIONS = 32

Entry = TypeVar("Entry")


class CallCounts(Struct, array_like=True):
    """Calls are seen in model replies and at tool endpoints. One seen in both counts once."""

    reply: int = 0
    endpoint: int = 0

    @property
    def count(self) -> int:
        return self.reply if self.reply > self.endpoint else self.endpoint

    def at(self, site: CallSite) -> int:
        return self.reply if site == "reply" else self.endpoint

    def plus(self, site: CallSite, calls: int) -> "CallCounts":
        if site == "reply":
            return CallCounts(self.reply + calls, self.endpoint)
        return CallCounts(self.reply, self.endpoint + calls)


class OpenSignal(Struct, omit_defaults=True):
    """An unresolved signal, as much of it as judging a call needs."""

    id: str
    key: str  # its trigger and target
    type: str
    action: str  # in force, so `notify` in shadow mode
    reason: str
    since: float
    gate: bool = False
    upstream: str | None = None  # on the shared run, the only upstream that it stops
    call: str | None = None  # under `block`, the latest call that it stops
    earlier_calls: list[str] = []
    outage: bool = False  # it may end by itself
    route: str | None = None  # as it was raised

    def blocks(self, call: str) -> bool:
        return self.action == "block" and (call == self.call or call in self.earlier_calls)

    def add_call(self, call: str) -> None:
        if self.action == "block" and self.call and self.call != call:
            others = [other for other in self.earlier_calls if other != call]
            self.earlier_calls = latest([*others, self.call], 50)
        self.call = call

    def covers(self, upstream: str | None) -> bool:
        return self.upstream is None or upstream in (self.upstream, None)


class ScopePauses(Struct):
    """The signals that pause all runs of one tenant, or of one user."""

    open: list[OpenSignal] = []
    ended: list[tuple[float, float]] = []  # from when until when, for runs that made no call


class PauseAllowance(Struct, omit_defaults=True):
    """What a run has used of what it may do while it is paused."""

    pause: str  # the signal that began this pause
    reads: CallCounts = field(default_factory=CallCounts)
    model_calls: int = 0


class ReleasedCall(Struct, array_like=True):
    """A call that was released in a reply, and whose result has not come back yet."""

    id: str  # a digest
    name: str
    fingerprint: str
    effect: Effect
    counted: bool = False  # an endpoint saw it, or it predates a resume

    def identity(self) -> CallIdentity:
        names = tuple(digest(tool) for _, tool in split_prefixes(self.name))
        return CallIdentity(names, self.fingerprint, "reply")


class RetryRestriction(Struct, array_like=True):
    """What an earlier reply means for a repeat of the same request."""

    identity: str
    kind: Literal["wait", "decide", "blind"]
    until: float = 0
    credentials: str = ""
    reason: str = ""
    cause: str | None = None
    entry: str | None = None  # its recovery record

    def is_over(self, now: float) -> bool:
        return self.kind == "wait" and self.until <= now


class OpenRecovery(Struct, array_like=True):
    entry: str
    tool: str
    identity: str
    route: str
    writes: bool = False


class LatestDecision(Struct, kw_only=True):
    """For the agent to read."""

    signal_id: str
    decision: str
    at: float
    note: str | None = None
    call: str | None = None
    answer: str | None = None
    questions: list[Question] = []


class Run(Struct, kw_only=True, omit_defaults=True):
    tenant: str
    id: str
    created_at: float
    updated_at: float
    user: str | None = None
    workflow: str | None = None
    # Both last until the run is next seen with no stop.
    workflow_named_in_stop: bool = False
    began_in_pause: bool = False  # of its tenant or user
    queued_at: float | None = None
    goal: str | None = None
    last_safe_state: str | None = None
    closed: str | None = None  # the reason
    closed_while_paused: bool = False  # by the agent, whose word on its success is then in doubt
    latest_decision: LatestDecision | None = field(default=None, name="answer")
    worded_decisions: list[LatestDecision] = []  # those with a note or an answer

    tokens: int = 0
    nanos: int = 0  # billionths of a dollar
    unpriced_tokens: int = 0  # those of `tokens` that `nanos` leaves out
    by_model: dict[str, ModelSpend] = {}  # without what an earlier release charged
    held_tokens: int = 0
    held_nanos: int = 0
    calls: CallCounts = field(default_factory=CallCounts)
    tool_calls: dict[str, CallCounts] = {}  # by the globs of `budgets.tools`
    counted_seconds: float = 0
    ticking_since: float | None = None
    top_ups: dict[str, float] = field(default={}, name="extra")  # by dimension or glob
    caps: dict[str, float] = {}  # the lower budgets that the run has set itself
    holds_until_decided: bool = False
    warnings_sent: list[str] = field(default=[], name="warned")  # by budget or task trigger
    on_fallback: bool = False

    open_signals: list[OpenSignal] = field(default=[], name="open")
    allowance: PauseAllowance | None = None
    allowances: dict[str, PauseAllowance] = {}  # on the shared run, by the paused upstream
    lifted_gates: list[str] = field(default=[], name="lifted")
    has_call_decisions: bool = field(default=False, name="has_rulings")
    holds: dict[str, tuple[str, float]] = {}  # by a request's digest: its latest try, and when
    is_steered: bool = False  # it has a `Steering` record
    uses_tools: bool = False  # one of its model requests has declared some

    triggers: TriggerState = field(default_factory=TriggerState, name="watch")
    gates: GateState = field(default_factory=GateState)
    seen_steps: list[int] = field(default=[], name="seen")  # the latest of the history
    last_step_by_thread: dict[int, int] = field(default={}, name="tips")
    steps_before_resume: list[int] = field(default=[], name="forgiven")
    released: list[ReleasedCall] = field(default=[], name="handed")
    # Failures and refusals at endpoints, which the next history will report a second time.
    expected_duplicates: int = field(default=0, name="echoes")
    restrictions: list[RetryRestriction] = field(default=[], name="setbacks")
    open_recoveries: list[OpenRecovery] = field(default=[], name="recovering")

    # Beginning and end

    @property
    def is_shared(self) -> bool:
        return self.id == SHARED

    @property
    def found_by(self) -> tuple[str | None, ...]:
        """What the index of runs has to hear of. Each is set once."""
        return self.user, self.goal, self.closed

    def adopt(self, caller: Caller, *, is_new: bool, in_scope_pause: bool) -> None:
        """It keeps its first user and workflow, so that an agent can't change its own rules."""
        self.user, self.queued_at = self.user or caller.user, self.queued_at or caller.queued_at
        self.began_in_pause = in_scope_pause and (self.began_in_pause or is_new)
        if self.workflow_named_in_stop:
            self.workflow_named_in_stop = in_scope_pause or self.is_stopped
        if caller.workflow and not self.workflow:
            is_stopped = in_scope_pause or self.is_stopped
            if not (is_stopped and (self.tokens or self.calls.count)):
                self.workflow, self.workflow_named_in_stop = caller.workflow, is_stopped

    def set_goal(self, goal: str | None) -> None:
        self.goal = self.goal or goal

    def close(self, reason: str, now: float, *, while_paused: bool) -> None:
        self.closed, self.closed_while_paused, self.updated_at = reason, while_paused, now
        self.stop_clock(now)

    # The clock

    def seconds(self, now: float) -> float:
        if self.ticking_since is None or now < self.ticking_since:
            return self.counted_seconds
        return self.counted_seconds + (now - self.ticking_since)

    def mark_active(self, now: float) -> None:
        """One of its calls has been let through."""
        self.updated_at = now
        if self.ticking_since is None:
            self.ticking_since = now

    def stop_clock(self, now: float) -> None:
        self.counted_seconds, self.ticking_since = self.seconds(now), None

    def skip_pause(self, since: float, until: float) -> None:
        """Leave a pause that is over out of the clock."""
        if self.ticking_since is not None and self.ticking_since < until:
            self.counted_seconds, self.ticking_since = self.seconds(since), until

    # Budgets

    def reserve(self, tokens: int, nanos: int) -> None:
        """Negative amounts release. The run may have been erased since they were reserved."""
        self.held_tokens = max(0, self.held_tokens + tokens)
        self.held_nanos = max(0, self.held_nanos + nanos)

    def charge(self, model: str, spend: ModelSpend) -> None:
        self.tokens += spend.tokens
        self.nanos += spend.nanos
        self.unpriced_tokens += spend.unpriced_tokens
        add_spend(self.by_model, model, spend)

    def count_calls(self, site: CallSite, calls: int, by_glob: dict[str, int]) -> None:
        self.calls = self.calls.plus(site, calls)
        for glob, matching in by_glob.items():
            self.tool_calls[glob] = self.tool_calls.get(glob, CallCounts()).plus(site, matching)

    def top_up(self, budget: str, amount: float) -> None:
        self.top_ups[budget] = self.top_ups.get(budget, 0) + amount

    def limit_itself(self, caps: dict[str, float], hold_until_decided: bool | None) -> None:
        self.caps |= caps
        if hold_until_decided is not None:
            self.holds_until_decided = hold_until_decided

    def warn_once(self, warning: str) -> bool:
        """False if it has had this warning."""
        if is_new := warning not in self.warnings_sent:
            self.warnings_sent.append(warning)
        return is_new

    def switch_to_fallback(self, standing_warnings: list[str]) -> None:
        self.on_fallback, self.warnings_sent = True, standing_warnings

    # Signals and decisions

    @property
    def is_stopped(self) -> bool:
        return bool(self.open_signals) and any(e.action != "notify" for e in self.open_signals)

    def pauses(
        self, scopes: Iterable[ScopePauses | None], upstream: str | None
    ) -> list[OpenSignal]:
        """The signals that pause it at this upstream: its own, then its tenant's and user's."""
        found = [one for one in self.open_signals if one.action == "pause" and one.covers(upstream)]
        for scope in scopes:
            if scope:
                known = {entry.id for entry in found}
                found += [entry for entry in scope.open if entry.id not in known]
        return found

    def status(self, pauses: list[OpenSignal]) -> Literal["active", "paused", "closed"]:
        return "closed" if self.closed else "paused" if pauses else "active"

    def add_signal(self, entry: OpenSignal) -> None:
        self.open_signals.append(entry)

    def remove_signal(self, signal_id: str) -> None:
        self.open_signals = [entry for entry in self.open_signals if entry.id != signal_id]

    def allowance_in(self, pauses: list[OpenSignal]) -> PauseAllowance:
        """A pause lasts, and its allowance with it, as long as any signal keeps it up."""
        upstream = pauses[0].upstream
        allowance = self.allowances.get(upstream) if upstream else self.allowance
        if allowance is None or all(entry.id != allowance.pause for entry in pauses):
            allowance = PauseAllowance(pauses[0].id)
            if upstream:
                self.allowances[upstream] = allowance
            else:
                self.allowance = allowance
        return allowance

    def use_allowance(
        self, pauses: list[OpenSignal], site: CallSite | None, reads: int = 0
    ) -> None:
        """For `reads` at a site, or with no site for one model call."""
        allowance = self.allowance_in(pauses)
        if site:
            allowance.reads = allowance.reads.plus(site, reads)
        else:
            allowance.model_calls += 1

    def carry_allowance_past(self, resolved: str, pauses: list[OpenSignal]) -> None:
        if self.allowance and self.allowance.pause == resolved:
            self.allowance = replace(self.allowance, pause=pauses[0].id) if pauses else None

    def note_decision(self, signal: Signal) -> None:
        """Its last one."""
        decision, earlier = signal.decisions[-1], self.latest_decision
        own = LatestDecision(
            signal_id=signal.id,
            decision=decision.decision,
            at=decision.at,
            note=decision.note,
            call=decision.call,
            answer=decision.answer,
            questions=signal.questions,
        )
        if own.note or own.answer or any(one.answer for one in own.questions):
            self.worded_decisions = latest([*self.worded_decisions, own], _MAX_WORDED_DECISIONS)
        if earlier:  # the agent may not have read its words yet
            own = replace(
                own, questions=own.questions or [q for q in earlier.questions if q.answer]
            )
            if signal.created_at <= earlier.at:  # it has waited for both
                own.note, own.answer = own.note or earlier.note, own.answer or earlier.answer
        self.latest_decision = own

    def note_call_decision(self) -> None:
        self.has_call_decisions = True

    def lift_gates(self, gates: list[str]) -> None:
        self.lifted_gates += gates

    def resume(self, standing_warnings: list[str]) -> None:
        """What has already happened can't trip a trigger again."""
        reset_after_resume(self.triggers)
        self.steps_before_resume = list(self.last_step_by_thread.values())
        self.lift_restrictions(lambda one: one.kind != "wait")
        for released in self.released:
            released.counted = True
        self.warnings_sent = [one for one in self.warnings_sent if " " not in one]
        self.warnings_sent += standing_warnings

    def set_steered(self, is_steered: bool) -> None:
        self.is_steered = is_steered

    def note_request(self, request: ModelRequest) -> None:
        self.uses_tools |= bool(request.tools)

    def hold(self, request: str, lease: str, now: float) -> None:
        self.holds = dict(latest([*(self.holds | {request: (lease, now)}).items()], _MAX_HOLDS))

    def forget_holds_until(self, oldest: float) -> None:
        self.holds = {request: hold for request, hold in self.holds.items() if hold[1] > oldest}

    # Calls and their results

    def set_gates(self, gates: GateState) -> None:
        self.gates = gates

    def release(self, calls: list[ReleasedCall]) -> None:
        self.released = latest(self.released + calls, _MAX_RELEASED)

    def released_as(self, call: Call) -> list[ReleasedCall]:
        """The calls of model replies that this request at an endpoint carries out."""
        alike = [one for one in self.released if one.fingerprint == call.fingerprint]
        return [one for one in alike if one.identity().is_same_call(identity_of(call))]

    def see_at_endpoint(self, call: Call) -> None:
        for released in self.released_as(call):
            released.counted = True

    def take_result_of(self, released: ReleasedCall) -> None:
        self.released.remove(released)

    def see_steps(self, thread: int, steps: list[int]) -> None:
        self.seen_steps = latest(self.seen_steps + steps, _MAX_SEEN_STEPS)
        self.last_step_by_thread.pop(thread, None)
        self.last_step_by_thread[thread] = steps[-1]
        if len(self.last_step_by_thread) > _MAX_THREADS:
            del self.last_step_by_thread[next(iter(self.last_step_by_thread))]

    def note_success(self, summary: str) -> None:
        self.last_safe_state = summary

    def expect_duplicate_of(self, call: Call) -> None:
        """An HTTP request that failed was probably made by a tool that the model called."""
        self.expected_duplicates += bool(self.released) and call.origin == "http"

    def take_expected_duplicates(self) -> int:
        expected, self.expected_duplicates = self.expected_duplicates, 0
        return expected

    def restriction(self, identity: str, kind: str) -> RetryRestriction | None:
        return next(
            (r for r in self.restrictions if (r.identity, r.kind) == (identity, kind)), None
        )

    def restrict(self, new: RetryRestriction) -> None:
        self.lift_restrictions(lambda one: (one.identity, one.kind) == (new.identity, new.kind))
        self.restrictions = latest([*self.restrictions, new], _MAX_RESTRICTIONS)

    def lift_restrictions(self, which: Callable[[RetryRestriction], bool]) -> None:
        self.restrictions = [one for one in self.restrictions if not which(one)]

    def open_recovery(self, recovery: OpenRecovery) -> None:
        self.open_recoveries.append(recovery)

    def end_recovery(self, entry: str) -> None:
        self.open_recoveries = [one for one in self.open_recoveries if one.entry != entry]


def latest(entries: list[Entry], limit: int) -> list[Entry]:
    return entries[-limit:] if len(entries) > limit else entries
