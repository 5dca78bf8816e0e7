"""A write that worked, and whose answer the agent did not get: its repeat is given that answer."""

from msgspec import Struct

from proxy.core.call import Call
from proxy.core.context import RunContext
from proxy.core.encryption import decrypt, derive_key, encrypt
from proxy.core.leases import WriteIntent
from proxy.core.recoveries import Recovery
from proxy.core.tools.writes import ANSWERED_LATE, UnknownOutcome, finish_write

_STATE = "The upstream answered that it was applied, after the agent had left"


class StoredResponse(Struct):
    """A reply as the agent should have had it."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes


def late_answer_key(call: Call, request_key: str, user: str | None) -> bytes:
    return derive_key(request_key, call.credentials, call.name, *([user] if user else []))


def keep_late_answer(
    ctx: RunContext, lease: str, intent: WriteIntent, key: bytes, answer: StoredResponse | None
) -> None:
    late = UnknownOutcome(
        lease=lease,
        intent=intent,
        ended_at=ctx.now,
        recovery=Recovery(lease, intent.target, _STATE, [], ANSWERED_LATE, "inspect"),
        applied=True,
        answer=encrypt(answer, key) if answer else None,
    )
    finish_write(ctx, lease, intent, late)
    ctx.txn.durable = True  # its lease may be gone, and nothing else would block it


def late_answer_for(ctx: RunContext, call: Call, unknown: UnknownOutcome) -> StoredResponse | None:
    """None for a request with other credentials, or for another user."""
    for request_key in filter(None, (call.request_key, call.former_request_key)):
        key = late_answer_key(call, request_key, ctx.caller.user)
        if unknown.answer and (answer := decrypt(unknown.answer, key, StoredResponse)):
            return answer
    return None
