"""One request to a model upstream, as the rules see it from its admission to its reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from proxy.config.rules import Rules
from proxy.core import keys
from proxy.core.budgets import Amount
from proxy.core.conversation import HistoryPlaces, ModelReply, ModelRequest, RecordedReply, Usage
from proxy.core.hashing import digest
from proxy.core.model.abridged_history import Abridged
from proxy.core.problems import Refusal

MAX_CORRECTIONS = 3  # in one response


class Correction(NamedTuple):
    """The model's last reply was withheld, and it is asked again with an answer to that."""

    text: str
    turn: bytes  # that reply, as its format wrote it for a history
    call: str | None = None  # the fingerprint of the call that was rejected


@dataclass
class ModelCall:
    request: ModelRequest
    upstream: str
    kind: Literal["generate", "fetch", "metered"] = "generate"
    body: bytes = b""
    fetches: str | None = None  # the id of a stored reply
    is_stored: bool = False  # the provider keeps the reply
    is_retry: bool = False  # the client says so
    destination: Callable[[], str] = str  # a digest of its path and query
    credentials: Callable[[], str] = str  # a digest
    models: Sequence[str] = ()  # all that it names, if the policy has an `allow`
    correction: Correction | None = None
    round: int = 0  # the corrections that came before it in this response

    # Filled in by its reservation.
    lease: str = field(default_factory=lambda: keys.new_id("op"))
    is_inferred: bool = False  # the request names no run
    max_usage: Usage = field(default_factory=Usage)
    max_amounts: dict[str, Amount] = field(default_factory=dict)  # what that comes to, by model
    model: str | None = None  # to ask in place of the request's
    abridged: Abridged | None = None  # once it is admitted, its history may lack older turns
    is_reserved: bool = False
    is_held: bool = False
    was_cut_off: bool = False  # Mayday ended its stream, which only repeated itself
    reply: ModelReply | None = None
    spent: Amount | None = field(default_factory=Amount)  # None: unknown, so all that was reserved

    kept_id: str = field(default_factory=lambda: keys.new_id("kept"))  # should its reply be kept

    # Given only to a rule that needs them.
    history: HistoryPlaces | None = None
    secret: str | None = None
    recording: RecordedReply | None = None

    @cached_property
    def request_digest(self) -> str:
        return digest("request", self.upstream, self.fetches or "", self.body)

    @property
    def models_sent(self) -> list[str]:
        asked = self.request.model
        return [self.model or name if name == asked else name for name in self.models]

    def identity(self) -> str:
        """The same for a retry that the provider would treat the same."""
        return digest(self.request_digest, self.destination(), self.credentials(), self.model or "")

    def can_hold(self, rules: Rules, refusal: Refusal) -> bool:
        return rules.paused.on_blocked == "hold" and self.kind != "metered" and refusal.resumable
