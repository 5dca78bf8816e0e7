"""`mayday test`, and `mayday check` without secrets."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from proxy.cli.main import app
from proxy.cli.policy import Preset, preset_path
from proxy.config.errors import dotted
from proxy.config.loader import load_policy, parse_policy
from proxy.config.unmatchable import unmatchable_rules

POLICY = """\
store: ${UNSET_STORE}
upstreams:
  crm: {kind: http, url: "${UNSET_URL}", headers: {Authorization: "Bearer ${file:gone}"}}
  shop: {kind: mcp, url: "https://shop.example"}
notify: {billing: {webhook: "${UNSET_HOOK}", secret: "${UNSET_SECRET}"}}
admin: {reviewers: {ada: {token: "${UNSET_TOKEN}"}}}
defaults:
  require_approval:
    - {tool: [refund, crm POST /refunds], when: {amount: {gt: 50}}, route: billing}
    - {command: "rm -rf", action: block}
  workflows: {audit: {read_only: true}}
plans:
  free: {allow: {models: [small], upstreams: [crm]}}
  trial: {mode: shadow}
tenants:
  acme: {keys: ["${UNSET_A}"]}
  bolt: {keys: ["${UNSET_B}"], plan: free}
  core: {plan: trial}
"""
PASSING = """\
- {tenant: acme, tool: refund, arguments: {amount: 90}, expect: stopped, route: billing}
- {tenant: acme, tool: refund, arguments: {amount: 90}, expect: stopped, route: decide}
- {tenant: acme, tool: refund, arguments: {amount: 50}, expect: allowed}
- {tenant: acme, tool: crm POST /refunds, arguments: {amount: 90}, expect: stopped}
- {tenant: acme, tool: "crm POST /refunds?amount=9", expect: allowed}
- {tenant: acme, tool: mcp__shop__refund, arguments: {amount: 90}, expect: stopped}
- {tenant: acme, tool: bash, arguments: {command: "rm -rf ${HOME}"}, expect: stopped}
- {tenant: acme, tool: get_order, paused: true, expect: allowed}
- {tenant: acme, tool: crm POST /notes, paused: true, expect: stopped}
- {tenant: acme, tool: add_note, workflow: audit, expect: stopped}
- {tenant: bolt, tool: mcp__shop__get_order, expect: stopped}
- {tenant: bolt, model: large, expect: stopped}
- {tenant: core, tool: refund, arguments: {amount: 90}, expect: allowed}
"""


@pytest.fixture(autouse=True)
def _beside_the_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MAYDAY_POLICY", raising=False)
    Path("mayday.yaml").write_text(POLICY)


def mayday(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def judged(cases, *options):
    Path("cases.yaml").write_text(cases)
    return mayday("test", "cases.yaml", *options)


def test_cases_pass_without_the_policys_secrets_and_leave_no_file():
    result = judged("\ufeff" + PASSING.replace("\n", "\r\n"))
    assert (result.output, result.exit_code) == ("13 passed, 0 failed.\n", 0)
    assert {one.name for one in Path().iterdir()} == {"cases.yaml", "mayday.yaml"}


def test_each_case_fails_when_it_expects_the_opposite():
    swapped = PASSING.replace("allowed", "?ok").replace("stopped", "allowed")
    result = judged(swapped.replace("?ok", "stopped"))
    assert result.exit_code == 1 and result.output.endswith("0 passed, 13 failed.\n")
    for said in (
        "cases.yaml:1: refund: expected allowed, but it was stopped\n"
        "  mayday.yaml:9: defaults.require_approval[0]: The policy gates this call (amount: gt 50)",
        "mayday.yaml:9: defaults.require_approval[0]: this gate is for the tool, but does not",
        "mayday.yaml:10: defaults.require_approval[1]: ",
        "mayday.yaml:11: defaults.workflows.audit.read_only: add_note is a write",
        "mayday.yaml:13: plans.free.allow.models: The model `large`",
        "mayday.yaml:13: plans.free.allow.upstreams: The upstream `shop`",
        "mayday.yaml:14: plans.trial.mode: shadow mode stops nothing",
        "it is a read: ",
    ):
        assert said in result.output


def test_shadow_mode_can_be_set_aside():
    case = "- {tenant: core, tool: refund, arguments: {amount: 90}, expect: stopped}"
    assert (judged(case).exit_code, judged(case, "--enforce").exit_code) == (1, 0)


@pytest.mark.parametrize(
    ("cases", "said"),
    [
        ("", "cases.yaml: no cases"),
        ("tool: a", "cases.yaml:1: expected a list"),
        ("\n- {tool: a, expect: stoped}", "cases.yaml:2: [0].expect: not a valid choice; did you"),
        ("- {tool: a, args: {}, expect: stopped}", "[0].args: unknown key"),
        ("- {expect: allowed}", "give the `tool`"),
        ("- {tenant: acne, tool: a, expect: stopped}", "no tenant `acne`; did you mean `acme`?"),
        (
            "- {name: Big, tenant: acme, tool: refund, arguments: {amount: 90}, expect: stopped,"
            " route: support}",
            "cases.yaml:1: Big: expected the route support, but it was billing",
        ),
    ],
)
def test_a_wrong_case_is_named(cases, said):
    result = judged(cases)
    assert result.exit_code == 1 and said in result.output


def test_check_can_do_without_secrets_but_still_finds_mistakes():
    assert mayday("check").exit_code == 1
    result = mayday("check", "--no-secrets")
    assert (result.exit_code, result.stderr) == (0, "")
    Path("mayday.yaml").write_text(POLICY.replace("UNSET_B", "UNSET_A"))
    assert "also a key of the tenant `acme`" in mayday("check", "--no-secrets").stderr


def test_no_case_is_judged_by_a_rule_that_is_not_set():
    Path("mayday.yaml").write_text(POLICY.replace("gt: 50", 'gt: "${UNSET_LIMIT}"'))
    checked, tested = mayday("check", "--no-secrets"), judged(PASSING)
    assert (checked.exit_code, tested.exit_code) == (0, 1)
    assert "not checked" in checked.stderr and "UNSET_LIMIT is not set" in tested.stderr


def test_a_warning_has_its_line_and_fails_nothing():
    Path("mayday.yaml").write_text(POLICY.replace("crm POST", "cmr POST"))
    result = mayday("check", "--no-secrets")
    assert result.exit_code == 0
    assert result.stderr.startswith("warning: mayday.yaml:9: defaults.require_approval[0].tool: ")
    assert (
        "can never match: `cmr` is no upstream of kind http; did you mean `crm`?" in result.stderr
    )


GATE = "require_approval[0]"


@pytest.mark.parametrize(
    ("rules", "path"),
    [
        ("require_approval: [{tool: POST /refunds}]", f"{GATE}.tool"),
        ("require_approval: [{tool: crm POST refunds}]", f"{GATE}.tool"),
        ("require_approval: [{tool: ['* POST /a', 'c?m GET *', Refund]}]", None),
        ("require_approval: [{when: {n: {gt: 9, lt: 2}}}]", f"{GATE}.when.n"),
        ("require_approval: [{when: {n: {gte: 2, lt: 2}}}]", f"{GATE}.when.n"),
        ("require_approval: [{when: {n: {gte: 2, lte: 2}}}]", None),
        ("require_approval: [{when: {n: []}}]", f"{GATE}.when.n"),
        ("require_approval: [{when: {n: {in: [1, 2], gt: 1, ne: 2}}}]", f"{GATE}.when.n"),
        ("require_approval: [{when: {n: {in: [1, 2], gt: 1}}}]", None),
        ("require_approval: [{tool: 'pay_*', except: {tool: 'p*'}}]", f"{GATE}.except"),
        ("require_approval: [{tool: 'p*', except: {tool: 'p?'}}]", None),
        ("require_approval: [{tool: pay, except: {tool: pay, when: {n: 1}}}]", None),
        ("tools: {read: [get_a], write: ['get_*']}", "tools.read[0]"),
        ("tools: {read: ['get_*'], write: [get_a]}", None),
        ("budgets: {tools: {cmr POST /a: {run: 1}}}", "budgets.tools.cmr POST /a"),
        ("allow: {upstreams: [cmr]}", "allow.upstreams[0]"),
        ("allow: {workflows: [a]}, workflows: {a: {}, b: {}}", "workflows.b"),
        ("allow: {models: [a]}, fallback_model: b", "fallback_model"),
        ("routing: [{tool: a, route: billing}, {route: support}]", "routing[0]"),
        ("routing: [{tenant: acme, route: billing}]", "routing[0].tenant"),
    ],
)
def test_rules_that_can_never_match(rules, path):
    crm = "upstreams: {crm: {kind: http, url: 'https://crm.example'}}"
    found = unmatchable_rules(parse_policy(f"{crm}\ndefaults: {{{rules}}}"))
    assert [dotted(place) for place, _ in found] == ([f"defaults.{path}"] if path else [])


@pytest.mark.parametrize("preset", Preset)
def test_no_preset_gets_a_warning(preset):
    assert not [*unmatchable_rules(load_policy(preset_path(preset)))]
