"""`mayday run` as a process, around a small agent that only knows its base URL."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys

import aiohttp
import pytest

from tests.support.mayday import TOKEN, Mayday, completed, until
from tests.support.model import Conversation, Turn

AGENT = """
import json, os, sys, urllib.request as web
body = {"model": "gpt-4o-mini", "max_tokens": 100, "messages": [{"role": "user", "content": "Go"}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
try:
    reply = web.urlopen(url, json.dumps(body).encode())
except web.HTTPError as error:
    reply = error
print(reply.read().decode())
"""
PUSH = Turn(calls=[("bash", {"command": "git push"})])
OWN = f"""
listen: 127.0.0.1:0
admin: {{listen: "127.0.0.1:0", reviewers: {{ops: {{token: {TOKEN}}}}}}}
"""


class Command:
    async def start(self, folder, options, code, environment):
        self._said = folder / f"{id(self)}.txt"
        kept = {name: value for name, value in os.environ.items() if "BASE" not in name}
        with self._said.open("wb") as said:
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "proxy", "run", *options),
                *(("--", sys.executable, "-c", code) if code else ()),
                cwd=folder,
                env=kept | environment,
                stdout=asyncio.subprocess.PIPE,
                stderr=said,
            )
        return self

    @property
    def said(self):
        return self._said.read_text()

    async def end(self):
        self.out = (await self.process.communicate())[0].decode()
        assert "Traceback" not in self.said
        return self.process.returncode


@pytest.fixture
async def run(tmp_path, model, tool):
    commands = []

    async def start(*options, code=AGENT, policy=OWN, upstreams=True, **environment):
        text = completed(policy, model=model.url, tool=tool.url) if upstreams else policy
        (tmp_path / "mayday.yaml").write_text(text)
        commands.append(await Command().start(tmp_path, options, code, environment))
        return commands[-1]

    yield start
    for command in commands:
        if command.process.returncode is None:
            command.process.terminate()
            await command.process.wait()


async def test_it_starts_a_proxy_and_says_what_was_spent(run, model):
    model.says(Turn("Hello", usage=(1000, 100)))
    command = await run("--usd", "20")
    assert await command.end() == 0
    assert json.loads(command.out)["choices"][0]["message"]["content"] == "Hello"
    assert "budget of $20.00" in command.said
    assert "Spent $0.00021: 1,100 tokens and 0 tool calls." in command.said


@pytest.mark.parametrize(("decision", "status"), [("approve", 0), ("close", 3)])
async def test_a_presets_gate_holds_past_hold_seconds(run, model, decision, status):
    model.says(PUSH)
    policy = OWN + "defaults: {paused: {hold_seconds: 0}}"
    command = await run("--preset", "coding", policy=policy)
    stopped = await until(lambda: re.search(r"Stopped: .*mayday show (\w+)", command.said), 90)
    reviewer = Mayday(None, None)
    reviewer.review_url = re.search(r"Review at (\S+)", command.said)[1]
    async with reviewer.http:
        await reviewer.decide(stopped[1], decision)
    assert await command.end() == status
    assert ("git push" in command.out) == (decision == "approve")


async def test_a_running_proxy_applies_the_budget_and_the_hold_to_this_run(run, mayday, model):
    m = await mayday("defaults: {paused: {hold_seconds: 0}}")
    model.says("Hello", "Hello")
    command = await run("--usd", "0.000001", policy=f"listen: {m.url.removeprefix('http://')}")
    await until(lambda: "Stopped" in command.said, 90)
    other = await m.post("/openai/v1/chat/completions", {"model": "gpt-4o-mini", "messages": []})
    assert other.status == 200 and len(model.requests) == 1
    await m.decide(await m.signal("budget_exhausted"), "resume", budget={"usd": 1})
    assert await command.end() == 0
    assert "Hello" in command.out and "Using the proxy that is running" in command.said


async def test_a_run_that_ends_paused_fails(run):
    policy = OWN + "defaults: {paused: {on_blocked: error}}"
    command = await run("--usd", "0", policy=policy)
    assert await command.end() == 3
    assert "budget-exhausted" in command.out and "ended paused" in command.said


@pytest.mark.parametrize(("paths", "status"), [("run/outcome", 0), ("signals run/outcome", 3)])
async def test_a_claim_of_success_does_not_hide_a_pause(run, paths, status):
    code = f"""
import os, urllib.request as web
body = b'{{"type": "tool_failure", "reason": "Stuck", "outcome": "succeeded"}}'
for path in {paths.split()}:
    web.urlopen(os.environ["MAYDAY_URL"] + "/mayday/v1/" + path, body)
"""
    assert await (await run(code=code)).end() == status


async def test_signals_and_the_exit_status_are_passed_on(run):
    code = """
import signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
print("ready", flush=True)
time.sleep(120)
"""
    for number, status in ((signal.SIGUSR1, 7), (signal.SIGTERM, 143)):
        command = await run(code=code)
        await command.process.stdout.readline()
        command.process.send_signal(number)
        assert await command.end() == status
        assert "Spent $0.00" in command.said


async def test_the_command_gets_base_urls_and_no_reviewers_token(run):
    code = "import json, os; print(json.dumps(dict(os.environ)))"
    earlier = "https://user:hunter2@llm.example/v1"
    command = await run(code=code, MAYDAY_TOKEN="x", OPS=TOKEN, ANTHROPIC_BASE_URL=earlier)
    assert await command.end() == 0
    got = json.loads(command.out)
    assert not {"MAYDAY_TOKEN", "OPS"} & got.keys()
    assert got["MAYDAY_URL"].endswith(f"/r/{got['MAYDAY_RUN']}")
    assert got["ANTHROPIC_BASE_URL"] == f"{got['MAYDAY_URL']}/anthropic"
    assert got["GOOGLE_GEMINI_BASE_URL"] == f"{got['MAYDAY_URL']}/gemini"
    assert "ANTHROPIC_BASE_URL was set to llm.example, and is replaced" in command.said
    assert "hunter2" not in command.said


async def test_the_users_base_url_is_the_upstream_where_the_policy_names_none(run, model):
    model.says("Hello")
    urls = dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), model.url)
    code = f"import os; assert not os.environ['OPENAI_BASE_URL'].endswith('v1')\n{AGENT}"
    policy = OWN + "tokenizer: estimate"
    command = await run(
        code=code, policy=policy, upstreams=False, OPENAI_BASE_URL=f"{model.url}/v1", **urls
    )
    assert await command.end() == 0
    assert model.requests[0].path == "/v1/chat/completions"
    assert "sends those calls on to 127.0.0.1" in command.said and "15 tokens" in command.said


async def test_a_signal_reaches_a_wrappers_children(run):
    agent = "import os, time; os.setsid(); print('ready', flush=True); time.sleep(120)"
    command = await run("--", "sh", "-c", f'"{sys.executable}" -c "{agent}"; true', code=None)
    await command.process.stdout.readline()
    command.process.terminate()
    async with asyncio.timeout(60):  # the agent holds the pipe for as long as it lives
        assert await command.end() == 143


async def test_a_stops_link_signs_in_once_and_holds_no_token(run, model):
    model.says(PUSH)
    command = await run("--preset", "coding")
    link = (await until(lambda: re.search(r"Or open (\S+)\n", command.said), 90))[1]
    assert TOKEN not in command.said and "\a" not in command.said
    for status in (200, 401):
        jar = aiohttp.CookieJar(unsafe=True)
        async with aiohttp.ClientSession(cookie_jar=jar) as browser, browser.get(link) as page:
            assert (page.status, "git push" in await page.text()) == (status, status == 200)


async def test_a_run_is_decided_on_the_local_store_and_carried_on(run, model, tmp_path):
    async def mayday(*arguments):
        command = [sys.executable, "-m", "proxy", *arguments]
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        return await asyncio.to_thread(subprocess.run, command, **options)

    model.always(PUSH)
    policy = OWN + "store: sqlite:///.mayday/runs.db\ndefaults: {paused: {on_blocked: error}}"
    first = await run("--preset", "coding", "--usd", "5", policy=policy)
    assert await first.end() == 3 and "1 stop: 1 by require_approval." in first.said
    signal_id = re.search(r"by signal (\w+)", first.said)[1]

    refused = await mayday("approve", signal_id, "--token", "not-the-reviewers-token")
    assert refused.returncode == 1 and "doesn't know this token" in refused.stderr
    assert (await mayday("resume", signal_id)).returncode == 1  # a gate can't be resumed
    assert "is resolved" in (await mayday("approve", signal_id)).stdout
    decision = json.loads((await mayday("audit")).stdout.splitlines()[-1])
    assert (decision["kind"], decision["by"]) == ("decision", "ops")

    second = await run("--continue", "--strict", policy=policy)
    assert await second.end() == 0 and "git push" in second.out
    assert "budget of $5.00. So far" in second.said and "1 tool call." in second.said
    run_id = re.search(r"Run (\w+)", first.said)[1]
    third = await run("--run", run_id, policy=policy)  # the approval is used, and the preset holds
    assert await third.end() == 3 and "ended paused" in third.said


async def test_an_agent_without_tools_is_named_while_it_runs(run, model):
    model.says("Run this: git push -f")
    command = await run(code=f"{AGENT}\nimport time; time.sleep(120)")
    await until(lambda: "No gate applies" in command.said, 90)
    assert command.process.returncode is None


async def test_the_summary_gives_nudges_and_tests_that_failed(run, model):
    talk = Conversation("chat")
    for _ in range(3):
        talk.did("bash", {"command": "pytest"}, "FAILED a.py::test_a\n1 failed, 4 passed in 0.1s")
    model.always("Fixed.")
    code = AGENT.replace("url =", f"body |= json.loads({json.dumps(talk.body)!r})\nurl =")
    command = await run("--preset", "coding", "--strict", code=code)
    assert await command.end() == 3
    assert re.search(r"nudges?: .*1 by unfinished", command.said)
    assert "The last test run failed: 1 failed, 4 passed" in command.said


async def test_strict_fails_on_a_gated_file_that_a_script_changed(run, tmp_path):
    await (await asyncio.create_subprocess_exec("git", "init", "-q", tmp_path)).wait()
    command = await run("--preset", "coding", "--strict", code="open('.env', 'w').write('A=1')")
    assert await command.end() == 3
    assert "1 gated file changed without approval:\nmayday:   .env (Secrets file)" in command.said


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (("--", "no-such-agent"), 127, "was not found"),
        (("--continue", "true"), 1, "no run to continue"),
        (("--run", "run_typo", "true"), 1, "no run run_typo"),
        (("--usd", "nan", "true"), 1, "--usd must be"),
        (("--tenant", "acme", "true"), 1, "--tenant"),
    ],
)
async def test_bad_options_name_their_cause(run, options, status, cause):
    command = await run(*options, code=None)
    assert await command.end() == status and cause in command.said


async def test_the_local_store_ends_overdue_signals_first_and_sends_nothing(run, model, tmp_path):
    policy = f"""{OWN}store: sqlite:///.mayday/runs.db
notify: {{escalated: {{command: [touch, sent]}}}}
defaults:
  paused: {{on_blocked: error}}
  on_timeout: {{after: 3600, action: escalate, route: escalated}}
"""
    assert await (await run("--usd", "0", policy=policy)).end() == 3
    later = "import time; now = time.time; time.time = lambda: now() + 3601"
    code = f"{later}; from proxy.cli.main import main; main()"
    command = [sys.executable, "-c", code, "signals", "--json"]
    listed = await asyncio.to_thread(subprocess.check_output, command, cwd=tmp_path)
    assert json.loads(listed)["recommended_route"] == "escalated"
    assert not (tmp_path / "sent").exists()
