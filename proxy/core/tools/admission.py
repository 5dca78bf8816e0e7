"""Letting a request through to a tool, and recording a write's intent before it is sent."""

from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.core.admission import Admission
from proxy.core.allow import check_allowed
from proxy.core.approvals import CallDecision, decisions_on, edits_to
from proxy.core.call import Call, Effect, identity_of
from proxy.core.context import RunContext
from proxy.core.effects import effect_of
from proxy.core.joined_approvals import joined_approvals
from proxy.core.leases import WriteIntent
from proxy.core.problems import Refusal
from proxy.core.recovery_log import end_recovery
from proxy.core.routes.lookups import LookupResult
from proxy.core.spending import check_budget_warnings
from proxy.core.steps import note_refusal
from proxy.core.tools.catalog import as_mcp_call
from proxy.core.tools.expired_tokens import follows_expired_token
from proxy.core.tools.late_answers import StoredResponse, late_answer_for
from proxy.core.tools.reads import is_freed_by_read
from proxy.core.tools.retry_checks import (
    check_in_flight,
    check_restrictions,
    needs_reviewer,
    note_lookup,
    refuse_blind_repeat,
)
from proxy.core.tools.writes import (
    UnknownOutcome,
    WriteState,
    begin_write,
    load_write,
    move_unknown,
    repeats_key,
    sender_of,
    write_identities,
)
from proxy.core.transaction import Need

_SENT_AGAIN = "It was sent again. Whether this attempt was applied is not known"


@dataclass
class NeedLookup(Need):
    """The contract's read, made now: an earlier one may have come before the write landed."""

    unknown: UnknownOutcome


@dataclass
class NeedReplica(Need):
    """Whether the replica that has the same write in flight is still alive."""

    replica: str


class NeedDelivery(Need):
    """A short wait. The agent may have its answer, or have left, before the store knows that."""


@dataclass
class Known:
    """What the guard has found out, in answer to those needs."""

    lookups: dict[str, LookupResult] = field(default_factory=dict)  # by the attempt's lease
    live_replicas: set[str] = field(default_factory=set)
    delivery_polls_left: int = 0
    is_storing_answer: bool = False  # of the same write, in this process


class Admitted(NamedTuple):
    call: Call
    effect: Effect
    late_answer: StoredResponse | None = None  # to give the agent, with nothing sent upstream
    used_approval: bool = False  # other than as a repeat of a write whose outcome is unknown
    follows_expired_token: bool = False


def admit_tool_call(
    ctx: RunContext, call: Call, intent: WriteIntent, lease: str, known: Known
) -> Admitted:
    if call.origin == "mcp":
        call = as_mcp_call(ctx, call, call.upstream, call.name)
    ctx.run.see_at_endpoint(call)
    try:
        ctx.check_open()
        check_allowed(ctx)
        check_budget_warnings(ctx)
        return _admit(ctx, call, intent, lease, known)
    except Refusal as refusal:
        note_refusal(ctx.txn, ctx.run, refusal, call)
        ctx.run.expect_duplicate_of(call)
        raise


def refund_approvals(ctx: RunContext, call: Call) -> None:
    """The call used its approvals at an endpoint, and then did not run."""
    identity = identity_of(call)
    decisions = decisions_on(ctx, identity) + edits_to(ctx, call, identity)
    joined = {(one.cause, one.routes): one for one in joined_approvals(ctx, call)}
    for one in [*decisions, *joined.values()]:
        if not (one.rejected or one.patch):
            one.left = one.left.plus("endpoint", 1)


def _admit(ctx: RunContext, call: Call, intent: WriteIntent, lease: str, known: Known) -> Admitted:
    effect, identities = effect_of(call, ctx.rules.tools).effect, write_identities(call)
    writes = _load_writes(ctx, identities, known) if effect == "write" else [WriteState()]
    write, unknown = writes[0], writes[0].unknown
    if unknown and ctx.enforcing and (answer := late_answer_for(ctx, call, unknown)):
        write.unknown = None  # nothing is sent, so no pause or budget stands in the way
        begin_write(ctx, write, lease, intent)
        return Admitted(call, effect, answer)
    if unknown and repeats_key(unknown, intent):
        unknown = None  # the upstream itself will see that it is a repeat
    is_blind = unknown is not None and not is_freed_by_read(ctx, unknown)
    is_settled = used_approval = False  # settled for every run: by a person, or by a lookup

    def check_repeat(approvals: list[CallDecision]) -> None:
        nonlocal is_settled, used_approval
        was_warned = any(one.identity.outcome_unknown for one in approvals)
        used_approval = bool(approvals) and not was_warned
        for one in writes:
            check_in_flight(ctx, one, intent)
        for identity in () if approvals else identities:
            check_restrictions(ctx, call, identity)
        if unknown and is_blind:
            is_settled = was_warned or _is_freed_by_lookup(ctx, call, unknown, known)

    admission = Admission(ctx, "endpoint")
    admission.check(call, effect, outcome_unknown=is_blind, check_repeat=check_repeat)
    admission.commit()
    if effect == "write":
        ctx.run.lift_restrictions(lambda one: one.identity in identities)
        if is_settled:
            write.unknown = None
        elif unknown:  # after a read, or in shadow mode. Neither shows how the attempt ended
            write.release(sender_of(ctx))
            for one in ctx.run.open_recoveries:
                if one.identity in identities and one.route == "inspect":
                    end_recovery(ctx, one.entry, "stopped", _SENT_AGAIN)
        begin_write(ctx, write, lease, intent)
    return Admitted(call, effect, None, used_approval, follows_expired_token(ctx, call))


def _load_writes(ctx: RunContext, identities: list[str], known: Known) -> list[WriteState]:
    """The write's record, and then any that the first release would have made of it."""
    writes = [load_write(ctx, identity) for identity in identities]
    in_flight = [one for write in writes for one in write.in_flight.values()]
    if known.delivery_polls_left and (
        known.is_storing_answer or any(w.answered for w in in_flight)
    ):
        raise NeedDelivery
    if known.is_storing_answer and ctx.enforcing:
        detail = "The write was not sent: an earlier attempt's answer is being stored."
        raise ctx.refusal("too-early", detail, retry_after=1)
    for one in in_flight:
        if one.replica != ctx.txn.replica and one.replica not in known.live_replicas:
            raise NeedReplica(one.replica)
    for former in writes[1:]:
        move_unknown(ctx, former, writes[0], identities[0])
    return writes


def _is_freed_by_lookup(ctx: RunContext, call: Call, unknown: UnknownOutcome, known: Known) -> bool:
    """If it isn't, the repeat is refused, other than in shadow mode."""
    found = known.lookups.get(unknown.lease)
    if call.has_lookup and found is None and not unknown.applied:
        raise NeedLookup(unknown)
    if found and unknown.entry:
        note_lookup(ctx, unknown.entry, found)
    if found == "absent" and not (unknown.recovery.is_partial or needs_reviewer(ctx, unknown)):
        return True
    refuse_blind_repeat(ctx, call, unknown, found)
    return False
