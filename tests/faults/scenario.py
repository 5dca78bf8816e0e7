"""Agents and faults side by side, until the run is long enough and has seen enough.

It lasts at least MAYDAY_FAULT_SECONDS, and for at least MAYDAY_FAULT_OPERATIONS requests of agents
and reviewers. MAYDAY_FAULT_SEED repeats the agents' choices and the faults' order, though not how
the machine interleaves them.
"""

import asyncio
import os
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from tests.faults.episodes import EPISODES, lost_clients
from tests.faults.episodes.writes import MISHAPS, early_read
from tests.faults.skew import SkewedReplica
from tests.faults.world import POLICY, World
from tests.support.mayday import completed

SECONDS = float(os.environ.get("MAYDAY_FAULT_SECONDS", 10))
OPERATIONS = int(os.environ.get("MAYDAY_FAULT_OPERATIONS", 0))
IS_LONG = "MAYDAY_FAULT_SECONDS" in os.environ or OPERATIONS > 0
OVERTIME = 150  # for a slow machine to see enough
TIMEOUT = 2 * SECONDS + OPERATIONS / 25 + OVERTIME + 300

ENOUGH = Counter(
    {
        "replica killed in flight": 2,
        "store-unavailable": 2,
        "request cut off": 2,
        **dict.fromkeys(MISHAPS, 2),
        "MCP write lost": 2,
        "outcome-unknown": 10,
        "sent again after a look": 1,
        "hung up on a write": 2,
        "late answer": 1,
        "retried under a new key": 2,
        "another run read": 2,
        "early read on a clock that is ahead": 2,
        "unread answer given again": 2,
        "pause overtook a reply": 2,
        "run-paused": 10,
        "race decided": 5,
        "approval spent": 1,
        "held reply released": 1,
        "kept reply delivered": 1,
        "kept reply delivered with an edit": 1,
        "rejection corrected": 1,
        "told on three turns": 1,
        "nudged on three turns": 1,
        "run's tokens spent": 1,
        "user's tokens spent": 1,
        "tool calls spent": 1,
        "too-early": 1,
        "model call: drop": 1,
        "model call: leave": 1,
        "model call: fail": 1,
        "stalled stream cut off": 1,
        "stalled answer cut off": 1,
        "abandoned call cancelled": 2,
        "reply compared": 5,
    }
)


class Scenario:
    def __init__(self, world, seed):
        self.world, self.seconds = world, 0
        self._seed, self._actors = seed, []

    def repeat(self, action, *arguments, pause=(0, 0)):
        """While it runs, await `action(world, rng, *arguments)` after each pause, in seconds."""
        self._actors.append((action, arguments, pause))

    async def run(self, agents, enough, memory=None):
        for _ in range(agents):
            self.repeat(_any_episode)
        # It waits for two replicas, which would hold up an agent.
        self.repeat(early_read, pause=(0.05, 0.3))
        # Each moves megabytes, so they have a pace of their own.
        for episode in (lost_clients.stalled_stream, lost_clients.stalled_answer):
            self.repeat(episode, pause=(2, 8) if IS_LONG else (0, 1))
        self._enough, self._ended = ENOUGH + Counter(enough), asyncio.Event()
        async with asyncio.TaskGroup() as group:
            for number, actor in enumerate(self._actors):
                group.create_task(self._act(random.Random(f"{self._seed} {number}"), *actor))
            await self._watch(memory)
            self._ended.set()

    def verify(self):
        broken = {promise: found[:3] for promise, found in self.world.broken.items()}
        assert not broken, broken
        missing = self._enough - self.world.seen
        assert not missing, f"too little happened for the checks to mean much: {missing}"

    async def _act(self, rng, action, arguments, pause):
        while True:
            if seconds := rng.uniform(*pause):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._ended.wait(), seconds)
            if self._ended.is_set():
                return
            await action(self.world, rng, *arguments)

    async def _watch(self, memory):
        world, began, minutes = self.world, time.monotonic(), 0
        while not world.broken:
            await asyncio.sleep(0.5)
            self.seconds, operations = time.monotonic() - began, world.operations.total()
            world.drop_old_requests()
            if memory:
                memory.take(operations)
            if minutes < (minutes := int(self.seconds // 60)):
                print(f"{minutes} min: {operations:,} operations", flush=True)
            is_waiting = self._enough - world.seen and self.seconds < SECONDS + OVERTIME
            if self.seconds >= SECONDS and operations >= OPERATIONS and not is_waiting:
                return


async def _any_episode(world, rng):
    await rng.choice(EPISODES)(world, rng)


@asynccontextmanager
async def two_replicas(folder, model, tool, store_url):
    """Gives a Scenario on them."""
    seed = os.environ.get("MAYDAY_FAULT_SEED") or str(random.randrange(10**9))
    print(f"MAYDAY_FAULT_SEED={seed}")
    (policy := folder / "policy.yaml").write_text(completed(POLICY, model=model.url, tool=tool.url))
    replicas = [
        SkewedReplica(policy, store_url, random.Random(f"{seed} {is_ahead}"), is_ahead=is_ahead)
        for is_ahead in (False, True)
    ]
    async with AsyncExitStack() as stack:
        for replica in replicas:
            stack.push_async_callback(replica.stop)
            stack.push_async_callback(replica.http.close)
        await asyncio.gather(*(replica.start() for replica in replicas))
        yield Scenario(World(model, tool, replicas), seed)
