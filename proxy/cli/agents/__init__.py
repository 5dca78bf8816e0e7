"""The coding agents that `mayday run` sets up by name, since base URL variables aren't enough."""

from pathlib import Path

from proxy.cli.agents.aider import Aider
from proxy.cli.agents.base import Agent, NotRoutable
from proxy.cli.agents.claude_code import ClaudeCode
from proxy.cli.agents.codex import Codex
from proxy.cli.agents.gemini import Gemini
from proxy.cli.agents.opencode import OpenCode
from proxy.cli.run_environment import Environment

__all__ = ["Agent", "NotRoutable", "agent_for"]

_AGENTS: dict[str, type[Agent]] = {
    "aider": Aider,
    "claude": ClaudeCode,
    "codex": Codex,
    "gemini": Gemini,
    "opencode": OpenCode,
}


def agent_for(command: list[str], environ: Environment) -> Agent:
    """Raises NotRoutable."""
    return _AGENTS.get(Path(command[0]).name, Agent)(command, environ)
