"""1,000 writes from agents that retry blindly, under seeded faults. `-s` prints the counts."""

import asyncio
import random
from collections import Counter

import aiohttp
import pytest

from tests.support.tool import Answer

SEED, WRITES, AGENTS, ATTEMPTS, KILLS = 4, 1000, 25, 4, 2
FAULTS = {
    None: 70,
    "before": 6,
    "during": 6,
    "after": 6,
    "error": 4,  # a 500 after the commit
    "agent times out": 6,
    "tool stalls": 2,
}
POLICY = """
upstreams: {crm: {kind: http, url: "{tool}", timeout: 1, contract: {lookups: {lookups}}}}
"""
LOOKUP = '[{request: POST /orders, get: "/orders/{request.body.n}"}]'


class Trial:
    """The faults that each write meets, one for each time that it reaches the tool."""

    def __init__(self, tool, m=None):
        self._tool, self._m = tool, m
        chance = random.Random(SEED)
        self._faults = [
            chance.choices(list(FAULTS), list(FAULTS.values()), k=ATTEMPTS) for _ in range(WRITES)
        ]
        for number in range(1, KILLS + 1):
            self._faults[number * WRITES // (KILLS + 1)][0] = "killed"
        self._calls, self._written = {}, set()
        self._up = asyncio.Lock()
        self.kills = 0
        tool.ledger.clear()
        tool.always("*", self._answer)

    async def run(self):
        """How many orders were written, and how many copies too many."""
        numbers = iter(range(WRITES))
        async with aiohttp.ClientSession() as http:
            await asyncio.gather(*(self._agent(http, numbers) for _ in range(AGENTS)))
        copies = Counter(request.document["n"] for request in self._tool.ledger)
        return len(copies), copies.total() - len(copies)

    async def _agent(self, http, numbers):
        for number in numbers:
            for _ in range(ATTEMPTS):
                async with self._up:
                    call = self._calls[number] = asyncio.create_task(self._post(http, number))
                if await asyncio.gather(call, return_exceptions=True) == [201]:
                    break

    async def _post(self, http, number):
        base = f"{self._m.url}/r/job-{number}/crm" if self._m else self._tool.url
        async with http.post(f"{base}/orders", json={"n": number}) as response:
            await response.read()
            return response.status

    async def _answer(self, received):
        if received.method == "GET":
            return 200 if int(received.path.rpartition("/")[2]) in self._written else 404
        number = received.document["n"]
        fault = self._faults[number].pop(0)
        if fault == "before":
            return Answer(drop="before")
        self._written.add(number)
        self._tool.ledger.append(received)
        if fault == "killed" and self._m:
            async with self._up:
                await self._m.restart()
                self.kills += 1
        elif fault == "tool stalls" and self._m:
            await asyncio.wait([self._calls[number]])
        elif fault in ("agent times out", "tool stalls"):
            self._calls[number].cancel()
            await asyncio.wait([self._calls[number]])
        drop = {"during": "during", "after": "after", "killed": "after"}.get(fault)
        return Answer(500 if fault == "error" else 201, drop=drop, commits=False)


@pytest.mark.parametrize(
    ("store_url", "lookups"),
    [("sqlite", "[]"), ("redis", LOOKUP)],
    ids=["no lookup", "a lookup"],
    indirect=["store_url"],
)
async def test_no_write_is_made_twice(mayday, store_url, tool, lookups):
    written_alone, copies_alone = await Trial(tool).run()
    trial = Trial(tool, await mayday(POLICY, process=True, lookups=lookups))
    written, copies = await trial.run()
    print(f"\nwithout Mayday: {written_alone} written, {copies_alone} duplicates")
    print(f"with Mayday: {written} written, {copies} duplicates")
    assert copies_alone > 200 and trial.kills == KILLS
    assert copies == 0
    assert written > 800  # refusing everything would make no duplicates either
