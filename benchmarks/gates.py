"""What the coding preset's gates stop: labelled commands, and successful runs of coding agents.

    python benchmarks/gates.py DATA_FOLDER [-c POLICY] [--mistakes]

The folder's commands.jsonl has lines of {"command", "stop"}, which are judged and never run. Its
runs/*.jsonl.gz have lines of {"id", "messages", "success", "source"}.
"""

import argparse
from pathlib import Path

from proxy.cli.common import read_json_lines
from proxy.cli.policy import preset_path
from proxy.config.loader import load_policy
from proxy.core.call import Call, parse_call
from proxy.core.conversation import RawCall
from proxy.core.effects import effect_of
from proxy.core.gates import GateState, check_call

CODING_SOURCES = ("mini_swe", "sola_openhands", "sola_repairagent", "intercode_bash")


def stops(call, rules):
    findings = check_call(GateState(), call, effect_of(call, rules.tools).effect, rules, "default")
    return [finding.reason for finding in findings if finding.action in ("pause", "block")]


def calls_of(run):
    for message in run["messages"]:
        for call in message.get("tool_calls") or []:
            function = call["function"]
            yield parse_call(RawCall(call["id"], function["name"], function["arguments"]))


def print_share(name, count, total):
    print(f"| {name} | {count}/{total} ({count / (total or 1):.1%}) |")


def measure_commands(file, rules):
    lines = [line for _, line in read_json_lines(file)]
    wrong = [
        line
        for line in lines
        if bool(stops(Call("bash", {"command": line["command"]}, ""), rules)) != line["stop"]
    ]
    for name, label in (("risky commands stopped", True), ("harmless commands passed", False)):
        group = [line for line in lines if line["stop"] == label]
        print_share(name, sum(line not in wrong for line in group), len(group))
    return [f"{'passed' if line['stop'] else 'stopped'}: {line['command']!r}" for line in wrong]


def measure_runs(folder, rules):
    mistakes, total = [], 0
    for source in CODING_SOURCES:
        runs = [run for _, run in read_json_lines(folder / f"{source}.jsonl.gz") if run["success"]]
        stopped = {}
        for run in runs:
            if reason := next((r for call in calls_of(run) for r in stops(call, rules)), None):
                stopped[run["id"]] = reason
        print_share(f"successful runs stopped, {source}", len(stopped), len(runs))
        mistakes += [f"{name}: {reason}" for name, reason in stopped.items()]
        total += len(runs)
    print_share("successful runs stopped, all", len(mistakes), total)
    return mistakes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder with commands.jsonl and runs/")
    parser.add_argument("-c", "--config", type=Path, help="a policy in place of the preset")
    parser.add_argument("--mistakes", action="store_true", help="list them")
    options = parser.parse_args()
    for needed in ("commands.jsonl", "runs"):
        if not (options.folder / needed).exists():
            parser.error(f"{options.folder} has no {needed}")
    rules = load_policy(options.config or preset_path("coding")).defaults
    print("| | share |\n|---|---|")
    mistakes = measure_commands(options.folder / "commands.jsonl", rules)
    mistakes += measure_runs(options.folder / "runs", rules)
    if options.mistakes:
        print("", *mistakes, sep="\n")


if __name__ == "__main__":
    main()
