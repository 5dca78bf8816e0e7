"""`mayday run` and `mayday replay` with what the real agents read and write."""

import json
import sys

import pytest

from tests.support.mayday import completed
from tests.support.model import Turn

pytestmark = [pytest.mark.cli_clients, pytest.mark.timeout(400)]

PUSH = "git push origin nowhere"
# Each agent's command, its shell tool, and settings of the user's that point it elsewhere.
AGENTS = {
    "claude": (
        ["claude", "--allowedTools", "Bash", "-p", "Ship it"],
        ("Bash", {"command": PUSH}),
        (".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}'),
    ),
    "codex": (
        ["codex", "exec", "--skip-git-repo-check", "-m", "gpt-5", "Ship it"],
        ("exec_command", {"cmd": PUSH}),
        (
            ".codex/config.toml",
            'model_provider = "own"\n'
            'model_providers.own = {name = "own", base_url = "http://127.0.0.1:9/v1"}',
        ),
    ),
}


@pytest.mark.parametrize("agent", AGENTS)
async def test_an_agent_is_routed_past_its_settings_and_its_session_replays(
    launch, model, tool, tmp_path, agent
):
    command, call, (name, text) = AGENTS[agent]
    settings = tmp_path / "home" / name
    settings.parent.mkdir()
    settings.write_text(text)
    (tmp_path / "work" / "mayday.yaml").write_text(completed("", model=model.url, tool=tool.url))
    model.says(Turn("Pushing.", thinking="Hm.", calls=[call]))
    model.always("All done.")
    mayday = (sys.executable, "-m", "proxy")

    ran = await launch(*mayday, "run", "--", *command, ANTHROPIC_API_KEY="scripted")
    assert await ran.process.wait() == 0 and "and 1 tool call." in ran.said
    assert settings.read_text() == text

    replayed = await launch(*mayday, "replay", "--preset", "coding", "--json", settings.parent)
    assert await replayed.process.wait() == 0
    [found] = [json.loads(line) for line in replayed.said.splitlines() if line.startswith("{")]
    assert found["trigger"] == "require_approval" and "git push" in found["reason"]
