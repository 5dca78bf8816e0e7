import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from proxy.cli.main import app
from proxy.config.rules import Tools
from proxy.core.call import Call
from proxy.core.effects import effect_of, is_final_answer, shell_command_of


def effect(name, arguments=None, tools=None, **fields):
    return effect_of(Call(name, arguments or {}, "", **fields), tools or Tools()).effect


@pytest.mark.parametrize(
    "command",
    [
        "cd src && grep -rn 'a > b; rm x' . 2>/dev/null | head -20",
        "find . -name '*.py' -exec grep -l x {} \\; | xargs wc -l",
        "sed -n '10,20p;/a/,/b/{s/x/y/g;p}' f",
        "awk -F: '$3 > 5 {print $1}' f",
        "git -C repo --no-pager log -3 && git branch -a && git config --get user.name",
        'for f in a b; do cat "$f"; done',
        "LC_ALL=C timeout 5 bash -lc 'ls $(pwd)' 2>&1",
        "curl -sSL https://example.test/a",
        "cat <<'E'\n$(rm x)\nE",
    ],
)
def test_a_command_whose_every_part_reads_is_a_read(command):
    assert effect("Bash", {"command": command}) == "read"


@pytest.mark.parametrize(
    "command",
    [
        *("ls; rm x", "ls > f", "ls >&f", "echo $(rm x)", 'echo "`rm x`"', "cat <(rm x)"),
        *("find . -delete", "find . >/dev/null -delete", "find . -del\\\nete", "find . $X"),
        *("find . -{delete,print}", "find . -exec rm {} +", "ls | xargs rm", "ls | xargs sed p"),
        *("sed -ni p f", "sed 's/a/b/w f' g", "sed 1e f", "sort -no f g", "uniq a b"),
        *("awk '{print > \"f\"}'", "awk 'BEGIN{system(\"x\")}'", "rg --pre x a", "./ls"),
        *("git push", "git branch new", "git -c a=b log", "git diff --output=f", "git stash"),
        *("curl -d a u", "curl -XPOST u", "curl -o f u", "LD_PRELOAD=x ls", "PATH=.; ls"),
        *("env PATH=. ls", "bash -c 'rm x'", "bash x.sh", "echo ls | sh", "ls() { rm x; }"),
        *("ls\n\\rm x", "ls | cat | cat\nrm x 2>&1", "echo ${x:-`rm y`}", "[ a > b ]", "ls '"),
        *("cat <<E\n`rm x`\nE", "echo \\ #; rm x", "echo `echo \\`rm x\\``", "cat <<E | sh\nx\nE"),
        pytest.param("ls " + "a" * 40_000, id="long"),
        pytest.param("ls|" * 2000 + "ls", id="many pipes"),
        pytest.param("echo " + "$(" * 2000 + ")" * 2000, id="deep"),
    ],
)
def test_a_command_with_a_part_that_may_write_is_a_write(command):
    assert effect("Bash", {"command": command}) == "write"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("WITH a AS (SELECT count(*), now() FROM t) SELECT * FROM a; -- DROP", "read"),
        ("SELECT `a` FROM t WHERE b = 'x; DELETE FROM t'", "read"),
        ("EXPLAIN SELECT 1", "read"),
        ("SHOW TABLES", "read"),
        ("SELECT 1; DROP TABLE t", "write"),
        ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", "write"),
        ("SELECT * INTO u FROM t", "write"),
        ("SELECT setval('s', 1)", "write"),
        ("EXPLAIN ANALYZE DELETE FROM t", "write"),
        ("SELECT 'a\\''; DROP TABLE t; -- '", "write"),
        ("SELECT 1 /*! INTO OUTFILE 'f' */", "write"),
        ("PRAGMA user_version = 2", "write"),
    ],
)
def test_sql(sql, expected):
    assert effect("execute_sql", {"query": sql}) == expected


@pytest.mark.parametrize(
    ("request_line", "arguments", "expected"),
    [
        ("GET /delete", {}, "read"),
        ("GET /a", {"_method": "DELETE"}, "write"),
        ("POST /search", {"query": "shoes"}, "write"),
        ("POST /graphql", {"query": "{ a }"}, "read"),
        ("POST /saved", {"query": "{ a }", "name": "x"}, "write"),
        ("GET /graphql", {"query": "mutation { a }"}, "write"),
        ("POST /graphql", [{"query": "{ a }"}, {"query": "mutation { a }"}], "write"),
        ("POST /graphql", {"query": "query A {a} mutation B {b}", "operationName": "A"}, "read"),
        ("POST /graphql", {"query": "query A {a} mutation B {b}", "operationName": "B"}, "write"),
        ("GET /graphql", {"extensions": {"persistedQuery": {"sha256Hash": "ab"}}}, "write"),
    ],
)
def test_http(request_line, arguments, expected):
    assert effect(f"crm {request_line}", arguments, method=request_line.split()[0]) == expected


