"""A client of OpenAI Responses, whose requests are laid out as Codex's are."""

import uuid
from typing import Any

import aiohttp
import orjson

from benchmarks.speed import responses_api, texts
from benchmarks.speed.clients import Client, Work, events_of, joined
from benchmarks.speed.targets import Target


class Codex(Client):
    path = responses_api.PATH

    def __init__(self, http: aiohttp.ClientSession, target: Target, work: Work) -> None:
        super().__init__(http, target, work)
        session = str(uuid.uuid4())
        self._headers |= {"session-id": session, "thread-id": session}
        context = f"<environment_context>\n{texts.sentence(20)}\n</environment_context>"
        first = {
            "model": responses_api.MODEL,
            "instructions": texts.INSTRUCTIONS,
            "input": [
                _message("developer", texts.paragraphs(2000)),
                _message("user", context),
                _message("user", texts.sentence(25)),
            ],
        }
        options = {
            "tools": responses_api.TOOLS,
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "reasoning": {"effort": "medium", "summary": "auto"},
            "store": False,
            "stream": True,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": session,
        }
        self._parts = [orjson.dumps(first).removesuffix(b"]}")]
        self._closing = b"]," + orjson.dumps(options)[1:]
        size = len(self._parts[0]) + len(self._closing)
        while size < work.history:
            self._add(responses_api.output(texts.reply(len(self._parts))))
            size += len(self._parts[-1])

    def body(self) -> bytes:
        return b"".join([*self._parts, self._closing])

    def _accept(self, raw: bytes) -> None:
        self._add(events_of(raw, "response.completed")[-1]["response"]["output"])

    def _add(self, output: list[dict[str, Any]]) -> None:
        # With `store: false`, the provider wouldn't know an item's id.
        items = [{k: v for k, v in item.items() if k not in ("id", "status")} for item in output]
        calls = [item for item in items if item["type"] == "function_call"]
        answers = [_result(call, texts.LONG_RESULT // len(calls)) for call in calls]
        self._parts.append(joined(items + (answers or [_message("user", texts.next_task())])))


def _message(role: str, text: str) -> dict[str, Any]:
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def _result(call: dict[str, Any], size: int) -> dict[str, Any]:
    text = texts.result(call["name"], call["arguments"], size)
    return {"type": "function_call_output", "call_id": call["call_id"], "output": text}
