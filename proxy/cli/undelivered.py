"""`mayday undelivered`: the notifications that are failing, or were given up on."""

from typing import Annotated

import typer

from proxy.cli.common import JsonOption, PolicyOption, print_json, print_table
from proxy.cli.review_client import TokenOption, UrlOption, connect
from proxy.review.wording import counted


def undelivered(
    send: Annotated[bool, typer.Option("--send", help="Try all of them now.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 200,
    as_json: JsonOption = False,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """List the notifications that have not got through."""
    client = connect(url, token, config)
    if send:
        resent = client.request("POST", "/api/v1/undelivered/resend")["resent"]
        print(f"Trying {counted(resent, 'notification')} now.")
        return
    found, has_more = client.get_all("/api/v1/undelivered", limit)
    if as_json:
        for one in found:
            print_json(one)
    elif found:
        rows = (
            (
                *(one["id"], one["route"], one["attempts"], one["next_attempt_at"] or "given up"),
                *(" ".join(one["signal_ids"][:3]), one["error"]),
            )
            for one in found
        )
        print_table(("MESSAGE", "ROUTE", "ATTEMPTS", "NEXT ATTEMPT", "SIGNALS", "ERROR"), rows)
    else:
        print("No notification is failing.")
    if has_more:
        typer.echo(f"There are more than these {limit:,}. Raise --limit to see them.", err=True)
