"""Triggers that watch a run's results and messages."""

from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from proxy.config.base import Action, Block, Trigger
from proxy.config.patterns import compile_re2

# These bound the size of a run's stored trigger state.
MAX_REPEATS = 20
MAX_WINDOW = 100


def _checked_pattern(pattern: str) -> str:
    if compile_re2(pattern, ignore_case=True).search(b""):
        raise ValueError("this pattern matches empty text, so it would fire on everything")
    return pattern


Pattern = Annotated[str, AfterValidator(_checked_pattern)]
FieldName = Annotated[str, Field(min_length=1, max_length=100)]
Seconds = Annotated[float, Field(gt=0)]


class NotifyTrigger(Trigger):
    action: Action = Field("notify", description="What happens when the rule fires.")


class StuckTrigger(Block):
    action: Literal["pause", "block", "nudge", "notify", "ignore"] = Field(
        "pause", description="What happens when the rule fires. `nudge` first tells the model."
    )
    message: str | None = Field(
        None, min_length=1, max_length=2000, description="A nudge's words, instead of Mayday's."
    )
    then: Literal["pause", "block"] = Field(
        "pause", description="What happens when the same trouble comes again after a nudge."
    )

    @cached_property
    def is_configured(self) -> bool:
        """Whether it overrules other triggers' defaults. Nudging doesn't change when any fires."""
        nudging = {"message", "then", "action"} if self.action == "nudge" else {"message", "then"}
        return bool(self.model_fields_set - nudging)


class SameError(StuckTrigger):
    count: int = Field(3, ge=2, le=MAX_REPEATS, description="How many similar errors it takes.")
    similarity: float = Field(
        0.8, gt=0, le=1, description="The share of their words that two errors must have in common."
    )
    across_edits: bool = Field(
        False, description="Keep counting although an edit or other write worked in between."
    )


class ToolFailures(StuckTrigger):
    count: int = Field(4, ge=1, description="How many failures in a row it takes.")


class MixedErrors(StuckTrigger):
    count: int = Field(3, ge=2, le=MAX_REPEATS, description="How many kinds of error it takes.")


class ToolHopping(StuckTrigger):
    count: int = Field(4, ge=2, le=MAX_REPEATS, description="How many failures in a row it takes.")
    tools: int = Field(3, ge=2, le=8, description="The fewest different tools among them.")


class NoProgress(StuckTrigger):
    count: int = Field(8, ge=2, description="How many such steps it takes.")
    window: int = Field(
        16,
        ge=2,
        le=MAX_WINDOW,
        description="How many of the latest steps to look at. Default: twice `count`.",
    )

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if "window" not in self.model_fields_set:
            self.__dict__["window"] = min(2 * self.count, MAX_WINDOW)
        if self.count > self.window:
            raise ValueError(f"count can't be more than window ({self.window})")
        return self


class Loop(StuckTrigger):
    count: int = Field(
        5, ge=2, le=MAX_REPEATS, description="How many rounds with the same results it takes."
    )
    problems: int = Field(
        4,
        ge=2,
        le=MAX_REPEATS,
        description="How often one call, other than a shell command, must report the same "
        "problem. Follows `count` if you set that.",
    )
    polling: list[str] = Field([], description="Globs over more tools that are meant to repeat.")

    @model_validator(mode="after")
    def _problems_follow_count(self) -> Self:
        if "count" in self.model_fields_set and "problems" not in self.model_fields_set:
            self.__dict__["problems"] = self.count
        return self


class Repetition(StuckTrigger):
    count: int = Field(
        5, ge=2, le=MAX_REPEATS, description="How many equal turns with no tool call it takes."
    )
    passages: int = Field(
        20, ge=3, le=10_000, description="How many copies of a passage in one reply it takes."
    )


class Unfinished(Block):
    action: Literal["pause", "nudge", "notify", "ignore"] = Field(
        "ignore", description="What happens when the rule fires. `nudge` sends the model back once."
    )
    message: str | None = Field(
        None, min_length=1, max_length=2000, description="A nudge's words, instead of Mayday's."
    )
    then: ClassVar[Action] = "notify"  # a nudge is never followed by a stop


class ConflictingValues(Trigger):
    fields: list[FieldName] = Field([], description="Result fields that tools must agree on.")
    key: FieldName | None = Field(None, description="The field that identifies a record.")


class StaleData(Trigger):
    fields: dict[FieldName, Seconds] = Field(
        {}, description="Timestamp fields, each with its greatest age in seconds."
    )


class ChangedTarget(Trigger):
    fields: list[FieldName] = Field([], description="Arguments that a retry may not change.")


class LowConfidence(Trigger):
    below: float = Field(
        0.7, ge=0, le=1, description="Fire when the reported confidence is under this."
    )


class Sla(Trigger):
    seconds: Seconds | None = Field(
        None, description="A task's greatest age, counted from `Mayday-Queued-At`."
    )


class UnusualCost(NotifyTrigger):
    factor: float = Field(
        5, gt=1, description="How many times the tokens of a usual successful run it takes."
    )
    successes: int = Field(10, ge=1, description="Successful runs to see before comparing.")


class UserFrustration(NotifyTrigger):
    corrections: int = Field(2, ge=1, description="How many corrections it takes.")
    repeats: int = Field(1, ge=1, description="How many repeated questions it takes.")
    patterns: list[Pattern] = Field([], description="RE2 patterns for more phrases of correction.")


class Patterns(Trigger):
    patterns: list[Pattern] = Field([], description="RE2 patterns. Case is ignored.")


class RunTriggers(Block):
    same_error: SameError = Field(SameError(), description="A tool gives the same error again.")
    tool_failures: ToolFailures = Field(ToolFailures(), description="One tool keeps failing.")
    mixed_errors: MixedErrors = Field(MixedErrors(), description="Retries fail in different ways.")
    tool_hopping: ToolHopping = Field(ToolHopping(), description="One tool after another fails.")
    low_trust_fallback: Trigger = Field(
        Trigger(), description="A tool in `tools.low_trust` is called after another tool failed."
    )
    timeout: StuckTrigger = Field(
        StuckTrigger(), description="A tool times out under `user_visible`."
    )
    loop: Loop = Field(Loop(), description="The same calls get the same results.")
    no_progress: NoProgress = Field(NoProgress(), description="Many steps fail or only repeat.")
    repetition: Repetition = Field(
        Repetition(), description="The model says the same thing over and over."
    )
    unfinished: Unfinished = Field(
        Unfinished(), description="A final answer comes while tests fail or tasks are open."
    )
    sla: Sla = Field(Sla(), description="A task is older than its SLA.")
    unusual_cost: UnusualCost = Field(UnusualCost(), description="A run costs far more than usual.")
    conflicting_values: ConflictingValues = Field(
        ConflictingValues(), description="Two tools give different values for a field."
    )
    stale_data: StaleData = Field(StaleData(), description="A timestamp in a result is too old.")
    changed_target: ChangedTarget = Field(
        ChangedTarget(), description="A retry after an error changes what it acts on."
    )
    low_confidence: LowConfidence = Field(
        LowConfidence(), description="The agent is in doubt about high-risk work."
    )
    user_frustration: UserFrustration = Field(
        UserFrustration(), description="The user corrects the agent, or asks again."
    )
    injection: Patterns = Field(Patterns(), description="A pattern is found in a tool's result.")
    answer_wording: Patterns = Field(
        Patterns(), description="A pattern is found in a final answer."
    )
