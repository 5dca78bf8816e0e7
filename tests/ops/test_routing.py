"""From a finding to a route, and the policy's keys for reviewers."""

import pytest

from proxy.config.errors import PolicyError
from proxy.config.loader import load_policy
from proxy.core.findings import Finding
from proxy.core.signals.routing import route_for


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
