"""A client of Anthropic Messages, whose requests are laid out as Claude Code's are."""

import uuid
from collections import defaultdict
from typing import Any

import aiohttp
import orjson

from benchmarks.speed import messages_api, texts
from benchmarks.speed.clients import Client, Work, events_of, joined
from benchmarks.speed.targets import Target

_MARK = {"cache_control": {"type": "ephemeral"}}
_SYSTEM = [
    {"type": "text", "text": texts.sentence(12)} | _MARK,
    {"type": "text", "text": texts.INSTRUCTIONS} | _MARK,
]
_TOOLS = [
    {
        "name": tool["name"],
        "description": f"{tool['description']} {texts.paragraphs(1800)}",  # each has a manual
        "input_schema": tool["parameters"],
    }
    for tool in (one["function"] for one in texts.MANY_TOOLS)
]


class ClaudeCode(Client):
    upstream = "anthropic"
    path = f"{messages_api.PATH}?beta=true"

    def __init__(self, http: aiohttp.ClientSession, target: Target, work: Work) -> None:
        super().__init__(http, target, work)
        session = str(uuid.uuid4())
        self._headers |= {"anthropic-version": "2023-06-01", "x-claude-code-session-id": session}
        user = {"device_id": texts.identifier(""), "account_uuid": "", "session_id": session}
        options = {
            "system": _SYSTEM,
            "tools": _TOOLS,
            "metadata": {"user_id": orjson.dumps(user).decode()},
            "max_tokens": 32_000,
            "thinking": {"type": "enabled", "budget_tokens": 31_999},
            "stream": True,
        }
        reminder = f"<system-reminder>\n{texts.paragraphs(2000)}\n</system-reminder>"
        messages = [
            {"role": "user", "content": [_text(reminder), _text(texts.sentence(25))]},
            {"role": "system", "content": [_text(texts.sentence(60))]},
        ]
        opening = orjson.dumps({"model": messages_api.MODEL, "messages": messages})
        self._parts = [opening.removesuffix(b"]}")]
        self._newest: list[dict[str, Any]] = []
        self._closing = b"]," + orjson.dumps(options)[1:]
        size = len(opening) + len(self._closing)
        while size < work.history:
            self._add(messages_api.content(texts.reply(len(self._parts))))
            size += len(self._parts[-1])

    def body(self) -> bytes:
        """The newest messages have cache marks, which they lose on the next turn."""
        marked = [
            one | {"content": [*one["content"][:-1], one["content"][-1] | _MARK]}
            for one in self._newest
        ]
        return b"".join([*self._parts[:-1], joined(marked), self._closing])

    def _accept(self, raw: bytes) -> None:
        blocks: list[dict[str, Any]] = []
        for event in events_of(raw, "message_stop"):
            if event["type"] == "content_block_start":
                blocks.append(event["content_block"])
                fields: defaultdict[str, str] = defaultdict(str)
            elif event["type"] == "content_block_delta":
                field = messages_api.DELTA_FIELDS[event["delta"]["type"]]
                fields[field] += event["delta"][field]
            elif event["type"] == "content_block_stop":
                arguments = fields.pop("partial_json", None)
                blocks[-1] |= {"input": orjson.loads(arguments)} if arguments else fields
        self._add(blocks)

    def _add(self, blocks: list[dict[str, Any]]) -> None:
        calls = [block for block in blocks if block["type"] == "tool_use"]
        answers = [_result(call, texts.LONG_RESULT // len(calls)) for call in calls]
        self._newest = [
            {"role": "assistant", "content": blocks},
            {"role": "user", "content": answers or [_text(texts.next_task())]},
        ]
        self._parts.append(joined(self._newest))


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _result(call: dict[str, Any], size: int) -> dict[str, Any]:
    text = texts.result(call["name"], orjson.dumps(call["input"]).decode(), size)
    return {"tool_use_id": call["id"], "type": "tool_result", "content": text}
