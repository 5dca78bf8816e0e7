"""Making one set of rules from the blocks of the defaults, a plan, a tenant and a workflow."""

from typing import Any

from proxy.config.gates import GateTriggers
from proxy.config.rules import Rules


def strictest(rules: Rules, others: list[Rules]) -> Rules:
    """The strictest of each key that says what a stopped run may do. The tenant's come first."""
    every = [rules, *others]
    tools = {
        "read": others[0].tools.read,
        "final": others[0].tools.final,
        "write": list({glob: None for one in every for glob in one.tools.write}),
    }
    paused: dict[str, Any] = {
        name: min(getattr(one.paused, name) for one in every) for name in ("reads", "model_calls")
    }
    if any(one.paused.final_answer == "replace" for one in every):
        paused["final_answer"] = "replace"
    # A call that a gate has blocked is judged anew each time, so the gate must stand as it was.
    gates = {
        name: gate
        for name in GateTriggers.model_fields
        if (gate := getattr(others[0].triggers, name)).action == "block"
    }
    return rules.model_copy(
        update={
            "mode": "shadow" if all(one.mode == "shadow" for one in every) else "enforce",
            "tools": rules.tools.model_copy(update=tools),
            "paused": rules.paused.model_copy(update=paused),
            "read_only": any(one.read_only for one in every),
            "triggers": rules.triggers.model_copy(update=gates),
        }
    )


def merge_blocks(blocks: list[Rules]) -> Rules:
    merged: dict[str, Any] = {}
    fields = set(Rules.model_fields)
    for block in blocks:
        merged = merge_rules(
            merged, block.model_dump(exclude_unset=True, by_alias=True, include=fields)
        )
    return Rules.model_validate(merged)


def merge_rules(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = _merge(under, over)
    if "allow" in over:  # its lists don't add up
        merged["allow"] = under.get("allow", {}) | over["allow"]
    return merged


def _merge(under: Any, over: Any) -> Any:
    """Maps merge key by key and lists add up, so that a tenant can't drop a gate by accident."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merge(under.get(key), value) for key, value in over.items()}
    if isinstance(under, list) and isinstance(over, list):
        return under + over
    return over
