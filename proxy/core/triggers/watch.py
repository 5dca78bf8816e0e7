"""What the triggers are told, what they remember, and what they answer."""

from msgspec import Struct

from proxy.core.calls import Effect, ToolUse
from proxy.core.findings import Evidence

# A mark stands for one step: a hash of its call, over one of its result, over these flags.
FRESH = 1  # it worked, and this call has not had this result lately
WROTE = 2
FAILED = 4
WASTED = 8  # it failed, or only went over old ground
FLAG_BITS = 4
RESULT_BITS = 20
CALL_SHIFT = FLAG_BITS + RESULT_BITS


class Result(Struct):
    use: ToolUse
    tool: str  # the name to group by
    effect: Effect
    text: str
    failed: bool
    route: str | None = None
    error_class: str | None = None
    timeout: bool = False
    ref: str | None = None
    media: int = 0  # a hash of its images, sounds and files


class Hit(Struct, frozen=True):
    """A trigger's answer. The table adds its key, signal type and action."""

    target: str
    reason: str
    evidence: tuple[Evidence, ...] = ()


class Step(Struct, array_like=True, gc=False):
    tool: str
    failed: bool
    summary: str
    at: float


class Failure(Struct, array_like=True, gc=False):
    step: int
    tool: int
    call: int
    words: bytes  # a sketch of the error's text
    error_class: int  # 0 where it has none
    # The text alone does not show the same cause, so only the very same call counts as alike.
    exact: bool


class Fact(Struct, array_like=True, gc=False):
    """A declared field's value, as one tool last gave it."""

    subject: int  # the field, and the record that it belongs to
    tool: str
    value: int
    shown: str


class Aim(Struct, array_like=True, gc=False):
    """A declared target of a call that failed and may be repaired."""

    tool: int
    field: int
    value: int
    shown: str


class Watch(Struct, omit_defaults=True):
    """Part of the run's record, so all of it is bounded, and hashed or redacted. Oldest first."""

    steps: list[Step] = []  # for the reviewer; the only part that outlives a resume
    count: int = 0
    marks: list[int] = []
    failures: list[Failure] = []
    streaks: dict[str, int] = {}  # failures in a row, by tool
    run_of_failures: list[int] = []  # the tools that failed since any call worked
    facts: list[Fact] = []
    aims: list[Aim] = []
    user_spoke: bool = False
    said: list[bytes] = []  # sketches of the user's latest messages
    corrections: int = 0
    repeats: int = 0


def forget(watch: Watch) -> None:
    """After a resume, what has already happened can't trip a trigger again."""
    blank = Watch(steps=watch.steps, user_spoke=watch.user_spoke)
    for name in Watch.__struct_fields__:
        setattr(watch, name, getattr(blank, name))
