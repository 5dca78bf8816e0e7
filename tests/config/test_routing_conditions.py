import re
from pathlib import Path

import pytest

import proxy
from proxy.config.checks import TRIGGERS
from proxy.config.errors import PolicyError
from proxy.config.loader import parse_policy


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ("trigger: same_eror", "trigger; did you mean `same_error`"),
        ("trigger: [loop, 'budgt_*']", "matches no signal's trigger"),
        ("type: tool_failures", "type; did you mean `tool_failure`"),
    ],
)
def test_a_row_that_can_never_fit_is_an_error(condition, advice):
    with pytest.raises(PolicyError, match=f"policy:3: .*{advice}"):
        parse_policy(f"tenants:\n  acme:\n    routing: [{{{condition}, route: billing}}]")


def test_globs_and_any_case_pass():
    row = "{trigger: [Manual, 'budget_*'], type: '*_block', route: billing}"
    assert parse_policy(f"defaults: {{routing: [{row}]}}").defaults.routing


def test_a_misspelt_destination_is_an_error_unless_a_rule_names_it():
    notify = "notify: {enginering: {command: [cat]}, pager: {command: [cat]}}\n"
    with pytest.raises(PolicyError, match=r"^policy:1: notify.enginering: .* `engineering`\?$"):
        parse_policy(notify)
    assert parse_policy(notify + "defaults: {routing: [{route: enginering}]}").notify


def test_every_trigger_that_the_source_spells_out_can_be_routed():
    source = "".join(path.read_text() for path in Path(proxy.__file__).parent.rglob("*.py"))
    raised = set(re.findall(r'\bFinding\(\s*"(\w+)"', source))
    assert "manual" in raised and raised <= set(TRIGGERS)
