import pytest

from proxy.core.triggers import looks_failed
from tests.triggers.watched import parse_call

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3\n'


@pytest.mark.parametrize(
    "text",
    [
        "An error occurred while running the tool. Please try again.",
        '{"error": "no such account"}',
        '{\n  "error": {"code": 7}\n}',
        '{"ok": false}',
        "{'error': 'Account is locked'}",
        "{'ok': False, 'tried': (1, 2)}",
        '{"errors": [{"message": "bad field"}], "data": null}',
        '{"title": "Unprocessable", "status": 422}',
        '{"type": "text", "text": "Error: no such page"}',
        '{"content": [{"type": "text", "text": "nope"}], "isError": true}',
        "content=[TextContent(type='text', text='nope')] isError=True",
        "Error invoking tool 'lookup' with kwargs {}",
        "Error: account is locked",
        "ERROR:\nNo replacement was performed",
        "Error 503: unavailable",
        "Tool 'lookup' failed after 3 attempts",
        "Tool call timed out.",
        "Command lookup returned: Error: no such key",
        "ValueError: bad date",
        "HTTP 500 Internal Server Error",
        "<tool_use_error>File has not been read yet.</tool_use_error>",
        TRACEBACK,
    ],
)
def test_a_client_marks_an_error(text):
    assert looks_failed(parse_call("lookup"), text, None)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"error": null, "rows": 3}',
        '{"errors": [], "data": {}}',
        '{"errors": 3, "host": "web-1"}',
        '{"ticket": {"error": "printer jams"}}',
        '{"status": 200}',
        '{"type": "text", "text": "Saved."}',
        "Error handling in Rust is explicit.",
        "Errors: 0",
        "class ParseError(Exception):\n    pass",
        "     1\ttry:\n     2\texcept KeyError:\n",
        "Runbook\nError: disk full means that /var needs cleaning",
    ],
)
def test_text_that_only_mentions_errors_is_none(text):
    assert not looks_failed(parse_call("lookup"), text, None)


@pytest.mark.parametrize(
    ("command", "text", "flagged", "failed"),
    [
        ("pytest", "Exit code 1\n2 failed", True, True),
        ("pytest", "Wall time: 1 seconds\nProcess exited with code 1\nOutput:\nF", None, True),
        ("pytest", "<returncode>2</returncode>\n<output>\n</output>", None, True),
        ("pytest", '{"output": "F", "metadata": {"exit_code": 1}}', None, True),
        ("pytest", "F\n[Command finished with exit code 1]", None, True),
        ("pytest", "F.\n===== 1 failed, 1 passed in 0.1s =====", None, True),
        ("pytest", "..\n===== 2 passed in 0.1s =====", None, False),
        ("python a.py", f"starting\n{TRACEBACK}", None, True),
        ("python a.py", f"Process exited with code 0\n{TRACEBACK}", None, False),
        ("grep -r needle .", "Exit code 1", True, False),
        ("cd src && grep 'a|b' x.py 2>&1", "<returncode>1</returncode>", None, False),
        ("pip list | grep flask", "Process exited with code 1", None, False),
        ("diff a b", "Exit code 1\n< one\n> two", True, False),
        ("grep needle gone", "Exit code 2\ngrep: gone: No such file or directory", True, True),
        ("grep a b && make", "Exit code 1\nmake: *** Error 1", True, True),
        ("ls /gone", "ls: cannot access '/gone': No such file or directory", None, True),
        ("frob", "/bin/bash: line 1: frob: command not found", None, True),
        ("cat gone", "cat: gone: No such file or directory", None, True),
        ("cat crash.log", TRACEBACK, None, False),
        ("tail app.log", "ERROR: disk full\nINFO: cleaned", None, False),
        ("cat app.yaml", "name: shop\nport: 80", None, False),
    ],
)
def test_shell_commands(command, text, flagged, failed):
    assert looks_failed(parse_call("bash", {"command": command}), text, flagged) is failed


def test_the_formats_flag_outranks_the_text():
    assert looks_failed(parse_call("lookup"), "nothing here", True)
    assert not looks_failed(parse_call("read_file"), "Error: first line of a log", False)
