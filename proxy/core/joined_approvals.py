"""After an approval in a model's reply, the call's tool may send its arguments on by HTTP, once."""

from typing import Any

from msgspec.structs import asdict

from proxy.core import keys
from proxy.core.approvals import CallDecision
from proxy.core.call import Call, identity_of
from proxy.core.context import RunContext
from proxy.core.edits import loose_fingerprint
from proxy.core.hashing import digest
from proxy.core.recoveries import DAY
from proxy.core.run import CallCounts

_JOINED_SECONDS = 600
_MAX_JOINED = 64


class JoinedApproval(CallDecision, kw_only=True):
    run: str
    is_inferred: bool  # the run has no id that its tool could name
    until: float

    def covers(self, route: str, rules: list[str]) -> bool:
        return route == self.route or super().covers(route, rules)

    def fits(self, ctx: RunContext, call: Call) -> bool:
        if call.declared_name and digest(call.declared_name) not in self.identity.names:
            return False
        if ctx.run.is_shared:
            return self.is_inferred and ctx.now < self.until
        is_running = any(one.identity().is_same_call(self.identity) for one in ctx.run.released)
        return ctx.run.id == self.run and is_running


def joined_approvals(ctx: RunContext, call: Call) -> list[JoinedApproval]:
    """Those that an HTTP request may use. Changes to them are committed."""
    if (
        call.origin != "http"
        or call.opaque
        or not (ctx.run.has_call_decisions or ctx.run.is_shared)
    ):
        return []
    return [one for one in _load_joined(ctx, call) if one.fits(ctx, call)]


def join_approvals(
    ctx: RunContext, call: Call, approvals: list[CallDecision], *, is_inferred: bool
) -> None:
    """For a call that they have just let through in a model's reply."""
    if call.upstream or not (isinstance(call.arguments, dict) and call.arguments):
        return  # an MCP call is known at its server by name, and no arguments would fit any request
    joined = _load_joined(ctx, call)
    joined[:] = [one for one in joined[-_MAX_JOINED:] if one.left.endpoint]
    own: dict[str, Any] = {
        "identity": identity_of(call),
        "left": CallCounts(0, 1),
        "run": ctx.run.id,
    }
    own |= {"is_inferred": is_inferred, "until": ctx.now + _JOINED_SECONDS}
    joined += [JoinedApproval(**asdict(approval) | own) for approval in approvals]
    ctx.txn.put(_joined_key(ctx, call), joined, ctx.now + DAY)


def _load_joined(ctx: RunContext, call: Call) -> list[JoinedApproval]:
    key = _joined_key(ctx, call)
    if joined := ctx.txn.load(key, list[JoinedApproval], usually_absent=True):
        ctx.txn.put(key, joined, ctx.now + DAY)
    return joined or []


def _joined_key(ctx: RunContext, call: Call) -> str:
    return keys.joined(ctx.run.tenant, loose_fingerprint(call.arguments))
