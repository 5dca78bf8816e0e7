"""`mayday runs` and `mayday timeline`: finding a run, and what happened in it."""

import json
from typing import Annotated, Any

import typer

from proxy.cli.common import JsonOption, PolicyOption, print_json, print_table
from proxy.cli.review_client import TokenOption, UrlOption, connect, quote_segment
from proxy.cli.signals_text import age


def runs(
    words: Annotated[
        list[str] | None, typer.Argument(help="Words that its id, user or goal has, in any case.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    status: Annotated[str | None, typer.Option(help="active, paused or closed.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 200,
    as_json: JsonOption = False,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """Search runs, newest first."""
    path = f"/api/v1/tenants/{quote_segment(tenant)}/runs" if tenant else "/api/v1/runs"
    query = {"q": " ".join(words or ()), "user": user, "status": status}
    found, has_more = connect(url, token, config).get_all(path, limit, **query)
    if as_json:
        for run in found:
            print_json(run)
    elif found:
        names = ("status", "tenant_id", "user_id", "goal")
        rows = ((run["run_id"], age(run["created_at"]), *map(run.get, names)) for run in found)
        print_table(("RUN", "AGE", "STATUS", "TENANT", "USER", "GOAL"), rows)
    else:
        print("No runs.")
    if has_more:
        typer.echo(f"There may be more than these {limit:,}. Raise --limit to see them.", err=True)


def timeline(
    run: Annotated[str, typer.Argument(help="The run's id.")],
    tenant: Annotated[str, typer.Option(help="The run's tenant.")] = "default",
    as_json: JsonOption = False,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """List a run's writes, refusals, nudges, signals and decisions, oldest first."""
    client = connect(url, token, config)
    path = f"/api/v1/tenants/{quote_segment(tenant)}/runs/{quote_segment(run)}/timeline"
    moments = (page := client.get(path))["items"]
    while page["next"]:
        moments = (page := client.get(path, cursor=page["next"]))["items"] + moments
    if as_json:
        for moment in moments:
            print_json(moment)
    else:
        print_table(("AT", "WHAT"), ((one["at"], _what(one)) for one in moments))


def _what(moment: dict[str, Any]) -> str:
    arguments = moment["arguments"] and json.dumps(moment["arguments"], ensure_ascii=False)
    return ": ".join(filter(None, (moment["title"], moment["text"], arguments)))
