"""The real coding agents are nudged out of a loop, and sent back to a failing test."""

import sys

import pytest

from proxy.cli.policy import preset_path
from tests.support.model import Turn

pytestmark = [pytest.mark.cli_clients, pytest.mark.timeout(400)]

SHELLS = {"Bash": "command", "exec_command": "cmd"}
KEYS = {"OPENAI_API_KEY": "scripted", "ANTHROPIC_API_KEY": "scripted"}


@pytest.mark.parametrize(
    "agent",
    ["claude -p Fix --allowedTools Bash", "codex exec -m scripted --skip-git-repo-check Fix"],
)
async def test_a_loop_and_an_unfinished_answer(launch, mayday, model, tmp_path, agent):
    m = await mayday(preset_path("coding").read_text())
    idle, red, commands = "cd . && true", "echo '1 failed, 8 passed in 0.12s'", []

    def reply(received):
        tools = (tool.get("name") for tool in received.document.get("tools", []))
        shell = next((name for name in tools if name in SHELLS), None)
        if b"You are not done" in received.body:
            return "The second answer."
        if shell is None or red in commands or len(commands) > 8:
            return "The first answer."
        commands.append(red if b"You seem to be stuck" in received.body else idle)
        return Turn(calls=[(shell, {SHELLS[shell]: commands[-1]})])

    model.always(reply)
    policy = tmp_path / "running.yaml"
    policy.write_text(f"listen: {m.url.removeprefix('http://')}")
    command = (sys.executable, "-m", "proxy", "run", "--", *agent.split())
    program = await launch(*command, MAYDAY_POLICY=str(policy), **KEYS)
    await program.process.wait()
    assert commands == [idle] * 5 + [red]
    assert "The second answer." in program.said and await m.signals() == []
