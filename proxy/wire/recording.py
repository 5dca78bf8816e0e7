"""A model's reply as it came, for when it must be kept, edited or followed by another."""

from functools import cached_property
from typing import Any

from msgspec.structs import replace

from proxy.core.call import Call, parse_call
from proxy.core.conversation import ModelReply, ModelRequest, RecordedReply
from proxy.core.errors import BadInput, TooLarge
from proxy.core.json import parse
from proxy.wire.format import Format
from proxy.wire.json_access import Json
from proxy.wire.stream_buffer import StreamBuffer


class ReplyRecording:
    """Nothing is copied or parsed until it is asked for, which for most replies is never."""

    def __init__(
        self, format: Format, request: ModelRequest, source: RecordedReply | StreamBuffer
    ) -> None:
        self.is_edited = False
        self._format = format
        self._request = request
        self._source = source

    @cached_property
    def recorded(self) -> RecordedReply:
        """Its body is empty if the stream was over the limit."""
        if isinstance(source := self._source, RecordedReply):
            return source
        return RecordedReply(source.raw or b"", True, self._request.framing)

    @cached_property
    def document(self) -> Json:
        """The reply in its unstreamed form. Raises BadInput."""
        recorded = self.recorded
        if not recorded.is_stream:
            document: Json = parse(recorded.body)
            return document
        if not recorded.body:
            raise TooLarge("The reply is too large to change (limits.withheld_bytes).")
        request = replace(self._request, stream=True, framing=recorded.framing)
        return self._format.assemble(request, recorded.body)

    def reply(self) -> ModelReply:
        return self._format.read_reply(self.document)

    def edit(self, call: Call, arguments: Any) -> None:
        """Give the first such call these arguments. Raises BadInput if that can't be done."""
        written = [(raw.name, parse_call(raw).fingerprint) for raw in self.reply().calls]
        if (call.name, call.fingerprint) not in written:
            raise BadInput("The stream's events disagree about this call.")
        index = written.index((call.name, call.fingerprint))
        self.document = self._format.with_arguments(self.document, index, arguments)
        self.is_edited = True
