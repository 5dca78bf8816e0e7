"""The real coding agents, started with the very lines of docs/run.md."""

import json
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from tests.support.mayday import until
from tests.support.model import Turn

pytestmark = [pytest.mark.cli_clients, pytest.mark.timeout(400)]

DOCS = Path(__file__).parents[2] / "docs" / "run.md"
AGENTS = ["Claude Code", "Codex", "OpenCode"]
POLICY = """
defaults:
  paused: {keep_alive_seconds: 0.2}
  require_approval: [{path: ledger.txt, reason: The ledger}]
"""
WRITE = "echo paid >> ledger.txt"
SHELLS = {
    "Bash": {"command": WRITE},
    "bash": {"command": WRITE, "description": "Pay"},
    "exec_command": {"cmd": WRITE},
}
WORDS = "Not that entry."
KEYS = {"OPENAI_API_KEY": "scripted", "ANTHROPIC_API_KEY": "scripted"}


def pays_once(received):
    """Agents also ask for titles and the like, without tools."""
    tools = [tool.get("name") for tool in received.document.get("tools", [])]
    shell = next((name for name in tools if name in SHELLS), None)
    if shell is None or WRITE in json.dumps(received.document):
        return "All done."
    return Turn("Paying.", calls=[(shell, SHELLS[shell])])


def snippet(agent):
    return re.search(rf"### {agent}\n.*?```sh\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]


async def started(launch, m, tmp_path, agent):
    """The agent, once its reply is held or it has ended."""
    policy = tmp_path / "running.yaml"
    policy.write_text(f"listen: {m.url.removeprefix('http://')}")
    script = f'mayday() {{ "{sys.executable}" -m proxy "$@"; }}\n{snippet(agent)}'
    program = await launch("sh", "-c", script, MAYDAY_POLICY=str(policy), **KEYS)
    await until(lambda: m.guard.changes.holds or program.process.returncode is not None, 150)
    return program


@pytest.mark.parametrize("decision", ["approve", "reject"])
@pytest.mark.parametrize("agent", AGENTS)
async def test_a_gated_write_waits_for_the_reviewer(
    launch, mayday, model, tmp_path, agent, decision
):
    m = await mayday(POLICY)
    model.always(pays_once)
    ledger, program = tmp_path / "work" / "ledger.txt", await started(launch, m, tmp_path, agent)
    await until(lambda: "Stopped" in program.said or program.process.returncode is not None)
    assert program.process.returncode is None and not ledger.exists()
    signal = await m.signal("require_approval")
    await m.decide(signal, decision)

    status = await program.process.wait()
    calls = (await m.run(signal["run_id"]))["usage"]["tool_calls"]
    if decision == "approve":
        assert (status, calls, ledger.read_text()) == (0, 1, "paid\n")
        assert "All done." in program.said
    else:
        assert status != 0 and calls == 0 and not ledger.exists()
        assert "rejected" in program.said
    assert len(await m.signals()) == 1


def writes(text, received):
    tools = [tool.get("name") for tool in received.document.get("tools", [])]
    shell = next(name for name in tools if name in SHELLS)
    arguments = {key: value.replace("paid", text) for key, value in SHELLS[shell].items()}
    return Turn(f"Writing {text}.", [(shell, arguments)], thinking=f"It is {text}.")


def main_turns(model):
    return [one for one in model.requests if one.format and one.document.get("tools")]


def in_order(*steps):
    """For the agent's own turns. Its side requests have no tools."""
    waiting = list(steps)
    return lambda received: (
        waiting.pop(0)(received) if waiting and received.document.get("tools") else "All done."
    )


@pytest.mark.parametrize("agent", AGENTS)
async def test_it_is_corrected_then_edited_then_told(launch, mayday, model, tmp_path, agent):
    m = await mayday(POLICY)
    model.always(in_order(*(partial(writes, text) for text in ("one", "two", "three"))))
    program = await started(launch, m, tmp_path, agent)
    await m.decide(await m.signal(), "reject", tell=WORDS)
    [call] = (signal := await m.signal())["blocked_calls"]
    key = "cmd" if "cmd" in call["arguments"] else "command"
    await m.decide(signal, "approve", arguments={key: "echo edited >> ledger.txt"})
    await m.decide(await m.signal(), "approve", tell="Say that you are sorry.")

    assert await program.process.wait() == 0 and model.refusals == []
    assert (tmp_path / "work" / "ledger.txt").read_text() == "edited\nthree\n"
    _, *turns = (one.transcript for one in main_turns(model))
    assert len(turns) == 3 and len({tuple(one.places(WORDS)) for one in turns}) == 1
    assert len(turns[0].places(WORDS)) == len(turns[2].places("you are sorry")) == 1


@pytest.mark.parametrize("agent", AGENTS)
async def test_a_failing_command_is_nudged(launch, mayday, model, tmp_path, agent):
    m = await mayday("defaults:\n  triggers: {same_error: {action: nudge}}")
    failing = partial(writes, "x; ls /no/such/folder; exit 2; echo")
    model.always(in_order(*[failing] * 3))
    program = await started(launch, m, tmp_path, agent)
    assert await program.process.wait() == 0 and model.refusals == []
    assert len(main_turns(model)[-1].transcript.places("You seem to be stuck")) == 1
    assert await m.signals() == []


@pytest.mark.parametrize("agent", AGENTS)
async def test_an_approval_outlasts_a_restart_in_the_hold(launch, mayday, model, tmp_path, agent):
    """OpenCode sends the same request again. The others add what had streamed, and are told."""

    def obeys(received):
        is_told = received.transcript.places("approved the call") and not received.transcript.calls
        return writes("once", received) if is_told else "All done."

    def first(received):
        # OpenCode joins both responses in one turn, which would have signed thinking twice.
        turn = writes("once", received)
        return replace(turn, thinking="") if agent == "OpenCode" else turn

    m = await mayday(POLICY)
    model.always(in_order(first, obeys))
    program = await started(launch, m, tmp_path, agent)
    signal, m.listen = await m.signal(), m.url.removeprefix("http://")
    await m.stop()
    await (await mayday(POLICY, only="review")).decide(signal, "approve")
    await m.start()
    assert await program.process.wait() == 0 and model.refusals == []
    assert (tmp_path / "work" / "ledger.txt").read_text() == "once\n"
