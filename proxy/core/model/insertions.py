"""Where in a request each of Mayday's messages goes.

A message stays at the place where it first went, so that prompt caches and signed thinking hold.
"""

from typing import NamedTuple

from proxy.core.context import RunContext
from proxy.core.conversation import HistoryPlace, HistoryPlaces
from proxy.core.encryption import decrypt, derive_key, encrypt
from proxy.core.history import is_side_request
from proxy.core.model.call import Correction, ModelCall
from proxy.core.steering.state import (
    KeptReply,
    Message,
    Steering,
    agent_of,
    drop_if_empty,
    is_same_agent,
    load_steering,
    tell_model,
)
from proxy.core.transaction import Need

_MAX_TURN_BYTES = 4 * 1024 * 1024  # of all the withheld turns of a run
_MOVED = "\n(Mayday said this earlier. Don't do again what you have already done about it.)"


class NeedHistory(Need):
    """The request's `HistoryPlaces`, which take a second reading of its body."""


class Insertion(NamedTuple):
    place: HistoryPlace
    text: str
    turn: bytes | None = None
    is_stand_in: bool = False
    is_start_dropped: bool = False


def insertion_tokens(ctx: RunContext) -> int:
    return sum(len(one.text) + len(one.turn or b"") for one in load_steering(ctx).messages) // 4


def plan_insertions(ctx: RunContext, call: ModelCall) -> list[Insertion]:
    steering, request = load_steering(ctx), call.request
    if call.correction:
        _add_correction(ctx, call, call.correction)
    if not request.continues:  # then the history itself shows the edited call
        steering.messages = [one for one in steering.messages if one.places or one.kind != "edited"]
    insertions = []
    for message in steering.messages:
        if place := _place(ctx, steering, message, call):
            turn = message.turn and decrypt(message.turn, derive_key(place.secret), bytes)
            text = message.text + _MOVED * (place.id != message.places[0])
            flags = message.kind == "stand-in", message.is_start_dropped
            insertions.append(Insertion(place, text, turn, *flags))
    drop_if_empty(ctx, steering)
    return insertions


def note_resent(ctx: RunContext, call: ModelCall) -> None:
    """A client that sends a corrected request again has thrown away the response to it."""
    said = (item for item in reversed(call.request.history) if item.role != "system")
    if not call.round and (last := next(said, None)) and last.role in ("user", "result"):
        for message in load_steering(ctx).messages:
            if message.turn and history_of(call).end().id in message.places:
                message.is_start_dropped = True


def mark_sent(ctx: RunContext, call: ModelCall) -> None:
    for message in load_steering(ctx).messages if call.history and ctx.run.is_steered else ():
        message.is_sent |= any(map(history_of(call).find, message.places))


def history_of(call: ModelCall) -> HistoryPlaces:
    if call.history is None:
        raise NeedHistory
    return call.history


def _add_correction(ctx: RunContext, call: ModelCall, correction: Correction) -> None:
    steering, end = load_steering(ctx), history_of(call).end()
    if correction.call:
        steering.retract(correction.call, "tell")  # the same words, as a message of their own
    message = tell_model(ctx, correction.text)
    message.places, message.agent = [end.id], agent_of(call.request)
    steering.messages.sort(key=lambda one: not one.places)  # the model had not seen those yet
    stored = sum(len(one.turn or b"") for one in steering.messages)
    if stored + len(correction.turn) <= _MAX_TURN_BYTES:
        message.turn = encrypt(correction.turn, derive_key(end.secret))


def _place(
    ctx: RunContext, steering: Steering, message: Message, call: ModelCall
) -> HistoryPlace | None:
    request = call.request
    if message.is_sent and request.in_conversation:
        return None  # the provider has it, and every request there has the same places
    history, agent = history_of(call), agent_of(request)
    if found := next(filter(None, map(history.find, message.places)), None):
        return found
    if message.is_outdated or history.is_mid_turn or is_side_request(ctx.run, request):
        return None
    if message.places and not is_same_agent(message.agent, agent):
        return None
    if message.is_sent and (request.continues or len(message.places) > 1):
        return None  # it moves once
    if not message.places and message.kind in ("approved", "edited"):
        waiting = [one for one in steering.kept if _has_call(one, message) and not one.delivered_at]
        is_anothers = waiting and not any(is_same_agent(one.agent, agent) for one in waiting)
        is_unreleased = steering.about(message.call or "", "approved")
        if is_anothers or (message.kind == "edited" and is_unreleased):
            return None
    end = history.end()
    message.places = [*message.places, end.id] if message.is_sent else [end.id]
    message.agent = message.agent or agent
    return end


def _has_call(kept: KeptReply, message: Message) -> bool:
    return any(identity.fingerprint == message.call for identity in kept.calls)
