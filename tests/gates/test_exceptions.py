"""`except`, dry runs, and what a shell command changes."""

import pytest
from pydantic import ValidationError

from proxy.core.call import Call
from proxy.core.gates.approvals import target_of
from tests.gates.test_gates import call, fired, gate, sh, write


def excepting(exception, **rule):
    return gate(**rule, **{"except": exception})


@pytest.mark.parametrize("rule", [{"command": "git push"}, {"risk": "publish"}, {"tool": "Bash"}])
def test_an_excepted_command_takes_no_other_along(rule):
    rules = excepting({"command": "git push origin wip"}, **rule)
    assert not fired(rules, sh("cd app && git push -u origin wip"))
    for line in ("git push origin wip; git push", "git push origin $B", "git push # origin wip"):
        assert fired(rules, sh(line)), line


@pytest.mark.parametrize("rule", [{"path": "*.sql"}, {"command": "rm"}, {"tool": "*"}])
def test_an_excepted_path_takes_no_other_along(rule):
    rules = excepting({"path": "tests/**"}, **rule)
    assert not fired(rules, sh("rm -f tests/a.sql"))
    assert not fired(rules, write("/repo/tests/a.sql"))
    for paths in (
        "tests/a.sql b.sql",
        "tests/../b.sql",
        "t*/a.sql",
        "tests/" + "../a" * 2000 + "/../b.sql b.sql",
    ):
        assert fired(rules, sh(f"rm {paths}")), paths[:40]


def test_a_rule_on_a_tool_excuses_only_the_reads_that_it_names():
    rules = excepting([{"command": "git status"}, {"path": "docs/**"}], tool="*")
    assert not fired(rules, sh("git status"))
    assert not fired(rules, call("Read", {"file_path": "docs/a.md"}))
    assert fired(rules, call("Read", {"file_path": "a.md"}))
    assert fired(rules, sh("git status; cat a.md"))
    assert fired(rules, sh("git status '"))
    assert fired(rules, Call("Bash", "{", "", opaque=True))


def test_all_conditions_of_one_exception_must_hold():
    rules = excepting([{"command": "black", "path": "*.py"}, {"tool": "Write"}], path="db/**")
    assert not fired(rules, sh("black db/a.py"))
    assert not fired(rules, write("db/a.sql"))
    for line in ("black db/a.sql", "rm db/a.py", "black db/a.py; rm db/a.py"):
        assert fired(rules, sh(line)), line


def test_added_code_is_excused_file_by_file():
    rules = excepting({"path": "tests/**"}, adds="eval")
    patch = "*** Begin Patch\n*** Add File: tests/a.py\n+eval(x)\n*** Add File: b.py\n+{}\n"
    assert not fired(rules, call("apply_patch", patch.format("pass")))
    assert fired(rules, call("apply_patch", patch.format("eval(y)")))


@pytest.mark.parametrize("test", [{"lt": 10}, {"in": [5]}])
@pytest.mark.parametrize("amount", [50, "$5", [5, 50], {}, None])
def test_a_doubtful_argument_meets_no_exception(test, amount):
    rules = excepting({"when": {"amount": test}}, tool="refund")
    assert not fired(rules, call("refund", {"amount": 5}))
    assert fired(rules, call("refund", {"amount": amount}))
    assert fired(rules, call("refund", {}))
    assert fired(rules, Call("refund", "{", "", opaque=True))


def test_an_exception_needs_a_condition():
    with pytest.raises(ValidationError, match="say which calls"):
        excepting({}, tool="a")


def test_stored_approvals_still_name_their_rules():
    def target(rules):
        return target_of(rules.require_approval[0])

    assert target(gate(command="git push")) == "git push #069bc28b"
    whole = gate(tool="a", path=["x/**"], when={"n": {"in": [1]}}, route="r", action="block")
    assert target(whole) == "a #e9004b2a"
    narrowed = target(excepting({"tool": "a"}, command="git push"))
    assert narrowed != "git push #069bc28b"
    assert narrowed == target(excepting([{"tool": "a", "reason": "Safe"}], command="git push"))


@pytest.mark.parametrize(
    ("pattern", "line", "fires"),
    [
        ("git push", "git push --dry-run", False),
        ("git push", "git push --dry-run --no-dry-run", True),
        ("git push", "git push -o --dry-run", True),
        ("git push", "ssh host 'git push # --help'", True),
        ("git push --dry-run", "git push --dry-run", True),
        ("git clean", "git clean -f -enode_modules", True),
        ("npm publish", "npm publish --dry-run=false", True),
        ("npm publish", "npm publish --dry-run --dry-run false", True),
        ("./ship", "./ship --dry-run", True),
        ("deploy.sh", "./deploy.sh --dry-run", True),
        ("rm", "rm -- a --help", True),
    ],
)
def test_only_a_real_dry_run_passes(pattern, line, fires):
    assert bool(fired(gate(command=pattern), sh(line))) == fires


@pytest.mark.parametrize(
    "line",
    [
        "./rotate vault/a",
        "./update_test_keys vault/a",
        "sqlite3 vault/a 'DROP TABLE t'",
        "aws s3 sync s3://b vault",
        "hg rm vault/a",
        "ruff check --fix vault",
        "sort -o vault/a b",
        "tar xf a.tar -C vault",
        "tar -c -f vault/a.tar b",
        "cp -t vault a",
        "git -C vault checkout a",
        "awk '{print > \"vault/a\"}' b",
        "sed -n 'w vault/a' b",
        "F=vault/a; echo x > $F",
        "echo 'rm vault/a' | sh",
        "ruby -e 'File.write(\"vault/a\", 1)'",
        "python -c 'import os; os.system(\"rm vault/a\")'",
        "python -c \"open('vault/my key', 'w')\"",
    ],
)
def test_a_path_is_changed_in_many_ways(line):
    assert fired(gate(path="vault/**"), sh(line))
