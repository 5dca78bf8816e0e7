"""A withheld reply is kept, so that after an approval the same request gets it, once."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from proxy.core import keys
from proxy.core.approvals import decisions_on
from proxy.core.call import Call, identity_of
from proxy.core.context import RunContext
from proxy.core.conversation import RecordedReply
from proxy.core.encryption import decrypt, derive_key, encrypt
from proxy.core.hashing import digest, short_hash
from proxy.core.history import last_message
from proxy.core.model.call import ModelCall
from proxy.core.model.insertions import history_of
from proxy.core.problems import Refusal
from proxy.core.run import latest
from proxy.core.steering.state import (
    KeptReply,
    Message,
    Steering,
    agent_of,
    drop_if_empty,
    load_steering,
)
from proxy.core.transaction import Need

MAX_KEPT_BYTES = 8 * 1024 * 1024
_MAX_KEPT = 8  # for each run, and runs for each opening request
_DELIVERED_SECONDS = 60  # for which another request that waits for it can still learn that


@dataclass
class NeedRequestSecret(Need):
    """What the same request, from the same client, gives again. It takes a pass over all of it."""

    safe_message: str  # a request that only adds this is the same


class NeedRecording(Need):
    """The reply's bytes."""


@dataclass
class NeedRun(Need):
    """The request names no run, and this one has kept a reply for it."""

    run: str


class TakenReply(NamedTuple):
    id: str
    recording: RecordedReply
    # False where the provider has it for good, and only waits to hear that its calls weren't run.
    is_due: bool


def keep_reply(ctx: RunContext, call: ModelCall, calls: list[Call], refusal: Refusal) -> None:
    steering = load_steering(ctx)
    held_by = call.lease if call.can_hold(ctx.rules, refusal) else None
    if kept := _own_entry(steering, call):
        kept.signal_id, kept.held_by = refusal.signal_id or "", held_by
        kept.calls = list(dict.fromkeys([*kept.calls, *map(identity_of, calls)]))
        return
    if call.recording is None:
        raise NeedRecording
    if not 0 < len(call.recording.body) <= MAX_KEPT_BYTES:
        drop_if_empty(ctx, steering)
        return
    identities, agent = list(map(identity_of, calls)), agent_of(call.request)
    kept = KeptReply(call.kept_id, refusal.signal_id or "", identities, agent, {}, held_by=held_by)
    kept.said = _mark(_user_messages(call))
    key = os.urandom(32)
    _unlock_for(kept, _secret_of(ctx, call), key)
    ctx.txn.append(_key(ctx, kept), encrypt(call.recording, key), ctx.txn.kept_until)
    for oldest in steering.kept[: 1 - _MAX_KEPT]:
        _drop(ctx, steering, oldest)
    steering.kept.append(kept)
    if call.is_inferred:
        link = _opening_link(ctx, call)
        runs = ctx.txn.load(link, list[str], usually_absent=True) or []
        others = [run for run in runs if run != ctx.run.id]
        ctx.txn.put(link, latest([*others, ctx.run.id], _MAX_KEPT), ctx.txn.kept_until)


def keep_for_follow_up(ctx: RunContext, call: ModelCall, secret: str) -> None:
    """Where the provider holds the history, going on from the safe message is the same request."""
    kept = _own_entry(load_steering(ctx), call)
    if kept and (key := _unlock(kept, _secret_of(ctx, call))):
        _unlock_for(kept, secret, key)


def find_keeping_run(ctx: RunContext, call: ModelCall) -> None:
    """Jobs may open with the very same request, so one takes only what nobody is waiting for."""
    for run_id in ctx.txn.load(_opening_link(ctx, call), list[str], usually_absent=True) or []:
        other = RunContext(ctx.txn, replace(ctx.caller, run=run_id), ctx.upstream)
        if other.run.is_steered and not other.run.closed:
            steering = ctx.txn.load(keys.steering(ctx.run.tenant, run_id), Steering) or Steering()
            kept = _deliverable(other, steering, call)
            if kept and (kept.held_by is None or _is_approved(other, kept)):
                raise NeedRun(run_id)


def take_kept_reply(ctx: RunContext, call: ModelCall) -> TakenReply | None:
    steering = load_steering(ctx)
    if not call.round and (kept := _deliverable(ctx, steering, call)):
        data, key = ctx.txn.load(_key(ctx, kept), bytes), _unlock(kept, _secret_of(ctx, call))
        if data and key and (recording := decrypt(data, key, RecordedReply)):
            if is_due := _is_approved(ctx, kept) or _is_pending(ctx, kept):
                _hide_safe_message(ctx, steering, call)
            kept.held_by = call.lease
            return TakenReply(kept.id, recording, is_due)
    for one in list(steering.kept):
        if _is_over(ctx, one, call):
            _drop(ctx, steering, one)
        elif one.keys and _has_said_more(one, call):
            one.keys = {}  # not even a late copy of its own request gets it now
            ctx.txn.put(_key(ctx, one), None)
    return None


