"""Replies that the provider keeps, and that a client can fetch or continue by their id."""

from typing import Any

from msgspec import Struct, field

from proxy.core import keys
from proxy.core.context import RunContext
from proxy.core.conversation import HistoryRepair, ModelReply, ModelRequest
from proxy.core.redaction import excerpt, redact_value


class StoredReply(Struct, omit_defaults=True):
    run: str
    lease: str | None = None  # charged in full, until a fetch shows the real usage
    released: bool = False
    tokens: int = 0  # what a request that continues it is billed for again
    repair: HistoryRepair | None = field(default=None, name="detour")
    provider_writes: list[str] = []  # of a thread, whose later turns don't list its tools again
    withheld: bool = False  # of a conversation: its items end in calls that were not released

    def note_turn(self, request: ModelRequest, reply: ModelReply | None) -> None:
        if reply and reply.usage:
            self.tokens = reply.usage.tokens
        if request.thread:
            self.provider_writes = [excerpt(one, 100) for one in request.provider_writes[:8]]


def stored_reply(ctx: RunContext, reply_id: str) -> StoredReply:
    """Changes to what is returned are committed."""
    key = keys.reply(ctx.run.tenant, reply_id)
    stored = ctx.txn.load(key, StoredReply, usually_absent=True) or StoredReply(ctx.run.id)
    ctx.txn.put(key, stored, ctx.txn.kept_until)
    return stored


def stored_conversation(ctx: RunContext, request: ModelRequest) -> StoredReply | None:
    if request.continues and request.in_conversation:
        return stored_reply(ctx, request.continues)
    return None


def note_shown(
    ctx: RunContext,
    request: ModelRequest,
    shown: ModelReply,
    repair: HistoryRepair | None,
    *,
    released: bool,
) -> None:
    """What the next request needs to go on from the reply that its client has."""
    if conversation := stored_conversation(ctx, request):
        conversation.repair = None
        conversation.withheld &= not released
        conversation.tokens = shown.usage.tokens if shown.usage else conversation.tokens
    if repair:
        save_repair(ctx, repair)


def save_repair(ctx: RunContext, repair: HistoryRepair) -> None:
    stored_reply(ctx, repair.key).repair = _storable(repair)


def _storable(repair: HistoryRepair) -> HistoryRepair:
    items: list[Any] = redact_value(repair.items, max_string=None, max_items=None)
    return HistoryRepair(
        _encodable(repair.key), repair.previous and _encodable(repair.previous), items
    )


def _encodable(reply_id: str) -> str:
    """JSON can hold half a surrogate pair, and the store can't."""
    return reply_id.encode(errors="replace").decode()
