"""`mayday replay`: which recorded runs a policy would have paused, where and why."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from proxy.cli.common import (
    JsonOption,
    PolicyOption,
    fail,
    load,
    print_json,
    print_table,
    printable,
    read_json_lines,
)

if TYPE_CHECKING:
    from proxy.replay.replayer import Replayer, ReplayResult

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="JSON Lines, plain or .gz: a conversation a line."),
]
TenantOption = Annotated[
    str | None, typer.Option("--tenant", metavar="NAME", help="Use this tenant's rules.")
]
WorkflowOption = Annotated[
    str | None, typer.Option("--workflow", metavar="NAME", help="Use this workflow's rules.")
]


def replay(
    files: Files,
    config: PolicyOption = None,
    tenant: TenantOption = None,
    workflow: WorkflowOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which recorded conversations the policy would have paused, where and why."""
    from msgspec import to_builtins

    from proxy.replay.replayer import Replayer

    policy = load(config)
    own = policy.tenant(tenant or "default")
    if tenant and own is None:
        fail(f"--tenant: the policy has no tenant named {tenant}")
    if workflow and workflow not in policy.workflows_of(tenant or "default"):
        fail(f"--workflow: the policy has no workflow named {workflow}")

    replayer = Replayer(policy, tenant or "default", workflow)
    replayed: list[tuple[Any, ReplayResult]] = []
    paused = 0
    try:
        # JSON that comes to the terminal line by line is its own sign of progress.
        with _progress(sys.stderr.isatty() and not (as_json and sys.stdout.isatty())) as show:
            for file, name, outcome in _outcomes(replayer, files):
                if as_json:
                    print_json({"id": name} | to_builtins(outcome))
                replayed.append((name, outcome))
                paused += outcome.trigger is not None
                show(f"{printable(file.name)}: {len(replayed):,} replayed, {paused:,} paused")
    except typer.Exit:
        if replayed and not as_json:  # a bad line doesn't cost the work before it
            _print_report(replayed)
        raise
    if not as_json:
        _print_report(replayed)


def _outcomes(replayer: Replayer, files: list[Path]) -> Iterator[tuple[Path, Any, ReplayResult]]:
    import asyncio

    from proxy.core.errors import BadInput
    from proxy.replay.recording import Recording

    with asyncio.Runner() as runner:
        for file in files:
            for number, line in read_json_lines(file):
                try:
                    outcome = runner.run(replayer.replay(Recording(line)))
                except BadInput as error:
                    fail(f"{file}:{number}: {error}")
                yield file, line.get("id", f"{file}:{number}"), outcome


@contextmanager
def _progress(shown: bool) -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not shown
    ) as progress:
        task = progress.add_task("Replaying", total=None)
        yield lambda text: progress.update(task, description=text)


def _print_report(replayed: list[tuple[Any, ReplayResult]]) -> None:
    rows: list[list[object]] = []
    for name, outcome in replayed:
        rows += [[name, one.at, one.action, one.trigger, one.reason] for one in outcome.notices]
        if outcome.trigger:
            rows.append([name, outcome.paused_at, "pause", outcome.trigger, outcome.reason])
        elif not outcome.notices:
            rows.append([name, None, None, None, None])
    if rows:
        print_table(["id", "message", "action", "trigger", "why"], rows)
        print()
    paused = sum(outcome.trigger is not None for _, outcome in replayed)
    runs = "run" if len(replayed) == 1 else "runs"
    print(f"{paused:,} of {len(replayed):,} {runs} would have paused.")
