"""What every model format is read into, and what a format's module must provide."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from proxy.core.calls import Call, Item, Usage
from proxy.core.documents import parse
from proxy.wire.shapes import Json, edit, with_model

if TYPE_CHECKING:
    from proxy.wire.stream import Stream

NOT_RUN = "This call was not run."  # a withheld call's result, where the provider waits for one
_TOOL_GROUPS = {"function", "custom", "tools", "functionDeclarations", "function_declarations"}


class Tally(Struct):
    """The tokens of a history's first items, shared by the requests that begin with them."""

    items: int = 0
    tokens: int = 0
    counted_by: str | None = None


class ModelRequest(Struct, kw_only=True):
    document: Any
    model: str = ""
    stream: bool = False
    output_limit: int | None = None
    choices: int = 1
    # Oldest first. Reasoning, and what the provider's own tools did, have the role `system`.
    history: list[Item] = []
    item_ids: list[str] = []  # the provider's, of earlier replies' items; may stand in for them
    tools: list[Any] = []  # the definitions, as the format writes them
    tool_text: str = ""
    media: int = 0  # images, audio and files, whose bytes are in no text
    forces_shape: bool = False  # plain text would break the client: it wants a schema or a call
    provider_writes: list[str] = []  # tools that the provider runs, and that can write
    continues: str | None = None  # the response or conversation that the provider holds
    thread: bool = False  # the provider keeps this turn, and its tools, for the next one
    background: bool = False
    json_array: bool = False  # the stream is one JSON array, and not server-sent events
    usage_added: bool = False  # set by `outgoing` when it asks for usage and the client did not
    descriptions: dict[str, str] | None = None  # filled by `description_of`
    abridged: bytes | None = None  # the whole body, where `document` lacks its older turns
    tally: Tally | None = None  # of those turns

    def whole_document(self) -> Any:
        return self.document if self.abridged is None else parse(self.abridged)

    def description_of(self, name: str) -> str:
        if self.descriptions is None:
            self.descriptions = _descriptions(self.tools)
        return self.descriptions.get(name) or self.descriptions.get(name.rpartition("__")[2], "")


class Reply(Struct, kw_only=True):
    id: str = ""
    model: str = ""
    text: str = ""  # of the first choice, without reasoning
    calls: list[Call] = []  # all that the client would run, from every choice
    # As last reported. While a stream is not `finished`, its output count lags behind its text.
    usage: Usage | None = None
    finished: bool = True
    failed: bool = False
    item_ids: list[str] = []  # by which a later request can refer to it
    call_items: list[Any] = []  # the calls as written, where the provider waits for answers


class Detour(Struct, frozen=True):
    """How to mend a provider-held history that differs from what the client was shown."""

    key: str  # the `continues` of the client's next request
    previous: str | None  # the response that this request must really continue
    items: list[Any]  # what must go before its input


class Format(Protocol):
    """One provider API. The methods that have a body suit most formats."""

    name: str
    history_key: str = "messages"

    def read_request(self, path: str, query: Mapping[str, str], document: Any) -> ModelRequest:
        """Raises BadInput for a wrong shape, and overlooks what it doesn't know."""

    def read_reply(self, document: Any) -> Reply:
        """Raises BadInput unless it is a reply whose calls can be told."""

    def message_reply(
        self, request: ModelRequest, text: str, withheld: Reply | None
    ) -> tuple[bytes, Reply]:
        """An unstreamed end of turn that says `text`, and what the client will read from it."""

    def open_stream(self, request: ModelRequest) -> "Stream[Any]":
        """The reader of one streamed reply."""

    def fetch_request(self, path: str, query: Mapping[str, str]) -> ModelRequest:
        """Stands for the request of a stored reply that is being fetched."""
        return ModelRequest(document={})

    def outgoing(
        self,
        request: ModelRequest,
        body: bytes,
        *,
        ask_usage: bool,
        model: str | None = None,
        detour: Detour | None = None,
    ) -> bytes:
        """What to send upstream: `body` itself, unless something must change."""
        if model in (None, request.model) or "model" not in request.document:
            return body
        return edit(body, lambda document: document.update(model=model))

    def outgoing_path(self, path: str, model: str | None) -> str:
        """The path for another model. Gemini, Vertex and Azure name the model there."""
        return with_model(path, model) if model else path

    def detour(
        self,
        request: ModelRequest,
        withheld: Reply | None,
        shown: Reply,
        earlier: Detour | None = None,
    ) -> Detour | None:
        """What the next request needs after `shown`. `earlier` is this request's own detour."""
        return None

    def error_body(self, problem: Json) -> Json:
        """A problem document from which this format's SDKs raise a readable error."""
        return problem


def _descriptions(tools: list[Any]) -> dict[str, str]:
    descriptions, waiting = {}, list(tools)
    while waiting:
        tool = waiting.pop()
        if type(tool) is list:
            waiting += tool
        elif type(tool) is dict:
            name, description = tool.get("name"), tool.get("description")
            if type(name) is str and type(description) is str:
                descriptions[name] = description
            for key in tool:
                if key in _TOOL_GROUPS:
                    waiting.append(tool[key])
    return descriptions
