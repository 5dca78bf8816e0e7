"""The rules for one tenant and workflow: `defaults`, with their blocks merged over it."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from proxy.config.base import Block, Trigger
from proxy.config.gates import ApprovalRule, GateTriggers
from proxy.config.review import ReviewRules
from proxy.config.triggers import WatchTriggers

Count = Annotated[int, Field(ge=0, le=10**15)]
Amount = Annotated[float, Field(ge=0, le=10**6)]
Seconds = Annotated[float, Field(ge=0, le=10**9)]
WindowLimits = tuple[tuple[tuple[str, str, str], float], ...]  # by owner, period and dimension


class Spend(Block):
    tokens: Count | None = Field(None, description="Input and output tokens.")
    tool_calls: Count | None = Field(None, description="Tool calls.")
    usd: Amount | None = Field(None, description="US dollars spent on models.")


class RunBudget(Spend):
    seconds: Seconds | None = Field(
        None, description="Running time, less pauses and waits for the user."
    )

    @cached_property
    def given(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)


class Windows(Block):
    minute: Spend | None = Field(None, description="For each calendar minute, in UTC.")
    hour: Spend | None = Field(None, description="For each calendar hour, in UTC.")
    day: Spend | None = Field(None, description="For each calendar day, in UTC.")
    month: Spend | None = Field(None, description="For each calendar month, in UTC.")


class ToolBudget(Block):
    run: Count | None = Field(None, description="Calls in one run.")
    minute: Count | None = Field(None, description="The tenant's calls in each calendar minute.")
    hour: Count | None = Field(None, description="The tenant's calls in each calendar hour.")
    day: Count | None = Field(None, description="The tenant's calls in each calendar day.")
    month: Count | None = Field(None, description="The tenant's calls in each calendar month.")


class Budgets(Block):
    run: RunBudget = Field(RunBudget(), description="For each run.")
    tenant: Windows = Field(Windows(), description="For all of a tenant's runs.")
    user: Windows = Field(Windows(), description="For each `Mayday-User` of a tenant.")
    tools: dict[str, ToolBudget] = Field({}, description="Calls, by tool name or glob.")
    warn_at: float = Field(
        0.8, gt=0, le=1, description="The share of a budget that raises a signal."
    )

    @cached_property
    def window_limits(self) -> WindowLimits:
        return tuple(
            ((owner, period, dimension), limit)
            for owner, windows in (("tenant", self.tenant), ("user", self.user))
            for period, spend in windows.model_dump(exclude_none=True).items()
            for dimension, limit in spend.items()
        )


class Tools(Block):
    """Globs over tool names, and over "upstream METHOD /path"."""

    read: list[str] = Field([], description="Tools that change nothing.")
    write: list[str] = Field([], description="Tools that do. This wins over `read`.")
    final: list[str] = Field([], description="Pseudo-tools that only carry the final answer.")
    low_trust: list[str] = Field([], description="Tools whose results others can write.")
    high_risk: list[str] = Field([], description="Tools whose mistakes are costly.")
    contracts: dict[str, str] = Field({}, description="The contract for a local tool's results.")


class Triggers(WatchTriggers, GateTriggers):
    budget_warning: Trigger = Field(Trigger(), description="A run passes `warn_at`.")
    decide: Trigger = Field(Trigger(), description="A tool's reply needs a person's decision.")
    outcome_unknown: Trigger = Field(
        Trigger(), description="A write whose outcome is unknown is repeated."
    )


class Paused(Block):
    reads: Count = Field(10, description="Reads allowed in each pause.")
    model_calls: Count = Field(5, description="Model calls allowed in each pause.")
    final_answer: Literal["replace", "allow"] = Field(
        "replace", description="Whether a paused run's final answer passes."
    )
    on_blocked: Literal["hold", "error", "message"] = Field(
        "hold", description="What the agent sees of a model call that can't go on."
    )
    hold_seconds: Seconds = Field(300, description="How long a hold lasts before it is an error.")
    keep_alive_seconds: float = Field(3, gt=0, description="Between keep-alives in a hold.")
    scope: Literal["run", "user", "tenant"] = Field(
        "run", description="Whose writes a pause stops."
    )
    message: str = Field(
        "I have paused this task and asked a person to look at it.",
        min_length=1,
        description="What the end user is told.",
    )


class Wait(Block):
    attempts: Count = Field(2, description="How often Mayday itself resends a read.")
    seconds: Seconds = Field(10, description="The time it may spend on that.")
    longest: Seconds = Field(3600, description="A longer wait, in seconds, goes to a person.")


class Inspect(Block):
    release: Literal["read", "reviewer"] = Field(
        "read", description="What lets a write with an unknown outcome be sent again."
    )


class Rules(ReviewRules):
    mode: Literal["enforce", "shadow"] = Field(
        "enforce", description="`shadow` records what would be stopped, and stops nothing."
    )
    budgets: Budgets = Field(Budgets(), description="A budget that isn't given has no limit.")
    tools: Tools = Field(Tools(), description="What tools are, by name or glob.")
    require_approval: list[ApprovalRule] = Field(
        [], description="Calls that a person must approve."
    )
    triggers: Triggers = Field(Triggers(), description="The rules that raise signals.")
    paused: Paused = Field(Paused(), description="What a paused run may do, and what it sees.")
    wait: Wait = Field(Wait(), description="Replies that may work later.")
    inspect: Inspect = Field(Inspect(), description="Writes whose outcome is unknown.")
    read_only: bool = Field(False, description="This work is not expected to write.")
    high_risk: bool = Field(False, description="Mistakes in this work are costly.")
    user_visible: bool = Field(False, description="An end user is waiting on this work.")
    fallback_model: str | None = Field(
        None, description="A cheaper model for a run under budget pressure."
    )
