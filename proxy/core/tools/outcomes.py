"""What the reply to a request at a tool endpoint does to its run."""

from msgspec import Struct

from proxy.config.rules import Rules
from proxy.core import keys
from proxy.core.call import Effect, call_key
from proxy.core.context import RunContext
from proxy.core.events import UpstreamReplied
from proxy.core.leases import Lease, WriteIntent
from proxy.core.observation import observe
from proxy.core.recoveries import RecoveryEntry
from proxy.core.recovery_log import create_recovery, end_recoveries, evidence_url
from proxy.core.restrictions import decide_finding, restriction_for
from proxy.core.routes import Outcome, next_step
from proxy.core.routes.lookups import LookupResult
from proxy.core.run import OpenRecovery
from proxy.core.signals.lifecycle import SignalDetails, raise_signal
from proxy.core.tools.admission import Admitted, refund_approvals
from proxy.core.tools.expired_tokens import (
    REFRESH_STEP,
    forget_expired_token,
    is_expired_token,
    note_expired_token,
)
from proxy.core.tools.reads import note_read
from proxy.core.tools.retry_checks import note_lookup
from proxy.core.tools.writes import finish_write, load_write, location_of, save_write, unknown_of
from proxy.core.triggers import ToolResult

_AFTER_LOOKUP = {
    "present": "Do not send it again: Mayday looked it up, and it was applied.",
    "absent": "Mayday looked it up, and it was not applied. You may send it again.",
}


class ToolReply(Struct):
    """A request that was sent, and how it ended."""

    admitted: Admitted
    intent: WriteIntent
    lease: str
    outcome: Outcome
    text: str  # the reply's body, or its start
    is_interim: bool  # an MCP server asks for input, and the call has not run
    found: LookupResult | None = None
    read_at: float | None = None  # when it began, of a read that may free an unknown write

    @property
    def leaves_unknown(self) -> bool:
        is_open = self.outcome.route == "inspect" or self.outcome.same_key_only
        return self.admitted.effect == "write" and is_open

    @property
    def may_refresh_token(self) -> bool:
        is_first = self.admitted.effect == "write" and not self.admitted.follows_expired_token
        is_refused = self.outcome.route == "decide"
        return is_first and is_refused and is_expired_token(self.outcome, self.text)

    def next_step(self, rules: Rules) -> str:
        if self.may_refresh_token:
            return REFRESH_STEP
        may_act = self.found == "present" or rules.inspect.release == "read"
        return (may_act and _AFTER_LOOKUP.get(self.found or "")) or next_step(self.outcome)


def record_tool_reply(ctx: RunContext, reply: ToolReply) -> RecoveryEntry | None:
    call, outcome, intent = reply.admitted.call, reply.outcome, reply.intent
    ctx.txn.emit(UpstreamReplied(*ctx.subject, call.upstream, outcome.route, outcome.outage))
    if reply.read_at is not None:
        note_read(ctx, call, reply.read_at)
    details = SignalDetails(
        tool=intent.tool, step=call.name, call_key=call_key(call), outage=outcome.outage
    )
    entry = None
    if outcome.route == "ok":
        _record_success(ctx, intent, reply.admitted.effect)
        forget_expired_token(ctx, call)
    else:
        entry = _record_failure(ctx, reply, details)
    if not reply.is_interim:
        result = ToolResult(
            call,
            call.tool,
            reply.admitted.effect,
            reply.text or outcome.message,
            outcome.failure,
            outcome.route,
            outcome.response_class if entry else None,
            outcome.timeout,
            evidence_url(ctx.run.tenant, entry.id) if entry else None,
        )
        observe(ctx, result, details, outcome)
    if reply.admitted.effect == "write":
        _record_write(ctx, reply, entry)
    if (outcome.unsent or reply.may_refresh_token) and reply.admitted.used_approval:
        refund_approvals(ctx, call)
    return entry


def record_unless_settled(ctx: RunContext, reply: ToolReply) -> None:
    """For a write whose first commit may or may not have gone through."""
    if ctx.txn.load(keys.lease(ctx.run.tenant, reply.lease), Lease):
        record_tool_reply(ctx, reply)


def _record_success(ctx: RunContext, intent: WriteIntent, effect: Effect) -> None:
    def is_shown_to_work(one: OpenRecovery) -> bool:
        is_same_tool = one.tool == intent.tool and (effect == "write" or not one.writes)
        return one.identity == intent.identity or (is_same_tool and one.route != "inspect")

    end_recoveries(ctx, "verified_complete", is_shown_to_work)
    ctx.run.lift_restrictions(lambda one: one.identity == intent.identity)


def _record_failure(ctx: RunContext, reply: ToolReply, details: SignalDetails) -> RecoveryEntry:
    call, outcome, intent = reply.admitted.call, reply.outcome, reply.intent
    is_write = reply.admitted.effect == "write"
    entry = create_recovery(
        ctx, outcome, intent.tool, intent.identity, call.name, reply.text, writes=is_write
    )
    details.recovery = entry.recovery
    if reply.found:
        note_lookup(ctx, entry.id, reply.found)
    ctx.run.expect_duplicate_of(call)
    if new := restriction_for(
        outcome, call.name, intent.identity, call.credentials, entry.id, ctx.now
    ):
        ctx.run.restrict(new)
        # A read that is refused may be one of several ways to the same thing.
        needs_person = new.kind == "decide" and (is_write or not new.cause) and not ctx.run.closed
        if reply.may_refresh_token:
            note_expired_token(ctx, call)
        elif needs_person and (finding := decide_finding(ctx, call.tool, new)):
            raise_signal(ctx, finding, details)
    return entry


def _record_write(ctx: RunContext, reply: ToolReply, entry: RecoveryEntry | None) -> None:
    intent, unknown = reply.intent, None
    if entry is None:  # it worked, and stays in flight until the agent has the answer
        write = load_write(ctx, intent.identity)
        if in_flight := write.in_flight.get(reply.lease):
            in_flight.answered = True
            save_write(ctx, intent.identity, write)
        return
    if reply.leaves_unknown:
        unknown = unknown_of(ctx, reply.lease, intent, entry)
        unknown.location = location_of(reply.outcome, reply.admitted.call)
        unknown.applied, unknown.pending = reply.found == "present", reply.outcome.pending
    finish_write(ctx, reply.lease, intent, unknown)
