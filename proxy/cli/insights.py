"""`mayday insights`: what past signals say about the policy."""

from typing import Annotated, Any

import typer

from proxy.cli.common import JsonOption, PolicyOption, print_json, print_table, printable
from proxy.cli.review_client import TokenOption, UrlOption, connect
from proxy.review.wording import duration


def insights(
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant.")] = None,
    days: Annotated[float, typer.Option(metavar="N", help="How far back to look.")] = 30,
    as_json: JsonOption = False,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """Show how useful signals were, and suggest edits to the policy."""
    report = connect(url, token, config).get("/api/v1/insights", tenant=tenant, days=days)
    if as_json:
        print_json(report)
        return
    _print_figures(report)
    for title, name, columns in (
        ("Repeated triggers", "repeated_triggers", "trigger name signals runs useful not_useful"),
        ("Error codes that no contract maps", "unmapped_codes", "upstream code replies route edit"),
    ):
        if rows := report[name]:
            print(f"\n{title}")
            headings = [column.upper().replace("_", " ") for column in columns.split()]
            print_table(headings, ([row[column] for column in columns.split()] for row in rows))
    for rule in report["always_approved"]:
        line = f"\n{rule['name']} was approved {rule['approvals']} times, and never rejected."
        print(printable(f"{line}\nTo retire it, set `{rule['edit']}` in {rule['where']}."))
    for rule in report["not_useful"]:
        rated = f"{rule['not_useful']} of {rule['not_useful'] + rule['useful']} ratings"
        print(printable(f"\n{rule['name']} was not useful in {rated}.\n{rule['advice']}"))


def _print_figures(report: dict[str, Any]) -> None:
    saved, rate = report["tokens_saved"], report["useful_rate"]
    figures = {
        "Signals": f"{report['signals']:,} in the last {report['days']:g} days "
        f"({report['unresolved']:,} unresolved, {report['shadow']:,} in shadow)",
        "Useful": "none rated" if rate is None else f"{rate:.0%} of {report['rated']:,} rated",
        "Nudges": "{count:,}, of which {enough:,} were enough".format(**report["nudges"]),
        "Time to acknowledge": _times(report["time_to_acknowledge"]),
        "Time to recover": _times(report["time_to_recover"]),
        "Tokens saved": f"about {saved['tokens']:,}. {saved['method']}" if saved["runs"] else "0",
    }
    for name, figure in figures.items():
        print(printable(f"{name + ':':<21}{figure}"))


def _times(times: dict[str, Any]) -> str:
    if not times["count"]:
        return "none yet"
    return f"median {duration(times['median'])}, p90 {duration(times['p90'])}, of {times['count']}"
