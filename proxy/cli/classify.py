"""`mayday classify` and `mayday tools`: how a policy takes each line of a file, and why."""

import time
from pathlib import Path
from typing import Annotated

import typer

from proxy.cli.common import JsonOption, PolicyOption, fail, load, print_records, read_json_lines
from proxy.core.errors import BadInput

ToolsFile = Annotated[
    Path, typer.Argument(help="JSON Lines: name, description and, optionally, arguments.")
]


def classify(
    file: Annotated[Path, typer.Argument(help="JSON Lines: a request and its response a line.")],
    config: PolicyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the route that each recorded API reply would take, and why."""
    from msgspec import to_builtins

    from proxy.cli.recorded_replies import classify_case
    from proxy.core.routes import next_step

    policy, results = load(config), []
    for number, case in read_json_lines(file):
        try:
            outcome = classify_case(case, policy, time.time())
        except BadInput as error:
            fail(f"{file}:{number}: {error}")
        details = to_builtins(outcome) | {"next_step": next_step(outcome)}
        results.append({"id": case.get("id", number)} | details)
    print_records(results, ["id", "route", "why"], as_json)


def tools(file: ToolsFile, config: PolicyOption = None, as_json: JsonOption = False) -> None:
    """Say whether each tool is a read or a write, and why."""
    from proxy.cli.recorded_replies import classify_tool

    policy, results = load(config), []
    for number, line in read_json_lines(file):
        try:
            results.append(classify_tool(line, policy))
        except BadInput as error:
            fail(f"{file}:{number}: {error}")
    print_records(results, ["name", "effect", "why"], as_json)
