"""Rules that are valid, but can never match. `mayday check` warns of them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from proxy.config.base import string_list, walk
from proxy.config.checks import Errors
from proxy.config.errors import KeyPath, dotted, suggestion
from proxy.config.gates import ApprovalRule, Comparison, Conditions
from proxy.config.policy import Policy
from proxy.config.review import RoutingRow
from proxy.config.rules import Rules

_METHOD = "GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS"
_REQUEST = re.compile(rf"(?:(\S+) )?(?:{_METHOD}) (\S+)", re.IGNORECASE)
_CONDITIONS = ("tool", "command", "risk", "path", "adds", "when", "measure")


def unmatchable_rules(policy: Policy) -> Errors:
    for place, block in policy.all_blocks():
        for path, glob in _tool_globs(block):
            if cause := _tool_glob_fault(policy, glob):
                yield (*place, *path), cause
        for path, cause in _in_block(policy, block):
            yield (*place, *path), cause
    yield from dict.fromkeys(_excluded_by_allow(policy))
    used = {tenant.plan for tenant in policy.tenants.values()}
    yield from ((("plans", name), "no tenant has this plan") for name in policy.plans.keys() - used)


def _tool_globs(block: Rules) -> Iterable[tuple[KeyPath, str]]:
    for path, value in walk(block, {"require_approval", "routing", "tools", "budgets"}):
        if isinstance(value, Conditions | RoutingRow):
            yield from (((*path, "tool"), glob) for glob in string_list(value.tool))
        elif len(path) == 3 and path[:2] in (("budgets", "tools"), ("tools", "contracts")):
            yield path, str(path[2])
        elif path[0] == "tools" and isinstance(value, str):
            yield path, value


def _tool_glob_fault(policy: Policy, glob: str) -> str | None:
    """A tool that a model calls can have any name, but a request's is "upstream METHOD /path"."""
    if not (request := _REQUEST.fullmatch(glob)):
        return None
    upstream, path = request.groups()
    tools = [name for name, one in policy.upstreams.items() if one.kind == "http"]
    if not upstream:
        return f"a request's name starts with its upstream, as in `* {glob}`"
    if not _matches([upstream], tools):
        hint = f"; {suggestion(upstream, tools)}" if tools else ""
        return f"`{upstream}` is no upstream of kind http{hint}"
    if path[0] not in "/*?[":
        return "a request's path starts with a slash"
    return None


def _in_block(policy: Policy, block: Rules) -> Errors:
    for path, value in walk(block, {"require_approval"}):
        if isinstance(value, Comparison) and _is_contradictory(value):
            yield path, "no value passes all of these tests"
        elif isinstance(value, ApprovalRule) and any(_covers(e, value) for e in value.except_):
            yield (*path, "except"), "this lets every call of its rule pass"
    for index, glob in enumerate(block.tools.read):
        if _covers_globs(block.tools.write, [glob]):
            yield ("tools", "read", index), "`tools.write` has this too, and wins"
    for index, glob in enumerate(block.allow.upstreams or ()):
        if not _matches([glob], policy.upstreams):
            cause = f"no upstream has such a name; {suggestion(glob, policy.upstreams)}"
            yield ("allow", "upstreams", index), cause
    for index, row in enumerate(block.routing):
        tenants = policy.tenants or ["default"]
        if any(later.model_fields_set == {"route"} for later in block.routing[index + 1 :]):
            yield ("routing", index), "a later row fits every signal, and the last row wins"
        elif row.tenant and "*" not in tenants and not _matches(string_list(row.tenant), tenants):
            yield ("routing", index, "tenant"), "no tenant has such a name"


def _excluded_by_allow(policy: Policy) -> Errors:
    usable: dict[KeyPath, bool] = {}  # each workflow's block, by any of the tenants that have it
    for tenant in policy.tenants or ["default"]:
        allow = policy.rules_for(tenant).allow
        for workflow in (None, *policy.workflows_of(tenant)):
            is_usable = not workflow or _allows(allow.workflows, workflow)
            for path, _ in policy.blocks_of(tenant, workflow)[len(policy.blocks_of(tenant)) :]:
                usable[path] = usable.get(path) or is_usable
            rules = policy.rules_for(tenant, workflow)
            for scope, globs in ((None, allow.models), (workflow, rules.allow.models)):
                if is_usable and rules.fallback_model and not _allows(globs, rules.fallback_model):
                    rule = dotted(policy.source_of(tenant, scope, "allow", "models") or ())
                    place = policy.source_of(tenant, workflow, "fallback_model") or ()
                    yield place, f"it is outside `{rule}`"
    yield from ((path, "it is outside `allow.workflows`") for path, ok in usable.items() if not ok)


def _is_contradictory(test: Comparison) -> bool:
    lows = [(at, is_open) for at, is_open in ((test.gt, 1), (test.gte, 0)) if at is not None]
    highs = [(at, is_open) for at, is_open in ((test.lt, 1), (test.lte, 0)) if at is not None]
    if any(low > high or (low == high and (a or b)) for low, a in lows for high, b in highs):
        return True
    given = test.model_fields_set
    wanted = [test.eq] if "eq" in given else test.in_
    barred = [*(test.not_in or ()), *([test.ne] if "ne" in given else ())]

    def is_out_of_bounds(value: object) -> bool:
        return isinstance(value, int | float) and (
            any(value < low or (value == low and is_open) for low, is_open in lows)
            or any(value > high or (value == high and is_open) for high, is_open in highs)
        )

    return wanted is not None and all(one in barred or is_out_of_bounds(one) for one in wanted)


def _covers(exception: Conditions, rule: ApprovalRule) -> bool:
    return all(
        _covers_globs(string_list(theirs), string_list(rule.tool) or ["*"])
        if name == "tool"
        else theirs == getattr(rule, name)
        for name in _CONDITIONS
        if (theirs := getattr(exception, name))
    )


def _covers_globs(wide: list[str], narrow: list[str]) -> bool:
    """Only `*` can stand for another glob's wildcard."""
    plain = [glob for glob in wide if not re.search(r"[?\[]", glob)]
    return all(glob in wide or _matches(plain, [glob]) for glob in narrow)


def _allows(globs: list[str] | None, name: str) -> bool:
    return globs is None or _matches(globs, [name.removeprefix("models/")])


def _matches(globs: list[str], names: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower()) for name in names for glob in globs)
