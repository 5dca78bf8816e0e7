"""What a run has read. That frees its own repeat of an unknown write, and no other run's.

A read leaves a few marks, and a repeat looks for the three that would cover its target. So
neither costs more for the unknown writes or the reads that there are.
"""

from proxy.core.hashing import digest
from proxy.core.recoveries import DAY
from proxy.guard import keys
from proxy.guard.guard import Guard
from proxy.guard.tools.attempts import Attempt
from proxy.guard.tools.writes import Unknown, bare_path, sender_of
from proxy.guard.visit import Visit

_DEEPEST = 16  # a target with more path segments is not covered by a read below it
_SHOW_NOTHING = ("OPTIONS", "TRACE")


async def may_free_a_write(guard: Guard, tenant: str, read: Attempt, began_at: float) -> bool:
    """False for nearly every read, which then leaves no mark."""
    if read.use.method in _SHOW_NOTHING or not read.counts:
        return False
    unknown = keys.listed("unknown", tenant, read.upstream)
    return bool(await guard.store.page(unknown, limit=1, until=began_at))


async def note_read(visit: Visit, read: Attempt, began_at: float) -> None:
    # An MCP read has no path, so it stands for its whole server.
    marks = [_mark(visit, read.upstream, "at", None)]
    if read.path is not None:
        steps = (path := bare_path(read.path)).split("/")
        marks = [_mark(visit, read.upstream, "at", digest(path))]
        for depth in range(1, min(len(steps), _DEEPEST + 2)):
            marks.append(_mark(visit, read.upstream, "below", digest("/".join(steps[:depth]))))
    for mark in marks:
        earlier = await visit.txn.load(mark, float, rare=True) or 0
        visit.txn.put(mark, max(earlier, began_at), visit.now + DAY)


async def has_read(visit: Visit, unknown: Unknown) -> bool:
    """Its path, a path below it, its parent or its `Location`, begun after the attempt ended."""
    intent = unknown.intent
    places = [("at", intent.path), ("below", intent.path)]
    places += [("at", path) for path in (intent.parent, unknown.location) if path]
    for how, path in places:
        began_at = await visit.txn.load(_mark(visit, intent.upstream, how, path), float)
        if began_at and began_at >= unknown.ended_at:
            return True
    return False


def _mark(visit: Visit, upstream: str, how: str, path: str | None) -> str:
    return keys.read(visit.run.tenant, digest(sender_of(visit), upstream, how, path or ""))
