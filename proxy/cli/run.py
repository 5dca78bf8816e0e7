"""`mayday run`."""

import os
import shutil
from typing import Annotated

import typer

from proxy.cli.common import PolicyOption, fail, load
from proxy.cli.policy import Preset, preset_path

# The command's own options follow its name, with or without a `--` before it.
SETTINGS = {"allow_interspersed_args": False}


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The agent.")],
    usd: Annotated[
        float | None, typer.Option(metavar="DOLLARS", help="The most that this run may spend.")
    ] = None,
    preset: Annotated[
        Preset | None, typer.Option(help="Rules to start from. A policy file's go over them.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Whose run it is.")] = None,
    config: PolicyOption = None,
) -> None:
    """Run an agent through Mayday, with a run id of its own."""
    import asyncio

    from proxy.cli.run_session import RunError, supervise

    if usd is not None and not 0 <= usd <= 10**6:
        fail("--usd must be a number of dollars from 0 to 1,000,000.")
    if shutil.which(command[0]) is None:
        exists = os.sep in command[0] and os.path.exists(command[0])
        cause = "is not a program that can be run" if exists else "was not found"
        fail(f"The command {command[0]!r} {cause}.", 126 if exists else 127)
    policy = load(config)
    if preset:
        policy = policy.over(load(preset_path(preset)).defaults)
    if policy.tenant(tenant or "default") is None:
        fail(f"Name one of the policy's tenants with --tenant: {', '.join(policy.tenants)}.")
    try:
        status = asyncio.run(supervise(policy, command, usd, tenant, alone=preset is not None))
    except RunError as error:
        fail(str(error))
    raise typer.Exit(status)
