"""One timed spell of requests to one target."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from statistics import median

from benchmarks.speed.clients import Client, Work
from benchmarks.speed.processes import Failed
from benchmarks.speed.targets import Bench, Target

_SETTLE_SECONDS = 0.02  # for work that a proxy does after its reply


@dataclass
class Spell:
    requests: int = 0
    sent_bytes: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    redis_seconds: float = 0
    waits: list[float] = field(default_factory=list)


def cpu_ms(spells: Iterable[Spell]) -> float:
    return median(1000 * spell.cpu_seconds / spell.requests for spell in spells)


def redis_ms(spells: Iterable[Spell]) -> float:
    return median(1000 * spell.redis_seconds / spell.requests for spell in spells)


def per_second(spells: Iterable[Spell]) -> float:
    return median(spell.requests / spell.seconds for spell in spells)


def body_bytes(spells: Iterable[Spell]) -> float:
    return median(spell.sent_bytes / spell.requests for spell in spells)


def percentile_ms(waits: Iterable[float], percent: int) -> float:
    ordered = sorted(waits)
    return 1000 * ordered[min(len(ordered) - 1, len(ordered) * percent // 100)]


async def measure(bench: Bench, target: Target, work: Work, clients: int, seconds: float) -> Spell:
    """Each client sends its next request as soon as it has the last one's reply."""
    spell = Spell()
    while spell.seconds < seconds:
        agents = [work.client(bench.http, target, work) for _ in range(clients)]
        for agent in agents:
            await agent.prepare()
        if work.history:  # a new run would have to be prepared, which isn't to be measured
            await drive(target, agents, spell, work.turns, seconds - spell.seconds)
        else:
            await drive(target, agents, spell, work.turns, seconds, (bench, work))
    return spell


async def drive(
    target: Target,
    agents: Sequence[Client],
    spell: Spell,
    turns: int,
    seconds: float = float("inf"),
    renew: tuple[Bench, Work] | None = None,
) -> Spell:
    """Stops after `seconds` or `turns`; with `renew`, a new run follows each that has ended."""

    async def client(agent: Client) -> None:
        taken = 0
        while True:
            before = agent.sent_bytes
            spell.waits.extend(await agent.turn())
            spell.requests += 1
            spell.sent_bytes += agent.sent_bytes - before
            taken += 1
            if time.perf_counter() - began >= seconds or (taken == turns and not renew):
                return
            if taken == turns and renew:
                agent, taken = renew[1].client(renew[0].http, target, renew[1]), 0

    async with _metered(target, spell):
        began = time.perf_counter()
        outcomes = await asyncio.gather(*map(client, agents), return_exceptions=True)
        spell.seconds += time.perf_counter() - began
    for outcome in outcomes:
        if outcome:
            raise outcome
    return spell


@asynccontextmanager
async def _metered(target: Target, spell: Spell) -> AsyncIterator[None]:
    if target.profiled:
        target.processes[0].signal(signal.SIGUSR1)
    await asyncio.sleep(_SETTLE_SECONDS)
    cpu, redis = target.cpu_seconds(), target.redis_seconds()
    yield
    await asyncio.sleep(_SETTLE_SECONDS)
    spell.cpu_seconds += target.cpu_seconds() - cpu
    spell.redis_seconds += target.redis_seconds() - redis
    if target.profiled:
        target.processes[0].signal(signal.SIGUSR2)
        await asyncio.sleep(_SETTLE_SECONDS)


async def warm(bench: Bench, target: Target, work: Work, turns: int = 20) -> None:
    """Lets the target import and compile what it needs. None of it is measured."""
    agent = work.client(bench.http, target, work)
    await agent.prepare()
    for _ in range(1 if work.stream else turns):
        await agent.turn()


async def check_nothing_fired(bench: Bench, target: Target) -> None:
    for one in await bench.signals(target) if target.review_url else ():
        if one["trigger"] != "manual":  # a reviewer pauses a steered run, to tell it something
            raise Failed(f"The work raised a signal, `{one['trigger']}`, so it isn't ordinary.")
