"""Which rules of the policy account for a case's result, and where each is written."""

from collections.abc import Iterator

from proxy.config.base import string_list
from proxy.config.errors import KeyPath, dotted
from proxy.config.gates import ApprovalRule
from proxy.config.policy import Policy
from proxy.core.effects import effect_of
from proxy.core.gates.approvals import target_of
from proxy.core.globs import first_match
from proxy.core.signal import Signal
from proxy.replay.cases import Case, CaseResult

Reason = tuple[KeyPath | None, str]

# The keys that turn a trigger on, where they are not under `triggers`.
_KEYS = {
    "read_only_write": "read_only",
    "budget_exhausted": "budgets",
    "budget_warning": "budgets",
    "budget_window": "budgets",
}


def reasons_for(policy: Policy, case: Case, result: CaseResult) -> Iterator[Reason]:
    call, refusal, whose = result.call, result.refusal, (case.tenant, case.workflow)
    for signal in result.signals:
        fate = "goes to" if signal.stops else "only notifies"
        said = f"{signal.reason.rstrip('.')}; {fate} {signal.recommended_route}"
        yield _rule_of(policy, case, signal), signal.reason if signal.shadow else said
    if any(signal.shadow for signal in result.signals):
        yield policy.source_of(*whose, "mode"), "shadow mode stops nothing; see --enforce"
    if refusal and refusal.rule:
        yield _allow_rule(policy, case, refusal.rule), refusal.detail
    elif refusal and not result.signals:
        yield None, refusal.detail
    if call and case.paused:
        judged = effect_of(call, policy.rules_for(*whose).tools)
        is_listed = judged.why.startswith("the policy's")
        place = policy.source_of(*whose, "tools", judged.effect) if is_listed else None
        yield place, f"it is a {judged.effect}: {judged.why}"
    if not (refusal or result.signals):
        yield None, "no rule stops it"
        for path, gate in _gates(policy, case):
            if call and first_match(string_list(gate.tool) or ["*"], call.names):
                why = "is ignored" if gate.action == "ignore" else "does not match"
                yield path, f"this gate is for the tool, but {why}"
        if case.model and (place := policy.source_of(*whose, "allow", "models")):
            yield place, "this allows the model"


def _rule_of(policy: Policy, case: Case, signal: Signal) -> KeyPath | None:
    if signal.trigger == "require_approval":
        gates = reversed([*_gates(policy, case)])
        return next((path for path, gate in gates if target_of(gate) == signal.target), None)
    if signal.trigger == "allow":
        return _allow_rule(policy, case, signal.target)
    keys = [_KEYS[signal.trigger]] if signal.trigger in _KEYS else ["triggers", signal.trigger]
    return policy.source_of(case.tenant, case.workflow, *keys)


def _allow_rule(policy: Policy, case: Case, rule: str) -> KeyPath | None:
    key = rule.rpartition(".")[2]
    places = ((*path, "allow", key) for path, _ in policy.blocks_of(case.tenant, case.workflow))
    return next((place for place in places if dotted(place) == rule), None)


def _gates(policy: Policy, case: Case) -> Iterator[tuple[KeyPath, ApprovalRule]]:
    for path, block in policy.blocks_of(case.tenant, case.workflow):
        for index, gate in enumerate(block.require_approval):
            yield (*path, "require_approval", index), gate
