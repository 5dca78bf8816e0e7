"""What a model API's folder in `formats/` must provide."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from proxy.core.conversation import HistoryRepair, ModelReply, ModelRequest, Usage
from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.wire.framing import Framing
from proxy.wire.framing.sse import SseFraming
from proxy.wire.history_digests import follow_up_key, request_key
from proxy.wire.history_editor import HistoryEditor, WithheldTurn
from proxy.wire.json_access import Json, dump, edit, string
from proxy.wire.reply_documents import ReplyDocuments, checking_shape
from proxy.wire.stream_reader import StreamReader, substitute_reply

EndpointKind = Literal[
    "generate",  # a model replies
    "metered",  # no call can come out, but tokens are spent
    "fetch",  # a stored reply comes back, and is judged like a new one
    "unjudged",  # calls may come out in a form that Mayday can't read
    "harmless",
]
# Methods, and a pattern for the path's end. Its groups `reply` and `conversation` capture ids.
EndpointRule = tuple[str, str, EndpointKind]
ID = "[^/:]+"
VERSION = r"(?:^|/v\d\w*)"

_MODEL_IN_PATH = re.compile(r"(?<=/deployments/)[^/]+(?=/)|(?<=/)[^/:]+(?=:\w+/?$)")


class Format(ABC):
    """One provider API. The defaults suit most."""

    name: str
    endpoints: Sequence[EndpointRule]
    stream_reader: type[StreamReader[Any]]
    documents: ReplyDocuments
    editor: type[HistoryEditor]
    vendor = "openai"  # its default upstream, and the contract for errors from an unknown host
    history_key = "messages"
    stores_by_default = False  # the provider keeps a reply unless the request says otherwise
    required_headers: Mapping[str, str] = {}  # of a request that Mayday makes itself
    priority = 100  # where a recording fits several formats, the lowest has it
    own_keys: Sequence[str] = ()  # that tell its recordings from others with that `history_key`

    @abstractmethod
    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        """Raises BadInput for a wrong shape, and overlooks what it doesn't know."""

    @staticmethod
    @abstractmethod
    def read_reply(document: Any) -> ModelReply:
        """Raises BadInput unless it is a reply whose calls can be told."""

    @staticmethod
    @abstractmethod
    def write_reply(request: ModelRequest, reply: ModelReply) -> Json:
        """An unstreamed reply that has only text."""

    @abstractmethod
    def write_request(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        """The path and body that ask for one answer of at most `limit` tokens."""

    @abstractmethod
    def recognizes(self, entry: Json) -> bool:
        """Whether this entry of a recorded history can only be this format's."""

    def history_entries(self, history: Any) -> Any:
        """What stands under `history_key`, with any shorthand written out as an array."""
        return history

    def is_input(self, entry: Json) -> bool:
        """Whether an entry of a history comes from the client's side, and not from the model."""
        return entry.get("role", "user") in ("user", "tool", "function", "system", "developer")

    def is_system(self, entry: Json) -> bool:
        return entry.get("role") in ("system", "developer")

    def framing(self, request: ModelRequest) -> type[Framing[Any]]:
        return SseFraming

    def is_stored(self, request: ModelRequest) -> bool:
        store, default = request.document.get("store"), self.stores_by_default or request.thread
        return bool(request.background or (default if store is None else store))

    def fetch_request(self, path: str, query: Mapping[str, str]) -> ModelRequest:
        """Stands for the request of a stored reply that is being fetched."""
        return ModelRequest(document={})

    def metered_usage(self, document: Json) -> Usage | None:
        """What the reply of a `metered` endpoint reports, if it is in this format's terms."""
        return None

    def with_model(self, request: ModelRequest, body: bytes, model: str) -> bytes:
        """Like `with_repair` and `ask_for_usage`, it gives `body` itself unless it must change."""
        if model == request.model or "model" not in request.document:
            return body
        return edit(body, lambda document: document.update(model=model))

    @staticmethod
    def with_repair(request: ModelRequest, body: bytes, repair: HistoryRepair | None) -> bytes:
        return body

    def path_with_model(self, path: str, model: str) -> str:
        """The path for another model. Gemini, Vertex and Azure name the model there."""
        return _MODEL_IN_PATH.sub(lambda _: model.removeprefix("models/"), path, count=1)

    def ask_for_usage(self, request: ModelRequest, body: bytes) -> bytes:
        return body

    def message_reply(
        self, request: ModelRequest, text: str, withheld: ModelReply | None
    ) -> tuple[bytes, ModelReply]:
        """An unstreamed end of turn that says `text`, and what the client will read from it."""
        shown = substitute_reply(request, text, withheld, self.stream_reader.id_prefix)
        return dump(self.write_reply(request, shown)), shown

    @staticmethod
    def plan_repair(
        request: ModelRequest,
        withheld: ModelReply | None,
        shown: ModelReply,
        earlier: HistoryRepair | None,
    ) -> HistoryRepair | None:
        """What the next request needs after `shown`. `earlier` is this request's own repair."""
        return None

    def plan_delivery(
        self, request: ModelRequest, document: Json, shown: ModelReply
    ) -> HistoryRepair | None:
        """What the next request needs once the client has the provider's `document` as `shown`.

        It takes the place of any repair that was planned for a message under the same id.
        """
        if request.in_conversation and request.continues:
            return HistoryRepair(request.continues, None, [])
        if not (
            shown.id and (request.thread or (self.stores_by_default and self.is_stored(request)))
        ):
            return None
        return HistoryRepair(shown.id, self.read_reply(document).id, [])

    def assemble(self, request: ModelRequest, raw: bytes) -> Json:
        """The unstreamed reply that a recorded stream stands for."""
        reader = self.stream_reader(request)
        reader.recorded = []
        framing = self.framing(request)(reader, len(raw), len(raw))
        for frame in framing.split(raw):
            framing.read(frame)
        framing.end()
        with checking_shape("The stream"):
            return self.documents.assemble(reader, reader.recorded)

    def with_arguments(self, document: Json, index: int, arguments: Any) -> Json:
        """A copy in which `read_reply(document).calls[index]` has these arguments."""
        calls = self.read_reply(document).calls
        if not 0 <= index < len(calls):
            raise BadInput(f"The reply has no call number {index}.")
        if calls[index].kind == "unknown":
            raise BadInput("The arguments of this kind of call can't be changed.")
        edited: Json = parse(dump(document))
        with checking_shape("The reply"):
            self.documents.set_arguments(edited, index, arguments)
        return edited

    def withheld_turn(self, document: Json, sent: Json) -> WithheldTurn:
        """`sent` is as much of the reply as has reached the client."""
        reply_id = self.read_reply(document).id
        with checking_shape("The reply"):
            return self.editor.withheld_turn(self.name, reply_id, document, sent)

    def history_editor(self, request: ModelRequest, body: bytes) -> HistoryEditor:
        """`body` is the client's whole body, before any other change."""
        return self.editor(self, request, body)

    def request_key(self, request: ModelRequest, ignoring: str) -> str:
        """The same for a request that is sent again, or that only adds the message `ignoring`."""
        return request_key(self.name, request, ignoring)

    def follow_up_key(self, request: ModelRequest, shown: ModelReply) -> str:
        """The key of a request that has the provider go on from `shown`, with no new input."""
        conversation = request.continues if request.in_conversation else None
        return follow_up_key(self.name, conversation or shown.id)

    def error_body(self, problem: Json) -> Json:
        """A problem document from which this format's SDKs raise a readable error."""
        return problem


def model_of(document: Json, path: str) -> str:
    if model := string(document.get("model"), "`model`"):
        return model
    found = _MODEL_IN_PATH.search(path)
    return found[0] if found else ""
