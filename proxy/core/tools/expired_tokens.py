"""A client whose token has expired gets one chance to refresh it before a person is asked."""

import re

from proxy.core.call import Call
from proxy.core.context import RunContext
from proxy.core.hashing import digest
from proxy.core.routes import Outcome
from proxy.core.run import RetryRestriction

REFRESH_STEP = "Send it again with a fresh token. Without one, ask a person for credentials."

# RFC 6750's `invalid_token`, and its like: `ExpiredToken`, `INVALID_SESSION_ID`.
_REFRESHABLE = re.compile("token|session|expired", re.IGNORECASE)


def is_expired_token(outcome: Outcome, body: str) -> bool:
    said = f"{outcome.code} {body[:2000]}"
    return outcome.cause == "credentials" and bool(_REFRESHABLE.search(said))


def note_expired_token(ctx: RunContext, call: Call) -> None:
    note = RetryRestriction(_tool(ctx, call), "decide", credentials=_credentials(call))
    ctx.run.restrict(note)


def follows_expired_token(ctx: RunContext, call: Call) -> bool:
    """Asked at admission, so that writes which meet one expiry together count as one."""
    return any(
        one.identity == _tool(ctx, call) or one.credentials == _credentials(call)
        for one in ctx.run.restrictions
    )


def forget_expired_token(ctx: RunContext, call: Call) -> None:
    """The tool has worked. Another's success shows nothing: it may be the token endpoint."""
    ctx.run.lift_restrictions(lambda one: one.identity == _tool(ctx, call))


def _tool(ctx: RunContext, call: Call) -> str:
    return digest("token", call.upstream, call.tool, ctx.caller.user or "")


def _credentials(call: Call) -> str:
    return digest(call.upstream, call.credentials)
