"""`mayday audit` exports data, and `mayday delete-tenant` deletes it."""

import sys
from typing import Annotated

import typer

from proxy.cli.common import PolicyOption, fail, printable
from proxy.cli.review_client import TokenOption, UrlOption, connect, quote_segment


def audit(
    usage: Annotated[
        bool, typer.Option("--usage", help="Usage per tenant and day, as CSV.")
    ] = False,
    evals: Annotated[bool, typer.Option("--evals", help="Resolved signals as eval cases.")] = False,
    trailers: Annotated[
        str | None, typer.Option(metavar="SIGNAL", help="Its approvals, as git trailers.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant.")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run.")] = None,
    days: Annotated[int | None, typer.Option(metavar="N", help="Only the last N days.")] = None,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """Export every signal, decision and outcome as JSON Lines."""
    if usage + evals + (trailers is not None) > 1:
        fail("Give only one of --usage, --evals and --trailers.")
    if usage and run:
        fail("Usage is counted by tenant, so --usage takes no --run.")
    if trailers is not None and (tenant or run or days):
        fail("--trailers is about one signal, and takes no --tenant, --run or --days.")
    path = "usage" if usage else "eval-cases" if evals else "audit"
    if trailers is not None:
        path = f"signals/{quote_segment(trailers)}/trailers"
    query = {"tenant": tenant, "run_id": run, "days": days}
    chunks = connect(url, token, config).stream("GET", f"/api/v1/{path}", None, query)
    sys.stdout.buffer.writelines(chunks)
    sys.stdout.buffer.flush()


def delete_tenant(
    tenant: Annotated[str, typer.Argument(metavar="TENANT")],
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask first.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if unresolved signals still stop its runs.")
    ] = False,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """Delete a tenant's runs, signals, audit log and usage."""
    client = connect(url, token, config)
    if not yes:
        typer.confirm(printable(f"Delete all data of {tenant}, for good?"), abort=True, err=True)
    erased = client.request("DELETE", f"/api/v1/tenants/{quote_segment(tenant)}", force=force)
    signals, others = erased["signals"], erased["other_records"]
    if not (signals or others):
        fail(f"Nothing is stored about a tenant {tenant}.")
    print(printable(f"Deleted {tenant}'s data. Signals: {signals:,}. Other records: {others:,}."))
