"""The insights report, and how signals and recovery records add up to it."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from proxy.config.errors import dotted
from proxy.config.gates import ApprovalRule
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

_UNNAMED = ApprovalRule.model_fields["reason"].default
_TARGETS_HASH = re.compile(r" #[0-9a-f]{8}$")
_FIXED_ADVICE = {
    "budget_exhausted": "Raise `budgets.run`, or set a `fallback_model`.",
    "budget_window": "Raise that budget, or `budgets.warn_at`.",
    "agent": "Say in the agent's instructions when it should ask for help.",
    "question": "Put the answers in the agent's instructions, or set `question_timeout`.",
    "wider_plan": "Set `action: notify` in triggers.scope_creep.",
}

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
    name: str  # a gate's `reason`, and otherwise the target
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
    name: str
    approvals: int
    runs: int
    where: str  # the rule's place in the policy
    edit: str


class UnusefulRule(Struct):
    """A trigger or gate whose signals were more often rated not useful than useful."""

    trigger: str
    name: str
    useful: int
    not_useful: int
    advice: str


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
    not_useful: list[UnusefulRule]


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
        self._useful_elsewhere: set[Rule] = set()  # for tenants that the report leaves out
        self._codes: Counter[tuple[str | None, str]] = Counter()
        self._code_routes: dict[tuple[str | None, str], str] = {}

    def add_signal(self, signal: Signal) -> None:
        rule, run = (signal.trigger, signal.target), (signal.tenant_id, signal.run_id)
        repeat = self._repeats.setdefault(rule, Repeat(*rule, _name_of(signal)))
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
            if _has_stopped_a_call(signal):
                self._useful_gates.add(rule)
        if signal.stops and signal.resolved_at is not None:
            last = signal.decisions[-1]
            if last.decision == "close" and last.by != "agent":
                self._add_saving(run, signal)
            elif last.decision != "close" and last.decision != "fallback_model":
                self._to_recover.append(signal.resolved_at - signal.created_at)

    def add_other_tenants_signal(self, signal: Signal) -> None:
        """It counts in no figure, but an edit of a shared rule would reach its tenant too."""
        if _has_stopped_a_call(signal) or any(one.useful for one in signal.decisions):
            self._useful_elsewhere.add((signal.trigger, signal.target))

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
        for rule, repeat in self._repeats.items():
            written = next(_gates_of(policy, rule, self._tenants_of(rule)), None)
            repeat.name = (
                written[1].reason if written and written[1].reason != _UNNAMED else repeat.name
            )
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
            not_useful=list(self._unuseful_rules(policy))[:_MAX_ROWS],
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
            places = list(_policy_paths(policy, rule, self._tenants_of(rule)))
            if places and not self._is_needed_elsewhere(rule, places):
                name, runs = self._repeats[rule].name, len(self._runs[rule])
                yield IdleRule(*rule, name, approvals, runs, ", ".join(places), "action: ignore")

    def _unuseful_rules(self, policy: Policy) -> Iterator[UnusefulRule]:
        """A trigger is set once for all its targets, and each gate apart."""
        alike: defaultdict[Rule, list[Rule]] = defaultdict(list)
        for trigger, target in self._repeats:
            alike[trigger, target * (trigger == "require_approval")].append((trigger, target))
        for (trigger, target), rules in alike.items():
            useful = sum(self._repeats[rule].useful for rule in rules)
            not_useful = sum(self._repeats[rule].not_useful for rule in rules)
            if not_useful > useful and (advice := self._advice(policy, rules)):
                name = self._repeats[rules[0]].name if target else trigger
                yield UnusefulRule(trigger, name, useful, not_useful, advice)

    def _advice(self, policy: Policy, rules: list[Rule]) -> str | None:
        trigger, tenants = rules[0][0], set[str]().union(*map(self._tenants_of, rules))
        if trigger in _FIXED_ADVICE:
            return _FIXED_ADVICE[trigger]
        if not (places := list(_policy_paths(policy, rules[0], tenants))):
            return None
        where = ", ".join(places)
        if any(self._is_needed_elsewhere(rule, places) for rule in rules):
            return f"{where} is shared, so change it for this tenant alone."
        if trigger == "require_approval":
            return f"Narrow {where} with `when` or `except`."
        setting = getattr(policy.rules_for(min(tenants)).triggers, trigger)
        if "then" in type(setting).model_fields:
            return f"Set `action: nudge` in {where}, or raise its threshold."
        return f"Narrow {where}, or set `action: ignore` in it."

    def _tenants_of(self, rule: Rule) -> set[str]:
        return {tenant for tenant, _ in self._runs[rule]}

    def _is_needed_elsewhere(self, rule: Rule, places: list[str]) -> bool:
        own = tuple(f"{dotted(('tenants', tenant))}." for tenant in self._tenants_of(rule))
        return rule in self._useful_elsewhere and not all(one.startswith(own) for one in places)


def _has_stopped_a_call(signal: Signal) -> bool:
    by_people = {one.decision for one in signal.decisions if one.by not in _AUTOMATIC_DECIDERS}
    return signal.gate and not by_people.isdisjoint(("reject", "close"))


def _name_of(signal: Signal) -> str:
    """For want of the rule itself. A gate's reason ends in how this call met it."""
    if signal.trigger != "require_approval":
        return signal.target
    reason = signal.reason.partition(" (")[0]
    return _TARGETS_HASH.sub("", signal.target) if reason == _UNNAMED else reason


def _policy_paths(policy: Policy, rule: Rule, tenants: set[str]) -> Iterator[str]:
    """Where the policy sets the rule. Nothing if it has since been changed or removed."""
    if (trigger := rule[0]) == "require_approval":
        yield from (place for place, _ in _gates_of(policy, rule, tenants))
        return
    setting = getattr(policy.rules_for(min(tenants)).triggers, trigger, None)
    if setting and setting.action in ("pause", "block"):
        yield f"triggers.{trigger}"


def _gates_of(policy: Policy, rule: Rule, tenants: set[str]) -> Iterator[tuple[str, ApprovalRule]]:
    blocks = {
        place: block
        for tenant in (sorted(tenants) if rule[0] == "require_approval" else ())
        for workflow in (None, *policy.workflows_of(tenant))
        for place, block in policy.blocks_of(tenant, workflow)
    }
    for place, block in blocks.items():
        for index, written in enumerate(block.require_approval):
            if target_of(written) == rule[1]:
                yield dotted((*place, "require_approval", index)), written


def _code_edit(code: str) -> str:
    return f"codes: {{MEANING: [{json.dumps(code)}]}}"


def _times(seconds: list[float]) -> Times:
    ordered = sorted(seconds)
    if not ordered:
        return Times(0, None, None)
    median, p90 = (ordered[math.ceil(len(ordered) * tenths / 10) - 1] for tenths in (5, 9))
    return Times(len(ordered), round(median, 3), round(p90, 3))
