"""From a call as a model or an MCP client wrote it, to what the rules judge."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from proxy.core.calls import Call, ToolUse
from proxy.core.errors import BadInput
from proxy.core.hashing import digest
from proxy.core.json import canonical, parse_exact

DESCRIPTION_KEPT = 300
_SHORT = 2000
_ALIKE = 100  # clients cut long descriptions short
_JOINERS = "_-./:"


class KnownTool(Struct, array_like=True, frozen=True):
    """What an MCP server's `tools/list` said of a tool."""

    description: str
    read_only: bool | None


Catalogs = Mapping[str, Mapping[str, KnownTool]]


class Bound(Struct, frozen=True):
    """The MCP upstream and tool that a call in a model's reply is headed for."""

    upstream: str
    tool: str
    known: KnownTool | None


def fingerprint_of(arguments: Any) -> str:
    return digest(canonical(arguments))


def use_of(call: Call, description: str = "") -> ToolUse:
    read = _read_short if len(call.arguments) <= _SHORT else _read
    arguments, fingerprint, is_unreadable = read(call.arguments)
    bare = call.name.split("__", 2 if call.name.startswith("mcp__") else 1)[-1]
    aliases = (bare,) if bare and bare != call.name else ()
    return ToolUse(
        call.name,
        arguments,
        fingerprint,
        aliases,
        description=description,
        opaque=is_unreadable or call.kind == "unknown",
    )


def _read(text: str) -> tuple[Any, str, bool]:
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


_read_short = lru_cache(maxsize=512)(_read)  # each call comes back with its result


def bound_for(name: str, description: str, catalogs: Catalogs) -> Bound | None:
    """Clients prefix an MCP tool's name with their own name for its server, each in its own way.

    A match lends the call the server's `readOnlyHint`, so a likeness of names is not enough
    where the description says that it is another tool.
    """
    found = []
    for upstream, tools in catalogs.items():
        if name.startswith(prefix := f"mcp__{upstream}__"):
            tool = name.removeprefix(prefix)
            return Bound(upstream, tool, tools.get(tool))
        starts = [0, *(at + 1 for at, letter in enumerate(name[:200]) if letter in _JOINERS)]
        for start in starts:
            server, tool = name[:start], name[start:]
            if (known := tools.get(tool)) is None:
                continue
            ours = server.removeprefix("mcp").strip(_JOINERS) == upstream
            if description:
                fits = _opening(description) == _opening(known.description)
            else:
                fits = not server or server.endswith("__")
            if ours:
                return Bound(upstream, tool, known)
            if fits:
                found.append(Bound(upstream, tool, known))
                break
    return found[0] if len(found) == 1 else None


def _opening(description: str) -> str:
    return " ".join(description[:DESCRIPTION_KEPT].split())[:_ALIKE]
