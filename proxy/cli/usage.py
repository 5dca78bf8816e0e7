"""`mayday usage`: a month's tokens and dollars."""

import sys
from decimal import Decimal
from typing import Annotated, Any

import typer

from proxy.cli.common import JsonOption, PolicyOption, fail, print_json, print_table, printable
from proxy.cli.review_client import TokenOption, UrlOption, connect

_PATH = "/api/v1/usage/monthly"


def usage(
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="Default: this month.")
    ] = None,
    by: Annotated[
        str, typer.Option(metavar="WHAT", help="tenant, user, workflow or model.")
    ] = "tenant",
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """Show a month's tokens and dollars by tenant, user, workflow or model."""
    if as_csv and as_json:
        fail("Give only one of --csv and --json.")
    client, query = connect(url, token, config), {"month": month, "by": by, "tenant": tenant}
    if as_csv:
        sys.stdout.buffer.writelines(client.stream("GET", _PATH, None, query | {"format": "csv"}))
        sys.stdout.buffer.flush()
    elif as_json:
        print_json(client.get(_PATH, **query))
    else:
        _print_report(client.get(_PATH, **query))


def _print_report(report: dict[str, Any]) -> None:
    from proxy.core.model_spend import price_line

    if not report["rows"]:
        print(f"No usage in {report['month']}.")
        return
    has_tenant = report["by"] in ("user", "workflow")
    rows = [[*[row["tenant"]] * has_tenant, row["name"], *_cells(row)] for row in report["rows"]]
    rows.append([f"Total for {report['month']}", *[""] * has_tenant, *_cells(report["total"])])
    print_table([*["TENANT"] * has_tenant, report["by"].upper(), "TOKENS", "USD"], rows)
    if report["unpriced_models"]:
        print("\nTo price later calls, add under `prices:` in the policy:")
        for model in report["unpriced_models"]:
            print(printable(f"  {price_line(model)}"))


def _cells(spend: dict[str, Any]) -> tuple[str, str]:
    usd = f"{Decimal(spend['nanos']).scaleb(-9):,.9f}"
    if unpriced := spend["unpriced_tokens"]:
        usd += f" + {unpriced:,} unpriced tokens"
    return f"{spend['tokens']:,}", usd
