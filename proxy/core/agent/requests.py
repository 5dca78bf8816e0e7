"""What an agent may send about its own run. Long text is cut when it is stored."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from proxy.config.base import Severity
from proxy.core.findings import SignalType

MAX_QUESTIONS = 20  # in one signal
MAX_WAIT_SECONDS = 300

QuestionKind = Literal["uncertainty", "confusion"]
Text = Annotated[str, Field(pattern=r"\S")]
Choice = Annotated[str, Field(pattern=r"\S", max_length=200)]
Count = Annotated[int, Field(ge=0, le=10**15, strict=True)]


class Asking(BaseModel):
    options: list[Choice] = Field([], max_length=10, description="The answers to choose from.")
    default: Choice | None = Field(None, description="What you will do if nobody answers in time.")
    timeout: float | None = Field(
        None, gt=0, le=7 * 86400, strict=True, description="Seconds until `default` applies."
    )

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        if (self.default is None) != (self.timeout is None):
            raise ValueError("`default` and `timeout` go together")
        if self.options and self.default not in (None, *self.options):
            raise ValueError("`default` must be one of `options`")
        return self


class Asked(Asking):
    text: Text = Field(description="The question.")


class HelpRequest(Asking):
    """Unknown members are ignored: a call for help is not turned away for saying too much."""

    type: Literal[SignalType, QuestionKind] = Field(
        description="What is wrong. `uncertainty` offers `options`; `confusion` asks a question."
    )
    reason: Text = Field(description="What stops you, or your question, in a sentence or two.")
    goal: str | None = Field(None, description="What the task is for.")
    tool: str | None = Field(None, description="The tool that this is about.")
    severity: Severity = Field("medium", description="How urgent it is.")
    confidence: float | None = Field(
        None,
        ge=0,
        le=1,
        strict=True,
        description="With `low_confidence_high_risk`: the policy then says whether to pause.",
    )
    questions: list[Asked] = Field(
        [], max_length=MAX_QUESTIONS - 1, description="More questions for the same person."
    )

    @property
    def asks(self) -> bool:
        return self.type in ("uncertainty", "confusion")

    @model_validator(mode="after")
    def _is_a_question(self) -> Self:
        if not self.asks and (self.options or self.default or self.questions):
            raise ValueError(
                "only the types `uncertainty` and `confusion` take `options`, `default` or "
                "`questions`"
            )
        if self.type == "uncertainty" and len(set(self.options)) < 2:
            raise ValueError("`uncertainty` needs two `options` or more; else use `confusion`")
        return self


class OutcomeRequest(BaseModel):
    outcome: Literal["succeeded", "failed", "cancelled"] = Field(description="How the task ended.")
    note: str | None = Field(None, description="A sentence for the audit log.")


class RunCaps(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tokens: Count | None = None
    tool_calls: Count | None = None
    usd: float | None = Field(None, ge=0, le=10**6, strict=True)
    seconds: float | None = Field(None, ge=0, le=10**9, strict=True)


class LimitsRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    budget: RunCaps = RunCaps()
    hold_until_decided: bool | None = Field(None, strict=True)