def check_not_delivered(ctx: RunContext, call: ModelCall) -> None:
    kept = _own_entry(load_steering(ctx), call)
    if kept and (kept.delivered_at or kept.held_by not in (None, call.lease)):
        detail = "The same request was sent again, and takes the place of this one."
        raise ctx.refusal("conflict", detail, next_step="Use the other request's reply.")


def mark_delivered(ctx: RunContext, call: ModelCall, calls: list[Call]) -> None:
    steering = load_steering(ctx)
    released = [one.fingerprint for one in calls]
    if kept := _own_entry(steering, call):
        kept.delivered_at, kept.held_by = ctx.now, None
        ctx.txn.put(_key(ctx, kept), None)
        released += [identity.fingerprint for identity in kept.calls]  # as before any edit
    for fingerprint in released:
        steering.retract(fingerprint, "approved", "waiting")


def leave_hold(ctx: RunContext, kept_id: str, lease: str) -> None:
    for kept in load_steering(ctx).kept if ctx.run.is_steered else ():
        if (kept.id, kept.held_by) == (kept_id, lease):
            kept.held_by = None


def _deliverable(ctx: RunContext, steering: Steering, call: ModelCall) -> KeptReply | None:
    waiting = [one for one in steering.kept if not one.delivered_at]
    own = [one for one in reversed(waiting) if _key_id(_secret_of(ctx, call)) in one.keys]
    if approved := next((one for one in own if _is_approved(ctx, one)), None):
        return approved
    if call.request.is_appended:  # the provider can't be asked the same again
        return own[0] if own else None
    holds = ctx.rules.paused.on_blocked == "hold"
    return next((one for one in own if holds and _is_pending(ctx, one)), None)


def _is_over(ctx: RunContext, kept: KeptReply, call: ModelCall) -> bool:
    """For a request that now goes to the model."""
    if kept.delivered_at:
        return kept.delivered_at + _DELIVERED_SECONDS < ctx.now
    if call.request.in_conversation:  # a later "yes" would look like the request that it answers
        return True
    return not (_is_pending(ctx, kept) or _is_approved(ctx, kept))


def _has_said_more(kept: KeptReply, call: ModelCall) -> bool:
    said = _user_messages(call)
    return 0 < kept.said[0] < len(said) and _mark(said[: kept.said[0]]) == kept.said


def _user_messages(call: ModelCall) -> list[str]:
    return [item.text for item in call.request.history if item.role == "user"]


def _mark(said: list[str]) -> tuple[int, int]:
    return len(said), short_hash("\n".join(said))


def _is_approved(ctx: RunContext, kept: KeptReply) -> bool:
    decisions = [one for identity in kept.calls for one in decisions_on(ctx, identity)]
    return any(one.left.reply for one in decisions) and not any(one.rejected for one in decisions)


def _is_pending(ctx: RunContext, kept: KeptReply) -> bool:
    is_rejected = any(one.rejected for call in kept.calls for one in decisions_on(ctx, call))
    return not is_rejected and any(entry.id == kept.signal_id for entry in ctx.stops)


def _hide_safe_message(ctx: RunContext, steering: Steering, call: ModelCall) -> None:
    """The model wrote its reply without it, and may have signed its thinking so."""
    history, text = call.request.history, ctx.rules.paused.message
    if history and history[-1].role == "assistant" and text.strip() in history[-1].text:
        places = [history_of(call).end().id]
        stand_in = Message(text, "stand-in", places=places, is_sent=True, is_outdated=True)
        if stand_in not in steering.messages:
            steering.messages.append(stand_in)


def _own_entry(steering: Steering, call: ModelCall) -> KeptReply | None:
    return next((one for one in steering.kept if one.id == call.kept_id), None)


def _drop(ctx: RunContext, steering: Steering, kept: KeptReply) -> None:
    steering.kept.remove(kept)
    ctx.txn.put(_key(ctx, kept), None)


def _secret_of(ctx: RunContext, call: ModelCall) -> str:
    if call.secret is None:
        raise NeedRequestSecret(ctx.rules.paused.message)
    return call.secret


def _unlock_for(kept: KeptReply, secret: str, key: bytes) -> None:
    kept.keys[_key_id(secret)] = encrypt(key, derive_key(secret))


def _unlock(kept: KeptReply, secret: str) -> bytes | None:
    locked = kept.keys.get(_key_id(secret))
    return locked and decrypt(locked, derive_key(secret), bytes)


def _key_id(secret: str) -> str:
    return digest("kept", secret)


def _key(ctx: RunContext, kept: KeptReply) -> str:
    return keys.kept_reply(ctx.run.tenant, kept.id)


def _opening_link(ctx: RunContext, call: ModelCall) -> str:
    """Every new run looks for it, so it is made from little."""
    return keys.link(ctx.run.tenant, digest("kept", last_message(call.request.history)[-2000:]))
