"""Every target on every kind of work, in interleaved rounds, and what each takes to start."""

import subprocess
import sys
from argparse import Namespace
from collections import defaultdict
from statistics import median

from benchmarks.speed import chart
from benchmarks.speed.load import (
    Spell,
    body_bytes,
    check_nothing_fired,
    cpu_ms,
    measure,
    per_second,
    percentile_ms,
    redis_ms,
    warm,
)
from benchmarks.speed.processes import ROOT, Failed
from benchmarks.speed.report import Report, figure, table
from benchmarks.speed.targets import MAYDAYS, PEERS, TITLES, Bench, Target
from benchmarks.speed.works import WORKS

CLIENTS = 8
_MOST_TIMES_RELAY = {"small": 2.8, "tools": 3.5, "history": 2.7, "stream": 1.4}
_LEAST_TIMES_UNDER_LITELLM = {"small": 15, "tools": 15, "history": 10, "stream": 9}
_MOST_STARTS = 3

Spells = dict[str, list[Spell]]  # by target, one for each round


async def compare(bench: Bench, options: Namespace, report: Report) -> None:
    targets = await _start(bench, options, report)
    rows, panels = [], {}
    for work in options.work:
        if work == "mcp":
            await _restart_with_mcp(bench, targets, options)
        alone, busy = await _rounds(bench, targets, work, options)
        cpu = {name: cpu_ms(spells) for name, spells in busy.items() if spells and name != "direct"}
        rows += _rows(work, alone, busy)
        _judge(report, work, cpu)
        if work in _MOST_TIMES_RELAY:
            panels[WORKS[work].title] = {TITLES[name]: value for name, value in cpu.items()}
    head = ["Work", "Through", "CPU ms", "Times the relay", "Rounds' range", "In Redis"]
    head += ["CPU ms, alone", "Added p50 ms", "Added p99 ms", "Requests/s"]
    report.add("cost", table(head, rows, 2))
    report.chart = chart.draw(panels)
    for target in targets.values():
        await check_nothing_fired(bench, target)
        target.stop()


async def _start(bench: Bench, options: Namespace, report: Report) -> dict[str, Target]:
    targets = {"direct": await bench.start("direct")}
    ready, idle = defaultdict(list), defaultdict(list)
    for _ in range(1 if options.quick else min(options.rounds, _MOST_STARTS)):
        for name in options.targets:
            if name in targets:
                targets[name].stop()
            profile = options.profile if name in MAYDAYS else None
            target = targets[name] = await bench.start(name, profile)
            await warm(bench, target, WORKS["tools"])
            ready[name].append(target.ready_seconds)
            idle[name].append(target.processes[0].resident_bytes() / 1e6)
    rows = [[TITLES[n], figure(median(idle[n])), figure(median(ready[n]))] for n in ready]
    report.add("start", table(["", "Idle MB", "Seconds to ready"], rows))
    if "sqlite" in ready:
        report.at_most("Idle memory, with the vocabulary", median(idle["sqlite"]), 150, "MB")
        if "relay" in ready:
            times = median(ready["sqlite"]) / median(ready["relay"])
            report.at_most("Time to ready, against the relay", times, 3)
        count = len(_server_modules_of_help())
        report.judge("Server modules that `mayday --help` imports", str(count), "none", not count)
    return targets


async def _restart_with_mcp(bench: Bench, targets: dict[str, Target], options: Namespace) -> None:
    for name in targets.keys() & MAYDAYS:
        await check_nothing_fired(bench, targets[name])
        targets[name].stop()
        targets[name] = await bench.start(name, options.profile, mcp=True)


def _server_modules_of_help() -> list[str]:
    command = [sys.executable, "-X", "importtime", "-m", "proxy", "--help"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    modules = (line.rpartition("|")[2].strip() for line in lines.splitlines())
    return [one for one in modules if one.startswith(("aiohttp", "uvloop", "proxy.server"))]


async def _rounds(
    bench: Bench, targets: dict[str, Target], work: str, options: Namespace
) -> tuple[Spells, Spells]:
    names = [name for name in targets if WORKS[work].peers or name not in PEERS]
    alone: Spells = {name: [] for name in names}
    busy: Spells = {name: [] for name in names}
    for name in list(names):
        try:
            await warm(bench, targets[name], WORKS[work], 20 if WORKS[work].history else 100)
        except Failed as failure:
            if name not in PEERS:
                raise
            print(f"{TITLES[name]}, {work}: {failure}", file=sys.stderr)
            names.remove(name)
    for number in range(options.rounds):
        print(f"{work}: round {number + 1} of {options.rounds}", file=sys.stderr)
        for name in names[:: -1 if number % 2 else 1]:
            for spells, clients in ((alone, 1), (busy, CLIENTS)):
                spell = await measure(bench, targets[name], WORKS[work], clients, options.seconds)
                spells[name].append(spell)
    return alone, busy


def _rows(work: str, alone: Spells, busy: Spells) -> list[list[str]]:
    def p50(name: str) -> float:
        return median(percentile_ms(spell.waits, 50) for spell in alone[name])

    def p99(name: str) -> float:  # one round has too few requests
        return percentile_ms((wait for spell in alone[name] for wait in spell.waits), 99)

    rows = []
    for name, spells in busy.items():
        if not spells:
            cells = ["failed", *[""] * 7]
        elif name == "direct":
            cells = [*[""] * 5, f"({figure(p50(name))})", f"({figure(p99(name))})"]
        else:
            each = sorted(cpu_ms([spell]) for spell in spells)
            relay = busy.get("relay") if name != "relay" else None
            cells = [
                figure(cpu_ms(spells)),
                figure(cpu_ms(spells) / cpu_ms(relay)) if relay else "",
                f"{figure(each[0])} to {figure(each[-1])}",
                figure(redis_ms(spells)) if name == "redis" else "",
                figure(cpu_ms(alone[name])),
                figure(p50(name) - p50("direct")),
                figure(p99(name) - p99("direct")),
            ]
        rows.append(["", TITLES[name], *cells, *([figure(per_second(spells))] if spells else [])])
    rows[0][0] = WORKS[work].title
    if not WORKS[work].stream:
        rows[1][0] = f"(sent: {figure(body_bytes(busy['direct']) / 1000)} KB)"
    return rows


def _judge(report: Report, work: str, cpu: dict[str, float]) -> None:
    if "sqlite" not in cpu or work not in _MOST_TIMES_RELAY:
        return
    title, own = WORKS[work].title, cpu["sqlite"]
    if "relay" in cpu:
        most = _MOST_TIMES_RELAY[work]
        report.at_most(f"{title}: CPU against the relay", own / cpu["relay"], most)
    if "litellm" in cpu:
        times, least = cpu["litellm"] / own, _LEAST_TIMES_UNDER_LITELLM[work]
        measured, goal = f"{figure(times)} times less", f"at least {least} times less"
        report.judge(f"{title}: CPU against LiteLLM", measured, goal, times >= least)
    if "portkey" in cpu and work != "stream":
        times = own / cpu["portkey"]
        report.judge(f"{title}: CPU against Portkey", f"{figure(times)} times", "less", times < 1)
    if "redis" in cpu:
        report.at_most(f"{title}: CPU on Redis against SQLite", cpu["redis"] / own, 1.5)
