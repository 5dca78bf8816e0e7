"""What the model is told of reviewers' decisions."""

import json

from proxy.core.context import RunContext
from proxy.core.signal import BlockedCall, Signal
from proxy.core.signals.lifecycle import load_signal
from proxy.core.steering.state import Steering, drop_if_empty, load_steering, tell_model

_RELAYED = "A reviewer's message, relayed by Mayday"
# Without it, a small model reports the rejection to its user and makes no other call.
_GO_ON = "Do that now, calling a tool if it needs one."


def tell_decision(
    ctx: RunContext, decision: str, call: BlockedCall | None, tell: str | None, answers: list[str]
) -> None:
    words = "\n".join([*answers, *([tell] if tell else [])])
    if call is None or (decision == "approve" and call.identity.site == "endpoint"):
        if words:
            tell_model(ctx, f"{_RELAYED}: {words}")
        return
    steering, about = load_steering(ctx), call.identity.fingerprint
    was_waiting = bool(steering.about(about, "waiting"))
    steering.retract(about, "waiting", "approved")
    if decision == "approve":
        for approved in [call, *_approved_with(ctx, steering)]:
            steering.retract(approved.identity.fingerprint, "waiting")
            _tell_approval(ctx, approved)
        if words:
            tell_model(ctx, f"{_RELAYED}: {words}")
    elif words or was_waiting:
        rejected = f"A reviewer rejected your call {_show(call)}. It was not run."
        tell_model(ctx, _with_words(rejected, words) if words else rejected, call=about)
    drop_if_empty(ctx, steering)


def tell_waiting(ctx: RunContext, signal: Signal) -> None:
    """The turn has ended in the safe message, and the conversation goes on without the call."""
    for call in signal.pending_calls:
        if not load_steering(ctx).about(about := call.identity.fingerprint, "waiting"):
            text = (
                f"Your call {_show(call)} is pending: it has not run, and waits for a reviewer's "
                "approval. Do not make it again until you are told the decision. Meanwhile, help "
                "the user with anything else."
            )
            tell_model(ctx, text, "waiting", about)


def not_run(tool: str, tell: str) -> str:
    """The result of each call of a withheld turn. After a compaction it stands alone."""
    return _with_words(f"A reviewer rejected {tool}, so that turn's calls were not run.", tell)


def _with_words(rejected: str, words: str) -> str:
    return f"{rejected} {_RELAYED}: {words}\n{_GO_ON}"


def _approved_with(ctx: RunContext, steering: Steering) -> list[BlockedCall]:
    """The waiting calls that an approval for the rest of the run has covered too."""
    gates = (one for one in ctx.run.open_signals if one.gate and ctx.run.lifted_gates)
    signals = filter(None, (load_signal(ctx.txn, one.id) for one in gates))
    approved = (c for one in signals for c in one.blocked_calls if c.status == "approved")
    return [one for one in approved if steering.about(one.identity.fingerprint, "waiting")]


def _tell_approval(ctx: RunContext, call: BlockedCall) -> None:
    about = call.identity.fingerprint
    how = "exactly those arguments" if call.is_whole else "what is cut or redacted here in full"
    text = (
        f"A reviewer approved the call {_show(call)}. It has not run yet. Unless the user no "
        f"longer wants it, make that call now, with {how}."
    )
    tell_model(ctx, text, "approved", about)
    if call.approved_arguments is not None:
        text = f"A reviewer changed your call's arguments. It ran as {_show(call)}."
        tell_model(ctx, text, "edited", about)


def _show(call: BlockedCall) -> str:
    arguments = call.arguments if call.approved_arguments is None else call.approved_arguments
    return f"{call.tool}({json.dumps(arguments, ensure_ascii=False)})"
