"""The packet that a person decides on. Its text is redacted, but for `written`."""

from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from proxy.config.base import Action, Severity
from proxy.core.call import CallIdentity
from proxy.core.findings import Evidence, SignalType
from proxy.core.recoveries import Recovery

Status = Literal["open", "acknowledged", "resolved"]
DecisionName = Literal["ack", "approve", "reject", "resume", "close"]
Scope = Literal["run", "user", "tenant"]

SEVERITIES: tuple[Severity, ...] = ("low", "medium", "high", "critical")
MAX_EVIDENCE = 10
INTERNAL = ("defaults_at", "listed_at", "written")  # a signal's fields that the APIs leave out
MAX_CALLS = 256  # as many as one reply may have, unless the policy says more
MAX_GATED_CALLS = 50  # further ones are not released with these: they meet the gate again
MAX_DECISIONS = 100
MAX_NOTE_CHARS = 2000


class BlockedCall(Struct, kw_only=True):
    id: str
    tool: str
    arguments: Any
    status: Literal["pending", "approved", "rejected"] = "pending"
    approved_arguments: Any = None  # where the reviewer edited them
    is_whole: bool = False  # nothing of `arguments` was cut or redacted
    is_cut: bool = False  # part of `arguments` or `diff` is left out for its length
    diff: str | None = None
    warning: str | None = None  # what else an approval would pass
    identity: CallIdentity = field(name="binding")

    @property
    def is_editable(self) -> bool:
        return isinstance(self.arguments, dict) and self.identity.upstream != "mayday"


class Question(Struct, kw_only=True):
    id: str
    kind: Literal["uncertainty", "confusion"]
    text: str
    options: list[str] = []
    default: str | None = None
    answer: str | None = None


class Decision(Struct, kw_only=True):
    decision: str  # one of the five, or an ending that the policy set
    by: str
    at: float
    note: str | None = None
    useful: bool | None = None
    call: str | None = None
    for_run: bool = False
    budget: dict[str, float] | None = None
    reason: str | None = None
    tell: str | None = None
    answer: str | None = None
    remains: list[str] = []  # of a resume: what will still stop the run
    # Of a call that was approved with an edit.
    original_arguments: Any = None
    approved_arguments: Any = None

    def place_of(self, words: str) -> str:
        """The key in `Signal.written` of its `note`, `tell` or `answer`."""
        return f"{self.at} {self.decision} {self.call} {words}"


class Gauge(Struct, frozen=True, omit_defaults=True):
    used: float
    limit: float | None
    unpriced_tokens: int = 0  # that dollars leave out


class PastCall(Struct, frozen=True):
    tool: str
    failed: bool
    summary: str
    at: float


