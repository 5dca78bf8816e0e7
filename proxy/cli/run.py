"""`mayday run`."""

import os
import shutil
from typing import Annotated

import typer

from proxy.cli.common import PolicyOption, fail, load
from proxy.cli.presets import PresetOption, with_preset

# The command's own options follow its name, with or without a `--` before it.
SETTINGS = {"allow_interspersed_args": False}


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The agent.")],
    usd: Annotated[
        float | None, typer.Option(metavar="DOLLARS", help="The most that this run may spend.")
    ] = None,
    preset: PresetOption = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Whose run it is.")] = None,
    latest: Annotated[
        bool,
        typer.Option("--continue", help="Carry on the last run, with its approvals and spend."),
    ] = False,
    run_id: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="Carry on this run.")
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Exit 3 after a nudge, a stop, failed tests or an unapproved change."
        ),
    ] = False,
    config: PolicyOption = None,
) -> None:
    """Run an agent through Mayday, with a run id of its own."""
    import asyncio

    from proxy.cli.agents import NotRoutable, agent_for
    from proxy.cli.run_client import RunError
    from proxy.cli.run_environment import without_tokens
    from proxy.cli.run_history import StartedRun, find_run
    from proxy.cli.run_session import Options, supervise
    from proxy.core.keys import new_id

    if usd is not None and not 0 <= usd <= 10**6:
        fail("--usd must be a number of dollars from 0 to 1,000,000.")
    if latest and run_id is not None:
        fail("Give --continue or --run, not both.")
    if run_id in ("", ".", ".."):
        fail("--run needs a run's id.")
    if shutil.which(command[0]) is None:
        exists = os.sep in command[0] and os.path.exists(command[0])
        cause = "is not a program that can be run" if exists else "was not found"
        fail(f"The command {command[0]!r} {cause}.", 126 if exists else 127)
    policy = load(config)
    earlier = find_run(policy.store, run_id) if latest or run_id else None
    if latest and earlier is None:
        fail("There is no run to continue: `mayday run` has started none in this folder.")
    started = earlier or StartedRun(run_id or new_id("run"), tenant)
    if tenant and tenant != (started.tenant or "default"):
        fail(f"The run {started.id} is of the tenant {started.tenant or 'default'}.")
    started.preset = preset or started.preset
    policy = with_preset(policy, started.preset)
    if policy.tenant(started.tenant or "default") is None:
        fail(f"Name one of the policy's tenants with --tenant: {', '.join(policy.tenants)}.")
    options = Options(usd, strict, carries_on=latest or bool(run_id), is_known=bool(earlier))
    try:
        agent = agent_for(command, without_tokens(policy, os.environ))
        status = asyncio.run(supervise(policy, agent, started, options))
    except NotRoutable as error:
        fail(f"Mayday can't guard {command[0]}, and did not start it: {error}.")
    except RunError as error:
        fail(str(error))
    raise typer.Exit(status)
