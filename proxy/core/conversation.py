"""Model requests and replies, as every format is read into them."""

from typing import Any, Literal, Protocol

from msgspec import Struct

from proxy.core.json import parse
from proxy.core.tool_descriptions import ToolDescriptions


class RawCall(Struct, frozen=True, gc=False):
    """A tool call as it stands in a model's JSON. `parse_call` makes a `Call` of it."""

    id: str
    name: str
    arguments: str  # JSON text, or the free-form input of a custom tool
    # `unknown` is a kind of client-run call that Mayday has not met, and is always a write.
    kind: Literal["function", "unknown"] = "function"


class Item(Struct, frozen=True, gc=False):
    """One entry of a history. A turn with text and two calls is three items."""

    role: Literal["system", "user", "assistant", "call", "result"]
    text: str = ""
    call: RawCall | None = None  # the call itself, or the one that a result answers
    failed: bool | None = None  # only where the format has a flag for it
    media: int = 0  # a hash of its images, sounds and files


class UsageReport(Struct, frozen=True):
    """A provider's own usage object, and the extractor of genai-prices that can read it."""

    provider: str
    flavor: str
    document: dict[str, Any]


class Usage(Struct, frozen=True):
    input: int = 0  # all of it, cached tokens included
    output: int = 0  # reasoning included
    cache_read: int = 0
    cache_write: int = 0
    report: UsageReport | None = None  # for what has a rate of its own, such as audio
    units: dict[str, float] | None = None  # more of that, under genai-prices' names
    terms: tuple[tuple[str, str], ...] = ()  # what selects other rates: `service_tier`, `speed`
    stated_nanos: int | None = None  # the whole cost, where the reply gives it
    model: str = ""  # of a part, if it is not the reply's
    parts: tuple["Usage", ...] = ()  # samplings that are billed one by one, in place of this

    @property
    def tokens(self) -> int:
        return self.input + self.output


class PrefixTokenCount(Struct):
    """The tokens of a history's first items, shared by the requests that begin with them."""

    items: int = 0
    tokens: int = 0
    counted_by: str | None = None


class PrefixPlaces(Struct):
    """Likewise, how far the search for a history's places has come in its first `entries`."""

    entries: int = 0
    progress: Any = None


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
    in_conversation: bool = False  # `continues` is a conversation, whose items can be listed
    thread: bool = False  # the provider keeps this turn, and its tools, for the next one
    background: bool = False
    framing: str = ""  # which the client asked for, where the format has several
    usage_added: bool = False  # by `ask_for_usage`, since the client did not ask
    descriptions: ToolDescriptions | None = None  # made by `description_of`
    full_body: bytes | None = None  # the whole body, where `document` lacks its older turns
    prefix_tokens: PrefixTokenCount | None = None  # of those turns
    prefix_places: PrefixPlaces | None = None

    @property
    def is_appended(self) -> bool:
        """The provider adds it and its reply to a history that can't be wound back."""
        return self.in_conversation or bool(self.thread and self.continues)

    def full_document(self) -> Any:
        return self.document if self.full_body is None else parse(self.full_body)

    def description_of(self, name: str) -> str:
        if self.descriptions is None:
            self.descriptions = ToolDescriptions(self.tools)
        return self.descriptions.get(name) or self.descriptions.get(name.rpartition("__")[2])


class ModelReply(Struct, kw_only=True):
    id: str = ""
    model: str = ""
    text: str = ""  # of the first choice, without reasoning
    # Counted only where usage is missing or lags: reasoning, other choices, the provider's calls.
    other_text: str = ""
    media_tokens: int = 0  # likewise, an estimate for its images and sound
    calls: list[RawCall] = []  # all that the client would run, from every choice
    # As last reported. While a stream is not `finished`, its output count lags behind its text.
    usage: Usage | None = None
    finished: bool = True
    failed: bool = False
    is_mid_turn: bool = False  # the provider has paused a long turn, and the client will go on
    item_ids: list[str] = []  # by which a later request can refer to it
    call_items: list[Any] = []  # the calls as written, where the provider waits for answers


class RecordedReply(Struct, frozen=True):
    """A reply's bytes as they came."""

    body: bytes
    is_stream: bool
    framing: str = ""


class HistoryPlace(Struct, frozen=True):
    """A point after one of the client's inputs, known by all that was said up to it."""

    id: str
    secret: str  # only a request that has this place gives it
    index: int  # of the next entry, in this request alone


class HistoryPlaces(Protocol):
    """The places in one request's history."""

    @property
    def is_mid_turn(self) -> bool:
        """The model is to go on with a turn that it has begun, and no input may go before that."""

    def end(self) -> HistoryPlace: ...

    def find(self, place_id: str) -> HistoryPlace | None: ...


class HistoryRepair(Struct, frozen=True):
    """How to repair a provider-held history that differs from what the client was shown."""

    key: str  # the `continues` of the client's next request
    previous: str | None  # the response that this request must really continue
    items: list[Any]  # what must go before its input
