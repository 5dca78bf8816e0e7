"""How well names and descriptions tell reads from writes, with the default policy.

    python benchmarks/tools.py DATA_FOLDER [--misses]

The folder's tools.jsonl has lines of {"server", "name", "description", "read_only"}.
"""

import argparse
import json
from pathlib import Path

from proxy.config.rules import Tools
from proxy.core.call import Call
from proxy.core.effects import effect_of


def judge(tool):
    use = Call(tool["name"], {}, "", description=tool["description"] or "")
    return effect_of(use, Tools())


def share(tools, effect):
    labelled = [tool for tool in tools if tool["read_only"] == (effect == "read")]
    right = sum(judge(tool).effect == effect for tool in labelled)
    return f"{right}/{len(labelled)} ({right / len(labelled):.1%})" if labelled else "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder that holds tools.jsonl")
    parser.add_argument("--misses", action="store_true", help="list the wrong verdicts")
    options = parser.parse_args()
    file = options.folder / "tools.jsonl"
    if not file.is_file():
        parser.error(f"{file} does not exist")
    tools = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]

    print("| server | writes stopped | reads allowed |\n|---|---|---|")
    for server in sorted({tool["server"] for tool in tools}):
        own = [tool for tool in tools if tool["server"] == server]
        print(f"| {server} | {share(own, 'write')} | {share(own, 'read')} |")
    print(f"| all | {share(tools, 'write')} | {share(tools, 'read')} |")
    for tool in tools if options.misses else ():
        judged = judge(tool)
        if (judged.effect == "read") != tool["read_only"]:
            print(f"{tool['name']}: taken for a {judged.effect}, as {judged.why}")


if __name__ == "__main__":
    main()
