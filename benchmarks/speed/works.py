"""The kinds of work, each of which has its rows in the table of cost."""

from dataclasses import replace

from benchmarks.speed.agents import Agent, SteeredAgent
from benchmarks.speed.claude_code import ClaudeCode
from benchmarks.speed.clients import Client, Work
from benchmarks.speed.codex import Codex
from benchmarks.speed.tool_clients import HttpWriter, McpReader

_HISTORY = Work("Next turn of a 400 KB history", Agent, history=385_000, turns=20)


def _long(title: str, client: type[Client]) -> Work:
    return replace(_HISTORY, title=title, client=client, peers=False)


WORKS = {
    "small": Work("2 KB request", Agent, tools=False),
    "tools": Work("2 KB with tool calls", Agent),
    "history": _HISTORY,
    "stream": Work("Stream of 200 chunks", Agent, stream=True),
    "unnamed": Work("2 KB with tool calls, no run id", Agent, named=False, peers=False),
    "messages": _long("Messages, as from Claude Code", ClaudeCode),
    "responses": _long("Responses, as from Codex", Codex),
    "steered": _long("400 KB history, steered", SteeredAgent),
    "write": Work("HTTP write", HttpWriter, peers=False),
    "mcp": Work("MCP call that reads", McpReader, peers=False),  # last: Mayday restarts for it
}
