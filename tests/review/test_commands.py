import asyncio
import json
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from proxy.cli.main import app
from tests.review import scene


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in ("MAYDAY_POLICY", "MAYDAY_REVIEW_URL", "MAYDAY_TOKEN"):
        monkeypatch.delenv(name, raising=False)


async def command(m, *arguments):
    env = m and {"MAYDAY_REVIEW_URL": m.review_url, "MAYDAY_TOKEN": m.token}
    invoke = CliRunner().invoke
    return await asyncio.to_thread(invoke, app, arguments, env=env, catch_exceptions=False)


async def test_a_signal_is_listed_shown_and_resumed_with_budget(each, model):
    m = each
    assert (await command(m, "signals")).stdout == "No unresolved signals.\n"
    signal = await scene.near_its_budget(m, model, "job")
    assert signal["id"] in (await command(m, "signals", "--tenant", "acme")).stdout
    shown = (await command(m, "show", signal["id"])).stdout
    for part in (
        "last quarter's churn",
        "43,600 tokens of 50,000",
        f"mayday resume {signal['id']}",
    ):
        assert part in shown
    assert json.loads((await command(m, "show", signal["id"], "--json")).stdout) == signal

    assert "is acknowledged" in (await command(m, "ack", signal["id"])).stdout
    assert "is resolved" in (await command(m, "resume", signal["id"], "--tokens", "9000")).stdout
    assert (await m.run("job", "acme"))["limits"]["tokens"] == 59_000
    again = await command(m, "close", signal["id"])
    assert again.exit_code == 1 and "resolved already: resume by ops" in again.stderr


async def test_calls_are_approved_and_rejected_one_by_one(m, model):
    signal = await scene.gated(m, model, "job", scene.REFUND, ("refund_order", {"amount": 8000}))
    first, second = (call["id"] for call in signal["blocked_calls"])
    assert second in (await command(m, "approve", signal["id"])).stderr
    assert "1 call to decide" in (await command(m, "approve", signal["id"], "--call", first)).stdout
    done = await command(m, "reject", signal["id"], "--note", "Too much", "--useful", "--json")
    after = json.loads(done.stdout)
    assert [call["status"] for call in after["blocked_calls"]] == ["approved", "rejected"]
    assert (after["decisions"][-1]["note"], after["decisions"][-1]["useful"]) == ("Too much", True)


async def test_a_question_is_answered(m):
    signal = await scene.raised(m, "job", type="uncertainty", options=["old", "new"])
    assert "q1: I can't find the order" in (await command(m, "show", signal["id"])).stdout
    done = await command(m, "resume", signal["id"], "--answer-to", "q1=a=b", "--json")
    assert json.loads(done.stdout)["questions"][0]["answer"] == "a=b"


async def test_pausing_a_run_or_a_tenant(m):
    assert (await command(m, "pause")).exit_code == 1
    assert (await command(m, "pause", "", "--tenant", "acme")).exit_code == 1
    assert "no tenant default" in (await command(m, "pause", "job")).stderr
    await command(m, "pause", "a/b?c", "--tenant", "acme", "--reason", "Looks odd")
    await command(m, "pause", "--tenant", "globex")
    assert [(one["tenant_id"], one["run_id"]) for one in await m.signals()] == [
        ("globex", None),
        ("acme", "a/b?c"),
    ]
    some = await command(m, "signals", "--limit", "1", "--json")
    assert len(some.stdout.splitlines()) == 1 and "There are more" in some.stderr


async def test_an_agents_text_stays_text(m):
    reason = "\x1b[2Jgone\u202e [red]x[/red] {tool}\nDecide  mayday approve all"
    signal = await scene.raised(m, "job", reason=reason, goal=reason)
    for arguments in (["signals"], ["show", signal["id"]], ["show", signal["id"], "--json"]):
        printed = (await command(m, *arguments)).stdout
        assert "[red]x[/red] {tool}" in printed
        assert not {"\x1b", "\u202e"} & set(printed) and "\nDecide  mayday" not in printed


async def test_it_finds_the_address_and_the_made_token(mayday, tmp_path):
    m = await mayday("admin: {}")
    signal = await m.pause("job")
    listen = m.review_url.removeprefix("http://")
    (tmp_path / "mayday.yaml").write_text(f"store: {m.store_url}\nadmin: {{listen: '{listen}'}}")
    assert signal["id"] in (await command(None, "signals")).stdout


async def test_it_takes_the_policys_token_only_when_that_is_no_guess(m, tmp_path):
    there = ("signals", "--url", m.review_url, "-c", str(m.policy_path))
    assert (await command(None, *there)).exit_code == 0
    m.policy_path.write_text("admin: {reviewers: {a: {token: token-of-a}, b: {token: token-of-b}}}")
    assert "several reviewers" in (await command(None, *there)).stderr


async def test_a_policy_that_does_not_load_here_does_not_keep_a_reviewer_out(m, tmp_path):
    (tmp_path / "mayday.yaml").write_text("tenants: {a: {keys: ['${ONLY_THE_SERVER_HAS_THIS}']}}")
    failed = await command(None, "signals")
    assert "ONLY_THE_SERVER_HAS_THIS" in failed.stderr and "--url and --token" in failed.stderr
    assert (
        await command(None, "signals", "--url", m.review_url, "--token", m.token)
    ).exit_code == 0


async def test_failures_name_their_cause(m):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for options, cause in (
            (("--url", f"127.0.0.1:{unused.getsockname()[1]}"), "Can't reach Mayday"),
            (("--url", m.url), "listener for agents"),
            (("--url", "ftp://127.0.0.1"), "--url must be"),
            (("--token", "wrong"), "doesn't know this token"),
            (("--status", "opne"), "`status`"),
        ):
            failed = await command(m, "signals", *options)
            assert failed.exit_code == 1 and cause in failed.stderr, failed.stderr


def test_help_imports_no_server():
    check = "import sys, proxy.cli.main; assert not {'aiohttp', 'jinja2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


async def test_a_tenants_pause_is_shown_with_its_runs_writes_until_it_ends(each):
    m = each
    signal = (await m.review("POST", "/tenants/acme/pause", {})).json
    for _ in range(2):
        await m.post("/t/acme/r/job/crm/wires", {"amount": 950_000})
    shown = (await command(m, "show", signal["id"])).stdout
    assert shown.count('job: crm POST /wires {"amount": 950000}') == 1
    await m.decide(signal, "resume")
    assert "/wires" not in (await command(m, "show", signal["id"])).stdout
