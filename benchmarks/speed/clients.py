"""What every client does: send one run's requests, and accept only a proper answer."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson

from benchmarks.speed import texts
from benchmarks.speed.model import CHAT_PATH
from benchmarks.speed.processes import Failed
from benchmarks.speed.targets import Target

HEADERS = {"Authorization": "Bearer sk-benchmark", "Content-Type": "application/json"}


@dataclass(frozen=True)
class Work:
    title: str
    client: type["Client"]
    history: int = 0  # bytes at the first turn. With none, only the last exchange is sent
    stream: bool = False  # a long, paced one, in which the delay of each chunk is measured
    named: bool = True
    tools: bool = True  # without them it is a chat, whose every turn is a user's message
    turns: int = 40  # after which the client starts another run
    peers: bool = True  # whether the other gateways do it too


class Client(ABC):
    upstream = "openai"
    path = CHAT_PATH

    def __init__(self, http: aiohttp.ClientSession, target: Target, work: Work) -> None:
        self.turns = 0
        self.sent_bytes = 0
        self._http, self._target, self._work = http, target, work
        self._run = texts.identifier("job-") if work.named else None
        self._headers = HEADERS | target.headers

    @property
    def url(self) -> str:
        return self._target.url(self._run, self.turns, self.upstream, self.path)

    @abstractmethod
    def body(self) -> bytes:
        """The next request."""

    async def prepare(self) -> None:
        """What comes before the measured turns."""
        if self._work.history:  # the proxy has seen a history before its next turn comes
            await self.turn()

    async def turn(self) -> list[float]:
        """Seconds until the whole reply, or in a paced stream how late each timed chunk was."""
        body = self.body()
        began = time.perf_counter()
        try:
            async with self._http.post(self.url, data=body, headers=self._headers) as reply:
                await check_served(reply)
                waits = await self._read(reply, began)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Failed(f"Not served: {error!r}") from error
        self.turns += 1
        self.sent_bytes += len(body)
        return waits

    async def _read(self, reply: aiohttp.ClientResponse, began: float) -> list[float]:
        raw = await reply.read()
        waits = [time.perf_counter() - began]
        self._accept(raw)
        return waits

    @abstractmethod
    def _accept(self, raw: bytes) -> None:
        """Checks a whole reply, and adds it to the history if there is one."""


async def check_served(reply: aiohttp.ClientResponse) -> None:
    if reply.status not in (200, 201) or "Mayday-Signal" in reply.headers:
        raise Failed(f"Not served: {reply.status} {(await reply.text())[:400]}")


def events_of(stream: bytes, last_type: str) -> list[dict[str, Any]]:
    events = [orjson.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: ")]
    if not events or events[-1]["type"] != last_type:
        raise Failed(f"Not served: the stream ends with {stream[-400:]!r}")
    return events


def joined(entries: list[dict[str, Any]]) -> bytes:
    """To follow other entries of a JSON array, so that a history isn't encoded on every turn."""
    return b"," + orjson.dumps(entries)[1:-1]
