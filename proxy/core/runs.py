"""A run's record. It is read and written on every call, so each part of it has a bound."""

from typing import Literal, TypeVar

from msgspec import Struct, field

from proxy.core.calls import Effect
from proxy.core.gates import GateState
from proxy.core.signals import Question
from proxy.core.triggers import TriggerState

SHARED = "shared"

Entry = TypeVar("Entry")


class Twice(Struct, array_like=True):
    """Calls are seen in model replies and at tool endpoints. One seen in both counts once."""

    reply: int = 0
    endpoint: int = 0

    @property
    def count(self) -> int:
        return self.reply if self.reply > self.endpoint else self.endpoint

    def after(self, place: str, calls: int) -> "Twice":
        if place == "reply":
            return Twice(self.reply + calls, self.endpoint)
        return Twice(self.reply, self.endpoint + calls)


class Open(Struct, omit_defaults=True):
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


class Pauses(Struct):
    """The signals that pause all runs of one tenant, or of one user."""

    open: list[Open] = []
    ended: list[tuple[float, float]] = []  # from when until when, for runs that made no call


class Allowance(Struct, omit_defaults=True):
    pause: str  # the signal that began this pause
    reads: Twice = field(default_factory=Twice)
    model_calls: int = 0


class Handed(Struct, array_like=True):
    """A call that was released in a reply, and whose result has not come back yet."""

    id: str  # a digest
    name: str
    fingerprint: str
    effect: Effect
    counted: bool = False  # an endpoint saw it, or it predates a resume


class Setback(Struct, array_like=True):
    """A reply that bears on a repeat of the same request."""

    identity: str
    kind: Literal["wait", "decide", "blind"]
    until: float = 0
    credentials: str = ""
    reason: str = ""
    cause: str | None = None
    entry: str | None = None  # its recovery record

    def is_over(self, now: float) -> bool:
        return self.kind == "wait" and self.until <= now


class Recovering(Struct, array_like=True):
    entry: str
    tool: str
    identity: str
    route: str
    writes: bool = False


class Answer(Struct, kw_only=True):
    """The latest decision, for the agent to read."""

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
    answer: Answer | None = None

    tokens: int = 0
    nanos: int = 0  # billionths of a dollar
    held_tokens: int = 0
    held_nanos: int = 0
    calls: Twice = field(default_factory=Twice)
    tool_calls: dict[str, Twice] = {}  # by the globs of `budgets.tools`
    counted_seconds: float = 0
    ticking_since: float | None = None
    extra: dict[str, float] = {}  # what reviewers added, by dimension or glob
    caps: dict[str, float] = {}  # the lower budgets that the run has set itself
    holds_until_decided: bool = False
    warned: list[str] = []  # budgets and task rules that have had their signal
    on_fallback: bool = False

    open: list[Open] = []
    allowance: Allowance | None = None
    allowances: dict[str, Allowance] = {}  # on the shared run, by the upstream that is paused
    lifted: list[str] = []  # gates
    has_rulings: bool = False
    holds: dict[str, tuple[str, float]] = {}  # by a request's digest: its latest try, and when

    watch: TriggerState = field(default_factory=TriggerState)
    gates: GateState = field(default_factory=GateState)
    seen: list[int] = []  # the latest steps of the history
    tips: dict[int, int] = {}  # the last step of each conversation in the run
    forgiven: list[int] = []  # the tips at the latest resume
    handed: list[Handed] = []
    echoes: int = 0  # failures and refusals at endpoints that the next history will repeat
    setbacks: list[Setback] = []
    recovering: list[Recovering] = []

    @property
    def is_shared(self) -> bool:
        return self.id == SHARED

    @property
    def is_stopped(self) -> bool:
        return bool(self.open) and any(entry.action != "notify" for entry in self.open)

    def seconds(self, now: float) -> float:
        if self.ticking_since is None or now < self.ticking_since:
            return self.counted_seconds
        return self.counted_seconds + (now - self.ticking_since)

    def start_clock(self, now: float) -> None:
        if self.ticking_since is None:
            self.ticking_since = now

    def stop_clock(self, now: float) -> None:
        self.counted_seconds, self.ticking_since = self.seconds(now), None

    def skip(self, since: float, until: float) -> None:
        """Leave a pause that is over out of the clock."""
        if self.ticking_since is not None and self.ticking_since < until:
            self.stop_clock(since)
            self.start_clock(until)

    def setback(self, identity: str, kind: str) -> Setback | None:
        return next((s for s in self.setbacks if s.identity == identity and s.kind == kind), None)

    def set_back(self, setback: Setback) -> None:
        same = (setback.identity, setback.kind)
        others = [other for other in self.setbacks if (other.identity, other.kind) != same]
        self.setbacks = latest([*others, setback], 32)


def latest(entries: list[Entry], most: int) -> list[Entry]:
    return entries[-most:] if len(entries) > most else entries
