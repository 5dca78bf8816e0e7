"""What the stream buffer needs to know of a format's stream."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from msgspec import Struct

from proxy.core.conversation import ModelReply, ModelRequest, RawCall, Usage
from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.core.keys import new_id
from proxy.wire.json_access import Json, type_error


class StreamSnapshot(Struct):
    """As much of a stream's state as it takes to end the stream there."""

    text: str


Shown = TypeVar("Shown", bound=StreamSnapshot)
NOT_RUN = "This call was not run."  # a withheld call's result, where the provider waits for one


class StreamReader(ABC, Generic[Shown]):
    """Reads one reply event by event, and can end it in the provider's place.

    `read` calls `start_buffering` before it takes in an event that must not go out yet. So
    `shown` is always what the client has, while `reply` is all that the provider has sent.
    """

    id_prefix = ""  # of a reply's id
    reads_bare_json = False  # its clients act on JSON that stands outside any `data:` field

    def __init__(self, request: ModelRequest) -> None:
        self.request = request
        self.id = ""
        self.model = ""
        self.other_text: list[str] = []  # as in `ModelReply`
        self.media_tokens = 0
        self.finished = False
        self.failed = False
        self.error_event = b""  # the data of the first event that reported a failure
        self.buffering = False
        # The first buffered event says nothing, and must go out before any keep-alive can.
        self.first_event_buffered = False
        self.recorded: list[Json] | None = None  # if it is set, every event is added
        self._shown: Shown

    def start_buffering(self) -> None:
        if not self.buffering:
            self._shown = self.snapshot()
            self.buffering = True

    def shown(self) -> Shown:
        return self._shown if self.buffering else self.snapshot()

    def finish(self, *, failed: bool = False) -> None:
        self.start_buffering()
        self.finished = True
        self.failed |= failed

    def read_done(self) -> None:
        """`data: [DONE]`, which gateways add to any format."""
        self.start_buffering()

    def read_json(self, name: str, data: bytes) -> bool:
        try:
            event = parse(data)
        except BadInput as error:
            raise type(error)(f"An event of the stream can't be read. {error}") from None
        if type(event) is not dict:
            raise type_error(event, "An event of the stream", "an object")
        if self.recorded is not None:
            self.recorded.append(event)
        wanted = self.read(name, event)
        if self.failed and not self.error_event:
            self.error_event = data
        return wanted

    def message(self, text: str) -> tuple[bytes, ModelReply]:
        """The events that end the turn with `text`, and the reply as the client then has it."""
        before = self.shown()
        added = f"\n\n{text}" if before.text else text  # clients join it to what they have
        shown = substitute_reply(self.request, before.text + added, self.reply(), self.id_prefix)
        return self.write_ending(before, added, shown), shown

    def build_reply(self, text: str, calls: list[RawCall], usage: Usage | None) -> ModelReply:
        return ModelReply(
            id=self.id,
            model=self.model,
            text=text,
            other_text="".join(self.other_text),
            media_tokens=self.media_tokens,
            calls=calls,
            usage=usage,
            finished=self.finished,
            failed=self.failed,
        )

    @abstractmethod
    def read(self, name: str, event: Json) -> bool:
        """Take in one event. False if it is not for the client at all."""

    @abstractmethod
    def snapshot(self) -> Shown: ...

    @abstractmethod
    def reply(self) -> ModelReply: ...

    @abstractmethod
    def write_ending(self, before: Shown, added: str, shown: ModelReply) -> bytes: ...

    @abstractmethod
    def error(self, problem: Json, retryable: bool) -> bytes:
        """The event that makes this format's clients raise."""

    @abstractmethod
    def keep_alive(self) -> bytes: ...


def error_of(problem: Json) -> Json:
    """The part of a problem document that SDKs show."""
    return {"message": problem.get("detail", ""), "type": "api_error", **problem.get("error", {})}


def substitute_reply(
    request: ModelRequest, text: str, withheld: ModelReply | None, id_prefix: str
) -> ModelReply:
    """The reply that a client gets in place of one that was withheld, or never asked for."""
    withheld = withheld or ModelReply()
    return ModelReply(
        id=withheld.id or new_id(id_prefix),
        model=withheld.model or request.model,
        text=text,
        usage=withheld.usage,
    )
