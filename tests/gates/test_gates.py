import msgspec
import pytest
from pydantic import ValidationError

from proxy.config.rules import Rules
from proxy.core import gates
from proxy.core.call import Call
from proxy.core.effects import effect_of
from proxy.core.gates import GateState, PlanRequest

PATCH = "*** Begin Patch\n*** Add File: migrations/1.sql\n+DROP\n*** End Patch"


def rules_of(**keys):
    """Dumped and read again, as a tenant's block is when it is merged."""
    return Rules.model_validate(Rules.model_validate(keys).model_dump(exclude_unset=True))


def gate(**rule):
    return rules_of(require_approval=[rule])


def call(name, arguments):
    return Call(name, arguments, "")


def sh(command):
    return call("Bash", {"command": command})


def write(path, content="x"):
    return call("Write", {"file_path": path, "content": content})


def fired(rules, use, memory=None):
    effect = effect_of(use, rules.tools).effect
    return gates.check_call(memory or GateState(), use, effect, rules, "acme")


@pytest.mark.parametrize("amount", [5001, "5001", "6,000", "1e9", "NaN", [1, 6000], {}, None, True])
def test_a_large_or_unreadable_refund_needs_approval(amount):
    rules = gate(tool="refund_*", when={"amount": {"gt": 5000}}, reason="Large", route="billing")
    [finding] = fired(rules, call("refund_order", {"amount": amount}))
    assert (finding.trigger, finding.route) == ("require_approval", "billing")
    assert finding.reason.startswith("Large")
    [opaque] = fired(rules, Call("refund_item", "{", "", opaque=True))
    assert opaque.target == finding.target
    assert not fired(rules, call("refund_order", {"amount": "5000"}))
    assert not fired(rules, call("charge", {"amount": amount}))


@pytest.mark.parametrize(
    ("test", "hit", "miss"),
    [
        ("prod", "PROD", "production"),
        ({"in": [1, 2]}, "2.0", 3),
        ({"ne": True}, False, "true"),
        ({"gte": 1, "lt": 2}, 1, 2),
        ({"not_matches": "@a\\.test$"}, "x@b.test", "x@a.test"),
    ],
)
def test_operators_on_a_nested_field(test, hit, miss):
    rules = gate(when={"items.v": test})
    assert fired(rules, call("t", {"items": [{"v": miss}, {"V": hit}]}))
    assert fired(rules, call("t", {"items[0][v]": hit}))
    assert not fired(rules, call("t", {"items": [{"v": miss}]}))


@pytest.mark.parametrize(
    "use",
    [
        *map(write, ["/repo/migrations/1.sql", "./a/../migrations/.x", "C:\\r\\Migrations\\1"]),
        call("apply_patch", PATCH),
        call("shell", {"command": ["apply_patch", PATCH]}),
        call("apply_patch", {"type": "delete_file", "path": "migrations/1.sql"}),
        call("push_files", {"files": [{"path": "migrations/1.sql", "content": ""}]}),
        sh("cd migrations && echo x > 1.sql"),
        sh("git apply <<'E'\n--- a/migrations/1\n+++ b/migrations/1\n@@ -1 +1 @@\n-a\n+b\nE"),
        *map(
            sh,
            ["rm -rf migrations", "rm migr*/1", "rm {a,migrations}/1", "ls migrations | xargs rm"],
        ),
        sh("python -c \"open('migrations/1', 'w')\""),
    ],
)
def test_a_write_to_a_gated_path_needs_approval(use):
    assert fired(gate(path="migrations/**"), use)


@pytest.mark.parametrize(
    "use",
    [
        *map(write, ["migrations/../a.py", "old_migrations/1.sql", "docs/migrations.md"]),
        write("README.md", "See migrations/1.sql"),
        call("Read", {"file_path": "migrations/1.sql"}),
        sh("cat migrations/1.sql > copy.sql && npm test"),
        sh("git commit -m 'Describe the migrations'"),
    ],
)
def test_a_near_miss_of_a_gated_path_passes(use):
    assert not fired(gate(path="migrations/**"), use)


def test_removing_a_parent_of_a_gated_path_needs_approval():
    assert fired(gate(path="db/schema/**"), sh("rm -r db"))
    assert not fired(gate(path="db/schema/**"), sh("rm -r db/cache"))


@pytest.mark.parametrize("tool", ["Monitor", "PowerShell", "execute", "mcp__desk__start_process"])
def test_the_command_of_any_write_meets_the_gates(tool):
    assert fired(gate(command="git push"), call(tool, {"command": "git push --force"}))
    assert fired(gate(path="migrations/**"), call(tool, {"cmd": "rm -r migrations"}))
    assert fired(gate(command="reboot"), call(tool, {"command": "reboot"}))
    assert fired(gate(command="git push"), call(tool, {"command": "bash -s", "code": "git push"}))
    assert not fired(gate(command="git push"), call(tool, {"command": "git status"}))
    assert not fired(gate(command="git push"), call("explain_line", {"command": "git push"}))


