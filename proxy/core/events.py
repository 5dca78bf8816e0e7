"""What happened. Rules emit these, and the audit log, notifications and metrics read them."""

from typing import ClassVar, Literal

from msgspec import Struct

from proxy.core.signal import Decision


class Event(Struct, frozen=True):
    kind: ClassVar[str]
    at: float
    tenant_id: str
    run_id: str | None


class SignalRaised(Event, frozen=True):
    kind = "signal"
    signal_id: str
    type: str
    trigger: str
    severity: str
    route: str
    action: str
    shadow: bool
    reason: str
    tool: str | None
    by: str | None  # the reviewer, where a person paused the run


class SignalChanged(Event, frozen=True):
    """In a way that its route has not heard of."""

    kind = "change"
    signal_id: str
    change: Literal["updated", "escalated"]


class SignalDecided(Event, frozen=True):
    """By a person or by the policy."""

    kind = "decision"
    signal_id: str
    decision: Decision
    trigger: str
    target: str
    route: str
    resolved: bool
    age: float  # of the signal, in seconds


class Nudged(Event, frozen=True):
    """The model was told of its trouble, in place of a signal. In shadow mode it was not."""

    kind = "nudge"
    trigger: str
    shadow: bool
    reason: str
    tool: str | None


class NudgeFailed(Event, frozen=True):
    """The trouble went on after a nudge."""

    kind = "nudge_failed"
    trigger: str
    shadow: bool


class WindowToppedUp(Event, frozen=True):
    kind = "top_up"
    by: str
    window: str  # such as "the tenant's budget for the day"
    user_id: str | None
    budget: dict[str, float]
    until: str
    note: str | None


class RunClosed(Event, frozen=True):
    kind = "outcome"
    reason: str
    by: str
    usage: dict[str, float]
    unpriced_tokens: int | None = None  # that its dollars leave out, if any


class TenantErased(Event, frozen=True):
    kind = "erasure"
    by: str
    signals: int
    other_records: int


class ModelCharged(Event, frozen=True):
    kind = "model"
    upstream: str | None
    tokens: int
    nanos: int
    unpriced_tokens: int = 0


class UpstreamReplied(Event, frozen=True):
    kind = "reply"
    upstream: str | None
    route: str
    outage: bool


class CallRefused(Event, frozen=True):
    kind = "refusal"
    problem: str


class NotificationAttempted(Event, frozen=True):
    kind = "notification"
    route: str
    result: str


class SummaryAttempted(Event, frozen=True):
    kind = "draft"
    result: str
