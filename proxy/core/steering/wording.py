"""What the model is told of reviewers' decisions."""

import json

from proxy.core.context import RunContext
from proxy.core.signal import BlockedCall, Signal
from proxy.core.steering.state import drop_if_empty, load_steering, tell_model

_RELAYED = "A reviewer's message, relayed by Mayday"


def tell_decision(
    ctx: RunContext, decision: str, call: BlockedCall | None, tell: str | None, answers: list[str]
) -> None:
    words = "\n".join([*answers, *([tell] if tell else [])])
    if call is None or (decision == "approve" and call.identity.site == "endpoint"):
        if words:
            tell_model(ctx, f"{_RELAYED}: {words}")
        return
    steering, about = load_steering(ctx), call.identity.fingerprint
    steering.drop_unplaced(about, "waiting")
    if decision == "approve":
        _tell_approval(ctx, call)
        if words:
            tell_model(ctx, f"{_RELAYED}: {words}")
    elif words or any(one.kind == "waiting" and one.call == about for one in steering.messages):
        rejected = f"A reviewer rejected your call {_show(call)}. It was not run."
        tell_model(ctx, f"{rejected} {_RELAYED}: {words}" if words else rejected, call=about)
    drop_if_empty(ctx, steering)


def tell_waiting(ctx: RunContext, signal: Signal) -> None:
    """The turn has ended in the safe message, and the conversation goes on without the call."""
    told = {one.call for one in load_steering(ctx).messages if one.kind == "waiting"}
    for call in signal.pending_calls:
        if (about := call.identity.fingerprint) not in told:
            text = (
                f"Your call {_show(call)} is pending: it has not run, and waits for a reviewer's "
                "approval. Do not make it again until you are told the decision. Meanwhile, help "
                "the user with anything else."
            )
            tell_model(ctx, text, "waiting", about)


def not_run(tool: str, tell: str) -> str:
    """The result of each call of a withheld turn."""
    rejected = f"Not run. A reviewer rejected the call to {tool}, so nothing in this turn ran."
    return f"{rejected} {_RELAYED}: {tell}"


def _tell_approval(ctx: RunContext, call: BlockedCall) -> None:
    about = call.identity.fingerprint
    text = (
        f"A reviewer approved the call {_show(call)}. It has not run yet. Unless the user no "
        "longer wants it, make that call now, with exactly those arguments."
    )
    tell_model(ctx, text, "approved", about)
    if call.approved_arguments is not None:
        text = f"A reviewer changed your call's arguments. It ran as {_show(call)}."
        tell_model(ctx, text, "edited", about)


def _show(call: BlockedCall) -> str:
    arguments = call.arguments if call.approved_arguments is None else call.approved_arguments
    return f"{call.tool}({json.dumps(arguments, ensure_ascii=False)})"
