"""The rules for one tenant and workflow: `defaults`, with their blocks merged over it."""

from functools import cached_property
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

from proxy.config.base import Block, Trigger
from proxy.config.gates import ApprovalRule, GateTriggers
from proxy.config.review import ReviewRules
from proxy.config.triggers import RunTriggers

Count = Annotated[int, Field(ge=0, le=10**15)]
Amount = Annotated[float, Field(ge=0, le=10**6)]
Seconds = Annotated[float, Field(ge=0, le=10**9)]
WindowLimits = tuple[tuple[tuple[str, str, str], float], ...]  # by owner, period and dimension


def _checked_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError("expected a time zone's IANA name, such as Europe/Berlin") from None
    return name


class Spend(Block):
    tokens: Count | None = Field(None, description="Input and output tokens.")
    tool_calls: Count | None = Field(None, description="Tool calls.")
    usd: Amount | None = Field(None, description="US dollars spent on models.")


class RunBudget(Spend):
    seconds: Seconds | None = Field(
        None, description="Running time, not counting pauses or waits for the user."
    )

    @cached_property
    def given(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)


class Windows(Block):
    minute: Spend | None = Field(None, description="For each calendar minute.")
    hour: Spend | None = Field(None, description="For each calendar hour.")
    day: Spend | None = Field(None, description="For each calendar day.")
    week: Spend | None = Field(None, description="For each week, from Monday.")
    month: Spend | None = Field(None, description="For each calendar month.")


class ToolBudget(Block):
    run: Count | None = Field(None, description="Calls in one run.")
    minute: Count | None = Field(None, description="The tenant's calls in each calendar minute.")
    hour: Count | None = Field(None, description="The tenant's calls in each calendar hour.")
    day: Count | None = Field(None, description="The tenant's calls in each calendar day.")
    week: Count | None = Field(None, description="The tenant's calls in each week, from Monday.")
    month: Count | None = Field(None, description="The tenant's calls in each calendar month.")


class Budgets(Block):
    run: RunBudget = Field(RunBudget(), description="For each run.")
    tenant: Windows = Field(Windows(), description="For all of a tenant's runs.")
    user: Windows = Field(Windows(), description="For each `Mayday-User` of a tenant.")
    tools: dict[str, ToolBudget] = Field({}, description="Numbers of calls, by tool name or glob.")
    timezone: Annotated[str, AfterValidator(_checked_zone)] | None = Field(
        None,
        description="Where a tenant's days, weeks and months begin, such as `Europe/Berlin`. "
        "Default: UTC.",
    )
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

    read: list[str] = Field([], description="Globs over tools that change nothing.")
    write: list[str] = Field(
        [], description="Globs over tools that change something. Wins over `read`."
    )
    final: list[str] = Field(
        [], description="Globs over tools that only carry the agent's final answer."
    )
    low_trust: list[str] = Field(
        [], description="Globs over tools whose results outsiders can write."
    )
    high_risk: list[str] = Field([], description="Globs over tools whose mistakes are costly.")
    contracts: dict[str, str] = Field(
        {}, description="The contract that reads a local tool's results, by glob."
    )


class Triggers(RunTriggers, GateTriggers):
    budget_warning: Trigger = Field(Trigger(), description="A run passes `warn_at` of its budget.")
    decide: Trigger = Field(Trigger(), description="A reply takes the route `decide`.")
    outcome_unknown: Trigger = Field(
        Trigger(), description="The agent keeps repeating a write whose outcome is unknown."
    )


class Paused(Block):
    reads: Count = Field(10, description="Reads allowed in each pause.")
    model_calls: Count = Field(5, description="Model calls allowed in each pause.")
    final_answer: Literal["replace", "allow"] = Field(
        "replace", description="`replace` swaps a paused run's final answer for `message`."
    )
    on_blocked: Literal["hold", "error", "message"] = Field(
        "hold", description="What the agent gets when a model's reply is blocked."
    )
    hold_seconds: Seconds = Field(
        300, description="How long a hold lasts before it becomes a refusal."
    )
    keep_alive_seconds: float = Field(
        3, gt=0, description="The gap between keep-alives in a held stream."
    )
    gates_stop: Literal["run", "call"] = Field(
        "run",
        description="What a `require_approval` rule with no `action` stops: `run` pauses the run, "
        "and `call` blocks only that call.",
    )
    scope: Literal["run", "user", "tenant"] = Field(
        "run", description="Pause the run alone, or all runs of its user or tenant."
    )
    message: str = Field(
        "I have paused this task and asked a person to look at it.",
        min_length=1,
        description="The safe message: what the end user is told.",
    )


class Wait(Block):
    attempts: Count = Field(2, description="How many times Mayday resends a read.")
    seconds: Seconds = Field(10, description="How long it may keep resending.")
    longest: Seconds = Field(
        3600, description="If an upstream asks for more seconds than this, a person decides."
    )


class Inspect(Block):
    release: Literal["read", "reviewer"] = Field(
        "read",
        description="What lets the write be sent again: a read of its target, or only a reviewer.",
    )


class Allow(Block):
    """A list that is left out allows everything."""

    models: list[str] | None = Field(None, description="Globs over models' names.")
    upstreams: list[str] | None = Field(None, description="Globs over upstreams' names.")
    workflows: list[str] | None = Field(None, description="Globs over workflows' names.")


class Rules(ReviewRules):
    mode: Literal["enforce", "shadow"] = Field(
        "enforce", description="`shadow` records what would be stopped, and stops nothing."
    )
    allow: Allow = Field(
        Allow(),
        description="What may be used. The most specific block's list replaces the one before, "
        "and a workflow can only narrow it. With no list, everything is allowed.",
    )
    budgets: Budgets = Field(
        Budgets(), description="Limits on spending. A budget that isn't given has no limit."
    )
    tools: Tools = Field(
        Tools(), description="What you know about tools that Mayday can't tell by itself."
    )
    require_approval: list[ApprovalRule] = Field(
        [], description="Gates. A call that meets all of a gate's conditions needs approval."
    )
    triggers: Triggers = Field(
        Triggers(), description="When to raise a signal. Each trigger also takes an `action`."
    )
    paused: Paused = Field(Paused(), description="What a paused run may do, and what it sees.")
    wait: Wait = Field(Wait(), description="What to do about a reply with the route `wait`.")
    inspect: Inspect = Field(
        Inspect(), description="What to do about a write whose outcome is unknown."
    )
    read_only: bool = Field(False, description="Any write raises `read_only_write`.")
    high_risk: bool = Field(False, description="Mistakes are costly: turns on `low_confidence`.")
    user_visible: bool = Field(False, description="An end user is waiting: turns on `timeout`.")
    fallback_model: str | None = Field(
        None, description="At `warn_at`, go on with this model instead of pausing."
    )
