"""What MCP servers say of their tools, kept for each tenant."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from proxy.config.vendors import contract_for
from proxy.core.calls import Call, Effect, ToolUse
from proxy.core.redaction import excerpt
from proxy.core.routes import contract_tool_effect
from proxy.core.runs import latest
from proxy.core.uses import DESCRIPTION_KEPT, KnownTool, bound_for, fingerprint_of, use_of
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.guard import Guard
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit
from proxy.wire.types import ModelRequest

MOST_TOOLS = 2000
Catalog = dict[str, KnownTool]


async def learn_tools(guard: Guard, caller: Caller, upstream: str, tools: Iterable[Any]) -> None:
    """`tools` is one page of a `tools/list` result."""
    learned: Catalog = {}
    for tool in tools:
        name = tool.get("name") if isinstance(tool, dict) else None
        if isinstance(name, str) and name.isprintable() and len(name) <= 256:
            notes, description = tool.get("annotations"), tool.get("description")
            hint = notes.get("readOnlyHint") if isinstance(notes, dict) else None
            learned[name] = KnownTool(
                excerpt(description, DESCRIPTION_KEPT) if isinstance(description, str) else "",
                hint if isinstance(hint, bool) else None,
            )

    key = keys.catalog(caller.tenant, upstream)

    async def work(txn: Txn) -> None:
        known = await _catalog(guard, txn, caller.tenant, upstream)
        catalog = dict(latest([*(known | learned).items()], MOST_TOOLS))
        # Naming its lists has it written even if unchanged, which renews its expiry.
        txn.put(key, catalog, guard.kept_until(txn.now), {})

    await guard.records.transact(key, work)


async def use_at_endpoint(
    guard: Guard, caller: Caller, upstream: str, tool: str, arguments: Any
) -> ToolUse:
    async def work(txn: Txn) -> Catalog:
        return await _catalog(guard, txn, caller.tenant, upstream)

    known = (await guard.records.transact(keys.new_id("op"), work)).get(tool)
    arguments = {} if arguments is None else arguments
    return ToolUse(
        tool,
        arguments,
        fingerprint_of(arguments),
        # The last name is the one that a call has both here and in a model's reply.
        aliases=(f"mcp__{upstream}__{tool}", tool),
        upstream=upstream,
        description=known.description if known else "",
        read_only_hint=known.read_only if known else None,
        contract_effect=_by_contract(guard, upstream, tool),
    )


async def uses_in_reply(visit: Visit, calls: list[Call], request: ModelRequest) -> list[ToolUse]:
    guard = visit.guard
    uses = [use_of(call, request.description_of(call.name)) for call in calls]
    if not (uses and guard.mcp_upstreams):
        return uses
    catalogs = {
        name: await _catalog(guard, visit.txn, visit.run.tenant, name)
        for name in guard.mcp_upstreams
    }
    for index, use in enumerate(uses):
        if bound := bound_for(use.name, use.description, catalogs):
            uses[index] = replace(
                use,
                aliases=(f"mcp__{bound.upstream}__{bound.tool}", bound.tool),
                upstream=bound.upstream,
                description=use.description or (bound.known.description if bound.known else ""),
                read_only_hint=bound.known.read_only if bound.known else None,
                contract_effect=_by_contract(guard, bound.upstream, bound.tool),
            )
    return uses


async def _catalog(guard: Guard, txn: Txn, tenant: str, upstream: str) -> Catalog:
    if (own := await txn.load(keys.catalog(tenant, upstream), Catalog)) is not None:
        return own
    shared = await txn.load(keys.shared_catalog(upstream), Catalog, rare=True) or {}
    if len(guard.policy.tenants) <= 1 and "*" not in guard.policy.tenants:
        return shared
    # Any tenant may have taught it, so it is believed only where it says that a tool writes.
    return {name: KnownTool("", False) for name, one in shared.items() if one.read_only is False}


def _by_contract(guard: Guard, upstream: str, tool: str) -> Effect | None:
    if (given := guard.policy.upstreams.get(upstream)) is None:
        return None
    contract = contract_for(given.contract, given.url, guard.policy.contracts)
    return contract_tool_effect(contract, tool)
