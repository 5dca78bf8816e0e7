"""The one buffer that every streamed reply goes through."""

from proxy.core.conversation import ModelReply, ModelRequest
from proxy.core.errors import BadInput, TooLarge
from proxy.core.json import parse
from proxy.wire.format import Format
from proxy.wire.json_access import Json, dump
from proxy.wire.reply_documents import checking_shape

# Text that has gone out is still remembered, so even a stream that is never buffered has an end.
MAX_STREAM_BYTES = 256 * 1024 * 1024


class StreamBuffer:
    """Lets text through at once, and buffers everything from the first sign of a call or an end.

    Feed it the upstream's chunks, call `end`, judge the reply, and then send one of `release`,
    `replace`, `continue_with`, `message` and `error`. `keep_alive` may be sent at any time before
    that. To buffer text too, call `reader.start_buffering` before the first chunk.
    """

    def __init__(
        self, format: Format, request: ModelRequest, max_event_bytes: int, max_buffered_bytes: int
    ) -> None:
        self.reader = format.stream_reader(request)
        self.framing = format.framing(request)(self.reader, max_event_bytes, max_buffered_bytes)
        self._format = format
        self._fed = 0
        self._raw = bytearray()  # what the upstream sent, up to the limit on buffered bytes
        self._passed_bytes = 0  # how much of its start is not buffered
        self._unsent = b""  # let through, but not yet handed over because a later event was bad
        self._buffered = bytearray()
        self._first_event_bytes = 0
        self._ended = False
        self._terminator = b""  # which the buffered bytes lack
        self._released = False

    @property
    def raw(self) -> bytes | None:
        """All that the upstream has sent, or None if that is over the limit on buffered bytes."""
        return bytes(self._raw) if self._fed <= self.framing.max_buffered_bytes else None

    def feed(self, chunk: bytes) -> bytes:
        """The whole events that may go out now."""
        self._fed += len(chunk)
        if self._fed > MAX_STREAM_BYTES:
            raise TooLarge(f"The stream is over the limit of {MAX_STREAM_BYTES:,} bytes.")
        reader, framing = self.reader, self.framing
        if self._fed <= framing.max_buffered_bytes:
            self._raw += chunk
        else:
            self._raw.clear()
        passed = []
        try:
            for frame in framing.split(chunk):
                wanted = framing.read(frame)
                if not reader.buffering:
                    self._passed_bytes += len(frame.raw)
                    if wanted:
                        passed.append(frame.raw)
                    continue
                if not wanted:
                    continue
                self._buffer(frame.raw)
                if reader.first_event_buffered and not self._first_event_bytes:
                    self._first_event_bytes = len(self._buffered)
        except BadInput:
            self._unsent += b"".join(passed)
            raise
        return b"".join(passed)

    def end(self) -> ModelReply:
        """The upstream has ended. The reply has every call that `release` would let out."""
        if not self._ended:
            self._ended = True
            self.reader.start_buffering()
            if rest := self.framing.end():
                self._buffer(rest)
                self._terminator = self.framing.terminator
        return self.reader.reply()

    def release(self) -> bytes:
        """The buffered bytes, as they came."""
        buffered, self._buffered, self._released = bytes(self._buffered), bytearray(), True
        return self._take_unsent() + buffered

    def replace(self, document: Json) -> tuple[bytes, ModelReply]:
        """In place of the buffered bytes: the rest of this same reply, with its calls edited."""
        return self._write_rest(document, same=True)

    def continue_with(self, document: Json) -> tuple[bytes, ModelReply]:
        """In place of the buffered bytes: the whole of another reply, after what has gone out."""
        return self._write_rest(document, same=False)

    def sent_document(self) -> Json:
        """As much of the reply as has been let through."""
        raw = self.raw if self._passed_bytes else b""
        if raw is None:
            limit = self.framing.max_buffered_bytes
            raise TooLarge(f"The reply is over the limit of {limit:,} bytes for changing it.")
        return self._format.assemble(self.reader.request, raw[: self._passed_bytes])

    def message(self, text: str) -> tuple[bytes, ModelReply]:
        """In place of the buffered bytes: a normal end of turn."""
        events, shown = self.reader.message(text)
        return self._take_unsent() + events, shown

    def error(self, problem: Json, retryable: bool = False) -> bytes:
        terminator = self._terminator if self._released else b""
        return self._take_unsent() + terminator + self.reader.error(problem, retryable)

    def keep_alive(self) -> bytes:
        if not (self.reader.first_event_buffered and self._first_event_bytes):
            return self._take_unsent() + self.reader.keep_alive()
        first_event = bytes(self._buffered[: self._first_event_bytes])
        del self._buffered[: self._first_event_bytes]
        self.reader.first_event_buffered = False
        return first_event

    def _write_rest(self, document: Json, *, same: bool) -> tuple[bytes, ModelReply]:
        format, sent = self._format, self.sent_document()
        with checking_shape("The reply"):
            copy = parse(dump(document))
            events, shown = format.documents.write_rest(self.reader, sent, copy, same=same)
        return self._take_unsent() + events, format.read_reply(shown)

    def _buffer(self, data: bytes) -> None:
        self.framing.check_buffered(len(self._buffered) + len(data))
        self._buffered += data

    def _take_unsent(self) -> bytes:
        unsent, self._unsent = self._unsent, b""
        return unsent
