"""Run every gate on one call."""

from functools import cache

from msgspec.structs import replace

from proxy.config.gates import OtherTenant
from proxy.config.rules import Rules
from proxy.core.call import Call, Effect
from proxy.core.findings import Evidence, Finding
from proxy.core.gates.approvals import approval_needed
from proxy.core.gates.changes import FileChanges, changes_of
from proxy.core.gates.plans import record_edits, scope_creep
from proxy.core.gates.state import GateState
from proxy.core.gates.values import UNREADABLE, text_of, values_anywhere
from proxy.core.redaction import excerpt

MAX_TENANTS_NAMED = 10


def check_call(
    state: GateState, call: Call, effect: Effect, rules: Rules, tenant: str
) -> list[Finding]:
    triggers, findings = rules.triggers, []
    if rules.read_only and effect == "write" and triggers.read_only_write.action != "ignore":
        findings.append(_read_only_write(call, rules))
    if triggers.other_tenant.fields and triggers.other_tenant.action != "ignore":
        findings += _other_tenants(call, triggers.other_tenant, tenant)
    if not rules.require_approval and state.plan is None:
        return findings

    changes = cache(lambda: changes_of(call) if effect == "write" else FileChanges())
    for rule in rules.require_approval:
        if rule.action != "ignore" and (found := approval_needed(rule, state, call, changes)):
            stops_call = rules.paused.gates_stop == "call" and "action" not in rule.model_fields_set
            findings.append(replace(found, action="block") if stops_call else found)
    if state.plan is not None and triggers.scope_creep.action != "ignore":
        findings += scope_creep(state, changes().edits, triggers.scope_creep)
    # A tenant may repeat a rule of `defaults`.
    return list({(finding.trigger, finding.target): finding for finding in findings}.values())


def record_call(state: GateState, call: Call, effect: Effect, rules: Rules) -> None:
    """Remember a call that was let through."""
    is_watched = state.plan is not None and rules.triggers.scope_creep.action != "ignore"
    if is_watched and effect == "write":
        record_edits(state, changes_of(call).edits)


def _read_only_write(call: Call, rules: Rules) -> Finding:
    return Finding(
        "read_only_write",
        "missing_authority",
        rules.triggers.read_only_write.action,
        "writes",
        f"{excerpt(call.name, 200)} is a write, and this workflow is read-only",
        "high",
        (Evidence("policy", "The policy has read_only: true"),),
    )


def _other_tenants(call: Call, rule: OtherTenant, tenant: str) -> list[Finding]:
    # Free-form input has no fields, whether it stands alone or beside those of a query.
    arguments = None if isinstance(call.arguments, str) else call.arguments
    if isinstance(arguments, list):
        arguments = [part for part in arguments if not isinstance(part, str)]
    allowed = {"", tenant, *map(str, rule.allow)}
    named: dict[str, str] = {}
    for field in rule.fields:
        for value in [UNREADABLE] if call.opaque else values_anywhere(arguments, field):
            name = "(unreadable)" if value is UNREADABLE else text_of(value)
            if value is not None and name not in allowed:
                named.setdefault(name, field)
    if len(named) > MAX_TENANTS_NAMED:
        named = {"(many)": next(iter(named.values()))}
    return [
        Finding(
            "other_tenant",
            "missing_authority",
            rule.action,
            excerpt(name, 100),
            f"{field} names a tenant other than this run's",
            "critical",
            (Evidence("policy", f"{field} is {excerpt(name, 100)}, and the tenant is {tenant}"),),
            "security",
        )
        for name, field in named.items()
    ]
