import gzip
import json
import subprocess
import sys
from hashlib import sha256

import pytest
import typer
from typer.testing import CliRunner

from proxy.cli import common
from proxy.cli.main import app


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MAYDAY_POLICY", raising=False)


def mayday(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_init_writes_a_policy_and_never_overwrites_one(tmp_path):
    assert common.policy_path(None) is None
    assert mayday("init", "--preset", "chat").exit_code == 0
    again = mayday("init", "--preset", "batch")
    assert again.exit_code == 1 and "already exists" in again.stderr
    assert "is valid" in mayday("check").stdout
    assert common.load(None).rules_for("default").paused.on_blocked == "message"


def test_check_names_file_line_and_cause(tmp_path):
    (tmp_path / "p.yaml").write_text("\nlisen: a\n")
    result = mayday("check", "p.yaml")
    assert result.exit_code == 1
    assert result.stderr == "p.yaml:2: lisen: unknown key; did you mean `listen`?\n"


@pytest.mark.parametrize(("options", "field"), [((), "keys"), (("--reviewer",), "token")])
def test_new_key_prints_a_key_and_a_line_with_its_hash(options, field):
    key, line = mayday("new-key", *options).stdout.splitlines()
    assert line.startswith(field) and f'"sha256:{sha256(key.encode()).hexdigest()}"' in line
    assert key not in mayday("new-key").stdout


def test_schema_is_json():
    assert "tenants" in json.loads(mayday("schema").stdout)["properties"]


def test_help_imports_nothing_heavy(request):
    command = [sys.executable, "-X", "importtime", "-m", "proxy", "--help"]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert "check" in done.stdout and "typer" in done.stderr
    assert not [name for name in ("aiohttp", "pydantic", "proxy.server") if name in done.stderr]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_json_lines_as_people_save_them(tmp_path, name):
    data = '\ufeff{"a": "é\u2028"}\r\n\r\n  \n{"b": 2}'.encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    assert list(common.read_json_lines(name)) == [(1, {"a": "é\u2028"}), (4, {"b": 2})]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a", b'{}\n{"a": }', "a:2: not JSON at column 7"),
        ("a", b"{}\n[1]", "a:2: expected one JSON object"),
        ("a", b'{}\n{"a": "\xe9"}', "a:2: not UTF-8"),
        ("a", b"[" * 100_000, "a:1: the JSON is nested too deeply"),
        ("a.gz", b"{}", "a.gz: can't be read"),
        ("a.gz", gzip.compress(b"{}\n" * 99, mtime=0)[:-9], "a.gz: can't be read"),
    ],
    ids=range(6),
)
def test_bad_json_lines_end_the_command(tmp_path, capsys, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(typer.Exit):
        list(common.read_json_lines(name))
    assert capsys.readouterr().err.startswith(message)


def test_a_line_past_the_limit_is_refused(tmp_path, capsys):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"x" * (common.MAX_LINE_LENGTH + 1), 1))
    with pytest.raises(typer.Exit):
        list(common.read_json_lines("a.gz"))
    assert "a.gz:1: the line is over the limit of 64 MB" in capsys.readouterr().err


def test_users_text_stays_text(capsys):
    common.print_table(["name", "n"], [["[red]日\x1b[2J\nx", 1], ["\ud800", None]])
    common.print_json({"a": "\x9b\ud800"})
    assert capsys.readouterr().out.splitlines() == [
        "name              n",
        "[red]日\\x1b[2J x  1",
        "\\ud800            -",
        '{"a": "\\u009b\\ud800"}',
    ]
