"""The `mayday` command. Each command imports what it needs when it runs, so help is quick."""

from typing import Annotated

import typer

from proxy.cli import (
    audit,
    cases,
    classify,
    demo,
    insights,
    policy,
    replay,
    run,
    runs,
    serve,
    signals,
    store,
    undelivered,
    usage,
)

app = typer.Typer(
    help="Pause a stuck AI agent, block its writes, and ask a person.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(serve.serve)
app.command(context_settings=run.SETTINGS)(run.run)
app.command()(demo.demo)
app.command()(policy.init)
app.command()(policy.check)
app.command("test")(cases.run_cases)
app.command()(policy.new_key)
app.command()(policy.schema)
for command in signals.COMMANDS:
    app.command()(command)
app.command()(runs.runs)
app.command()(runs.timeline)
app.command()(undelivered.undelivered)
app.command()(insights.insights)
app.command()(usage.usage)
app.command()(audit.audit)
app.command()(audit.delete_tenant)
app.command()(store.backup)
app.command()(store.restore)
app.command()(store.accept_loss)
app.command()(classify.classify)
app.command()(classify.tools)
app.command()(replay.replay)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"mayday {version('mayday-proxy')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="mayday")
