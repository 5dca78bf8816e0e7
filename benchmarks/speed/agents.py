"""The clients: agents that send their history, read the reply, and add both to the history."""

import time
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson

from benchmarks.speed import texts
from benchmarks.speed.processes import Failed
from benchmarks.speed.targets import Target

HEADERS = {"Authorization": "Bearer sk-benchmark", "Content-Type": "application/json"}
_SYSTEM = {"role": "system", "content": texts.sentence(35)}


@dataclass(frozen=True)
class Work:
    title: str
    history: int = 0  # bytes at the first turn. With none, only the last exchange is sent
    stream: bool = False
    named: bool = True
    tools: bool = True  # without them it is a chat, whose every turn is a user's message
    turns: int = 40  # after which the agent starts another run


WORKS = {
    "small": Work("2 KB request", tools=False),
    "tools": Work("2 KB with tool calls"),
    "history": Work("Next turn of a 400 KB history", history=385_000, turns=20),
    "stream": Work("Stream of 200 chunks", stream=True),
    "unnamed": Work("2 KB with tool calls, no run id", named=False),
}


class Agent:
    def __init__(self, http: aiohttp.ClientSession, target: Target, work: Work, **fields: Any):
        self.turns = 0
        self.sent_bytes = 0
        self._http, self._target, self._work = http, target, work
        self._run = texts.identifier("job-") if work.named else None
        self._result_size = 2400 if work.history else 400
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

    @property
    def url(self) -> str:
        return self._target.url(self._run, self.turns)

    def body(self) -> bytes:
        return b"".join([self._opening, *self._exchanges, b"]}"])

    async def turn(self) -> list[float]:
        """Seconds until the whole reply, or in a stream how late each timed chunk was."""
        body, headers = self.body(), HEADERS | self._target.headers
        began = time.perf_counter()
        try:
            async with self._http.post(self.url, data=body, headers=headers) as reply:
                if reply.status != 200 or "Mayday-Signal" in reply.headers:
                    raise Failed(f"Not served: {reply.status} {(await reply.text())[:400]}")
                if self._work.stream:
                    message, waits = await _read_stream(reply)
                else:
                    raw = await reply.read()
                    waits = [time.perf_counter() - began]
                    message = orjson.loads(raw)["choices"][0]["message"]
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Failed(f"Not served: {error!r}") from error
        self.turns += 1
        self.sent_bytes += len(body)
        self._add({key: message[key] for key in message.keys() & {"role", "content", "tool_calls"}})
        return waits

    def _add(self, message: dict[str, Any]) -> None:
        if not self._work.history:
            self._exchanges.clear()
        messages = [message, *texts.answers(message, self._result_size)]
        self._exchanges.append(b"," + orjson.dumps(messages)[1:-1])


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
    return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {}), waits
