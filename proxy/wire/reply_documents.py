"""Replies as documents: made from a stream, changed, and written as the rest of a stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from proxy.core.errors import BadInput
from proxy.wire.json_access import Json, json_text
from proxy.wire.stream_reader import StreamReader

SEPARATOR = "\n\n"  # between two replies' texts in one response, since clients join them


class ReplyDocuments(ABC):
    """What a format supplies. Each method may change the documents that it is given."""

    @abstractmethod
    def assemble(self, reader: Any, events: list[Json]) -> Json:
        """The unstreamed reply for the events that `reader` has read, which may be only a start."""

    @abstractmethod
    def set_arguments(self, document: Json, index: int, arguments: Any) -> None:
        """`index` counts the calls that `read_reply` finds, and is in range."""

    @abstractmethod
    def write_rest(
        self, reader: StreamReader[Any], sent: Json, document: Json, *, same: bool
    ) -> tuple[bytes, Json]:
        """The events that end a stream with `document`, and the reply that the client then has.

        `sent` is what has gone out: the start of that `same` reply, or else of another.
        """


def arguments_as_text(arguments: Any) -> str:
    return arguments if type(arguments) is str else json_text(arguments)


def separate(holders: list[Json], key: str = "text") -> None:
    """Set the first text among these apart from the text that went before."""
    if holder := next((each for each in holders if each.get(key)), None):
        holder[key] = SEPARATOR + holder[key]


@contextmanager
def checking_shape(what: str) -> Iterator[None]:
    """Readers check only the members that are judged, and any other can have a wrong type."""
    try:
        yield
    except (TypeError, AttributeError, LookupError, RecursionError) as error:
        raise BadInput(f"{what} has a member of an unexpected shape.") from error
