"""Clients of Chat Completions: they send a history, read the reply, and add both to the history."""

import time
from typing import Any

import aiohttp
import orjson

from benchmarks.speed import texts
from benchmarks.speed.clients import Client, Work, joined
from benchmarks.speed.model import COUNT_HEADER
from benchmarks.speed.processes import Failed
from benchmarks.speed.targets import Target

_SYSTEM = {"role": "system", "content": texts.sentence(35)}
_ADVICE = "Account 42 was merged into 57. Use that one."


class Agent(Client):
    def __init__(self, http: aiohttp.ClientSession, target: Target, work: Work, **fields: Any):
        super().__init__(http, target, work)
        self._result_size = texts.LONG_RESULT if work.history else 400
        tools = texts.MANY_TOOLS if work.history else texts.FEW_TOOLS
        options = {"model": "gpt-4o-mini", "stream": work.stream, **fields}
        options |= {"tools": tools} if work.tools else {}
        task = {"role": "user", "content": texts.sentence(25 if work.tools else 190)}
        self._opening = orjson.dumps(options | {"messages": [_SYSTEM, task]}).removesuffix(b"]}")
        self._exchanges: list[bytes] = []
        size = len(self._opening)
        while size < work.history:
            self._add(texts.reply(len(self._exchanges)))
            size += len(self._exchanges[-1])

    def body(self) -> bytes:
        return b"".join([self._opening, *self._exchanges, b"]}"])

    async def _read(self, reply: aiohttp.ClientResponse, began: float) -> list[float]:
        if not self._work.stream:
            return await super()._read(reply, began)
        message, waits = await _read_stream(reply)
        self._add(message)
        return waits

    def _accept(self, raw: bytes) -> None:
        message = orjson.loads(raw)["choices"][0]["message"]
        self._add({key: message[key] for key in message.keys() & {"role", "content", "tool_calls"}})

    def _add(self, message: dict[str, Any]) -> None:
        if not self._work.history:
            self._exchanges.clear()
        self._exchanges.append(joined([message, *texts.answers(message, self._result_size)]))


class SteeredAgent(Agent):
    """A reviewer has told its model something, which Mayday must put into each of its requests."""

    async def prepare(self) -> None:
        self._headers[COUNT_HEADER] = _ADVICE
        if self._target.review_url:
            pause = f"/tenants/default/runs/{self._run}/pause"
            signal = await self._target.review(self._http, "POST", pause, json={"reason": "Advice"})
            resume = f"/signals/{signal['id']}/resume"
            await self._target.review(self._http, "POST", resume, json={"tell": _ADVICE})
        await super().prepare()

    async def _read(self, reply: aiohttp.ClientResponse, began: float) -> list[float]:
        count, expected = int(reply.headers[COUNT_HEADER]), 1 if self._target.review_url else 0
        if count != expected:
            raise Failed(f"The model got the reviewer's words {count} times, not {expected}.")
        return await super()._read(reply, began)


async def _read_stream(reply: aiohttp.ClientResponse) -> tuple[dict[str, Any], list[float]]:
    text, calls, waits, finished = "", [], [], False
    async for line in reply.content:
        if not line.startswith(b"data: {"):
            continue
        now, event = time.monotonic(), orjson.loads(line[6:])
        if "error" in event:
            raise Failed(f"Not served: {line[:400].decode()}")
        for choice in event["choices"]:
            finished = finished or bool(choice.get("finish_reason"))
            word = choice["delta"].get("content") or ""
            text += word
            if word.startswith(" @"):
                waits.append(now - float(word[2:]))
            for part in choice["delta"].get("tool_calls") or ():
                if part.get("id"):
                    calls.append(texts.call(part["function"]["name"]) | {"id": part["id"]})
                    calls[-1]["function"]["arguments"] = ""
                calls[-1]["function"]["arguments"] += part["function"].get("arguments") or ""
    if not finished:
        raise Failed("Not served: the stream broke off.")
    message: dict[str, Any] = {"role": "assistant", "content": text}
    return message | ({"tool_calls": calls} if calls else {}), waits
