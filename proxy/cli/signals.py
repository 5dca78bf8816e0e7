"""The reviewers' commands: list and show signals, decide on them, and pause."""

from collections.abc import Callable
from inspect import Signature, signature
from typing import Annotated, Any

import typer

from proxy.cli.common import JsonOption, PolicyOption, fail, print_json, printable
from proxy.cli.review_client import TokenOption, UrlOption, connect, quote_segment
from proxy.cli.signals_text import outcome_line, print_signal, print_signals

Body = dict[str, Any]
SignalId = Annotated[str, typer.Argument(metavar="SIGNAL", help="The signal's id.")]
CallOption = Annotated[
    str | None, typer.Option(metavar="ID", help="The blocked call. Optional if one is pending.")
]
TellOption = Annotated[
    str | None, typer.Option(metavar="TEXT", help="For the model, in the run's next request.")
]


def signals(
    status: Annotated[
        str, typer.Option(help="unresolved, open, acknowledged, resolved or all.")
    ] = "unresolved",
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    run: Annotated[str | None, typer.Option("--run", "--run-id", help="Only this run's.")] = None,
    route: Annotated[str | None, typer.Option(help="Only those on this route.")] = None,
    kind: Annotated[str | None, typer.Option("--type", help="Only this type.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 200,
    as_json: JsonOption = False,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """List signals, newest first."""
    client = connect(url, token, config)
    query: dict[str, Any] = {"tenant": tenant, "run_id": run, "route": route, "type": kind}
    query["status"] = None if status == "all" else status
    found, has_more = client.get_all("/api/v1/signals", limit, **query)
    if as_json:
        for signal in found:
            print_json(signal)
    elif found:
        print_signals(found)
    else:
        print("No signals." if status == "all" else f"No {status} signals.")
    if has_more:
        typer.echo(f"There are more than these {limit:,}. Raise --limit to see them.", err=True)


def show(
    signal_id: SignalId,
    as_json: JsonOption = False,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """Show a signal, and the commands that decide on it."""
    client = connect(url, token, config)
    signal = client.get(f"/api/v1/signals/{quote_segment(signal_id)}")
    if as_json:
        print_json(signal)
        return
    for call in signal["blocked_calls"]:
        if call["is_cut"]:
            call |= client.get(f"/api/v1/signals/{signal['id']}/calls/{call['id']}")
    if signal["status"] != "resolved":
        signal["waiting"] = client.get(f"/api/v1/signals/{signal['id']}/waiting")
    print_signal(signal, client.url)


def _decision_command(own_fields: Callable[..., Body]) -> Callable[..., None]:
    """Make a command from a function that turns one decision's own options into body fields."""

    def command(
        signal_id: SignalId,
        note: Annotated[
            str | None, typer.Option(help="For the audit log, and for the agent.")
        ] = None,
        useful: Annotated[
            bool | None,
            typer.Option("--useful/--not-useful", help="Was the signal worth your time?"),
        ] = None,
        version: Annotated[
            int | None, typer.Option(help="Refuse if the signal has changed since this version.")
        ] = None,
        as_json: JsonOption = False,
        url: UrlOption = None,
        token: TokenOption = None,
        config: PolicyOption = None,
        **own_options: Any,
    ) -> None:
        body = own_fields(**own_options)
        body |= {"note": note, "useful": useful, "version": version}
        client, path = connect(url, token, config), f"/api/v1/signals/{quote_segment(signal_id)}"
        if any(edits := body.pop("edits", ())):
            body |= _edit(client.get(path), body["call"], *edits)
        signal = client.request("POST", f"{path}/{own_fields.__name__}", body)
        if as_json:
            print_json(signal)
        else:
            print(outcome_line(signal, own_fields.__name__))

    # Typer reads a command's options from its signature.
    argument, *shared, _ = signature(command).parameters.values()
    options = [argument, *signature(own_fields).parameters.values(), *shared]
    command.__signature__ = Signature(options)  # type: ignore[attr-defined]
    command.__name__, command.__doc__ = own_fields.__name__, own_fields.__doc__
    return command


def _edit(signal: Body, call_id: str | None, sets: list[str], unsets: list[str]) -> Body:
    """The call's own arguments say what type each new value has."""
    from proxy.core.errors import BadInput
    from proxy.review.typed_edits import patch_from_options

    pending = [call for call in signal["blocked_calls"] if call["status"] == "pending"]
    meant = [call for call in pending if call_id in (None, call["id"])]
    if len(meant) != 1:
        ids = ", ".join(call["id"] for call in pending) or "none"
        fail(f"Say which pending call to edit, with --call. Pending: {ids}.")
    try:
        patch = patch_from_options(meant[0]["arguments"], sets, unsets)
    except BadInput as error:
        fail(printable(str(error)))
    return {"call": meant[0]["id"], "arguments": patch}


def ack() -> Body:
    """Say that you are looking. The run stays paused."""
    return {}


def approve(
    call: CallOption = None,
    lasting: Annotated[
        str | None, typer.Option("--for", metavar="run", help="Lift the gate for the whole run.")
    ] = None,
    tell: TellOption = None,
    sets: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="PATH=VALUE",
            help="Change an argument, such as amount=5500 or items.0.sku=A1. It keeps its type; "
            "PATH:=JSON gives another. Repeatable.",
        ),
    ] = None,
    unsets: Annotated[
        list[str] | None,
        typer.Option("--unset", metavar="PATH", help="Remove an argument. Repeatable."),
    ] = None,
) -> Body:
    """Let a blocked call pass once, as it is or with other arguments."""
    return {"call": call, "for": lasting, "tell": tell, "edits": (sets or [], unsets or [])}


def reject(call: CallOption = None, tell: TellOption = None) -> Body:
    """Refuse a blocked call for the rest of the run."""
    return {"call": call, "tell": tell}


def resume(
    tokens: Annotated[int | None, typer.Option(min=0, help="Add to the budget.")] = None,
    tool_calls: Annotated[int | None, typer.Option(min=0, help="The same.")] = None,
    usd: Annotated[float | None, typer.Option(min=0, help="The same.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0, help="The same.")] = None,
    answer: Annotated[
        str | None, typer.Option(help="A choice or a corrected value, for the agent.")
    ] = None,
    answer_to: Annotated[
        list[str] | None, typer.Option(metavar="ID=TEXT", help="Answer one question. Repeatable.")
    ] = None,
    tell: TellOption = None,
    send_again: Annotated[
        bool | None,
        typer.Option(
            "--send-again/--skip-writes",
            help="First approve, or reject, each blocked write that may have completed.",
        ),
    ] = None,
) -> Body:
    """Resolve a signal, so that its run goes on."""
    if any("=" not in one for one in answer_to or ()):
        fail("--answer-to takes a question's id, `=` and the answer. `mayday show` has the ids.")
    top_up = {"tokens": tokens, "tool_calls": tool_calls, "usd": usd, "seconds": seconds}
    return {
        "budget": {name: amount for name, amount in top_up.items() if amount},
        "answer": answer,
        "tell": tell,
        "unknown_writes": {True: "send_again", False: "skip", None: None}[send_again],
        "answers": dict(one.split("=", 1) for one in answer_to or ()),
    }


def close(
    reason: Annotated[str | None, typer.Option(metavar="CODE", help="Why the run ends.")] = None,
) -> Body:
    """End a signal's run. Nothing more of it is forwarded."""
    return {"reason": reason}


def pause(
    run: Annotated[str | None, typer.Argument(help="The run. Without it: all of --tenant.")] = None,
    tenant: Annotated[str | None, typer.Option(help="The run's tenant. Else `default`.")] = None,
    reason: Annotated[str | None, typer.Option("--reason", "--note", help="Why.")] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """Pause a run, or all of a tenant's runs."""
    # An unset shell variable in place of the run must not pause the whole tenant.
    if run == "" or not (run or tenant):
        fail("Name a run, or give --tenant alone to pause all of that tenant's runs.")
    path = f"/api/v1/tenants/{quote_segment(tenant or 'default')}"
    path += f"/runs/{quote_segment(run)}/pause" if run else "/pause"
    signal = connect(url, token, config).request("POST", path, {"reason": reason})
    if as_json:
        print_json(signal)
    else:
        what = f"run {run}" if run else f"every run of {tenant}"
        print(printable(f"Paused {what}. To go on: mayday resume {signal['id']}"))


def top_up(
    tenant: Annotated[str, typer.Argument(help="The tenant.")],
    user: Annotated[str | None, typer.Option(help="This user's budget. Else the tenant's.")] = None,
    period: Annotated[str, typer.Option(help="minute, hour, day, week or month.")] = "day",
    tokens: Annotated[int | None, typer.Option(min=0, help="Add to the budget.")] = None,
    tool_calls: Annotated[int | None, typer.Option(min=0, help="The same.")] = None,
    usd: Annotated[float | None, typer.Option(min=0, help="The same.")] = None,
    note: Annotated[str | None, typer.Option(help="For the audit log.")] = None,
    url: UrlOption = None,
    token: TokenOption = None,
    config: PolicyOption = None,
) -> None:
    """Add to a tenant's or a user's budget, for the current window only."""
    budget = {"tokens": tokens, "tool_calls": tool_calls, "usd": usd}
    body = {"user": user, "period": period, "budget": budget, "note": note}
    path = f"/api/v1/tenants/{quote_segment(tenant)}/top-up"
    connect(url, token, config).request("POST", path, body)
    print(printable(f"Topped up the budget of {user or tenant}, until this {period} ends."))


_DECISIONS: list[Callable[..., Body]] = [ack, approve, reject, resume, close]
COMMANDS: list[Callable[..., None]] = [
    signals,
    show,
    *map(_decision_command, _DECISIONS),
    pause,
    top_up,
]
