"""Replies that the provider keeps, and that a client can fetch or continue by their id."""

from typing import Any

from msgspec import Struct, field

from proxy.core.redaction import excerpt, redact_value
from proxy.guard import keys
from proxy.guard.guard import Guard
from proxy.guard.visit import Visit
from proxy.wire.types import HistoryRepair, ModelReply, ModelRequest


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


async def stored_reply(visit: Visit, reply_id: str) -> StoredReply:
    """Changes to what is returned are committed."""
    key = keys.reply(visit.run.tenant, reply_id)
    stored = await visit.txn.load(key, StoredReply, rare=True) or StoredReply(visit.run.id)
    visit.txn.put(key, stored, visit.guard.kept_until(visit.now))
    return stored


async def stored_conversation(visit: Visit, request: ModelRequest) -> StoredReply | None:
    if request.continues and request.in_conversation:
        return await stored_reply(visit, request.continues)
    return None


async def note_shown(
    visit: Visit,
    request: ModelRequest,
    shown: ModelReply,
    repair: HistoryRepair | None,
    *,
    released: bool,
) -> None:
    """What the next request needs to go on from the reply that its client has."""
    if conversation := await stored_conversation(visit, request):
        conversation.repair = None
        conversation.withheld &= not released
        conversation.tokens = shown.usage.tokens if shown.usage else conversation.tokens
    if repair:
        (await stored_reply(visit, repair.key)).repair = _storable(repair)


async def holds_withheld_call(guard: Guard, tenant: str, conversation: str) -> bool:
    stored = await guard.records.get(keys.reply(tenant, conversation), StoredReply)
    return stored is not None and stored.withheld


def _storable(repair: HistoryRepair) -> HistoryRepair:
    items: list[Any] = redact_value(repair.items, max_string=None, max_items=None)
    return HistoryRepair(
        _encodable(repair.key), repair.previous and _encodable(repair.previous), items
    )


def _encodable(reply_id: str) -> str:
    """JSON can hold half a surrogate pair, and the store can't."""
    return reply_id.encode(errors="replace").decode()
