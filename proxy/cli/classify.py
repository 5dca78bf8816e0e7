"""`mayday classify`: the route that each recorded reply would take, and why."""

from pathlib import Path
from typing import Annotated

import typer

from proxy.cli.common import JsonOption, PolicyOption, fail, load, print_records, read_json_lines


def classify(
    file: Annotated[Path, typer.Argument(help="JSON Lines: a request and its response a line.")],
    config: PolicyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the route that each recorded API reply would take, and why."""
    import time

    from msgspec import to_builtins

    from proxy.cli.recorded_replies import classify_case
    from proxy.core.errors import BadInput
    from proxy.core.routes import next_step

    policy = load(config)
    results = []
    for number, case in read_json_lines(file):
        try:
            outcome = classify_case(case, policy, time.time())
        except BadInput as error:
            fail(f"{file}:{number}: {error}")
        details = to_builtins(outcome) | {"next_step": next_step(outcome)}
        results.append({"id": case.get("id", number)} | details)
    print_records(results, ["id", "route", "why"], as_json)
