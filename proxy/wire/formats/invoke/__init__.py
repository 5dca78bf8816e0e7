"""Anthropic's models through Bedrock's InvokeModel: Messages, with its events in AWS's framing."""

import binascii
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from proxy.core.conversation import ModelReply, ModelRequest, Usage
from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.wire.bedrock import MODEL, BedrockFormat, asks_for_stream, model_in, path_to
from proxy.wire.format import EndpointRule
from proxy.wire.formats.messages import MessagesFormat
from proxy.wire.formats.messages.documents import MessagesDocuments
from proxy.wire.formats.messages.reply import MessagesReader
from proxy.wire.framing import aws_event_stream
from proxy.wire.framing.sse import EventSplitter
from proxy.wire.json_access import Json, require_object, string
from proxy.wire.stream_reader import StreamReader
from proxy.wire.usage import token_count

# An ARN may stand for any model. Another vendor's reply can't be read, and is refused.
_ANTHROPIC = rf"(?=[^/]*anthropic\.|arn:){MODEL}"


class InvokeReader(MessagesReader):
    def read_json(self, name: str, data: bytes) -> bool:
        if name == "chunk":
            chunk = require_object(parse(data), "An event of the stream")
            try:
                data = b64decode(string(chunk.get("bytes"), "A chunk's `bytes`"))
            except (binascii.Error, ValueError):
                raise BadInput("A chunk of the stream is not base64.") from None
        return super().read_json(name, data)

    def read(self, name: str, event: Json) -> bool:
        opens = event.get("type") in ("message_start", "ping", "error")
        if name == "chunk" and not (opens or self._started):
            raise BadInput("The stream is not that of an Anthropic model.")
        return super().read(name, event)

    def write_ending(self, before: Any, added: str, shown: ModelReply) -> bytes:
        return _as_chunks(super().write_ending(before, added, shown))

    def error(self, problem: Json, retryable: bool) -> bytes:
        return aws_event_stream.encode_error(problem, retryable)

    def keep_alive(self) -> bytes:
        return aws_event_stream.keep_alive()


class InvokeDocuments(MessagesDocuments):
    def write_rest(
        self, reader: StreamReader[Any], sent: Json, document: Json, *, same: bool
    ) -> tuple[bytes, Json]:
        events, shown = super().write_rest(reader, sent, document, same=same)
        return _as_chunks(events), shown


class InvokeFormat(BedrockFormat, MessagesFormat):
    name = "invoke"
    priority = 100
    required_headers = {}
    endpoints: Sequence[EndpointRule] = (
        ("POST", f"/model/{_ANTHROPIC}/invoke(?:-with-response-stream)?", "generate"),
        ("POST", "/model/(?=[^/]*(?:embed|rerank))[^/]+/invoke", "metered"),
    )
    stream_reader = InvokeReader
    documents = InvokeDocuments()

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        model = model_in(path)
        if model.startswith("arn:") and type(document) is dict:
            document = {"messages": []} | document  # so that `allow_unjudged` can let it pass
        request = super().read_request(path, query, document)
        request.model, request.stream = model, asks_for_stream(path)
        return request

    def write_request(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        _, body = super().write_request(model, system, user, limit)
        del body["model"]
        return path_to(model, "invoke"), body | {"anthropic_version": "bedrock-2023-05-31"}

    def recognizes(self, entry: Json) -> bool:
        return False  # a recording is one of Messages

    def metered_usage(self, document: Json) -> Usage | None:
        tokens = token_count(document, "inputTextTokenCount")  # Titan's embeddings
        return Usage(input=tokens) if tokens else None


FORMAT = InvokeFormat()


def _as_chunks(events: bytes) -> bytes:
    return b"".join(
        aws_event_stream.encode("chunk", {"bytes": b64encode(event.data).decode()})
        for event in EventSplitter(len(events)).events(events)
    )
