"""An MCP call that a server answers with `input_required` comes again. It is still one call."""

from proxy.core.hashing import digest
from proxy.core.runs import latest
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.guard import Guard
from proxy.guard.signals.rulings import return_pass
from proxy.guard.tools.attempts import Attempt
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit, on_run

_SECONDS = 3600  # a person may be filling in a form
_MOST_WAITING = 64


async def expect_round(guard: Guard, caller: Caller, attempt: Attempt, state: str) -> None:
    """The call has not run, so an approval that it used is good for the round that does."""
    key = _key(caller, attempt, state)

    async def work(visit: Visit) -> None:
        waiting = await visit.txn.load(key, list[str], rare=True) or []
        visit.txn.put(key, latest([*waiting, visit.run.id], _MOST_WAITING), visit.now + _SECONDS)
        await return_pass(visit, attempt.use)

    await on_run(guard, caller, attempt.upstream, work)


async def take_round(guard: Guard, caller: Caller, attempt: Attempt, state: str) -> str | None:
    """The run that awaits this round. None if no server asked for it: then it is a new call."""
    key = _key(caller, attempt, state)

    async def work(txn: Txn) -> str | None:
        waiting = await txn.load(key, list[str]) or []
        run = next((run for run in waiting if caller.run in (None, run)), None)
        if run:
            waiting.remove(run)
            txn.put(key, waiting or None, txn.now + _SECONDS)
        return run

    return await guard.records.transact(key, work)


def _key(caller: Caller, attempt: Attempt, state: str) -> str:
    return keys.link(caller.tenant, digest("round", attempt.identity, state))
