"""Replies that the provider keeps, and that a client can fetch or continue by their id."""

from typing import Any

from msgspec import Struct

from proxy.core.redaction import excerpt, redact_value
from proxy.guard import keys
from proxy.guard.guard import Guard
from proxy.guard.visit import Visit
from proxy.wire.format import Detour, Format, ModelRequest, Reply


class StoredReply(Struct, omit_defaults=True):
    run: str
    lease: str | None = None  # charged in full, until a fetch shows the real usage
    released: bool = False
    tokens: int = 0  # what a request that continues it is billed for again
    detour: Detour | None = None
    provider_writes: list[str] = []  # of a thread, whose later turns don't list its tools again
    withheld: bool = False  # of a conversation: its items end in calls that were not released

    def note_turn(self, request: ModelRequest, reply: Reply | None) -> None:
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
    document = request.document
    if request.continues and isinstance(document, dict) and document.get("conversation"):
        return await stored_reply(visit, request.continues)
    return None


async def note_shown(
    visit: Visit, request: ModelRequest, shown: Reply, detour: Detour | None, *, released: bool
) -> None:
    """What the next request needs to go on from the reply that its client has."""
    if conversation := await stored_conversation(visit, request):
        conversation.detour = None
        conversation.withheld &= not released
        conversation.tokens = shown.usage.tokens if shown.usage else conversation.tokens
    if detour:
        (await stored_reply(visit, detour.key)).detour = _storable(detour)


async def holds_withheld_call(guard: Guard, tenant: str, conversation: str) -> bool:
    stored = await guard.records.get(keys.reply(tenant, conversation), StoredReply)
    return stored is not None and stored.withheld


def is_stored(format: Format | None, request: ModelRequest) -> bool:
    """Responses are kept unless the client says no; Chat Completions only if it says yes."""
    if format is None or not isinstance(request.document, dict):
        return False
    kept = request.document.get("store")
    by_default = format.name == "responses" or request.thread
    return bool(request.background or (by_default if kept is None else kept))


def _storable(detour: Detour) -> Detour:
    items: list[Any] = redact_value(detour.items, max_string=None, max_items=None)
    return Detour(_encodable(detour.key), detour.previous and _encodable(detour.previous), items)


def _encodable(reply_id: str) -> str:
    """JSON can hold half a surrogate pair, and the store can't."""
    return reply_id.encode(errors="replace").decode()