@pytest.mark.parametrize(
    ("name", "arguments", "description", "expected"),
    [
        ("mcp__deploy__getUser", {}, "", "read"),
        ("get_update_status", {}, "Returns the status.", "read"),
        ("TodoWrite", {}, "", "read"),
        ("mcp__mayday__declare_plan", {}, "", "read"),
        ("str_replace_editor", {"command": "view"}, "", "read"),
        ("search_docs", {"query": "DROP TABLE t"}, "", "read"),
        ("shell", {"command": ["bash", "-lc", "ls"]}, "", "read"),
        ("shell", {"command": ["ls"], "env": {"PATH": "."}}, "", "write"),
        ("str_replace_editor", {"command": "create"}, "", "write"),
        ("get_or_create_user", {}, "", "write"),
        ("get_message", {}, "Gets a message. Marks it as seen.", "write"),
        ("mark_all_read", {}, "", "write"),
        ("check_in", {}, "", "write"),
        ("return_items", {}, "Return the items of an order.", "write"),
        ("tabs", {}, "List, create or close a tab.", "write"),
        ("read_query", {"query": "DELETE FROM t"}, "", "write"),
        ("read_query", {"query": "REPLACE INTO t VALUES (1)"}, "", "write"),
        ("query", {"query": "vacuum"}, "", "write"),
        ("query", {"query": "vacuum cleaners"}, "", "read"),
        ("query_database", {"q": "DROP TABLE t"}, "", "write"),
        ("db_query", {"batch": ["select 1", "delete from t"]}, "", "write"),
        ("db_query", {"batch": [*["select 1"] * 50, "delete from t", "select 1"]}, "", "write"),
        ("db_query", {"batch": ["select 1"] * 50}, "", "read"),
        ("db_query", {"batch": ["select 1"] * 5000}, "", "write"),
        ("db_query", {"q": "select 1" + " " * 20_000 + ";delete from t"}, "", "write"),
        ("db_query", {"steps": [{"text": "delete from t"}]}, "", "write"),
        ("query", {"text": "with d as (delete from t) select 1"}, "", "write"),
        ("query_docs", {"question": "Select the best plan for five"}, "", "read"),
        ("query_docs", {"query": "merge into main branch"}, "", "read"),
        ("query_docs", {"query": "call useEffect() twice"}, "", "read"),
        ("query_logs", {"filter": "DELETE /api/users", "pattern": "--force"}, "", "read"),
        ("query_database", {"q": "SELECT 1"}, "", "read"),
        ("search_database", {"text": "DROP TABLE t"}, "", "read"),
        ("save_query", {"sql": "SELECT 1"}, "", "write"),
        ("delete_job", {"command": "ls"}, "", "write"),
        ("fetch", {"url": "u", "method": "POST"}, "", "write"),
        ("frobnicate", {}, "", "write"),
    ],
)
def test_tools(name, arguments, description, expected):
    assert effect(name, arguments, description=description) == expected


def test_the_first_evidence_wins():
    assert effect("get_a", tools=Tools(read=["*"], write=["get_*"])) == "write"
    assert effect("x", tools=Tools(read=["x"]), opaque=True) == "read"
    assert effect("get_a", opaque=True, contract_effect="read") == "write"
    assert effect("crm POST /a", method="POST", contract_effect="read") == "read"
    assert effect("get_a", read_only_hint=False) == "write"


def test_final_answers_and_shell_commands_are_recognised():
    assert is_final_answer(Call("final_result_Invoice", {}, ""), Tools())
    assert is_final_answer(Call("Invoice", {}, ""), Tools(final=["Invoice"]))
    assert not is_final_answer(Call("finish_order", {}, ""), Tools())
    assert shell_command_of(Call("shell", {"command": ["ls", "a b"]}, "")) == "ls 'a b'"


@given(
    st.sampled_from(["bash", "execute_sql", "graphql", "query"]),
    st.text("ls ect;'\"`$(){}<>|\\\n#E\ud800", max_size=30),
)
def test_a_call_that_ends_in_garbage_after_a_write_stays_a_write(name, garbage):
    query = ("mutation { a }\n" if name == "graphql" else "DROP TABLE t;\n") + garbage
    assert effect(name, {"command": f"rm x\n{garbage}", "query": query}) == "write"


def test_the_command_explains_each_verdict(tmp_path):
    file = tmp_path / "tools.jsonl"
    lines = [{"name": "drop_a", "read_only": True}, {"name": "bash", "arguments": {"cmd": "ls"}}]
    file.write_text("\n".join(map(json.dumps, lines)))
    output = CliRunner().invoke(app, ["tools", str(file), "--json"]).stdout.splitlines()
    assert [json.loads(line) for line in output] == [
        {"name": "drop_a", "effect": "write", "why": 'its name says "drop"'},
        {"name": "bash", "effect": "read", "why": "every part of its command only reads"},
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "line"),
    [
        ("execute", {"command": "pytest"}, "pytest"),
        ("workspace", {"cmd": "CI=1 npm test", "timeoutMs": 5, "cwd": "a"}, "CI=1 npm test"),
        ("mcp__box__go", {"command": ["ls", "-l"]}, "ls -l"),
        ("thermostat", {"command": "sleep"}, None),
        ("execute", {"command": "SELECT 1"}, None),
        ("redis", {"command": "set x"}, None),
        ("explain_line", {"command": "ls -l"}, None),
        ("robot", {"command": "turn left", "speed": 2}, None),
    ],
)
def test_a_shell_is_known_by_its_arguments(name, arguments, line):
    assert shell_command_of(Call(name, arguments, "")) == line


def test_a_shell_known_only_by_its_arguments_is_not_trusted_to_read():
    assert effect("device", {"command": "sleep 5"}) == "write"
