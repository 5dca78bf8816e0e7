"""How a stream's bytes are cut into events."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from msgspec import Struct

from proxy.core.errors import TooLarge
from proxy.wire.stream_reader import StreamReader


class Frame(Struct, frozen=True, gc=False):
    raw: bytes  # exactly as it came
    name: str = ""
    data: bytes = b""


AnyFrame = TypeVar("AnyFrame", bound=Frame)


class Framing(ABC, Generic[AnyFrame]):
    """Cuts one stream into frames, and hands their events to the format's reader."""

    content_type: str
    incremental = True  # False if no frame is complete before the stream's end
    terminator = b""  # what must follow the bytes from `end`, before another event can

    def __init__(self, reader: StreamReader[Any], max_event_bytes: int, max_buffered_bytes: int):
        self.reader = reader
        self.max_event_bytes = max_event_bytes
        self.max_buffered_bytes = max_buffered_bytes
        self.pending = bytearray()  # not yet a whole frame
        if not self.incremental:
            reader.start_buffering()

    @classmethod
    def is_stream(cls, media_type: str, requested: bool, start: bytes | None) -> bool | None:
        """Whether a reply is streamed. None to be asked again with its `start`."""
        return requested or media_type == cls.content_type

    @abstractmethod
    def split(self, chunk: bytes) -> Iterable[AnyFrame]:
        """The frames that this chunk completes."""

    def read(self, frame: AnyFrame) -> bool:
        """False if the frame is not for the client."""
        return self.reader.read_json(frame.name, frame.data)

    def end(self) -> bytes:
        """Read what is left once the stream has ended, and return as much as may go out."""
        return b""

    def check_buffered(self, size: int) -> None:
        if size > (limit := self.max_buffered_bytes):
            raise TooLarge(f"The reply that is kept back is over the limit of {limit:,} bytes.")
