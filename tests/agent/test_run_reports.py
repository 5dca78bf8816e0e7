"""What `mayday run` tells its user: alerts, sign-in links, and files that changed."""

import os
import pty
import subprocess
import sys
import tty
from types import SimpleNamespace

import pytest

from proxy.cli.presets import with_preset
from proxy.cli.run_alerts import Alerts, Inbox
from proxy.cli.run_summary import unapproved
from proxy.cli.work_tree import GitError, WorkTree
from proxy.config.access_keys import hashed
from proxy.config.policy import Policy
from proxy.core.findings import rule_key
from proxy.core.gates.approvals import target_of
from proxy.review.access import Reviewers
from proxy.review.sessions import CODE_SECONDS, SignInCodes, new_sign_in_code
from tests.support.mayday import TOKEN, until


def policy_of(**tokens):
    reviewers = {name: {"token": token} for name, token in tokens.items()}
    return Policy.model_validate({"admin": {"reviewers": reviewers}})


def test_a_code_signs_its_reviewer_in_once_and_not_for_long():
    reviewers, codes = Reviewers(policy_of(a=f"{TOKEN}a", b=TOKEN), None), SignInCodes()
    code, late = (new_sign_in_code(reviewers.by_name["b"], 1000) for _ in range(2))
    for forged in ("", "é" * 38, "f" + code[1:], code.upper() + "0", code[:14] + late[14:]):
        assert codes.redeem(forged, reviewers, 1001) is None
    assert codes.redeem(code, reviewers, 1001).name == "b"
    assert codes.redeem(code, reviewers, 1002) is None
    assert codes.redeem(late, reviewers, 1000 + CODE_SECONDS) is None


def test_a_link_signs_in_only_with_a_token_that_is_the_users(monkeypatch):
    policy = policy_of(a=TOKEN, b=f"{TOKEN}b")
    monkeypatch.delenv("MAYDAY_TOKEN", raising=False)
    assert Inbox(policy, "http://inbox").link("/runs") == "http://inbox/runs"
    monkeypatch.setenv("MAYDAY_TOKEN", TOKEN)
    assert "/sign-in/" in Inbox(policy, "http://inbox").link("/runs")


def test_a_hash_in_the_policy_makes_no_sign_in_link(monkeypatch):
    monkeypatch.setenv("MAYDAY_TOKEN", TOKEN)
    assert Inbox(policy_of(a=hashed(TOKEN)), "http://inbox").link("/runs") == "http://inbox/runs"


async def test_reminders_come_at_growing_intervals(capsys):
    alerts, said_at = Alerts(Inbox(policy_of(a=TOKEN), "http://inbox"), ""), []
    for now in range(0, 1000, 2):
        await alerts.update({"sig_1": "A push"}, now)
        said_at += [now] * bool(capsys.readouterr().err)
    assert said_at == [0, 30, 60, 120, 240, 480, 780]


async def test_a_terminal_gets_a_bell_and_the_desktop_no_sign_in(capsys, monkeypatch, tmp_path):
    for name in ("notify-send", "osascript"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/shown')
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TERM_PROGRAM", "tmux")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    alerts = Alerts(Inbox(policy_of(a=TOKEN), "http://inbox"), "")
    await alerts.update({"sig_1": "A\x1b\\\npush"}, 0)
    notice = capsys.readouterr().err.partition("\a\x1b]9;")[2]
    assert notice.startswith("Mayday: Stopped: A\\x1b\\ push. http://inbox/sign-in/")
    shown = tmp_path / "shown"
    text = await until(lambda: shown.exists() and shown.read_text())
    assert text.endswith(" http://inbox/signals/sig_1\n")


async def test_over_a_full_screen_agent_a_banner_stays_until_the_decision(monkeypatch):
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    monkeypatch.setenv("TERM_PROGRAM", "ghostty")
    alerts, drawn = Alerts(Inbox(policy_of(a=TOKEN), "http://inbox"), ""), []
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        for now, reasons in enumerate([{"sig_1": "A push"}, {"sig_1": "A push"}, {}]):
            await alerts.update(reasons, now)
            drawn.append(b"")
            while not drawn[-1].endswith(b"\x1b8"):
                drawn[-1] += screen.read(4096)
    assert [(b"\a" in one, b"Or open" in one) for one in drawn] == [(1, 1), (0, 1), (0, 0)]
    assert b"\n" not in b"".join(drawn)


def shell(folder, script):
    identity = 'git() { command git -c user.name=t -c user.email=t@example.com "$@"; }'
    environment = {"PATH": os.environ["PATH"]}
    subprocess.run(["sh", "-ec", f"{identity}\n{script}"], cwd=folder, env=environment, check=True)


def test_what_changed_in_a_work_tree_however_it_stands_with_git(tmp_path):
    with pytest.raises(GitError):
        WorkTree(tmp_path)
    before = """
        git init -q; mkdir sub cache; printf '.env\\ncache/\\n' > .gitignore
        for name in same touched committed moved reverted dirty; do echo 1 > $name; done
        git add .; git commit -qm one
        for name in reverted dirty untracked .env; do echo 2 > $name; done
    """
    shell(tmp_path, before)
    tree = WorkTree(tmp_path / "sub")
    during = """
        touch -t 200001010000 touched untracked; echo 3 > committed; git mv moved 'sub/né w'
        git checkout -q reverted; git commit -qam two; echo 3 > .env; echo 3 > cache/file
    """
    shell(tmp_path, during)
    assert tree.changed() == [".env", "committed", "moved", "reverted", "sub/né w"]


def test_a_gated_file_needs_an_approved_call_or_a_lifted_gate():
    rules = with_preset(Policy(), "coding").defaults.require_approval
    ci = next(rule for rule in rules if rule.reason == "CI change")
    run = SimpleNamespace(lifted_gates=[rule_key("require_approval", target_of(ci))])
    calls = [
        SimpleNamespace(status=status, tool=tool, arguments=arguments, approved_arguments=None)
        for status, tool, arguments in [
            ("approved", "Write", {"file_path": "/migrations/app/migrations/1.py", "content": ""}),
            ("approved", "Bash", {"command": "echo x > migrations/2.py"}),
            ("rejected", "Bash", {"command": "echo x > migrations/3.py"}),
        ]
    ]
    changed = [f"migrations/{n}.py" for n in (1, 2, 3)]
    changed += [".env", ".env.example", ".github/workflows/ci.yml", "main.py"]
    found = unapproved(
        "/migrations/app", changed, rules, run, [SimpleNamespace(blocked_calls=calls)]
    )
    assert found == {"migrations/3.py": "Schema change", ".env": "Secrets file"}
