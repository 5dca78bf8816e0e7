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
)
from proxy.cli.presets import PresetOption, with_preset

if TYPE_CHECKING:
    from proxy.cli.replay_inputs import RecordedRun
    from proxy.replay.replayer import Replayer

Outcome = dict[str, Any]
Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Claude Code's or Codex's sessions, files with a conversation a line, or folders.",
    ),
]
TenantOption = Annotated[
    str | None, typer.Option("--tenant", metavar="NAME", help="Use this tenant's rules.")
]
WorkflowOption = Annotated[
    str | None, typer.Option("--workflow", metavar="NAME", help="Use this workflow's rules.")
]


def replay(
    files: Files,
    preset: PresetOption = None,
    config: PolicyOption = None,
    tenant: TenantOption = None,
    workflow: WorkflowOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which recorded conversations the policy would have paused, where and why."""
    import asyncio

    from proxy.cli.replay_inputs import recorded_runs
    from proxy.replay.replayer import Replayer

    policy = with_preset(load(config), preset)
    own = policy.tenant(tenant or "default")
    if tenant and own is None:
        fail(f"--tenant: the policy has no tenant named {tenant}")
    if workflow and workflow not in policy.workflows_of(tenant or "default"):
        fail(f"--workflow: the policy has no workflow named {workflow}")

    replayer = Replayer(policy, tenant or "default", workflow)
    replayed: list[Outcome] = []
    paused = 0
    # JSON that comes to the terminal line by line is its own sign of progress.
    is_shown = sys.stderr.isatty() and not (as_json and sys.stdout.isatty())
    try:
        with _progress(is_shown) as show, asyncio.Runner() as runner:
            for run in recorded_runs(files):
                replayed.append(outcome := runner.run(_outcome_of(replayer, run)))
                if as_json:
                    print_json(outcome)
                paused += outcome["trigger"] is not None
                show(f"{printable(run.file.name)}: {len(replayed):,} replayed, {paused:,} paused")
    except typer.Exit:
        if replayed and not as_json:  # a bad line doesn't cost the work before it
            _print_report(replayed)
        raise
    if not as_json:
        _print_report(replayed)


async def _outcome_of(replayer: Replayer, run: RecordedRun) -> Outcome:
    from msgspec import to_builtins

    from proxy.core.errors import BadInput

    notices: list[Outcome] = []
    for start, recording in run.parts:
        try:
            outcome: Outcome = to_builtins(await replayer.replay(recording))
        except BadInput as error:
            fail(f"{run.id}: {error}")
        notices += [notice | {"at": start + notice["at"]} for notice in outcome["notices"]]
        if outcome["trigger"]:
            outcome["paused_at"] += start
            break
    if run.lines:
        outcome["line"] = run.lines[outcome["paused_at"]] if outcome["trigger"] else None
        notices = [notice | {"line": run.lines[notice["at"]]} for notice in notices]
    return {"id": run.id} | outcome | {"notices": notices}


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


def _print_report(replayed: list[Outcome]) -> None:
    rows: list[list[object]] = []
    for outcome in replayed:
        pause = outcome | {"at": outcome["paused_at"], "action": "pause"}
        found = outcome["notices"] + ([pause] if outcome["trigger"] else [])
        for one in found:
            place = f"line {one['line']}" if "line" in one else one["at"]
            rows.append([outcome["id"], place, one["action"], one["trigger"], one["reason"]])
        if not found:
            rows.append([outcome["id"], None, None, None, None])
    if rows:
        print_table(["id", "message", "action", "trigger", "why"], rows)
        print()
    paused = sum(outcome["trigger"] is not None for outcome in replayed)
    runs = "run" if len(replayed) == 1 else "runs"
    print(f"{paused:,} of {len(replayed):,} {runs} would have paused.")
