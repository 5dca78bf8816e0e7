"""The insights report, and how signals and recovery records add up to it."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from proxy.config.errors import dotted
from proxy.config.policy import Policy
from proxy.core.audit import AuditEntry
from proxy.core.events import Nudged, NudgeFailed
from proxy.core.gates.approvals import target_of
from proxy.core.recoveries import RecoveryEntry
from proxy.core.signal import Signal

MIN_APPROVALS = 5
SAVING_METHOD = (
    "For each run that was paused as stuck or over budget and then closed: the tokens it had "
    "spent, or what was left of its token budget if that is less. This assumes that, left alone, "
    "it would have spent as much again."
)

_MAX_ROWS = 20
_AUTOMATIC_DECIDERS = ("policy", "agent")
_TOKEN_WASTING_TYPES = ("tool_failure", "unknown_blocker", "budget_pressure")

Rule = tuple[str, str]  # a trigger and its target
RunKey = tuple[str, str | None]


class Times(Struct):
    """In seconds, by nearest rank."""

    count: int
    median: float | None
    p90: float | None


class Saving(Struct):
    tokens: int
    runs: int
    method: str


class Nudges(Struct):
    count: int
    enough: int  # those that no signal for the same trouble has followed


class Repeat(Struct):
    trigger: str
    target: str
    signals: int = 0
    runs: int = 0
    useful: int = 0
    not_useful: int = 0


class UnmappedCode(Struct):
    upstream: str | None
    code: str
    replies: int
    route: str  # what the latest of them was given
    edit: str


class IdleRule(Struct):
    """A gate whose every decided call was approved."""

    trigger: str
    target: str
    approvals: int
    runs: int
    where: str  # the rule's place in the policy
    edit: str


class InsightsReport(Struct, kw_only=True):
    days: float
    signals: int
    unresolved: int
    shadow: int  # of the signals, those that stopped nothing
    rated: int
    useful_rate: float | None
    time_to_acknowledge: Times
    time_to_recover: Times
    tokens_saved: Saving
    nudges: Nudges
    repeated_triggers: list[Repeat]
    unmapped_codes: list[UnmappedCode]
    always_approved: list[IdleRule]


class InsightsAggregator:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._to_acknowledge: list[float] = []
        self._to_recover: list[float] = []
        self._saved: dict[RunKey, int] = {}
        self._repeats: dict[Rule, Repeat] = {}
        self._runs: defaultdict[Rule, set[RunKey]] = defaultdict(set)
        self._approvals: Counter[Rule] = Counter()
        self._useful_gates: set[Rule] = set()  # gates at which a person did more than approve
        self._enough: Counter[tuple[str, str | None, str | None]] = Counter()  # by run and trigger
        self._codes: Counter[tuple[str | None, str]] = Counter()
        self._code_routes: dict[tuple[str | None, str], str] = {}

    def add_signal(self, signal: Signal) -> None:
        rule, run = (signal.trigger, signal.target), (signal.tenant_id, signal.run_id)
        repeat = self._repeats.setdefault(rule, Repeat(*rule))
        self._runs[rule].add(run)
        repeat.signals, repeat.runs = repeat.signals + 1, len(self._runs[rule])
        self._counts.update(signals=1, unresolved=signal.status != "resolved", shadow=signal.shadow)
        if ratings := [one.useful for one in signal.decisions if one.useful is not None]:
            self._counts.update(rated=1, useful=ratings[-1])
            repeat.useful += ratings[-1]
            repeat.not_useful += not ratings[-1]
        by_people = [one for one in signal.decisions if one.by not in _AUTOMATIC_DECIDERS]
        if by_people:
            self._to_acknowledge.append(by_people[0].at - signal.created_at)
        if signal.gate:
            names = [one.decision for one in by_people]
            self._approvals[rule] += names.count("approve")
            if "reject" in names or "close" in names:
                self._useful_gates.add(rule)
        if signal.stops and signal.resolved_at is not None:
            last = signal.decisions[-1]
            if last.decision == "close" and last.by != "agent":
                self._add_saving(run, signal)
            elif last.decision != "close" and last.decision != "fallback_model":
                self._to_recover.append(signal.resolved_at - signal.created_at)

    def add_event(self, entry: AuditEntry) -> None:
        """Oldest first."""
        nudge = (entry.tenant_id, entry.run_id, entry.data.get("trigger"))
        if entry.kind == Nudged.kind and not entry.data["shadow"]:
            self._counts["nudges"] += 1
            self._enough[nudge] += 1
        elif entry.kind == NudgeFailed.kind and self._enough[nudge]:
            self._enough[nudge] -= 1

    def add_recovery(self, entry: RecoveryEntry) -> None:
        if entry.unmapped and entry.code:
            self._codes[entry.upstream, entry.code] += 1
            self._code_routes[entry.upstream, entry.code] = entry.recovery.route

    def report(self, policy: Policy, days: float) -> InsightsReport:
        counts = self._counts
        repeats = sorted(self._repeats.values(), key=lambda repeat: -repeat.signals)
        return InsightsReport(
            days=days,
            signals=counts["signals"],
            unresolved=int(counts["unresolved"]),
            shadow=int(counts["shadow"]),
            rated=counts["rated"],
            useful_rate=counts["useful"] / counts["rated"] if counts["rated"] else None,
            time_to_acknowledge=_times(self._to_acknowledge),
            time_to_recover=_times(self._to_recover),
            tokens_saved=Saving(sum(self._saved.values()), len(self._saved), SAVING_METHOD),
            nudges=Nudges(counts["nudges"], self._enough.total()),
            repeated_triggers=[repeat for repeat in repeats if repeat.signals > 1][:_MAX_ROWS],
            unmapped_codes=[
                UnmappedCode(*which, count, self._code_routes[which], _code_edit(which[1]))
                for which, count in self._codes.most_common(_MAX_ROWS)
            ],
            always_approved=list(self._idle_rules(policy))[:_MAX_ROWS],
        )

    def _add_saving(self, run: RunKey, signal: Signal) -> None:
        tokens = signal.budget.get("tokens")
        if tokens and signal.action == "pause" and signal.type in _TOKEN_WASTING_TYPES:
            left = math.inf if tokens.limit is None else max(0, tokens.limit - tokens.used)
            self._saved[run] = int(min(tokens.used, left))

    def _idle_rules(self, policy: Policy) -> Iterator[IdleRule]:
        for rule, approvals in self._approvals.most_common():
            if approvals < MIN_APPROVALS or rule in self._useful_gates:
                continue
            runs = self._runs[rule]
            if places := list(_policy_paths(policy, rule, {tenant for tenant, _ in runs})):
                yield IdleRule(*rule, approvals, len(runs), ", ".join(places), "action: notify")


def _policy_paths(policy: Policy, rule: Rule, tenants: set[str]) -> Iterator[str]:
    """Where the policy sets the rule. Nothing if it has since been changed or removed."""
    trigger, target = rule
    if trigger != "require_approval":
        setting = getattr(policy.rules_for(min(tenants)).triggers, trigger, None)
        if setting and setting.action in ("pause", "block"):
            yield f"triggers.{trigger}"
        return
    blocks = {
        place: block
        for tenant in sorted(tenants)
        for workflow in (None, *policy.workflows_of(tenant))
        for place, block in policy.blocks_of(tenant, workflow)
    }
    for place, block in blocks.items():
        for index, written in enumerate(block.require_approval):
            if target_of(written) == target:
                yield dotted((*place, "require_approval", index))


def _code_edit(code: str) -> str:
    return f"codes: {{MEANING: [{json.dumps(code)}]}}"


def _times(seconds: list[float]) -> Times:
    ordered = sorted(seconds)
    if not ordered:
        return Times(0, None, None)
    median, p90 = (ordered[math.ceil(len(ordered) * tenths / 10) - 1] for tenths in (5, 9))
    return Times(len(ordered), round(median, 3), round(p90, 3))
