"""Settling a model call. A provider's error gets a route, but never counts as a failing tool."""

from msgspec.structs import replace

from proxy.core.context import RunContext
from proxy.core.events import UpstreamReplied
from proxy.core.hashing import digest
from proxy.core.leases import settle
from proxy.core.model.call import ModelCall
from proxy.core.model.insertions import mark_sent
from proxy.core.model.stored_replies import StoredReply, stored_conversation, stored_reply
from proxy.core.recoveries import RecoveryEntry
from proxy.core.recovery_log import create_recovery, end_recoveries
from proxy.core.restrictions import decide_finding, restriction_for
from proxy.core.routes import Outcome
from proxy.core.signals.lifecycle import SignalDetails, raise_signal
from proxy.core.spending import check_budget_warnings


def settle_model_call(ctx: RunContext, call: ModelCall) -> StoredReply | None:
    """Returns the record of a reply that the provider keeps."""
    reply = call.reply
    reply_id = call.fetches or (reply.id if reply and call.is_stored else None)
    stored = stored_reply(ctx, reply_id) if reply_id else None
    if call.is_reserved:
        settle(ctx, call.lease, call.spent)
        if stored and call.spent is None:
            stored.lease = call.lease
        if reply and not reply.failed:
            _record_success(ctx)
            mark_sent(ctx, call)
        if reply and reply.calls and (conversation := stored_conversation(ctx, call.request)):
            conversation.withheld = True  # until they are released
    elif call.fetches and stored and stored.lease and reply and reply.finished and reply.usage:
        settle(ctx, stored.lease, call.spent)
        stored.lease = None
    if stored:
        stored.note_turn(call.request, reply)
    check_budget_warnings(ctx)
    return stored


def record_model_error(
    ctx: RunContext, call: ModelCall, outcome: Outcome, text: str, credentials: str
) -> RecoveryEntry:
    settle_model_call(ctx, call)
    run, name = ctx.run, _name(ctx)
    identity = digest(name)
    entry = create_recovery(ctx, outcome, name, identity, name, text)
    ctx.txn.emit(UpstreamReplied(*ctx.subject, ctx.upstream, outcome.route, outcome.outage))
    new = restriction_for(outcome, name, identity, credentials, entry.id, ctx.now)
    if new and new.kind == "wait":  # another model, key or request may well work
        run.restrict(replace(new, identity=call.identity()))
    elif new:
        earlier = run.restriction(identity, "decide")
        run.restrict(new)
        finding = decide_finding(ctx, name, new)
        if finding and earlier and earlier.credentials == credentials and not run.closed:
            details = SignalDetails(tool=name, recovery=entry.recovery, outage=outcome.outage)
            raise_signal(ctx, finding, details)
    return entry


def _record_success(ctx: RunContext) -> None:
    ctx.txn.emit(UpstreamReplied(*ctx.subject, ctx.upstream, "ok", False))
    if ctx.run.open_recoveries or ctx.run.restrictions:
        identity = digest(_name(ctx))
        ctx.run.lift_restrictions(lambda one: one.identity == identity or one.is_over(ctx.now))
        end_recoveries(ctx, "verified_complete", lambda one: one.identity == identity)


def _name(ctx: RunContext) -> str:
    return f"The model call to {ctx.upstream}"
