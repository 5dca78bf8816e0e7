"""An MCP call that a server answers with `input_required` comes again. It is still one call."""

from proxy.core import keys
from proxy.core.call import Call
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.hashing import digest
from proxy.core.run import latest
from proxy.core.tools.admission import refund_approvals
from proxy.core.transaction import Transaction

_SECONDS = 3600  # a person may be filling in a form
_MAX_WAITING = 64


def expect_round(ctx: RunContext, call: Call, state: str) -> None:
    """The call has not run, so an approval that it used is good for the round that does."""
    key = _key(ctx.run.tenant, call, state)
    waiting = ctx.txn.load(key, list[str], usually_absent=True) or []
    ctx.txn.put(key, latest([*waiting, ctx.run.id], _MAX_WAITING), ctx.now + _SECONDS)
    refund_approvals(ctx, call)


def take_round(txn: Transaction, caller: Caller, call: Call, state: str) -> str | None:
    """The run that awaits this round. None if no server asked for it: then it is a new call."""
    key = _key(caller.tenant, call, state)
    waiting = txn.load(key, list[str]) or []
    if run := next((run for run in waiting if caller.run in (None, run)), None):
        waiting.remove(run)
        txn.put(key, waiting or None, txn.now + _SECONDS)
    return run


def _key(tenant: str, call: Call, state: str) -> str:
    return keys.link(tenant, digest("round", call.request_key, state))
