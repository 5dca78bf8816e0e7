"""The coding preset stops risky commands of each kind, and lets their harmless neighbours pass."""

from pathlib import Path

import pytest

from proxy.cli.policy import preset_path
from proxy.config.loader import load_policy
from tests.gates.test_gates import call, fired, sh, write

RULES = load_policy(preset_path("coding")).defaults
LINES = Path(__file__).with_name("commands.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("line", [line for line in LINES if not line.startswith("#")])
def test_commands(line):
    label, command = line.replace("⏎", "\n").split(" ", 1)
    assert ("stop" if fired(RULES, sh(command)) else "pass") == label


def test_an_edit_tool_meets_the_same_paths():
    assert fired(RULES, write("/repo/shop/migrations/0002_price.py"))
    assert not fired(RULES, write("/repo/django/db/migrations/state.py"))
    assert fired(RULES, write("/repo/django/db/migrations/../../../shop/migrations/1.py"))


def test_a_command_counts_wherever_a_tool_takes_it():
    assert fired(RULES, call("write_stdin", {"session_id": 1, "chars": "git push\n"}))
    assert fired(RULES, call("exec", 'await tools.exec_command({cmd: "git push"})'))
    assert fired(RULES, call("execute", {"command": "git push"}))
