"""Writes in flight, and writes whose outcome is unknown: what keeps one from being sent twice."""

from urllib.parse import unquote, urljoin, urlsplit

from msgspec import Struct, field

from proxy.core import keys
from proxy.core.call import Call
from proxy.core.context import RunContext
from proxy.core.hashing import digest
from proxy.core.leases import Lease, WriteIntent, open_lease
from proxy.core.recoveries import DAY, Recovery, RecoveryEntry
from proxy.core.recovery_log import create_recovery
from proxy.core.redaction import excerpt
from proxy.core.routes import Outcome, classify_transport
from proxy.core.run import SHARED, Run, latest

ANSWERED_LATE = "answered_late"
_MAX_SENDERS = 32
_NOBODY = "?"  # no run's id


class InFlightWrite(Struct, array_like=True):
    run: str
    replica: str
    key: str | None
    answered: bool = False  # and the answer is on its way to the agent


class UnknownOutcome(Struct, kw_only=True, omit_defaults=True):
    lease: str
    intent: WriteIntent
    ended_at: float
    ended_by_store: float = 0  # the same by the store's clock; earlier releases stored none
    entry: str | None = None
    recovery: Recovery
    location: str | None = None  # a digest, like the intent's paths
    applied: bool = False  # known to be, though the agent was never told
    pending: bool = False  # the upstream accepted it, and may still apply it
    answer: bytes | None = None  # sealed, for the agent's repeat
    senders: list[str] = []  # of this attempt, and of earlier ones that are unaccounted for
    needs_reviewer: bool = False  # by the `inspect.release` of any of them

    @property
    def readable_from(self) -> float:
        """By the store's clock: a read that began any earlier may have missed the write."""
        return self.ended_by_store or self.ended_at

    @property
    def yields_to_read(self) -> bool:
        """A partial batch would repeat its done items."""
        has_better = self.answer or self.intent.has_lookup
        return not (has_better or self.recovery.is_partial or self.needs_reviewer)


class WriteState(Struct, omit_defaults=True):
    """Every attempt at "the same write" in a tenant that is not over yet."""

    in_flight: dict[str, InFlightWrite] = field(default={}, name="flights")  # by lease
    unknown: UnknownOutcome | None = None

    def add_unknown(self, unknown: UnknownOutcome) -> None:
        if earlier := self.unknown:
            others = [sender for sender in earlier.senders if sender not in unknown.senders]
            unknown.senders = latest(others + unknown.senders, _MAX_SENDERS)
            unknown.needs_reviewer |= earlier.needs_reviewer
            if earlier.lease != unknown.lease and not repeats_key(earlier, unknown.intent):
                # Two attempts are unaccounted for. One answer, once taken, would unblock both.
                unknown.answer, unknown.applied = None, unknown.applied and earlier.applied
        self.unknown = unknown

    def release(self, sender: str) -> None:
        """This sender is past its attempt. The block stays while any other is not."""
        if unknown := self.unknown:
            unknown.senders = [other for other in unknown.senders if other != sender]
            self.unknown = unknown if unknown.senders else None


def intent_of(call: Call) -> WriteIntent:
    path = None if call.path is None else bare_path(call.path)
    return WriteIntent(
        identity=write_identities(call)[0],
        upstream=call.upstream,
        tool=excerpt(call.tool, 200),
        target=excerpt(call.name, 300),
        path=None if path is None else digest(path),
        parent=None if path is None else digest(path.rpartition("/")[0]),
        key=call.idempotency_key and digest(call.idempotency_key),
        has_lookup=call.has_lookup,
    )


def write_identities(call: Call) -> list[str]:
    """What "the same write" is stored under, and then what the first release stored it under."""
    return [
        digest(call.upstream, key) for key in (call.request_key, call.former_request_key) if key
    ]


def sender_of(ctx: RunContext) -> str:
    """Callers that name no run share one, and only their users tell them apart."""
    run = ctx.run
    return f"{SHARED}/{digest(ctx.user)}" if run.is_shared and ctx.user else run.id


def load_write(ctx: RunContext, identity: str) -> WriteState:
    write = ctx.txn.load(keys.write(ctx.run.tenant, identity), WriteState, usually_absent=True)
    write = write or WriteState()
    if write.unknown and write.unknown.ended_at + DAY < ctx.now:
        write.unknown = None
    if write.unknown and not write.unknown.senders:
        key = keys.recovery(ctx.run.tenant, write.unknown.entry or "")
        entry = ctx.txn.load(key, RecoveryEntry)
        _set_sender(ctx, write.unknown, entry.run_id if entry else _NOBODY)
    return write


