"""Writes in flight, and writes whose outcome is unknown: what keeps one from being sent twice."""

from urllib.parse import unquote, urljoin, urlsplit

from msgspec import Struct

from proxy.core.hashing import digest
from proxy.core.recoveries import DAY, Recovery, RecoveryEntry
from proxy.core.redaction import excerpt
from proxy.core.routes import Verdict, classify_transport
from proxy.core.runs import SHARED, Run, latest
from proxy.guard import keys
from proxy.guard.leases import Intent, Lease, open_lease
from proxy.guard.tools.attempts import Attempt
from proxy.guard.tools.recovery import leave_record
from proxy.guard.visit import Visit

ANSWERED_LATE = "answered_late"
_MOST_SENDERS = 32
_NOBODY = "?"  # no run's id


class Flight(Struct, array_like=True):
    run: str
    replica: str
    key: str | None
    answered: bool = False  # and the answer is on its way to the agent


class Unknown(Struct, kw_only=True, omit_defaults=True):
    lease: str
    intent: Intent
    ended_at: float
    entry: str | None = None
    recovery: Recovery
    location: str | None = None  # a digest, like the intent's paths
    applied: bool = False  # known to be, though the agent was never told
    pending: bool = False  # the upstream accepted it, and may still apply it
    answer: bytes | None = None  # sealed, for the agent's repeat
    senders: list[str] = []  # of this attempt, and of earlier ones that are unaccounted for
    needs_reviewer: bool = False  # by the `inspect.release` of any of them

    @property
    def yields_to_a_read(self) -> bool:
        """A partial batch would repeat its done items."""
        has_better = self.answer or self.intent.has_lookup
        return not (has_better or self.recovery.is_partial or self.needs_reviewer)


class Write(Struct, omit_defaults=True):
    """Every attempt at "the same write" in a tenant that is not over yet."""

    flights: dict[str, Flight] = {}  # by lease
    unknown: Unknown | None = None


def intent_of(attempt: Attempt) -> Intent:
    path = None if attempt.path is None else bare_path(attempt.path)
    return Intent(
        identity=digest(attempt.upstream, attempt.identity),
        upstream=attempt.upstream,
        tool=excerpt(attempt.tool, 200),
        target=excerpt(attempt.use.name, 300),
        path=None if path is None else digest(path),
        parent=None if path is None else digest(path.rpartition("/")[0]),
        key=attempt.idempotency_key and digest(attempt.idempotency_key),
        has_lookup=attempt.lookup is not None,
    )


def former_identity_of(attempt: Attempt) -> str | None:
    return attempt.former_identity and digest(attempt.upstream, attempt.former_identity)


def sender_of(visit: Visit) -> str:
    """Callers that name no run share one, and only their users tell them apart."""
    run = visit.run
    return f"{SHARED}/{digest(visit.user)}" if run.is_shared and visit.user else run.id


async def load_write(visit: Visit, identity: str) -> Write:
    write = await visit.txn.load(keys.write(visit.run.tenant, identity), Write, rare=True)
    write = write or Write()
    if write.unknown and write.unknown.ended_at + DAY < visit.now:
        write.unknown = None
    if write.unknown and not write.unknown.senders:
        key = keys.recovery(visit.run.tenant, write.unknown.entry or "")
        entry = await visit.guard.records.get(key, RecoveryEntry)
        await _set_sender(visit, write.unknown, entry.run_id if entry else _NOBODY)
    return write


def save_write(visit: Visit, identity: str, write: Write) -> None:
    tenant, unknown = visit.run.tenant, write.unknown
    lists = {}
    if unknown and unknown.yields_to_a_read:  # reads leave marks only while any is listed
        lists[keys.listed("unknown", tenant, unknown.intent.upstream)] = unknown.ended_at
    expires_at = unknown.ended_at + DAY if unknown and not write.flights else None
    value = write if unknown or write.flights else None
    visit.txn.put(keys.write(tenant, identity), value, expires_at, lists)


def take_off(visit: Visit, write: Write, lease_id: str, intent: Intent) -> None:
    run = visit.run
    intent.sender = sender_of(visit)
    intent.needs_reviewer = visit.rules.inspect.release == "reviewer"
    write.flights[lease_id] = Flight(run.id, visit.guard.replica, intent.key)
    save_write(visit, intent.identity, write)
    open_lease(visit, Lease(lease_id, run.tenant, run.id, intent=intent))
    visit.txn.durable = True


