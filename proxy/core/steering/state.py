"""What Mayday has to say to a run's model, and the replies that it keeps for the run."""

from operator import eq
from typing import Literal

from msgspec import Struct

from proxy.core import keys
from proxy.core.call import CallIdentity
from proxy.core.context import RunContext
from proxy.core.conversation import ModelRequest
from proxy.core.hashing import short_hash
from proxy.core.run import latest

MAX_MESSAGES = 100  # for each run; the oldest goes first
_RENEWAL_SECONDS = 3600

MessageKind = Literal[
    "tell",
    "waiting",  # that a call waits for approval
    "approved",  # that a call may be made. It is dropped if the withheld reply is delivered first
    "edited",  # for a history that the provider holds, which has the call as it was written
    "stand-in",  # no message: Mayday's safe message is to be taken out here
]


class Message(Struct, omit_defaults=True):
    """The client's own history lacks it, so it is put into each request again."""

    text: str
    kind: MessageKind = "tell"
    call: str | None = None  # the fingerprint of the call that it is about
    places: list[str] = []  # where it first went, and where it moved after a compaction
    agent: list[int] = []  # of the request that first had it
    turn: bytes | None = None  # encrypted: the withheld turn whose calls it answers
    is_start_dropped: bool = False  # the client lacks the part of that turn which had streamed
    is_sent: bool = False  # the provider has answered a request that had it
    is_outdated: bool = False  # it stays at its place, but would be false anywhere later


class KeptReply(Struct, omit_defaults=True):
    """A withheld reply. Its bytes are a record of their own."""

    id: str
    signal_id: str
    calls: list[CallIdentity]
    agent: list[int]
    keys: dict[str, bytes]  # its own key, encrypted for each request that may be given it
    said: tuple[int, int] = (0, 0)  # the user's messages in that request: how many, and their hash
    held_by: str | None = None  # the lease of a request that waits for it now
    delivered_at: float | None = None


class Steering(Struct, omit_defaults=True):
    messages: list[Message] = []
    kept: list[KeptReply] = []
    renewed_at: float = 0

    def about(self, call: str, *kinds: MessageKind) -> list[Message]:
        found = (one for one in self.messages if one.call == call and one.kind in kinds)
        return [one for one in found if not one.is_outdated]

    def retract(self, call: str, *kinds: MessageKind) -> None:
        """These no longer hold. The model is told of none that it has not been told of yet."""
        for message in self.about(call, *kinds):
            message.is_outdated = True
        self.messages = [one for one in self.messages if one.places or not one.is_outdated]


def load_steering(ctx: RunContext) -> Steering:
    """Changes to what is returned are committed. It lasts as long as its run."""
    txn, key = ctx.txn, keys.steering(ctx.run.tenant, ctx.run.id)
    steering = txn.load(key, Steering, usually_absent=not ctx.run.is_steered) or Steering()
    interval = min(_RENEWAL_SECONDS, (txn.kept_until - ctx.now) / 4)
    if steering.renewed_at + interval < ctx.now:
        steering.renewed_at = ctx.now
    txn.put(key, steering, txn.kept_until + interval)
    ctx.run.set_steered(True)
    return steering


def drop_if_empty(ctx: RunContext, steering: Steering) -> None:
    """So that a run with nothing to be told costs no more than any other."""
    if not (steering.messages or steering.kept):
        ctx.txn.put(keys.steering(ctx.run.tenant, ctx.run.id), None)
        ctx.run.set_steered(False)


def tell_model(
    ctx: RunContext, text: str, kind: MessageKind = "tell", call: str | None = None
) -> Message:
    """Add this to the run's next model request. `text` is marked as Mayday's here."""
    steering, message = load_steering(ctx), Message(f"[Mayday] {text}", kind, call)
    steering.messages = latest([*steering.messages, message], MAX_MESSAGES)
    return message


def agent_of(request: ModelRequest) -> list[int]:
    """A run's sub-agents and side requests differ in both their instructions and their tools."""
    first = request.history[0] if request.history else None
    system = first.text if first and first.role == "system" else ""
    return [short_hash(system), short_hash(request.tool_text)]


def is_same_agent(one: list[int], other: list[int]) -> bool:
    return any(map(eq, one, other))
