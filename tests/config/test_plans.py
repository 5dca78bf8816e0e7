import pytest

from proxy.config.errors import PolicyError
from proxy.config.loader import parse_policy

POLICY = """
defaults:
  budgets: {run: {tokens: 1, usd: 1, tool_calls: 1}}
  require_approval: [{tool: a}]
  allow: {models: [small], upstreams: [openai]}
  workflows: {audit: {budgets: {run: {seconds: 1}}}}
plans:
  pro:
    budgets: {run: {usd: 2, tool_calls: 2}}
    require_approval: [{tool: b}]
    allow: {models: [large]}
    workflows: {audit: {budgets: {run: {seconds: 2}}}, export: {read_only: true}}
tenants:
  acme: {plan: pro, budgets: {run: {tool_calls: 3}}, allow: {upstreams: null}}
  bolt: {plan: pro}
  core: {plan: pro}
  dune: {}
"""


def test_a_plan_is_merged_between_the_defaults_and_the_tenant():
    policy = parse_policy(POLICY)
    rules = policy.rules_for("acme", "audit")
    assert rules.budgets.run.given == {"tokens": 1, "usd": 2, "tool_calls": 3, "seconds": 2}
    assert [gate.tool for gate in rules.require_approval] == ["a", "b"]
    assert policy.rules_for("bolt").budgets.run.tool_calls == 2
    assert policy.rules_for("dune").budgets.run.tool_calls == 1
    assert policy.rules_for("bolt", "export").read_only
    assert not policy.rules_for("dune", "export").read_only
    assert policy.rules_for("bolt") is policy.rules_for("core")


def test_the_most_specific_allow_list_replaces_the_one_before():
    policy = parse_policy(POLICY)
    lists = {name: policy.rules_for(name).allow for name in policy.tenants}
    assert (lists["dune"].models, lists["dune"].upstreams) == (["small"], ["openai"])
    assert (lists["bolt"].models, lists["bolt"].upstreams) == (["large"], ["openai"])
    assert (lists["acme"].models, lists["acme"].upstreams) == (["large"], None)
    assert policy.source_of("acme", None, "allow", "models") == ("plans", "pro", "allow", "models")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("plans: {pro: {}}\ntenants: {a: {plan: por}}", "2: tenants.a.plan: .*mean `pro`"),
        ("tenants: {a: {plan: pro}}", "unknown plan; add it under `plans`"),
        ("plans: {pro: {keys: [k]}}", "plans.pro.keys: unknown key"),
        ("plans: {pro: {routing: [{trigger: x, route: billing}]}}", "matches no signal"),
        ("plans: {pro: {tools: {contracts: {a: nope}}}}", "unknown contract"),
    ],
)
def test_a_plan_is_checked_like_any_block(text, problem):
    with pytest.raises(PolicyError, match=problem):
        parse_policy(text)
