"""How Mayday's cost changes with size, age and numbers. Each function gives one table."""

import asyncio
import http.client
import time
from argparse import Namespace
from dataclasses import replace
from statistics import median
from urllib.parse import urlsplit

from benchmarks.speed.agents import Agent
from benchmarks.speed.clients import HEADERS, Work
from benchmarks.speed.load import (
    Spell,
    body_bytes,
    check_nothing_fired,
    cpu_ms,
    drive,
    measure,
    per_second,
    percentile_ms,
    redis_ms,
    warm,
)
from benchmarks.speed.processes import Failed
from benchmarks.speed.report import Report, figure, table
from benchmarks.speed.targets import TITLES, Bench, Target
from benchmarks.speed.works import WORKS

_SMALL, _HISTORY = WORKS["tools"], WORKS["history"]
_NO_GROWTH = 1.2  # times, which allows for the noise between two measurements of one thing
_NO_STALL_MS = 100
_HOLD_SECONDS = 6  # two keep-alives on each stream
OLD_TURNS = 5000
STORED_RUNS = 100_000
HELD_STREAMS = 1000


async def _warmed(bench: Bench, store: str = "sqlite:///state.db", workers: int = 1) -> Target:
    target = await bench.mayday(store, workers=workers)
    await asyncio.gather(*(warm(bench, target, _SMALL) for _ in range(8)))
    return target


async def _finish(bench: Bench, *targets: Target) -> None:
    for target in targets:
        await check_nothing_fired(bench, target)
        target.stop()


def _history_of(size: int) -> Work:
    return replace(_HISTORY, history=size)


async def size(bench: Bench, options: Namespace, report: Report) -> str:
    target = await _warmed(bench)
    sizes = (385_000, 1_000_000, 2_000_000, 4_000_000)
    first, later = {one: [] for one in sizes}, {one: [] for one in sizes}
    for _ in range(options.rounds):
        for one in sizes:
            agents = [Agent(bench.http, target, _history_of(one))]
            first[one].append(await drive(target, agents, Spell(), 1))
            later[one].append(await drive(target, agents, Spell(), _HISTORY.turns))
    await _finish(bench, target)
    least, most = later[sizes[0]], later[sizes[-1]]
    times, body_times = cpu_ms(most) / cpu_ms(least), body_bytes(most) / body_bytes(least)
    report.at_most("CPU per turn, 4 MB against 400 KB", times, body_times)
    rows = [
        [f"{figure(body_bytes(later[one]) / 1e6)} MB"]
        + [figure(cpu_ms(spells[one])) for spells in (later, first)]
        for one in sizes
    ]
    return table(["History", "CPU ms, next turn", "CPU ms, first sight"], rows)


