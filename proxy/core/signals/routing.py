"""Who should hear of a signal, and how long they have."""

from proxy.config.base import string_list
from proxy.config.review import RoutingRow
from proxy.config.rules import Rules
from proxy.core.call import names_in
from proxy.core.findings import Finding
from proxy.core.globs import first_match

_BY_TYPE = {
    "tool_failure": "engineering",
    "missing_authority": "support",
    "user_frustration": "support",
}
_ABOUT_MONEY = ("*bill*", "*invoice*", "*payment*", "*refund*", "*charge*", "*price*", "*balance*")


def route_for(finding: Finding, tool: str | None, tenant: str, rules: Rules) -> str:
    if finding.route and finding.trigger == "require_approval":
        return finding.route  # written in the rule itself, so no row is more specific
    # A tenant's rows come after those of `defaults`, and must win over them.
    for row in reversed(rules.routing):
        if _fits(row, finding, tool, tenant):
            return row.route
    if finding.route:
        return finding.route
    subjects = (finding.target, tool or "")
    if finding.type == "conflicting_context" and first_match(_ABOUT_MONEY, subjects):
        return "billing"
    return _BY_TYPE.get(finding.type, "human_reviewer")


def timeout_for(finding: Finding, rules: Rules) -> float | None:
    """The seconds after which the policy ends the signal without a person."""
    stops = finding.action in ("pause", "block") and rules.mode == "enforce"
    if rules.on_timeout and stops and finding.trigger != "manual":
        return rules.on_timeout.after
    return None


def question_timeout_for(asked: float | None, rules: Rules) -> float | None:
    """The seconds after which a question's own timeout takes its default, if the policy lets it."""
    if asked is None or rules.question_timeout is None:
        return None
    return max(asked, rules.question_timeout.shortest)


def _fits(row: RoutingRow, finding: Finding, tool: str | None, tenant: str) -> bool:
    conditions = (
        (row.trigger, [finding.trigger]),
        (row.type, [finding.type]),
        (row.tool, [] if tool is None else names_in(tool)),
        (row.tenant, [tenant]),
    )
    return (not row.severity or finding.severity in row.severity) and all(
        globs is None or first_match(string_list(globs), values) for globs, values in conditions
    )
