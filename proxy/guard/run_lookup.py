"""Finding the run that a request belongs to."""

from msgspec.structs import replace

from proxy.core import keys
from proxy.core.call import Call
from proxy.core.caller import Caller
from proxy.core.conversation import Item, ModelRequest
from proxy.core.history import carried_replies, is_midway, item_marks, newest_traits
from proxy.core.model.call import ModelCall
from proxy.core.model.stored_replies import StoredReply
from proxy.core.run import SHARED
from proxy.core.run_links import (
    RELEASED_SECONDS,
    RETRY_SECONDS,
    RunLink,
    join_parent,
    released_mark,
    take_link,
)
from proxy.core.transaction import decode
from proxy.guard.runner import RuleRunner

_ITEMS_TRIED = 16


async def named_run(runner: RuleRunner, caller: Caller) -> Caller:
    """The run that the caller names, or that its conversation or that one's parent is."""
    run, parent = caller.conversation, caller.parent
    if caller.run or not run:
        return caller
    if parent and parent != run:
        run = await runner.transact(run, join_parent, caller.tenant, run, parent)
    return replace(caller, run=run)


async def run_of_tool_call(runner: RuleRunner, caller: Caller, call: Call | None) -> Caller:
    caller = await named_run(runner, caller)
    run = caller.run
    if run is None and call and call.origin == "mcp":
        oldest = runner.clock() - RELEASED_SECONDS
        run = await _follow(runner, caller.tenant, [released_mark(call, call.tool)], oldest)
    return replace(caller, run=run or SHARED)


async def run_of_model_call(
    runner: RuleRunner, caller: Caller, call: ModelCall
) -> tuple[Caller, StoredReply | None]:
    """And the record of the reply that the request fetches or continues."""
    caller, request, stored = await named_run(runner, caller), call.request, None
    if reply_id := call.fetches or request.continues:
        stored = await runner.records.get(keys.reply(caller.tenant, reply_id), StoredReply)
    run = caller.run
    if stored and (call.fetches or not run):  # under another id it would escape its pause
        run = stored.run
    if run is None and call.kind == "generate":
        run = await _run_of_history(runner, caller.tenant, request)
        if run is None and (call.is_retry or is_midway(request.history)):
            oldest = runner.clock() - RETRY_SECONDS
            run = await _follow(runner, caller.tenant, [call.request_digest], oldest)
        run = run or keys.new_id("run")
    return replace(caller, run=run or SHARED), stored


async def _run_of_history(runner: RuleRunner, tenant: str, request: ModelRequest) -> str | None:
    # The newest reply nearly always leads to the run, so the older ones are not hashed for it.
    newest = carried_replies(request.history, 1)
    found = await _follow(runner, tenant, newest, history=request.history)
    found = found or await _follow(
        runner, tenant, item_marks(request.item_ids[-_ITEMS_TRIED:])[::-1]
    )
    if found or not newest:
        return found
    return await _follow(runner, tenant, carried_replies(request.history, 32, renamed=True)[1:])


async def _follow(
    runner: RuleRunner,
    tenant: str,
    marks: list[str],
    oldest: float = 0,
    history: list[Item] | None = None,
) -> str | None:
    """The run behind the first of the marks that leads to one. `history` breaks a tie."""
    found = await runner.records.read([keys.link(tenant, mark) for mark in marks]) if marks else {}
    for key, (_, data) in found.items():
        link = None if data is None else decode(data, RunLink)
        if link and link.at >= oldest:
            traits = newest_traits(history) if history and link.traits else []
            if link.waiting:
                return await runner.transact(key, take_link, key, link, traits)
            return link.likeliest(traits)
    return None
