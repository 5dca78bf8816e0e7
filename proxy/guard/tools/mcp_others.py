"""MCP messages other than tool calls. They count for nothing, and only a closed run stops them."""

from proxy.core.runs import SHARED
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.guard import Guard
from proxy.guard.links import named_run
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit
from proxy.store.protocol import StoreUnavailable


async def admit_others(
    guard: Guard, caller: Caller, upstream: str, *, even_closed: bool
) -> tuple[str, str | None]:
    """The ids of the run and of its open signal, or a Refusal. No run is made or changed."""

    async def work(txn: Txn) -> tuple[str, str | None]:
        visit = await Visit.open(guard, txn, caller, upstream)
        if visit.run.closed and not even_closed:
            visit.come_in()
        return visit.run.id, visit.signal_id

    try:
        caller = await named_run(guard, caller)
        return await guard.records.transact(keys.run(caller.tenant, caller.run or SHARED), work)
    except StoreUnavailable:  # they pass, as HTTP reads do
        return caller.run or SHARED, None
