import re
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from proxy.cli.policy import Preset, preset_path
from proxy.config.contracts import shipped_files
from proxy.config.errors import PolicyError
from proxy.config.loader import check_exposure, load_policy, parse_policy
from proxy.config.policy import Policy
from proxy.config.schema import policy_schema

ENV = {"KEY": "hunter2-hunter2", "N": "500", "YES": "true", "EMPTY": "", "TRICK": "a: [b, ${N}]"}
PLAIN = """\
defaults:
  budgets:
    run: {tokens: 50000, usd: 2}
tenants:
  acme:
    keys: ["${KEY}"]
"""
UPSTREAM = "upstreams:\n  crm: {kind: http, url: 'https://crm.example', %s}"


def parse(text):
    return parse_policy(text, "p.yaml", ENV)


def problems(text):
    with pytest.raises(PolicyError) as caught:
        parse(text)
    return str(caught.value)


@pytest.fixture(scope="module")
def schema():
    jsonschema.Draft202012Validator.check_schema(policy_schema())
    return jsonschema.Draft202012Validator(policy_schema())


@pytest.fixture
def accepted(schema):
    """Loads a policy, and shows that an editor would take it too."""

    def accept(text):
        schema.validate(YAML(typ="safe").load(text))
        return parse(text)

    return accept


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("50000", "50_000"),
        PLAIN.replace("50000", "5e4"),
        PLAIN.replace("50000", '"50000"'),
        PLAIN.replace("50000", '"${UNSET:-50000}"'),
        f"---\n{PLAIN}...\n",
        PLAIN + "    budgets:\nprices:\nupstreams:\nadmin:\n  reviewers:\n",
    ],
)
def test_a_file_as_people_save_it(accepted, text):
    assert accepted(text).model_dump() == parse(PLAIN).model_dump()


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "\ufeff"])
def test_an_empty_file_is_the_defaults(accepted, text):
    assert accepted(text).model_dump() == load_policy(None).model_dump() == Policy().model_dump()


def test_names_and_keys_stay_as_typed():
    policy = parse("tenants:\n  no:\n  1042: {keys: [007, 1.10, true]}\n  007:\n  null:\n")
    assert list(policy.tenants) == ["no", "1042", "007", "null"]
    assert policy.tenants["1042"].keys == ["007", "1.10", "true"]


def test_a_variable_is_never_parsed_as_yaml(accepted):
    rules = accepted(
        "defaults:\n  read_only: ${YES}\n  budgets: {run: {tokens: '${N}'}}\n"
        "  paused:\n    message: ${TRICK} $${N} $5\n    scope: ${EMPTY:-user}\n"
    ).rules_for("default")
    assert (rules.read_only, rules.budgets.run.tokens, rules.paused.scope) == (True, 500, "user")
    assert rules.paused.message == "a: [b, ${N}] ${N} $5"


def test_anchors_and_merge_keys(accepted):
    policy = accepted(
        "tenants:\n  a: &a {mode: shadow, read_only: true}\n"
        "  b: &b {mode: enforce, high_risk: yes}\n"
        "  c: {read_only: false, <<: [*a, *b]}\n"
    )
    rules = policy.rules_for("c")
    assert (rules.mode, rules.read_only, rules.high_risk) == ("shadow", False, True)


