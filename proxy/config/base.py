"""What every block of the policy shares."""

from collections.abc import Callable, Container, Iterator
from typing import Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

Action = Literal["pause", "block", "notify", "ignore"]
Severity = Literal["low", "medium", "high", "critical"]
SignalType = Literal[
    "missing_authority",
    "conflicting_context",
    "tool_failure",
    "budget_pressure",
    "low_confidence_high_risk",
    "user_frustration",
    "policy_block",
    "unknown_blocker",
]


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """No block is ever changed, so thousands of tenants can share each default."""
        return self


class Trigger(Block):
    action: Action = Field("pause", description="What happens when the rule fires.")

    @field_validator("action", mode="before")
    @classmethod
    def _refuse_nudge(cls, action: object) -> object:
        if action == "nudge":
            raise ValueError(
                "only the triggers of a stuck run, such as `same_error` and `loop`, can nudge; "
                "use pause, block, notify or ignore"
            )
        return action


def parsed_by(parse: Callable[[str], object]) -> AfterValidator:
    """Keeps a string as written, unless `parse` raises ValueError for it."""

    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def string_list(value: str | list[str] | None) -> list[str]:
    """A key that takes one string, several or none, as a list."""
    return [value] if isinstance(value, str) else value or []


def walk(
    node: Any, only: Container[str] | None = None, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Every block and value that was given below a node, or below `only` those of its keys."""
    children: list[tuple[Any, Any]] = []
    if isinstance(node, BaseModel):
        given = node.model_fields_set
        children = [pair for pair in vars(node).items() if pair[0] in given]
    elif isinstance(node, dict | list):
        children = list(node.items() if isinstance(node, dict) else enumerate(node))
    for key, child in children:
        if only is None or key in only:
            yield (*path, key), child
            yield from walk(child, None, (*path, key))