async def land(
    visit: Visit, lease_id: str, intent: Intent, unknown: Unknown | None, *, worked: bool = False
) -> None:
    """The attempt is over. Only one that worked settles the doubt about an earlier one."""
    write = await load_write(visit, intent.identity)
    write.flights.pop(lease_id, None)
    earlier = write.unknown
    if unknown:
        unknown.senders, unknown.needs_reviewer = [intent.sender], intent.needs_reviewer
        if not intent.sender:
            await _set_sender(visit, unknown, visit.run.id)
        add_unknown(write, unknown)
    elif earlier and earlier.lease == lease_id:
        # That its answer went unread may be stored before that it was sent.
        if earlier.recovery.response_class != ANSWERED_LATE:
            release(write, intent.sender)
    elif earlier and worked and repeats_key(earlier, intent):
        release(write, earlier.intent.sender or earlier.senders[-1])
    save_write(visit, intent.identity, write)
    visit.txn.put(keys.lease(visit.run.tenant, lease_id), None)


def add_unknown(write: Write, unknown: Unknown) -> None:
    if earlier := write.unknown:
        others = [sender for sender in earlier.senders if sender not in unknown.senders]
        unknown.senders = latest(others + unknown.senders, _MOST_SENDERS)
        unknown.needs_reviewer |= earlier.needs_reviewer
        if earlier.lease != unknown.lease and not repeats_key(earlier, unknown.intent):
            # Two attempts are unaccounted for. One answer, once taken, would unblock both.
            unknown.answer, unknown.applied = None, unknown.applied and earlier.applied
    write.unknown = unknown


def release(write: Write, sender: str) -> None:
    """This sender is past its attempt. The block stays while any other is not."""
    if unknown := write.unknown:
        unknown.senders = [other for other in unknown.senders if other != sender]
        write.unknown = unknown if unknown.senders else None


def move_unknown(visit: Visit, former: Write, write: Write, identity: str) -> None:
    """What an earlier release stored under another identity stands under today's from now on."""
    if (unknown := former.unknown) is None:
        return
    former.unknown = None
    save_write(visit, unknown.intent.identity, former)
    unknown.intent.identity = identity
    if (newer := write.unknown) and newer.ended_at > unknown.ended_at:
        write.unknown, unknown = unknown, newer
    add_unknown(write, unknown)
    save_write(visit, identity, write)


async def abandon(visit: Visit, lease_id: str) -> None:
    """Nobody will learn how the write ended."""
    lease = await visit.txn.load(keys.lease(visit.run.tenant, lease_id), Lease)
    if lease is None or (intent := lease.intent) is None:
        return
    verdict = classify_transport("connection_terminated", writes=True)
    verdict.why, verdict.response_class = "Mayday stopped before it could answer", "interrupted"
    entry = await leave_record(
        visit,
        verdict,
        tool=intent.tool,
        identity=intent.identity,
        target=intent.target,
        writes=True,
    )
    await land(visit, lease_id, intent, unknown_of(visit, lease_id, intent, entry))


def unknown_of(visit: Visit, lease_id: str, intent: Intent, entry: RecoveryEntry) -> Unknown:
    return Unknown(
        lease=lease_id, intent=intent, ended_at=visit.now, entry=entry.id, recovery=entry.recovery
    )


def location_of(verdict: Verdict, attempt: Attempt) -> str | None:
    if not verdict.location or attempt.path is None:
        return None
    try:
        return digest(bare_path(unquote(urlsplit(urljoin(attempt.path, verdict.location)).path)))
    except ValueError:
        return None


def repeats_key(unknown: Unknown, intent: Intent) -> bool:
    return intent.key is not None and intent.key == unknown.intent.key


def bare_path(path: str) -> str:
    return f"/{path.strip('/')}".rstrip("/")


async def _set_sender(visit: Visit, unknown: Unknown, run_id: str) -> None:
    """Earlier releases stored none. Where its workflow can't be told, the strictest one counts."""
    tenant, policy = visit.run.tenant, visit.guard.policy
    run = await visit.guard.records.get(keys.run(tenant, run_id), Run)
    workflows = [run.workflow if run else None]
    if run is None or run.is_shared:
        own = policy.tenant(tenant)
        workflows += [*policy.defaults.workflows, *(own.workflows if own else ())]
    releases = {policy.rules_for(tenant, workflow).inspect.release for workflow in workflows}
    unknown.senders, unknown.needs_reviewer = [run_id], "reviewer" in releases
