"""`mayday serve`."""

from typing import Annotated, Literal

import typer

from proxy.cli.common import PolicyOption, Side, fail, policy_path

LogLevel = Literal["debug", "info", "warning", "error"]


def serve(
    config: PolicyOption = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For agents. Port 0 takes a free one.")
    ] = None,
    admin_listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For reviewers.")
    ] = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="sqlite:///PATH or redis://HOST:PORT/DB.")
    ] = None,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes for agents.")] = 1,
    only: Annotated[Side | None, typer.Option(help="Serve one side alone.")] = None,
    log_level: Annotated[LogLevel, typer.Option(help="`debug` logs every request.")] = "info",
) -> None:
    """Run the proxy and the reviewers' inbox."""
    from proxy.cli.logs import log_to_stderr
    from proxy.cli.process import run
    from proxy.cli.settings import Settings
    from proxy.cli.sockets import ListenError, bind
    from proxy.config.errors import PolicyError

    settings = Settings(policy_path(config), listen, admin_listen, store, only)
    try:
        policy = settings.load()
        if workers > 1 and only == "review":
            fail("--workers is for the agents' side, which --only review leaves out.")
        if workers > 1 and policy.store == "sqlite:///:memory:":
            fail("Workers can't share a store in memory. Use a file or Redis.")
        sockets = bind(policy, settings.only)
    except (PolicyError, ListenError) as error:
        fail(str(error))
    log_to_stderr(log_level)
    if not run(policy, settings, sockets, workers):
        raise typer.Exit(1)
