"""What a reply that was not `ok` leaves behind."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from proxy.core.redaction import excerpt
from proxy.core.routes import Outcome, Route

DAY = 86400

Ending = Literal[
    "open", "verified_complete", "partial_result_kept", "decision_requested", "stopped"
]


class Recovery(Struct):
    operation_id: str
    target: str
    last_confirmed_state: str | None
    completed_items: list[str]
    response_class: str
    route: Route
    end_condition: Ending = "open"

    @property
    def is_partial(self) -> bool:
        return self.end_condition == "partial_result_kept"


class RecoveryEntry(Struct, kw_only=True):
    """A recovery record, and the detail behind it that only reviewers can open."""

    id: str
    tenant_id: str
    run_id: str
    at: float
    recovery: Recovery
    why: str = ""
    upstream: str | None = None
    code: str | None = None
    unmapped: bool = False
    outage: bool = False
    reply: str = ""  # a redacted excerpt


class OutcomeReport(Struct):
    """What the agent is told of a reply."""

    run_id: str
    route: Route
    next_step: str
    signal_id: str | None = None
    recovery: dict[str, Any] | None = None  # the seven fields


def recovery_of(outcome: Outcome, own_id: str, target: str, confirmed: str | None) -> Recovery:
    return Recovery(
        operation_id=excerpt(outcome.operation_id or own_id, 200),
        target=excerpt(target, 300),
        last_confirmed_state=confirmed,
        completed_items=[excerpt(item, 200) for item in outcome.completed_items],
        response_class=excerpt(outcome.response_class, 200),
        route=outcome.route,
        end_condition="partial_result_kept" if outcome.partial else "open",
    )


def recovery_view(recovery: Recovery, age: float = 0) -> dict[str, Any]:
    """Its seven fields. One that nothing has ended within a day was given up."""
    view: dict[str, Any] = msgspec.to_builtins(recovery)
    if recovery.end_condition == "open" and age > DAY:
        view["end_condition"] = "stopped"
    return view