def test_maps_merge_and_lists_add_up(accepted):
    policy = accepted("""
defaults:
  budgets: {run: {tokens: 100, usd: 1, seconds: 5}}
  require_approval: [{tool: a, when: {plan: [gold], live: true}}]
  workflows: {night: {budgets: {run: {tokens: 300}}}}
tenants:
  acme:
    budgets:
      run:
        tokens: 200
        usd: null
        seconds:
    require_approval: [{tool: b}]
    workflows: {night: {require_approval: [{tool: c}]}}
  "*":
""")
    night = policy.rules_for("acme", "night")
    assert [rule.tool for rule in night.require_approval] == ["a", "b", "c"]
    assert (night.budgets.run.tokens, night.budgets.run.usd, night.budgets.run.seconds) == (
        300,
        None,
        5,
    )
    assert policy.rules_for("acme", "unlisted").budgets.run.tokens == 200
    assert policy.rules_for("newcomer").budgets.run.tokens == 100
    assert policy.tenant("newcomer") and not policy.tenant("default")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (
            "defaults:\n  budgets:\n    run: {tokns: 1}",
            3,
            "run.tokns: unknown key; did you mean `tokens`",
        ),
        ("\nbudgets: {}", 2, "`defaults.budgets`"),
        ("store: a\nstore: b", 2, "repeated key; it is also on line 1"),
        ("tenants:\n  1: {}\n  '1': {}", 3, "repeated key"),
        ("defaults:\n  mode: shadwo", 2, "did you mean `shadow`"),
        ("limits:\n  holds: true", 2, "expected a number"),
        ("limits:\n  holds: 10k", 2, "expected a whole number"),
        ("limits:\n  holds: -1", 2, "greater than or equal to 0"),
        ("retention: {days: .inf}", 1, "finite"),
        ("defaults: {budgets: {run: {tokens: 50,000}}}", 1, "thousands"),
        ("defaults:\n\tmode: shadow", 2, "a tab"),
        ("\nstore: ${NOPE}", 2, "NOPE is not set"),
        ("store: ${NOPE", 1, "expected ${NAME}"),
        ("tenants:\n  a: {keys: [${KEY}]}", 2, "needs quotes"),
        ("tenants:\n  *: {}", 2, "needs quotes"),
        ("- listen", 1, "expected a block"),
        ("store: !!python/name:os.system", 1, "tags are not supported"),
        ("tenants: {}\n---\ntenants: {}", 3, "second document"),
        ("tenants: &a {b: *a}", 1, "refers to itself"),
        ("tenants: &a {<<: *a}", 1, "refers to itself"),
        ("\nlisten: a\x00", 2, "control character"),
        ("store:\xa0a\nlisten: b", 1, "no-break space"),
        ("lisen:\nstore:", 1, "did you mean `listen`"),
        ("listen: 8787", 1, "expected host:port"),
        ("listen: localhost:70000", 1, "65535"),
        ("\nlisten: localhost:8788", 2, "different ports"),
        ("admin:\n  listen: nowhere", 2, "expected host:port"),
        ("store: postgres://db/x", 1, "sqlite:///"),
        ("upstreams:\n  a: {kind: http}", 2, "`url` is required"),
        ("upstreams:\n  a: {kind: http, url: 'ftp://x'}", 2, "http://"),
        ("upstreams:\n  a: {kind: http, url: 'http://u:p@x'}", 2, "user name or password"),
        ("upstreams:\n  a: {kind: http, url: 'http://x/#y'}", 2, "fragment"),
        ("upstreams:\n  mayday: {kind: http, url: 'http://x'}", 2, "own paths"),
        (UPSTREAM % 'headers: {A: "b\\r\\nC: d"}', 2, "line break"),
        (UPSTREAM % "contract: strip", 2, "did you mean `stripe`"),
        (UPSTREAM % "contract: ./gone.yaml", 2, "can't read the contract file"),
        ("defaults:\n  tools: {contracts: {a: nothing}}", 2, "unknown contract"),
        ("tenants:\n  a/b:", 2, "no slash"),
        (f"tenants:\n  {'a' * 129}:", 2, "128"),
        ("tenants:\n  a: {keys: [k]}\n  b: {keys: [k]}", 3, "also a key of the tenant `a`"),
        ("tenants:\n  a: {keys: ['${EMPTY}']}", 2, "can't be empty"),
        ("tenants:\n  a: {keys: k}", 2, "expected a list"),
        (
            f"admin: {{reviewers: {{o: {{token: {'k' * 40}}}}}}}\n"
            f"tenants: {{a: {{keys: [{'k' * 40}]}}}}",
            2,
            "approve its own",
        ),
        ("listen: 0.0.0.0:1", 1, "allow_keyless"),
        ("listen: '[::]:1'\ntenants:\n  a: {keys: [k]}\n  b:", 4, "allow_keyless"),
        (
            "defaults:\n  require_approval:\n  - tool: a\n    route: biling",
            4,
            "did you mean `billing`",
        ),
        (
            "defaults: {triggers: {no_progress: {window: 10}}}\n"
            "tenants:\n  a: {triggers: {no_progress: {count: 12}}}",
            3,
            "once merged for `a`",
        ),
    ],
)
def test_a_problem_has_its_line_and_cause(text, line, cause):
    lines = problems(text).splitlines()
    assert any(one.startswith(f"p.yaml:{line}: ") and cause in one for one in lines), lines


def test_every_problem_is_reported_once_and_in_order():
    found = problems("lisen: a\nstore: ${NOPE}\nlimits: {holds: true}\ntokenizer: x\n")
    assert [line.split(":")[1] for line in found.splitlines()] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    "text",
    [
        "store: mysql://u:hunter2@db",
        "limits: {holds: '${KEY}'}",
        "tenants: {a: {keys: hunter2}}",
        "tenants: {a: {keys: {hunter2}}}",
        "tenants: {a: {keys: [*hunter2]}}",
        "tenants: {a: {keys: [!hunter2 ]}}",
        "tenants: {a: {keys: ['hunter2}}",
        "admin: {reviewers: {a: {token:hunter2}}}",
        "admin: {reviewers: {a: {hunter2}}}",
        "contracts: {a: {extends: '${KEY}'}}",
        "contracts: {a: '${KEY}'}",
    ],
)
def test_no_problem_repeats_a_secret(text):
    assert "hunter2" not in problems(text)