async def age(bench: Bench, options: Namespace, report: Report) -> str:
    target, turns = await _warmed(bench), 100
    ages = {turns: [], OLD_TURNS // 5: [], OLD_TURNS: []}
    agents = {one: Agent(bench.http, target, _SMALL) for one in ages}
    for one, agent in agents.items():
        await drive(target, [agent], Spell(), one)
    for _ in range(options.rounds):
        young = Agent(bench.http, target, _SMALL)
        for one, agent in (agents | {turns: young}).items():
            ages[one].append(await drive(target, [agent], Spell(), turns))
    await _finish(bench, target)
    times = cpu_ms(ages[OLD_TURNS]) / cpu_ms(ages[turns])
    report.at_most(f"CPU per turn, after {OLD_TURNS:,} turns against a new run", times, _NO_GROWTH)
    names = {one: f"After {one:,}" for one in ages} | {turns: f"The first {turns}"}
    return table(["Turns of a run", "CPU ms"], [[names[n], figure(cpu_ms(ages[n]))] for n in ages])


async def stored(bench: Bench, options: Namespace, report: Report) -> str:
    from benchmarks.speed.stored_runs import fill

    file = bench.folder() / "state.db"
    await fill(bench.policy(f"sqlite:///{file}"), STORED_RUNS)
    megabytes = file.stat().st_size / 1e6
    empty, full = await _warmed(bench), await _warmed(bench, f"sqlite:///{file}")
    few, many = [], []
    for _ in range(options.rounds):
        few.append(await measure(bench, empty, _SMALL, 8, options.seconds))
        many.append(await measure(bench, full, _SMALL, 8, options.seconds))
    await _finish(bench, empty, full)
    what = f"CPU per turn, with {STORED_RUNS:,} stored runs against none"
    report.at_most(what, cpu_ms(many) / cpu_ms(few), _NO_GROWTH)
    names = ("None", f"{STORED_RUNS:,} ({figure(megabytes)} MB)")
    rows = [
        [name, figure(cpu_ms(spells)), figure(per_second(spells))]
        for name, spells in zip(names, (few, many), strict=True)
    ]
    return table(["Stored runs", "CPU ms", "Requests/s"], rows)


async def held(bench: Bench, _: Namespace, report: Report) -> str:
    gate = {"tool": "refund_*", "reason": "A refund"}
    target = await bench.mayday(require_approval=[gate])
    process, streams, sizes = target.processes[0], [], []

    async def stream() -> None:
        agent = Agent(bench.http, target, WORKS["stream"], user="refunds")
        sizes.append(len(agent.body()))
        async with bench.http.post(agent.url, data=agent.body(), headers=HEADERS) as reply:
            await reply.read()

    async def all_are_held() -> bool:
        if any(one.done() for one in streams):
            raise Failed("A stream that should be held has ended.")
        await asyncio.sleep(0.1)
        return len(await bench.signals(target)) == len(streams)

    async def hold(count: int) -> int:
        """Resident bytes once that many more are held."""
        for _ in range(count):
            streams.append(asyncio.create_task(stream()))
            await asyncio.sleep(0.002)
        await process.until("the streams to be held", all_are_held)
        return process.resident_bytes()

    try:
        before = await hold(10)  # the first ones import what a hold needs
        kilobytes = (await hold(HELD_STREAMS) - before) / HELD_STREAMS / 1000
        cpu, began = process.cpu_seconds(), time.perf_counter()
        await asyncio.sleep(_HOLD_SECONDS)
        share = (process.cpu_seconds() - cpu) / (time.perf_counter() - began)
        await all_are_held()
    finally:
        for one in streams:
            one.cancel()
        await asyncio.gather(*streams, return_exceptions=True)
    target.stop()
    report.at_most("Memory of a held stream, with its request and reply", kilobytes, 100, "KB")
    row = [f"{HELD_STREAMS:,}", figure(median(sizes) / 1000), figure(kilobytes), f"{share:.1%}"]
    return table(["Held streams", "Request KB", "Memory KB each", "Of a core, for all"], [row], 0)


def _post(url: str, body: bytes) -> float:
    """For a thread, so that sending a large body doesn't delay the client of the small ones."""
    address, began = urlsplit(url), time.perf_counter()
    connection = http.client.HTTPConnection(address.netloc, timeout=120)
    try:
        connection.request("POST", address.path, body, HEADERS)
        reply = connection.getresponse()
        text = reply.read()
    finally:
        connection.close()
    if reply.status != 200:
        raise Failed(f"Not served: {reply.status} {text[:400]!r}")
    return time.perf_counter() - began


async def stall(bench: Bench, options: Namespace, report: Report) -> str:
    targets, rows = {"relay": await bench.start("relay"), "sqlite": await _warmed(bench)}, []
    for megabytes in (4, 32):
        longest, usual, taken = ({name: [] for name in targets} for _ in range(3))
        for _ in range(min(options.rounds, 3)):
            body = Agent(bench.http, targets["relay"], _history_of(megabytes * 10**6)).body()
            for name, target in targets.items():
                small, waits = Agent(bench.http, target, _SMALL), []
                await small.turn()
                url = Agent(bench.http, target, _SMALL).url
                large = asyncio.create_task(asyncio.to_thread(_post, url, body))
                while not large.done():
                    waits += await small.turn()
                taken[name].append(1000 * large.result())
                usual[name].append(percentile_ms(waits, 50))
                longest[name].append(1000 * max(waits))
        for name in targets:
            figures = (figure(median(one[name])) for one in (taken, usual, longest))
            rows.append([f"{megabytes} MB", TITLES[name], *figures])
        what = f"Slowest small request beside a new {megabytes} MB history"
        report.at_most(what, median(longest["sqlite"]), _NO_STALL_MS, "ms")
    await _finish(bench, *targets.values())
    head = ["Large request", "Through", "It took, ms", "Small ones, p50 ms", "Slowest ms"]
    return table(head, rows, labels=2)


async def replicas(bench: Bench, options: Namespace, _: Report) -> str:
    redis, url = await bench.redis()
    one, other = await _warmed(bench, url), await _warmed(bench, url)
    both = replace(one, urls=one.urls + other.urls, processes=one.processes + other.processes)
    on_redis = {"One process": one, "Two replicas": both}
    on_redis["`--workers 2`"] = await _warmed(bench, url, workers=2)
    targets = {("Redis", name): replace(target, redis=redis) for name, target in on_redis.items()}
    targets["SQLite", "One process"] = await _warmed(bench)
    targets["SQLite", "`--workers 2`"] = await _warmed(bench, workers=2)
    spells = {key: [] for key in targets}
    for _round in range(options.rounds):
        for key, target in targets.items():
            spells[key].append(await measure(bench, target, _SMALL, 32, options.seconds))
    for target in targets.values():
        await check_nothing_fired(bench, target)
    for target in targets.values():
        target.stop()
    rows = [
        [*key, *(figure(of(some)) if of(some) else "" for of in (per_second, cpu_ms, redis_ms))]
        for key, some in spells.items()
    ]
    turns = 1000 / redis_ms(spells["Redis", "Two replicas"])
    return (
        table(["Store", "Mayday as", "Requests/s", "CPU ms", "In Redis"], rows, labels=2)
        + f"\n\nAt the two replicas' cost, one Redis core carries {round(turns, -2):,.0f} "
        "model turns a second."
    )


SCALINGS = {one.__name__: one for one in (size, age, stored, held, stall, replicas)}
