"""`allow`: the models, upstreams and workflows that a tenant may use."""

from collections.abc import Sequence
from typing import Literal

from proxy.config.errors import dotted
from proxy.config.policy import Policy
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.findings import Evidence, Finding
from proxy.core.globs import first_match
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.signals.lifecycle import SignalDetails, raise_signal

AllowKey = Literal["models", "upstreams", "workflows"]


def check_named(policy: Policy, caller: Caller, upstream: str | None) -> None:
    """What needs no record. It comes first, since a run would keep a workflow that it named."""
    if not policy.has_allow or policy.rules_for(caller.tenant).mode == "shadow":
        return
    for key, name in _names(caller.workflow, upstream, ()):
        if rule := _excluding_rule(policy, caller.tenant, None, key, name):
            raise Refusal("not-allowed", _reason(rule, key, name), run_id=caller.run, rule=rule)


def check_allowed(ctx: RunContext, models: Sequence[str] = ()) -> None:
    """The tenant's lists, and then those of the run's own workflow, which so can only narrow."""
    policy, tenant = ctx.txn.policy, ctx.run.tenant
    if not policy.has_allow:
        return
    for workflow in dict.fromkeys((None, ctx.workflow)):
        for key, name in _names(ctx.workflow, ctx.upstream, models):
            if not (rule := _excluding_rule(policy, tenant, workflow, key, name)):
                continue
            reason = _reason(rule, key, name)
            if ctx.enforcing or policy.rules_for(tenant, workflow).mode == "enforce":
                raise ctx.refusal("not-allowed", reason, rule=rule)
            evidence = (Evidence("policy", reason),)
            finding = Finding("allow", "policy_block", "block", rule, reason, evidence=evidence)
            raise_signal(ctx, finding, SignalDetails(step=f"A request to {ctx.upstream}"))


def is_allowed_unverified(
    policy: Policy, tenant: str, upstream: str, models: Sequence[str] = ()
) -> bool:
    """For a run whose record can't be read, so that it may be of any workflow."""
    return not policy.has_allow or not any(
        _excluding_rule(policy, tenant, workflow, key, name)
        for workflow in (None, *policy.workflows_of(tenant))
        if policy.rules_for(tenant, workflow).mode == "enforce"
        for key, name in _names(None, upstream, models)
    )


def _names(
    workflow: str | None, upstream: str | None, models: Sequence[str]
) -> list[tuple[AllowKey, str]]:
    names: list[tuple[AllowKey, str]] = [("workflows", workflow)] if workflow else []
    if upstream:
        names.append(("upstreams", upstream))
    return names + [("models", model.removeprefix("models/")) for model in models]


def _excluding_rule(
    policy: Policy, tenant: str, workflow: str | None, key: AllowKey, name: str
) -> str | None:
    globs = getattr(policy.rules_for(tenant, workflow).allow, key)
    if globs is None or first_match(globs, [name]) is not None:
        return None
    return dotted(policy.source_of(tenant, workflow, "allow", key) or ())


def _reason(rule: str, key: AllowKey, name: str) -> str:
    if not name:
        return f"The request names no model, and `{rule}` allows only some."
    return f"The {key.removesuffix('s')} `{excerpt(name, 100)}` is outside `{rule}`."