def save_write(ctx: RunContext, identity: str, write: WriteState) -> None:
    tenant, unknown = ctx.run.tenant, write.unknown
    lists = {}
    if unknown and unknown.yields_to_read:  # reads leave marks only while any is listed
        lists[keys.listed("unknown", tenant, unknown.intent.upstream)] = unknown.readable_from
    expires_at = unknown.ended_at + DAY if unknown and not write.in_flight else None
    value = write if unknown or write.in_flight else None
    ctx.txn.put(keys.write(tenant, identity), value, expires_at, lists)


def begin_write(ctx: RunContext, write: WriteState, lease_id: str, intent: WriteIntent) -> None:
    run = ctx.run
    intent.sender = sender_of(ctx)
    intent.needs_reviewer = ctx.rules.inspect.release == "reviewer"
    write.in_flight[lease_id] = InFlightWrite(run.id, ctx.txn.replica, intent.key)
    save_write(ctx, intent.identity, write)
    open_lease(ctx, Lease(lease_id, run.tenant, run.id, intent=intent))
    ctx.txn.durable = True


def finish_write(
    ctx: RunContext,
    lease_id: str,
    intent: WriteIntent,
    unknown: UnknownOutcome | None,
    *,
    worked: bool = False,
) -> None:
    """The attempt is over. Only one that worked settles the doubt about an earlier one."""
    write = load_write(ctx, intent.identity)
    write.in_flight.pop(lease_id, None)
    earlier = write.unknown
    if unknown:
        unknown.ended_by_store = ctx.txn.store_time()
        unknown.senders, unknown.needs_reviewer = [intent.sender], intent.needs_reviewer
        if not intent.sender:
            _set_sender(ctx, unknown, ctx.run.id)
        write.add_unknown(unknown)
    elif earlier and earlier.lease == lease_id:
        # That its answer went unread may be stored before that it was sent.
        if earlier.recovery.response_class != ANSWERED_LATE:
            write.release(intent.sender)
    elif earlier and worked and repeats_key(earlier, intent):
        write.release(earlier.intent.sender or earlier.senders[-1])
    save_write(ctx, intent.identity, write)
    ctx.txn.put(keys.lease(ctx.run.tenant, lease_id), None)


def move_unknown(ctx: RunContext, former: WriteState, write: WriteState, identity: str) -> None:
    """What an earlier release stored under another identity stands under today's from now on."""
    if (unknown := former.unknown) is None:
        return
    former.unknown = None
    save_write(ctx, unknown.intent.identity, former)
    unknown.intent.identity = identity
    if (newer := write.unknown) and newer.readable_from > unknown.readable_from:
        write.unknown, unknown = unknown, newer
    write.add_unknown(unknown)
    save_write(ctx, identity, write)


def mark_unknown(ctx: RunContext, lease_id: str) -> None:
    """Nobody will learn how the write ended."""
    lease = ctx.txn.load(keys.lease(ctx.run.tenant, lease_id), Lease)
    if lease is None or (intent := lease.intent) is None:
        return
    outcome = classify_transport("connection_terminated", writes=True)
    outcome.why, outcome.response_class = "Mayday stopped before it could answer", "interrupted"
    entry = create_recovery(ctx, outcome, intent.tool, intent.identity, intent.target, writes=True)
    finish_write(ctx, lease_id, intent, unknown_of(ctx, lease_id, intent, entry))


def unknown_of(
    ctx: RunContext, lease_id: str, intent: WriteIntent, entry: RecoveryEntry
) -> UnknownOutcome:
    return UnknownOutcome(
        lease=lease_id, intent=intent, ended_at=ctx.now, entry=entry.id, recovery=entry.recovery
    )


def location_of(outcome: Outcome, call: Call) -> str | None:
    if not outcome.location or call.path is None:
        return None
    try:
        return digest(bare_path(unquote(urlsplit(urljoin(call.path, outcome.location)).path)))
    except ValueError:
        return None


def repeats_key(unknown: UnknownOutcome, intent: WriteIntent) -> bool:
    return intent.key is not None and intent.key == unknown.intent.key


def bare_path(path: str) -> str:
    return f"/{path.strip('/')}".rstrip("/")


def _set_sender(ctx: RunContext, unknown: UnknownOutcome, run_id: str) -> None:
    """Earlier releases stored none. Where its workflow can't be told, the strictest one counts."""
    tenant, policy = ctx.run.tenant, ctx.txn.policy
    run = ctx.txn.load(keys.run(tenant, run_id), Run)
    workflows = [run.workflow if run else None]
    if run is None or run.is_shared:
        workflows += policy.workflows_of(tenant)
    releases = {policy.rules_for(tenant, workflow).inspect.release for workflow in workflows}
    unknown.senders, unknown.needs_reviewer = [run_id], "reviewer" in releases
