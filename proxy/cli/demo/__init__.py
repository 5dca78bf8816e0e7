"""`mayday demo`: the real proxy, between a small agent and scripted upstreams."""

from typing import Annotated

import typer


def demo(
    pace: Annotated[
        float | None, typer.Option(min=0, help="Seconds between steps. Default: 1 on a terminal.")
    ] = None,
) -> None:
    """Watch an agent get nudged, and then corrected by a person. It needs no API key."""
    import asyncio
    import sys

    from proxy.cli.demo.scenario import run_demo

    asyncio.run(run_demo(float(sys.stdout.isatty()) if pace is None else pace))
