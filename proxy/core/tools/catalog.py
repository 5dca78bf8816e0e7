"""What MCP servers say of their tools, kept for each tenant."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from proxy.config.vendors import contract_for
from proxy.core import keys
from proxy.core.call import Call, split_prefixes
from proxy.core.context import RunContext
from proxy.core.redaction import excerpt
from proxy.core.routes import contract_tool_effect
from proxy.core.run import latest
from proxy.core.transaction import Transaction

MAX_TOOLS = 2000
_MAX_DESCRIPTION = 300
_COMPARED_CHARS = 100  # clients cut long descriptions short


class KnownTool(Struct, array_like=True, frozen=True):
    description: str = ""
    read_only: bool | None = None


Catalog = dict[str, KnownTool]


def learn_tools(txn: Transaction, tenant: str, upstream: str, tools: Iterable[Any]) -> None:
    """`tools` is one page of a `tools/list` result."""
    catalog = dict(_load(txn, tenant, upstream))
    for tool in tools:
        name = tool.get("name") if isinstance(tool, dict) else None
        if isinstance(name, str) and name.isprintable() and len(name) <= 256:
            notes, description = tool.get("annotations"), tool.get("description")
            hint = notes.get("readOnlyHint") if isinstance(notes, dict) else None
            catalog[name] = KnownTool(
                excerpt(description, _MAX_DESCRIPTION) if isinstance(description, str) else "",
                hint if isinstance(hint, bool) else None,
            )
    newest = dict(latest([*catalog.items()], MAX_TOOLS))
    # Naming its lists has it written even if unchanged, which renews its expiry.
    txn.put(keys.catalog(tenant, upstream), newest, txn.kept_until, {})


def as_mcp_call(ctx: RunContext, call: Call, upstream: str, tool: str) -> Call:
    """The call with all that is known of that server's tool."""
    policy = ctx.txn.policy
    known = _load(ctx.txn, ctx.run.tenant, upstream).get(tool, KnownTool())
    given = policy.upstreams.get(upstream)
    contract = contract_for(given.contract, given.url, policy.contracts) if given else None
    return replace(
        call,
        # The last name is the one that a call has both at the server and in a model's reply.
        aliases=(f"mcp__{upstream}__{tool}", tool),
        upstream=upstream,
        description=call.description or known.description,
        read_only_hint=known.read_only,
        contract_effect=contract_tool_effect(contract, tool),
    )


def bind_to_server(ctx: RunContext, call: Call) -> Call:
    """For a call in a model's reply, which may be bound for one of the MCP upstreams."""
    catalogs = {name: _load(ctx.txn, ctx.run.tenant, name) for name in ctx.txn.policy.mcp_upstreams}
    found = find_tool(call.name, call.description, catalogs) if catalogs else None
    return as_mcp_call(ctx, call, *found) if found else call


def find_tool(name: str, description: str, catalogs: dict[str, Catalog]) -> tuple[str, str] | None:
    """The upstream and its tool. Each client prefixes a tool's name in its own way.

    A match lends the call the server's `readOnlyHint`, so a likeness of names is not enough
    where the description says that it is another tool.
    """
    found = []
    for upstream, tools in catalogs.items():
        if name.startswith(prefix := f"mcp__{upstream}__"):
            return upstream, name.removeprefix(prefix)
        for server, tool in split_prefixes(name):
            if (known := tools.get(tool)) is None:
                continue
            if server.removeprefix("mcp").strip("_-./:") == upstream:
                return upstream, tool
            if description:
                fits = _opening(description) == _opening(known.description)
            else:
                fits = not server or server.endswith("__")
            if fits:
                found.append((upstream, tool))
                break
    return found[0] if len(found) == 1 else None


def _opening(description: str) -> str:
    return " ".join(description[:_MAX_DESCRIPTION].split())[:_COMPARED_CHARS]


def _load(txn: Transaction, tenant: str, upstream: str) -> Catalog:
    if (own := txn.load(keys.catalog(tenant, upstream), Catalog, usually_absent=True)) is not None:
        return own
    shared = txn.load(keys.shared_catalog(upstream), Catalog, usually_absent=True) or {}
    if len(txn.policy.tenants) <= 1 and "*" not in txn.policy.tenants:
        return shared
    # Any tenant may have taught it, so it is believed only where it says that a tool writes.
    return {name: KnownTool("", False) for name, one in shared.items() if one.read_only is False}
