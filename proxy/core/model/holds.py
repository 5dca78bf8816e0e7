"""A refused model call may be held until a decision. Only its latest try is answered."""

from collections.abc import Callable

from proxy.core.context import RunContext
from proxy.core.history import is_midway
from proxy.core.model.call import ModelCall
from proxy.core.problems import Refusal
from proxy.core.run_links import RETRY_SECONDS, add_link
from proxy.core.transaction import Value

_REMEMBERED_SECONDS = 60


def with_hold(
    ctx: RunContext, call: ModelCall, rule: Callable[[RunContext, ModelCall], Value]
) -> Value:
    """Apply a rule whose refusal may begin a hold."""
    if ctx.run.holds:
        _give_way_to_retry(ctx, call)
    try:
        return rule(ctx, call)
    except Refusal as refusal:
        begins_hold = call.can_hold(ctx.rules, refusal) and not call.is_held
        if begins_hold:
            ctx.run.stop_clock(ctx.now)
            ctx.run.hold(call.request_digest, call.lease, ctx.now)
        if (
            call.is_inferred
            and refusal.resumable
            and (begins_hold or is_midway(call.request.history))
        ):
            # So that its retry finds this run.
            add_link(ctx, call.request_digest, unique=True, seconds=RETRY_SECONDS)
        raise


def _give_way_to_retry(ctx: RunContext, call: ModelCall) -> None:
    run = ctx.run
    holder = run.holds.get(call.request_digest)
    if holder and holder[0] != call.lease:
        if call.is_held:
            detail = "The same request was sent again, and takes the place of this one."
            raise ctx.refusal("conflict", detail, next_step="Use the newer request's reply.")
        if call.reply is None:
            run.hold(call.request_digest, call.lease, ctx.now)
    if not run.open_signals and not ctx.pauses:
        run.forget_holds_until(ctx.now - _REMEMBERED_SECONDS)
