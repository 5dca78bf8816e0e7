"""What reviewers send: filters and the bodies of decisions."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from proxy.core.decisions import DecisionRequest
from proxy.core.findings import SignalType
from proxy.core.signal import MAX_NOTE_CHARS, DecisionName, Signal
from proxy.core.signals.grouping import SignalSummary
from proxy.review.routes import Input

Name = Annotated[str, Field(max_length=300)]
Text = Annotated[str, Field(max_length=MAX_NOTE_CHARS)]


class SignalFilter(Input):
    status: Literal["open", "acknowledged", "resolved", "unresolved"] | None = Field(
        None, description="`unresolved` is open or acknowledged."
    )
    tenant: Name | None = None
    run_id: Name | None = None
    route: Name | None = Field(None, description="The signal's `recommended_route`.")
    type: SignalType | None = None

    def matches(self, signal: Signal | SignalSummary) -> bool:
        unresolved = "unresolved" if signal.status != "resolved" else None
        return (
            self.status in (None, signal.status, unresolved)
            and self.tenant in (None, signal.tenant_id)
            and self.run_id in (None, signal.run_id)
            and self.route in (None, signal.recommended_route)
            and self.type in (None, signal.type)
        )


class PageQuery(Input):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, max_length=1000, description="The last page's `next`.")


class SignalQuery(PageQuery, SignalFilter):
    pass


class TopUp(Input):
    """What to add to the budget."""

    tokens: int | None = Field(None, ge=0, le=10**15)
    tool_calls: int | None = Field(None, ge=0, le=10**15)
    usd: float | None = Field(None, ge=0, le=10**6)
    seconds: float | None = Field(None, ge=0, le=10**9)


class DecisionBody(Input):
    """What every decision takes."""

    note: Text | None = Field(None, description="For the audit log. The agent can read it too.")
    useful: bool | None = Field(None, description="Was the signal worth a person's time?")
    version: int | None = Field(None, ge=0, description="409 if the signal has changed since.")
    answer: Text | None = Field(None, description="A choice or a corrected value, for the agent.")
    reason: Name | None = Field(None, description="A short code. `close` gives it to the run.")

    def to_order(self, decision: DecisionName, by: str) -> DecisionRequest:
        fields = self.model_dump(exclude_none=True)
        fields["for_run"] = fields.pop("lasting", None) == "run"
        return DecisionRequest(decision=decision, by=by, **fields)


class SteeringBody(DecisionBody):
    tell: Text | None = Field(None, description="For the model, in the run's next request.")


class Rejection(SteeringBody):
    call: Name | None = Field(None, description="A blocked call's id. Optional if one is pending.")


class Approval(Rejection):
    lasting: Literal["call", "run"] | None = Field(
        None, alias="for", description="`run` lifts the gate for the rest of the run."
    )
    arguments: dict[str, JsonValue] | None = Field(
        None, description="A JSON merge patch. The call passes only with these changes."
    )


class Resumption(SteeringBody):
    budget: TopUp | None = None
    answers: dict[Name, Text] | None = Field(None, description="By the id of the question.")
    unknown_writes: Literal["send_again", "skip"] | None = Field(
        None, description="First approve, or reject, each blocked write that may have completed."
    )


class RunQuery(PageQuery):
    q: Name | None = Field(None, description="Words that its id, user or goal has, in any case.")
    user: Name | None = Field(None, description="The whole id of its user, in any case.")
    status: Literal["active", "paused", "closed"] | None = None


class WindowTopUp(Input):
    period: Literal["minute", "hour", "day", "week", "month"] = "day"
    user: Name | None = Field(None, description="This user's window. Default: the tenant's.")
    budget: TopUp
    note: Text | None = None


class Pause(Input):
    reason: Text | None = None
    note: Text | None = Field(None, description="Stands in for `reason`.")


DECISION_BODIES: dict[DecisionName, type[DecisionBody]] = {
    "ack": DecisionBody,
    "approve": Approval,
    "reject": Rejection,
    "resume": Resumption,
    "close": DecisionBody,
}
