"""Which recorded runs the default policy pauses, by source, through `mayday replay`'s own code.

    python benchmarks/triggers.py DATA_FOLDER [-c POLICY] [--false-alarms] [--cross-validate]

The folder's runs/*.jsonl.gz have lines of {"id", "messages", "success", "source", "task"}.
Its loops.jsonl.gz, if there is one, has lines of {"messages"}, all of which loop.
Only `messages` is replayed. A model turn costs the characters of its history and reply, over 4.
"""

import argparse
import asyncio
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from proxy.cli.common import read_json_lines
from proxy.config.loader import load_policy
from proxy.config.policy import Policy
from proxy.replay.recording import Recording
from proxy.replay.replayer import Replayer

MOST_FALSE_ALARMS = 0.01
FOLDS = 5
# What cross-validation chooses among. The first wins a tie, so the most patient come first.
CANDIDATES = {
    "`same_error.count: 4`": {"same_error": {"count": 4}},
    "`tool_failures.count: 5`": {"tool_failures": {"count": 5}},
    "`loop.problems: 5`": {"loop": {"problems": 5}},
    "the defaults": {},
    "`same_error.similarity: 0.5`": {"same_error": {"similarity": 0.5}},
    "`no_progress.count: 6`": {"no_progress": {"count": 6}},
    "`tool_failures.count: 3`": {"tool_failures": {"count": 3}},
    "`loop.count: 4`": {"loop": {"count": 4}},
    "`loop.problems: 3`": {"loop": {"problems": 3}},
    "`same_error.count: 2`": {"same_error": {"count": 2}},
}


@dataclass(eq=False)
class Run:
    id: str
    source: str
    task: str
    success: bool
    recording: Recording
    tokens: list[float]  # spent at each message


def read_runs(files):
    for file in files:
        for _, line in read_json_lines(file):
            recording = Recording({"messages": line["messages"]})
            about = (line[key] for key in ("id", "source", "task", "success"))
            yield Run(*about, recording, list(tokens_of(line["messages"])))


def tokens_of(messages):
    characters = 0
    for message in messages:
        calls = [call["function"] for call in message.get("tool_calls") or []]
        characters += len(message.get("content") or "")
        characters += sum(len(call["name"]) + len(call["arguments"]) for call in calls)
        yield characters / 4 if message["role"] == "assistant" else 0


async def pauses_under(policy, runs):
    replayer = Replayer(policy)
    outcomes = {run: await replayer.replay(run.recording) for run in runs}
    return {run: outcome for run, outcome in outcomes.items() if outcome.trigger}


async def print_loops(policy, file):
    replayer, caught = Replayer(policy), []
    for _, line in read_json_lines(file):
        outcome = await replayer.replay(Recording({"messages": line["messages"]}))
        nudges = [one.trigger for one in outcome.notices if one.action == "nudge"]
        caught.append(bool({outcome.trigger, *nudges} - {None, "unfinished", "require_approval"}))
    print(
        f"\nLoops nudged or paused: {sum(caught)}/{len(caught)} ({sum(caught) / len(caught):.1%})"
    )


def print_head(first):
    print(f"\n| {first} | failed runs paused | successful runs paused | tokens after the pause |")
    print("|---|---|---|---|")


def print_row(name, runs, pauses):
    def paused(some):
        count = sum(run in pauses for run in some)
        return f"{count}/{len(some)} ({count / len(some):.1%})" if some else "none"

    failed = [run for run in runs if not run.success]
    after = sum(sum(run.tokens[pauses[run].paused_at + 1 :]) for run in failed if run in pauses)
    saved = after / (sum(sum(run.tokens) for run in failed) or 1)
    successful = paused([run for run in runs if run.success])
    print(f"| {name} | {paused(failed)} | {successful} | {saved:.1%} |", flush=True)


def best_on(runs, tried):
    """The most failed runs within the limit on false alarms; else the fewest false alarms."""
    allowed = MOST_FALSE_ALARMS * sum(run.success for run in runs)

    def merit(pauses):
        paused = Counter(run.success for run in runs if run in pauses)
        return -max(allowed, paused[True]), paused[False]

    return max(tried, key=merit)


def held_out(runs, tried, fold_of):
    """Each fold's pauses, under the candidate that the other folds choose."""
    pauses = {}
    for fold in {fold_of(run) for run in runs}:
        chosen = best_on([run for run in runs if fold_of(run) != fold], tried)
        pauses |= {run: outcome for run, outcome in chosen.items() if fold_of(run) == fold}
    return pauses


def cross_validate(runs):
    print_head("settings")
    tried = []
    for name, triggers in CANDIDATES.items():
        policy = Policy.model_validate({"defaults": {"triggers": triggers}})
        tried.append(asyncio.run(pauses_under(policy, runs)))
        print_row(name, runs, tried[-1])
    print_head("held out")
    by_task = held_out(runs, tried, lambda run: zlib.crc32(str(run.task).encode()) % FOLDS)
    print_row(f"by task, {FOLDS} folds", runs, by_task)
    print_row("by source, one at a time", runs, held_out(runs, tried, lambda run: run.source))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder that holds runs/")
    parser.add_argument("-c", "--config", type=Path, help="a policy in place of the defaults")
    parser.add_argument("--false-alarms", action="store_true", help="list them")
    parser.add_argument("--cross-validate", action="store_true", help="choose on held-out runs")
    options = parser.parse_args()
    files = sorted((options.folder / "runs").glob("*.jsonl*"))
    if not files:
        parser.error(f"{options.folder / 'runs'} has no .jsonl or .jsonl.gz files")
    runs = list(read_runs(files))
    pauses = asyncio.run(pauses_under(load_policy(options.config), runs))

    print_head("source")
    for source in sorted({run.source for run in runs}):
        print_row(source, [run for run in runs if run.source == source], pauses)
    print_row("all", runs, pauses)
    print_head("first trigger")
    for trigger, _ in Counter(outcome.trigger for outcome in pauses.values()).most_common():
        own = {run: outcome for run, outcome in pauses.items() if outcome.trigger == trigger}
        print_row(f"`{trigger}`", runs, own)
    for run, outcome in pauses.items() if options.false_alarms else ():
        if run.success:
            print(f"{run.id}, message {outcome.paused_at}: {outcome.reason}")
    if (loops := options.folder / "loops.jsonl.gz").exists():
        asyncio.run(print_loops(load_policy(options.config), loops))
    if options.cross_validate:
        cross_validate(runs)


if __name__ == "__main__":
    main()
