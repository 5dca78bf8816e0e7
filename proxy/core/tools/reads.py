"""What a run has read. That frees its own repeat of an unknown write, and no other run's.

A read leaves a few marks, and a repeat looks for the three that would cover its target. So
neither costs more for the unknown writes or the reads that there are.
"""

from proxy.core import keys
from proxy.core.call import Call
from proxy.core.context import RunContext
from proxy.core.hashing import digest
from proxy.core.recoveries import DAY
from proxy.core.tools.retry_checks import needs_reviewer
from proxy.core.tools.writes import UnknownOutcome, bare_path, sender_of

_MAX_DEPTH = 16  # a target with more path segments is not covered by a read below it
_SHOW_NOTHING = ("OPTIONS", "TRACE")


def note_read(ctx: RunContext, read: Call, began_at: float) -> None:
    """`began_at` is by the store's clock."""
    if read.method in _SHOW_NOTHING:
        return
    # An MCP read has no path, so it stands for its whole server.
    marks = [_mark(ctx, read.upstream, "at", None)]
    if read.path is not None:
        steps = (path := bare_path(read.path)).split("/")
        marks = [_mark(ctx, read.upstream, "at", digest(path))]
        for depth in range(1, min(len(steps), _MAX_DEPTH + 2)):
            marks.append(_mark(ctx, read.upstream, "below", digest("/".join(steps[:depth]))))
    for mark in marks:
        earlier = ctx.txn.load(mark, float, usually_absent=True) or 0
        ctx.txn.put(mark, max(earlier, began_at), ctx.now + DAY)


def is_freed_by_read(ctx: RunContext, unknown: UnknownOutcome) -> bool:
    may_be = unknown.yields_to_read and not needs_reviewer(ctx, unknown)
    return may_be and _has_read(ctx, unknown)


def _has_read(ctx: RunContext, unknown: UnknownOutcome) -> bool:
    """Its path, a path below it, its parent or its `Location`, begun after the attempt ended."""
    intent = unknown.intent
    places = [("at", intent.path), ("below", intent.path)]
    places += [("at", path) for path in (intent.parent, unknown.location) if path]
    for how, path in places:
        began_at = ctx.txn.load(_mark(ctx, intent.upstream, how, path), float)
        if began_at and began_at >= unknown.readable_from:
            return True
    return False


def _mark(ctx: RunContext, upstream: str, how: str, path: str | None) -> str:
    return keys.read(ctx.run.tenant, digest(sender_of(ctx), upstream, how, path or ""))