def test_input_past_a_limit_is_refused():
    for merge in ("[%s]", "{<<: [%s]}"):
        levels = [f"l{n + 1}: &l{n + 1} {merge % ', '.join([f'*l{n}'] * 9)}" for n in range(12)]
        assert "aliases expanded" in problems("\n".join(["l0: &l0 {a: b}", *levels]))
    assert "limit of 8 MB" in problems("#" * 9_000_000)
    assert "nested" in problems("a: " + "[" * 3000)


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "latin").write_bytes(b"\n# caf\xe9")
    for name, cause in [("gone", "No such file"), (".", "directory"), ("latin", ":2: not UTF-8")]:
        with pytest.raises(PolicyError, match=cause) as caught:
            load_policy(tmp_path / name)
        assert caught.value.files == (tmp_path / name,)


def test_contracts_load_from_beside_the_policy(tmp_path, schema):
    policy_file, contract_file = tmp_path / "p.yaml", tmp_path / "crm.yaml"
    policy_file.write_text("""
contracts: {ours: ./crm.yaml}
upstreams:
  a: {kind: http, url: "http://a", contract: ours}
  b: {kind: http, url: "http://b", contract: crm.yaml}
  c: {kind: http, url: "http://c", contract: {source: inline}}
""")
    contract_file.write_text("source: file\n")
    policy = load_policy(policy_file)
    sources = [policy.contracts[upstream.contract].source for upstream in policy.upstreams.values()]
    assert sources == [["file"], ["file"], ["inline"]]
    assert policy.files == [policy_file, contract_file]
    schema.validate(YAML(typ="safe").load(policy_file))

    contract_file.write_text("\n\nsorce: file\n")
    with pytest.raises(PolicyError, match=r"crm\.yaml:3: .*did you mean `source`") as caught:
        load_policy(policy_file)
    assert contract_file in caught.value.files


def test_a_shipped_contract_can_be_copied_into_a_policy(schema):
    assert shipped_files()
    for file in shipped_files().values():
        assert parse(f"contracts: {{copy: '{file}'}}").contracts["copy"].source
        contract = YAML(typ="safe").load(file)
        schema.validate({"contracts": {"copy": contract}})


@pytest.mark.parametrize(
    "text",
    [
        "allow_keyless: true",
        "defaults: {allow_keyless: true}\ntenants: {a: {}}",
        "tenants: {a: {allow_keyless: true}, b: {keys: [k]}}",
    ],
)
def test_keyless_tenants_off_loopback_must_be_allowed(text):
    check_exposure(parse(text), "0.0.0.0:1")
    closed = parse(text.replace("true", "false"))
    check_exposure(closed, "[::1]:0")
    with pytest.raises(PolicyError, match=r"^--listen: .*allow_keyless"):
        check_exposure(closed, "0.0.0.0:1")


def test_secrets_are_the_credentials_and_nothing_else():
    headers = "headers: {Authorization: Bearer abc, Accept: application/json, X-V: 2023-06-01}"
    policy = parse(f"store: redis://:p%40w@db\n{PLAIN}{UPSTREAM % headers}")
    assert set(policy.secrets()) == {"p%40w", "p@w", "Bearer abc", "abc", ENV["KEY"]}
    assert list(policy.upstreams) == ["crm"]
    assert ENV["KEY"] not in repr(policy)


@pytest.mark.parametrize("preset", Preset)
def test_presets_load_and_need_no_prices(accepted, preset):
    text = preset_path(preset).read_text()
    assert accepted(text).rules_for("default").budgets.run.usd is None


def test_the_manuals_examples_load(schema):
    manual = (Path(__file__).parents[2] / "docs" / "policy.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    environ = {name: name * 8 for name in re.findall(r"\$\{(\w+)", manual)}
    assert len(examples) > 2
    for text in examples:
        parse_policy(text, environ=environ)
        schema.validate(YAML(typ="safe").load(text))


@pytest.mark.parametrize(
    "wrong",
    [{"lisen": "a"}, {"tokenizer": "x"}, {"limits": {"holds": True}}, {"limits": {"holds": "a"}}],
)
def test_the_schema_refuses_what_is_wrong(schema, wrong):
    assert not schema.is_valid(wrong)
