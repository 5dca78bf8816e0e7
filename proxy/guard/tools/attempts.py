"""What a tool endpoint's handler gives the guard, and what it gets back.

    async with await ToolCall.begin(guard, caller, attempt) as call:    # or raises a Refusal
        if call.late_answer: ...              # send that instead, and nothing upstream
        ...                                   # send the request, and classify the reply
        report = await call.finish(verdict, text)
        ...                                   # answer the agent, with `report` in the headers
        call.delivered()                      # or call.undelivered(answer) if it had left

Leaving the block in any other way leaves a write's outcome unknown.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from msgspec import Struct

from proxy.core.calls import Effect, ToolUse
from proxy.core.routes import Route

Found = Literal["present", "absent", "unknown"]


class Attempt(Struct, kw_only=True):
    use: ToolUse
    upstream: str
    tool: str  # the name to group by: `crm POST /accounts/{id}`, or an MCP tool's name
    identity: str  # a digest that is the same for "the same write", or the same read
    # What earlier releases knew this request by, if that differs: every argument counted.
    former_identity: str | None = None
    path: str | None = None  # decoded, as the vendor sees it; None on MCP
    credentials: str = ""  # a digest
    idempotency_key: str | None = None  # only where the contract honours it
    # Makes the read that the contract declares for this write. It never raises.
    lookup: Callable[[], Awaitable[Found]] | None = None
    # Set where the handler knows better than `effect_of`, and by the guard otherwise.
    effect: Effect | None = None
    # False for a request that only carries on a call that was counted, as after `input_required`.
    counts: bool = True


class Answer(Struct):
    """A reply as the agent should have had it."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes


class Report(Struct):
    run_id: str
    route: Route
    next_step: str
    signal_id: str | None = None
    recovery: dict[str, Any] | None = None  # the seven fields