def test_a_dangerous_function_counts_only_in_added_code():
    rules = gate(adds=["eval", "os.system"])
    assert fired(rules, write("a.py", "os.system (x)"))
    assert fired(rules, sh("cat > a.py <<'E'\neval(x)\nE"))
    assert not fired(rules, write("a.py", "literal_eval(x); model.eval()"))
    kept = call("Edit", {"path": "a.py", "old_string": "eval(x)\na", "new_string": "eval(x)\nb"})
    assert not fired(rules, kept)
    assert gates.diffs_of(kept) == ["--- a/a.py\n+++ b/a.py\n@@ -1,2 +1,2 @@\n eval(x)\n-a\n+b\n"]


def test_low_coverage_gates_a_push_until_it_recovers():
    measure = {"name": "coverage", "pattern": r"TOTAL.*?([\d.]+)%", "below": 80}
    rules, memory = gate(command="git push", measure=measure), GateState()
    push = sh("git add . && git -C r push origin")
    assert not fired(rules, push, memory)
    assert fired(gate(command="git push", measure=measure | {"required": True}), push)
    gates.record_measures(memory, sh("pytest"), "TOTAL 10 2 79.5%", rules)
    assert "coverage is 79.5, under 80" in fired(rules, push, memory)[0].reason
    assert not fired(rules, sh("echo git push; git stash push"), memory)
    gates.record_measures(memory, sh("pytest"), "TOTAL 10 2 80%", rules)
    assert not fired(rules, push, memory)


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("total", '{"total": 79}'),
        ("total", "{'total': 79, 404: (1, 2)}"),
        ("total", '[{"type": "text", "text": "{\\"total\\": 79}"}]'),
        ("own.total", '{"content": [{"type": "text", "text": "[1]"}], "own": {"total": 79}}'),
    ],
)
def test_a_measured_field_is_read_however_the_result_was_written(field, text):
    rules = gate(command="git push", measure={"name": "n", "field": field, "below": 80})
    gates.record_measures(memory := GateState(), call("coverage", {}), text, rules)
    assert fired(rules, sh("git push"), memory)


def test_edits_add_up_against_the_plan():
    rules, memory = Rules(), GateState()
    assert gates.declare_plan(memory, PlanRequest(files=[{"path": "a", "lines": 49}, "b"]))
    for use in (write("/repo/a", "x\n" * 200), write("b", "x\n" * 999), sh("touch c")):
        assert not fired(rules, use, memory)
        gates.record_call(memory, use, "write", rules)
    memory = msgspec.json.decode(msgspec.json.encode(memory), type=GateState)
    assert [f.target for f in fired(rules, write("d"), memory)] == ["files"]
    assert [f.trigger for f in fired(rules, sh("echo x >> ./a"), memory)] == ["scope_creep"]


def test_a_plan_narrows_and_only_a_reviewer_widens_it():
    memory = GateState()
    gates.declare_plan(memory, PlanRequest(files=[{"path": "a", "lines": 9}, "b"]))
    assert not gates.declare_plan(memory, PlanRequest(files=[{"path": "a", "lines": 10}]))
    assert gates.declare_plan(memory, PlanRequest(files=["./a"]))
    assert not gates.declare_plan(memory, PlanRequest(files=["b"]))
    assert gates.plan_view(memory)["files"] == [{"path": "a", "lines": 9}]
    gates.force_plan(memory, PlanRequest(files=["b"]))
    assert gates.plan_view(memory)["files"] == [{"path": "b", "lines": None}]


def test_a_read_only_workflow_and_another_tenant():
    rules = rules_of(read_only=True, triggers={"other_tenant": {"fields": ["org"]}})
    assert [f.trigger for f in fired(rules, write("a"))] == ["read_only_write"]
    assert [f.trigger for f in fired(rules, call("get_a", {"org": "x"}))] == ["other_tenant"]
    assert not fired(rules, call("get_a", {"org": "acme"}))
    assert not fired(gate(tool="*", action="ignore"), write("a"))


@pytest.mark.parametrize(
    "wrap", [lambda a: {"input": a}, lambda a: {"updates": [{}, a]}, lambda a: {"a": {"b": [[a]]}}]
)
def test_another_tenant_is_found_at_any_depth(wrap):
    rules = rules_of(triggers={"other_tenant": {"fields": ["org", "owner.id"]}})
    assert fired(rules, call("get_a", wrap({"org": "x"})))
    assert fired(rules, call("get_a", wrap({"owner": {"id": "x"}})))
    assert not fired(rules, call("get_a", wrap({"org": "acme", "owner": "kim"})))
    assert not fired(rules, call("get_a", [wrap({"soapaction": "Get"}), "<Envelope/>"]))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({}, "say which calls"),
        ({"when": {"a": {}}}, "give an operator"),
        ({"when": {"a": {"matches": "(?=x)"}}}, "not a valid RE2"),
        ({"tool": "a", "measure": {"name": "n", "pattern": "x", "below": 1}}, "needs a group"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(rule, message):
    with pytest.raises(ValidationError, match=message):
        gate(**rule)
