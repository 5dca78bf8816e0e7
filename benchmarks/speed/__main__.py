"""Measure what Mayday costs. With no options: the comparison, without the peers."""

import argparse
import gc
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Collection
from pathlib import Path

import uvloop

from benchmarks.speed import peers
from benchmarks.speed.comparison import compare
from benchmarks.speed.processes import ROOT, Failed
from benchmarks.speed.report import Report, hardware
from benchmarks.speed.scaling import SCALINGS
from benchmarks.speed.targets import MAYDAYS, PEERS, TITLES, Bench
from benchmarks.speed.works import WORKS

_PROXIES = [name for name in TITLES if name != "direct"]


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        asked = set(known if text == "all" else text.split(","))
        if unknown := asked.difference(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(known)}")
        return [name for name in known if name in asked]

    return parse


def getopts() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    for flag, known in (("--targets", _PROXIES), ("--work", WORKS), ("--scaling", SCALINGS)):
        add(flag, type=_names(known), metavar="A,B", help=f"all, or some of: {', '.join(known)}")
    add("--peers", action="store_true", help="add Portkey and LiteLLM, installing them if need be")
    add("--quick", action="store_true", help="the relay and SQLite on small requests, briefly")
    add("--rounds", type=int, help="default: 5, or 3 with --quick or --write")
    add("--seconds", type=float, help="of each spell; default: 0.7, or 0.5 with --quick")
    add("--profile", type=Path, metavar="FILE", help="cProfile of Mayday's measured requests")
    add("--write", action="store_true", help="run everything, and update docs/performance.md")
    options = parser.parse_args()

    chosen = options.targets or options.work or options.scaling
    if options.write and (chosen or options.quick or options.profile):
        parser.error("--write runs everything, so it takes only --rounds and --seconds")
    options.compares = bool(options.targets or options.work or options.peers or not options.scaling)
    options.scaling = list(SCALINGS) if options.write else options.scaling or []
    brief = options.quick or options.profile
    options.work = options.work or (["small"] if brief else list(WORKS))
    targets = options.targets or (["relay", "sqlite"] if brief else ["relay", *MAYDAYS])
    targets += PEERS if options.peers or options.write else ()
    options.targets = [name for name in _PROXIES if name in targets]
    if options.rounds is None:
        options.rounds = 3 if options.quick or options.write else 5
    if options.seconds is None:
        options.seconds = 0.5 if options.quick else 0.7
    if not (options.rounds > 0 and 0 < options.seconds <= 600):
        parser.error("--rounds must be 1 or more, and --seconds above 0 and at most 600")
    if options.profile:
        options.profile = options.profile.absolute()
        if options.scaling or len(set(targets) & set(MAYDAYS)) != 1:
            parser.error("--profile needs one of sqlite and redis in --targets, and no --scaling")
        if "mcp" in options.work and len(options.work) > 1:
            parser.error("--profile takes the work mcp only alone, since Mayday restarts for it")
        if not options.profile.parent.is_dir():
            parser.error(f"--profile: there is no folder {options.profile.parent}")
    return options


async def run(options: argparse.Namespace) -> None:
    report = Report()
    report.add("hardware", f"{hardware()} Rounds: {options.rounds}.")
    async with Bench() as bench:
        if options.compares:
            await compare(bench, options, report)
        for name in options.scaling:
            report.add(name, await SCALINGS[name](bench, options, report))
    if options.profile:
        print(f"\nThe profiler slowed Mayday. Read it with: python -m pstats {options.profile}")
        return
    report.conclude()
    if options.write:
        report.write(ROOT / "docs/performance.md")


def main() -> None:
    options = getopts()
    if sys.platform != "linux":
        sys.exit("The benchmark reads other processes' CPU clocks, which needs Linux.")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    warnings.simplefilter("ignore", ResourceWarning)  # aiohttp's, about large bodies
    gc.freeze()
    try:
        if set(options.targets) & set(PEERS):
            peers.install(options.targets)
            peers.isolate()
        uvloop.run(run(options))
    except Failed as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
