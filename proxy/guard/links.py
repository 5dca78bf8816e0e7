"""Finding the run of a request that names none."""

from operator import eq

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.calls import Item, ToolUse
from proxy.core.hashing import digest
from proxy.core.history import carried_replies, item_marks, newest_traits
from proxy.core.runs import SHARED, latest
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.guard import Guard
from proxy.guard.tools.attempts import Attempt
from proxy.guard.txn import Txn, decode
from proxy.guard.visit import Visit

_HANDED_SECONDS = 600  # how long after a reply its call is still expected at an MCP endpoint
_RIVAL_SECONDS = 300
_MOST_WAITING = 64
_ITEMS_TRIED = 16


class Link(Struct, omit_defaults=True):
    """Leads from something that a run was given back to the run."""

    run: str
    at: float
    # Several runs can be given the very same thing. Each request that brings it back takes one.
    waiting: list[str] = []
    traits: dict[str, list[int]] = {}  # by run


async def named_run(guard: Guard, caller: Caller) -> Caller:
    """The run that the caller names, or that its conversation or that one's parent is."""
    if caller.run or not caller.conversation:
        return caller
    own = keys.link(caller.tenant, digest("conversation", caller.conversation))
    if caller.parent in (None, caller.conversation):
        return replace(caller, run=caller.conversation)
    parents = keys.link(caller.tenant, digest("conversation", caller.parent or ""))

    async def adopt(txn: Txn) -> str:
        if link := await txn.load(own, Link):
            return link.run
        link = await txn.load(parents, Link) or Link(caller.parent or "", txn.now)
        txn.put(own, link, guard.kept_until(txn.now))
        return link.run

    return replace(caller, run=await guard.records.transact(own, adopt))


async def run_of_tool_call(guard: Guard, caller: Caller, attempt: Attempt) -> Caller:
    caller = await named_run(guard, caller)
    if caller.run is None and attempt.path is None:
        oldest = guard.clock() - _HANDED_SECONDS
        found = await follow(guard, caller.tenant, [handed_mark(attempt.use, attempt.tool)], oldest)
        return replace(caller, run=found or SHARED)
    return caller if caller.run else replace(caller, run=SHARED)


async def await_again(guard: Guard, caller: Caller, attempt: Attempt) -> None:
    """A refused MCP call may come again, and must not pass as another run's that is the same."""
    key = keys.link(caller.tenant, handed_mark(attempt.use, attempt.tool))

    async def work(txn: Txn) -> None:
        link = await txn.load(key, Link)
        if link and caller.run and caller.run not in link.waiting:
            link.waiting.insert(0, caller.run)  # the last to be taken, so it starves no other
            txn.put(key, link, guard.kept_until(txn.now))

    await guard.records.transact(key, work)


async def run_of_history(
    guard: Guard, tenant: str, history: list[Item], item_ids: list[str]
) -> str | None:
    # The newest reply nearly always leads to the run, so the older ones are not hashed for it.
    newest = carried_replies(history, 1)
    found = await follow(guard, tenant, newest, history=history)
    found = found or await follow(guard, tenant, item_marks(item_ids[-_ITEMS_TRIED:])[::-1])
    if found or not newest:
        return found
    return await follow(guard, tenant, carried_replies(history, 32, renamed=True)[1:])


async def follow(
    guard: Guard,
    tenant: str,
    marks: list[str],
    oldest: float = 0,
    history: list[Item] | None = None,
) -> str | None:
    """The run behind the first of the marks that leads to one. `history` breaks a tie."""
    if not marks:
        return None
    found = await guard.records.read([keys.link(tenant, mark) for mark in marks])
    for key, (_, data) in found.items():
        link = None if data is None else decode(data, Link)
        if link and link.at >= oldest:
            traits = newest_traits(history) if history and link.traits else []
            if link.waiting:
                return await _take(guard, key, link, traits)
            return _likeliest(link, traits)
    return None


async def link(visit: Visit, mark: str, *, unique: bool, traits: list[int] | None = None) -> None:
    run, now = visit.run, visit.now
    key, expires_at = keys.link(run.tenant, mark), visit.guard.kept_until(now)
    if unique:
        visit.txn.append(key, Link(run.id, now), expires_at)
        return
    earlier = await visit.txn.load(key, Link, rare=True)
    rivals = earlier.waiting if earlier and earlier.at > now - _RIVAL_SECONDS else []
    waiting = latest([*(other for other in rivals if other != run.id), run.id], _MOST_WAITING)
    known = [one for one in earlier.traits.items() if one[0] != run.id] if earlier else []
    known += [(run.id, traits)] if traits else []
    visit.txn.put(key, Link(run.id, now, waiting, dict(latest(known, _MOST_WAITING))), expires_at)


def handed_mark(use: ToolUse, tool: str) -> str:
    return digest("handed", tool, use.fingerprint)


def _likeliest(link: Link, traits: list[int]) -> str:
    """The run with the most traits in common. Among equals, the newest that is still awaited."""
    runs = (*reversed(link.waiting), link.run, *reversed(link.traits))
    return max(runs, key=lambda run: sum(map(eq, link.traits.get(run, ()), traits)))


async def _take(guard: Guard, key: str, seen: Link, traits: list[int]) -> str:
    async def take(txn: Txn) -> str:
        link = await txn.load(key, Link) or seen
        run = _likeliest(link, traits)
        if run in link.waiting:
            link.waiting.remove(run)
            link.run = run
            txn.put(key, link, guard.kept_until(txn.now))
        return run

    return await guard.records.transact(key, take)
