"""From a finding to a route, and the policy's keys for reviewers."""

import pytest

from proxy.config.errors import PolicyError
from proxy.config.loader import load_policy
from proxy.core.findings import Finding
from proxy.core.signals.routing import route_for
from tests.ops.steps import ask_for_help, get_stuck, hit_gate


@pytest.fixture
def policy_of(tmp_path):
    def load(text):
        (tmp_path / "policy.yaml").write_text(text)
        return load_policy(tmp_path / "policy.yaml")

    return load


@pytest.mark.parametrize(
    ("trigger", "kind", "target", "own", "route"),
    [
        ("same_error", "tool_failure", "search", None, "engineering"),
        ("decide", "missing_authority", "search", None, "support"),
        ("user_frustration", "user_frustration", "user", None, "support"),
        ("conflicting_values", "conflicting_context", "invoice_total", None, "billing"),
        ("conflicting_values", "conflicting_context", "city", None, "human_reviewer"),
        ("injection", "policy_block", "fetch", "security", "security"),
        ("budget_exhausted", "budget_pressure", "run", None, "human_reviewer"),
    ],
)
def test_default_routes(policy_of, trigger, kind, target, own, route):
    finding = Finding(trigger, kind, "pause", target, "why", route=own)
    assert route_for(finding, None, "default", policy_of("").rules_for("default")) == route


async def test_the_last_row_that_fits_wins(mayday, tool):
    m = await mayday("""
        defaults:
          wait: {attempts: 0}
          require_approval: [{tool: "crm POST /refunds", route: billing}]
          routing:
            - {route: support}
            - {trigger: "same_*", tool: "crm GET /stock*", route: fallback_automation}
            - {severity: critical, route: security}
            - {tenant: "big-*", type: tool_failure, route: engineering}
        tenants:
          default: {}
          "*": {}
          acme: {routing: [{route: human_reviewer}]}
    """)
    tool.always("*", 500)
    raised = [
        (await ask_for_help(m, "a"))["id"],
        await get_stuck(m, "b"),
        await get_stuck(m, "c", "/orders"),
        (await ask_for_help(m, "d", severity="critical"))["id"],
        (await ask_for_help(m, "e", "big-co"))["id"],
        (await ask_for_help(m, "f", "acme", severity="critical"))["id"],
        await hit_gate(m, "g", "acme"),
    ]
    routes = {signal["id"]: signal["recommended_route"] for signal in await m.signals()}
    assert [routes[id_] for id_ in raised] == [
        *("support", "fallback_automation", "support", "security"),
        *("engineering", "human_reviewer", "billing"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("notify: {support: {secret: abc}}", "exactly one of"),
        ("notify: {support: {slack: 'http://a', command: [x]}}", "exactly one of"),
        ("notify: {support: {slack: 'http://a', secret: abcd}}", "only a webhook"),
        ("notify: {support: {webhook: 'ftp://a'}}", "http:// or https://"),
        ("notify: {support: {webhook: 'http://a', secret: 'whsec_!!'}}", "must be base64"),
        ('notify: {support: {command: "say \'hi"}}', "closing quotation"),
        ("notify: {support: {command: []}}", "command"),
        ("defaults: {routing: [{route: suport}]}", "did you mean `support`"),
        ("defaults: {on_timeout: {after: 5, action: resume}}", "escalate"),
        ("defaults: {on_timeout: {after: 5, action: escalate, route: boss}}", "not a built-in"),
        ("admin: {listen: nowhere}", "host:port"),
        ("admin: {url: inbox.example}", "http:// or https://"),
        ("admin: {reviewers: {a: {token: x, routes: [biling]}}}", "did you mean `billing`"),
        ("admin: {reviewers: {a: {token: x}, b: {token: x}}}", "also the token of `a`"),
        ("admin: {reviewers: {policy: {token: x}}}", "audit log"),
        ("judgment: {upstream: opnai, model: m}", "did you mean `openai`"),
    ],
)
def test_a_mistake_is_named(policy_of, text, cause):
    with pytest.raises(PolicyError) as raised:
        policy_of(text)
    assert cause in str(raised.value)
    assert "policy.yaml:1" in str(raised.value)
