"""Grouping signals that have one cause into one row of the inbox."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Raw, Struct

from proxy.config.base import Action, Severity
from proxy.core.findings import without_numbers
from proxy.core.hashing import digest
from proxy.core.signal import SEVERITIES, Scope, Status

MIN_GROUP_SIZE = 3


class SignalSummary(Struct, kw_only=True, gc=False):
    """The part of a stored signal that a list shows. Decoding skips the rest."""

    id: str
    run_id: str | None
    tenant_id: str
    type: str
    trigger: str
    target: str
    severity: Severity
    status: Status
    action: Action
    scope: Scope = "run"
    gate: bool
    shadow: bool
    outage: bool
    after_outage: bool = False
    upstream: str | None
    reason: str
    tripped_by: str | None = None
    goal: str | None
    questions: list[Raw]
    recommended_route: str
    created_at: float

    @property
    def stops(self) -> bool:
        return self.action in ("pause", "block") and not self.shadow

    @property
    def urgency(self) -> tuple[int, float]:
        """Sorts the most severe first, and then the oldest."""
        return -SEVERITIES.index(self.severity), self.created_at


class Group(Struct):
    id: str  # the same for as long as its cause has signals
    members: list[SignalSummary]  # the most urgent first

    @property
    def lead(self) -> SignalSummary:
        return self.members[0]

    @property
    def runs(self) -> int:
        return len({(member.tenant_id, member.run_id) for member in self.members})

    @property
    def tenants(self) -> list[str]:
        return sorted({member.tenant_id for member in self.members})

    @property
    def since(self) -> float:
        return min(member.created_at for member in self.members)

    @property
    def latest(self) -> float:
        return max(member.created_at for member in self.members)


def group_by_cause(signals: Iterable[SignalSummary]) -> list[Group]:
    by_cause: defaultdict[tuple[str, ...], list[SignalSummary]] = defaultdict(list)
    for signal in sorted(signals, key=lambda one: one.urgency):
        by_cause[_cause(signal)].append(signal)
    return [Group(digest(*cause), members) for cause, members in by_cause.items()]


def inbox_rows(signals: Iterable[SignalSummary]) -> list[Group]:
    """The most urgent first. Signals of a group that is too small each get their own row."""
    rows = []
    for group in group_by_cause(signals):
        if len(group.members) >= MIN_GROUP_SIZE:
            rows.append(group)
        else:
            rows += [Group(member.id, [member]) for member in group.members]
    return sorted(rows, key=lambda row: (row.lead.urgency[0], row.since))


def _cause(signal: SignalSummary) -> tuple[str, ...]:
    if signal.gate or signal.questions:  # each asks about its own call or question
        return (signal.id,)
    mode = f"{signal.action} {signal.shadow}"
    if signal.outage and signal.upstream:
        return mode, signal.upstream
    if signal.after_outage and signal.upstream:  # these ask more than whether it is over
        return mode, signal.upstream, signal.trigger
    return mode, signal.trigger, signal.type, without_numbers(f"{signal.target} {signal.reason}")
