"""The neutral vocabulary that every format is read into."""

from typing import Any, Literal

from msgspec import Struct

Effect = Literal["read", "write"]


class Call(Struct, frozen=True, gc=False):
    """A tool call as a model wrote it."""

    id: str
    name: str
    arguments: str  # JSON text, or the free-form input of a custom tool
    # `unknown` is a kind of client-run call that Mayday has not met, and is always a write.
    kind: Literal["function", "unknown"] = "function"


class Item(Struct, frozen=True, gc=False):
    """One entry of a history. A turn with text and two calls is three items."""

    role: Literal["system", "user", "assistant", "call", "result"]
    text: str = ""
    call: Call | None = None  # the call itself, or the one that a result answers
    failed: bool | None = None  # only where the format has a flag for it
    media: int = 0  # a hash of its images, sounds and files


class Usage(Struct, frozen=True):
    input: int = 0  # all of it, cached tokens included
    output: int = 0  # reasoning included
    cache_read: int = 0
    cache_write: int = 0

    @property
    def tokens(self) -> int:
        return self.input + self.output


class ToolUse(Struct, frozen=True):
    """A call made ready for the rules, whether it stood in a model's reply or at an endpoint."""

    # `refund_order`, `mcp__billing__refund_order`, or `crm POST /refunds` (decoded, no query).
    name: str
    # Parsed JSON; for HTTP, the query's fields under the body's. Free-form input stays a string.
    arguments: Any
    fingerprint: str  # of the canonical arguments
    aliases: tuple[str, ...] = ()  # other names that globs match, such as an MCP tool's bare name
    upstream: str | None = None  # the upstream it is at or bound for, where known
    method: str | None = None  # HTTP tools only
    description: str = ""
    read_only_hint: bool | None = None  # MCP's `readOnlyHint`
    contract_effect: Effect | None = None  # what the upstream's contract says of it
    opaque: bool = False  # an unknown kind of call, or arguments that could not be read

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)
