"""A tool call as the rules judge it, and the one test of whether two are the same call."""

from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from proxy.core.conversation import RawCall
from proxy.core.errors import BadInput
from proxy.core.hashing import digest
from proxy.core.json import canonical, parse_exact

Effect = Literal["read", "write"]
CallSite = Literal["reply", "endpoint"]

_MAX_CACHED_CHARS = 2000
_SEPARATORS = "_-./:"
_VIA = " via "


class Call(Struct, frozen=True):
    """The same type whether it came in a model's reply, by HTTP or by MCP."""

    # `refund_order`, `mcp__billing__refund_order`, or `crm POST /refunds` (decoded, no query).
    name: str
    # Parsed JSON; for HTTP, the query's fields under the body's. Free-form input stays a string.
    arguments: Any
    fingerprint: str  # of the canonical arguments
    aliases: tuple[str, ...] = ()  # other names that globs match, such as an MCP tool's bare name
    upstream: str = ""  # the upstream it is at or bound for, where known
    origin: Literal["reply", "http", "mcp"] = "reply"
    description: str = ""
    read_only_hint: bool | None = None  # MCP's `readOnlyHint`
    contract_effect: Effect | None = None  # what the upstream's contract says of it
    opaque: bool = False  # an unknown kind of call, or arguments that could not be read

    # At an endpoint only.
    request_key: str = ""  # a digest that is the same for "the same write", or the same read
    former_request_key: str | None = None  # the first release's, where that differs
    credentials: str = ""  # a digest
    is_continuation: bool = False  # a later round of an MCP call that was counted already

    # By HTTP only.
    method: str | None = None
    path: str | None = None  # decoded, as the vendor sees it
    template: str | None = None  # its name without ids: `crm POST /accounts/{id}`
    declared_name: str | None = None  # in the upstream's `name_header`. It is the first alias
    idempotency_key: str | None = None  # only where the contract honours it
    has_lookup: bool = False  # the contract declares a read that shows whether it was applied

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def trusted_names(self) -> tuple[str, ...]:
        """Those that may loosen a rule. A header doesn't make a PUT or a DELETE harmless."""
        if self.declared_name and self.method not in ("GET", "HEAD", "POST"):
            return self.aliases[1:]
        return self.names

    @property
    def tool(self) -> str:
        """The name to group by."""
        return self.template or self.name

    @property
    def site(self) -> CallSite:
        return "reply" if self.origin == "reply" else "endpoint"


class CallIdentity(Struct, frozen=True):
    """What is stored of a call to know it again. Names are digests: a path may hold a secret."""

    names: tuple[str, ...]
    fingerprint: str
    site: CallSite = field(name="place")
    upstream: str | None = None
    nth: int = 1  # among the same calls in one reply
    gate: str | None = None  # what `"for": "run"` lifts
    # The reviewer was told that an earlier attempt may have completed.
    outcome_unknown: bool = field(default=False, name="doubted")

    def is_same_call(self, other: "CallIdentity") -> bool:
        if self.fingerprint != other.fingerprint:
            return False
        if self.upstream and other.upstream and self.upstream != other.upstream:
            return False
        if self.site == other.site:
            return self.names[0] == other.names[0]
        in_reply, at_endpoint = (self, other) if self.site == "reply" else (other, self)
        return at_endpoint.names[0] in in_reply.names


def with_declared_name(call: Call, declared: str) -> Call:
    """An HTTP request to one of the tools that share a URL: `refund via crm POST /invoke`."""
    folded = declared.lower()
    return replace(
        call,
        name=f"{declared}{_VIA}{call.name}",
        aliases=(declared, *call.names),
        template=f"{declared}{_VIA}{call.template}",
        declared_name=declared,
        fingerprint=digest(call.fingerprint, folded),
        request_key=digest(call.request_key, folded),
        former_request_key=None,
    )


def names_in(tool: str) -> list[str]:
    """What a glob may match of a `Call.tool`: all of it, a declared name, and the request."""
    declared, via, request = tool.partition(_VIA)
    return [tool, declared, request] if via and " " not in declared else [tool]


def identity_of(call: Call) -> CallIdentity:
    names = tuple(map(digest, call.names))
    return CallIdentity(names, call.fingerprint, call.site, call.upstream or None)


def call_key(call: Call) -> str:
    """What `action: block` blocks."""
    return digest(call.names[-1] if call.method is None else call.name, call.fingerprint)


def fingerprint_of(arguments: Any) -> str:
    return digest(canonical(arguments))


def parse_call(raw: RawCall, description: str = "") -> Call:
    is_short = len(raw.arguments) <= _MAX_CACHED_CHARS
    arguments, fingerprint, is_unreadable = (_parse_cached if is_short else _parse)(raw.arguments)
    bare = raw.name.split("__", 2 if raw.name.startswith("mcp__") else 1)[-1]
    aliases = (bare,) if bare and bare != raw.name else ()
    opaque = is_unreadable or raw.kind == "unknown"
    return Call(raw.name, arguments, fingerprint, aliases, description=description, opaque=opaque)


def split_prefixes(name: str) -> list[tuple[str, str]]:
    """Each way to read a name as a client's prefix for an MCP server, and that server's tool."""
    starts = [0, *(at + 1 for at, letter in enumerate(name[:200]) if letter in _SEPARATORS)]
    return [(name[:start], name[start:]) for start in starts]


def _parse(text: str) -> tuple[Any, str, bool]:
    arguments: Any = text
    start = text.lstrip()[:1]
    if start == "{":
        try:
            arguments = parse_exact(text)
        except BadInput:  # the client's own parser may still make something of it
            return text, fingerprint_of(text), True
    elif not start or text == "null":
        arguments = {}
    return arguments, fingerprint_of(arguments), False


_parse_cached = lru_cache(maxsize=512)(_parse)  # each call comes back with its result