class Signal(Struct, kw_only=True):
    id: str
    run_id: str | None  # None where a person paused a whole tenant
    tenant_id: str
    user_id: str | None = None
    workflow_name: str | None = None
    trace_id: str | None = None  # of the request that raised it
    trace_url: str | None = None
    type: SignalType
    trigger: str
    target: str
    severity: Severity
    status: Status = "open"
    action: Action
    scope: Scope = "run"
    gate: bool = False  # it ends by deciding its calls, and can't be resumed
    shadow: bool = False  # it says what would have been stopped
    outage: bool = False  # its upstream was down or overloaded
    after_outage: bool = False  # that is why a write's outcome is unknown
    upstream: str | None = None
    tool: str | None = None
    reason: str
    tripped_by: str | None = None  # the values that met a gate's `when`
    agent_message: str | None = None  # its call for help, where `reason` has only the start
    goal: str | None = None
    blocked_step: str
    last_safe_state: str | None = None
    evidence: list[Evidence] = []
    blocked_calls: list[BlockedCall] = []
    has_unlisted_calls: bool = False  # it has blocked more than it has room for
    last_calls: list[PastCall] = []
    questions: list[Question] = []
    recovery: Recovery | None = None
    budget: dict[str, Gauge] = {}
    shortfall: dict[str, float] = {}  # what a spent budget lacks for the step that it stopped
    choices: list[str] = []
    recommended_route: str
    safe_user_message: str
    summary: str | None = None  # drafted by a model, like `suggested_route`
    suggested_route: str | None = None
    count: int = 1
    version: int = 1
    decisions: list[Decision] = []
    # Reviewers' words that redaction changed, as written: by `Decision.place_of` or question id.
    written: dict[str, str] = {}
    created_at: float
    updated_at: float
    timeout_at: float | None = None
    defaults_at: float | None = None  # the questions' own timeout, which may come later
    listed_at: float = 0  # when it last gained a blocked call
    acknowledged_at: float | None = None
    resolved_at: float | None = None

    @property
    def stops(self) -> bool:
        return self.action in ("pause", "block") and not self.shadow

    @property
    def pending_calls(self) -> list[BlockedCall]:
        return [call for call in self.blocked_calls if call.status == "pending"]

    @property
    def unknown_writes(self) -> list[BlockedCall]:
        """The pending calls of which an earlier attempt may have completed."""
        return [call for call in self.pending_calls if call.identity.outcome_unknown]

    @property
    def was_applied(self) -> bool:
        """Whether that attempt is known to have taken effect, at least in part."""
        ending = self.recovery and self.recovery.end_condition
        return ending in ("verified_complete", "partial_result_kept")

    def as_written(self) -> "Signal":
        """With reviewers' words unredacted: only for the run's agent, and the signal's page."""
        if not (written := self.written):
            return self

        def restored(one: Decision) -> Decision:
            places = {name: one.place_of(name) for name in ("note", "tell", "answer")}
            return replace(
                one, **{name: written[at] for name, at in places.items() if at in written}
            )

        return replace(
            self,
            decisions=list(map(restored, self.decisions)),
            questions=[replace(q, answer=written.get(q.id, q.answer)) for q in self.questions],
        )

    def is_for(self, routes: frozenset[str] | None) -> bool:
        """Whether a reviewer of these routes may decide it. None is every route."""
        return routes is None or self.recommended_route in routes

    def subject(self, now: float) -> tuple[float, str, str | None, str]:
        """The first fields of an event about it."""
        return now, self.tenant_id, self.run_id, self.id

    def add_decision(self, decision: Decision) -> None:
        self.decisions = [*self.decisions[1 - MAX_DECISIONS :], decision]
        self.version += 1
        self.updated_at = decision.at
        if decision.decision == "ack":
            self.status, self.acknowledged_at = "acknowledged", self.acknowledged_at or decision.at

    def add_evidence(self, evidence: tuple[Evidence, ...]) -> None:
        """The first entry says how it began, so it is the later ones that make room."""
        merged = list(dict.fromkeys([*self.evidence, *evidence]))
        self.evidence = merged[:1] + merged[1:][1 - MAX_EVIDENCE :]

    def list_call(self, call: BlockedCall, now: float) -> bool:
        """Whether that is news. A list that is full of undecided calls only says that it is."""
        pending = self.pending_calls
        if any(other.identity == call.identity for other in pending):
            return False
        room = MAX_GATED_CALLS if self.gate else MAX_CALLS
        if len(pending) >= room:
            was_known, self.has_unlisted_calls = self.has_unlisted_calls, True
            return not was_known
        if len(self.blocked_calls) >= room:
            self.blocked_calls.remove(next(c for c in self.blocked_calls if c.status != "pending"))
        self.blocked_calls.append(call)
        self.listed_at = now
        return True


def choices_of(signal: Signal, *, closable: bool) -> list[str]:
    if signal.status == "resolved":
        return []
    choices = ["wait", "reconcile"] if signal.trigger == "outcome_unknown" else []
    if signal.pending_calls:
        choices += ["approve", "reject"]
    if not signal.gate:
        choices.append("resume")
    if closable:
        choices.append("close")
    return [*choices, "ack"] if signal.status == "open" else choices


def iso(moment: float | None) -> str | None:
    if moment is None:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat("T", "milliseconds")[:-6] + "Z"


def call_view(call: BlockedCall) -> dict[str, Any]:
    view: dict[str, Any] = msgspec.to_builtins(call)
    del view["binding"]
    return view


def decision_view(decision: Decision) -> dict[str, Any]:
    view: dict[str, Any] = msgspec.to_builtins(decision)
    return view | {"at": iso(decision.at)}


def signal_view(signal: Signal) -> dict[str, Any]:
    """The signal as the APIs give it."""
    view: dict[str, Any] = msgspec.to_builtins(signal)
    for name in ("created_at", "updated_at", "timeout_at", "acknowledged_at", "resolved_at"):
        view[name] = iso(view[name])
    for name in INTERNAL:
        del view[name]
    view["decisions"] = list(map(decision_view, signal.decisions))
    for entry in view["last_calls"]:
        entry["at"] = iso(entry["at"])
    view["blocked_calls"] = list(map(call_view, signal.blocked_calls))
    return view
