"""The triggers' input, their stored state, and their result."""

from typing import NamedTuple

from msgspec import Struct, field

from proxy.core.call import Call, Effect
from proxy.core.findings import Evidence
from proxy.core.triggers.minhash import similarity

# A step code packs one step into an int: from the high bits, call hash, result hash, these flags.
NEW_RESULT = 1  # it worked, and this call has not had this result lately
WROTE = 2
FAILED = 4
NO_PROGRESS = 8  # it failed, or only repeated an earlier result
FLAG_BITS = 4
RESULT_BITS = 20
CALL_SHIFT = FLAG_BITS + RESULT_BITS


class ToolResult(Struct):
    call: Call
    tool: str  # the name to group by
    effect: Effect
    text: str
    failed: bool
    route: str | None = None
    error_class: str | None = None
    timeout: bool = False
    ref: str | None = None
    media: int = 0  # a hash of its images, sounds and files
    is_sibling: bool = False  # its call was made at once with the last result's


class TriggerMatch(NamedTuple):
    """What a trigger returns when it fires. The table adds its key, signal type and action."""

    target: str
    reason: str
    evidence: tuple[Evidence, ...] = ()


class Step(Struct, array_like=True, gc=False):
    tool: str
    failed: bool
    summary: str
    at: float


class Failure(Struct, array_like=True, gc=False):
    step: int  # the attempt; calls that were made at once share one
    tool: int
    call: int
    words: bytes  # a MinHash of the error's text
    error_class: int  # 0 where it has none
    # The text alone does not show the same cause, so only the very same call counts as alike.
    exact: bool
    problems: int = 0  # how many it reports, where it counts them
    explores: bool = False  # a shell command that is new, and fails in a new way

    def is_like(self, other: "Failure", threshold: float) -> bool:
        return (
            self.tool == other.tool
            and (self.call == other.call or not (self.exact or other.exact))
            and (bool(other.words) or self.error_class == other.error_class)
            and similarity(self.words, other.words) >= threshold
        )


class ObservedValue(Struct, array_like=True, gc=False):
    """A declared field's value, as one tool last gave it."""

    subject: int  # the field, and the record that it belongs to
    tool: str
    value: int
    display: str


class RetryTarget(Struct, array_like=True, gc=False):
    """A declared target of a call that failed and may be repaired."""

    tool: int
    field: int
    value: int
    display: str


class Nudge(Struct, array_like=True):
    """A trouble that the model has been told about."""

    trigger: str
    tool: str  # the one that kept failing, if any
    steps: list[int]  # the codes, without flags, of what was repeated
    text: str
    unheard_until: int  # results up to this step are of calls that were made before it
    progress: int = 0  # new results since
    has_failed: bool = False  # a signal followed


class TriggerState(Struct, omit_defaults=True):
    """Part of the run's record, so all of it is bounded, and hashed or redacted. Oldest first."""

    steps: list[Step] = []  # for the reviewer; the only part that survives a resume
    count: int = 0  # attempts
    step_codes: list[int] = field(default_factory=list, name="marks")
    failures: list[Failure] = []
    streaks: dict[str, int] = {}  # failures in a row, by tool
    # The tools that failed since any call worked.
    failed_tools: list[int] = field(default_factory=list, name="run_of_failures")
    values: list[ObservedValue] = field(default_factory=list, name="facts")
    targets: list[RetryTarget] = field(default_factory=list, name="aims")
    user_spoke: bool = False
    user_messages: list[bytes] = field(default_factory=list, name="said")  # hashed
    corrections: int = 0
    repeats: int = 0
    nudges: list[Nudge] = []
    batch_steps: int = 0  # how many of the latest step codes are of one attempt
    batch: int = 0  # the reply whose calls are coming to tool endpoints
    batch_results: int = 0  # how many of them have
    has_job: bool = False  # a command was left running in the background
    turns: list[int] = []  # hashed: turns with no call, each with the message that answered it
    last_reply: int = 0  # hashed, where the provider holds it
    failed_tests: str = ""  # the summary of the last test run, if that failed
    open_tasks: list[int] = []  # hashed
    was_sent_back: bool = False  # `unfinished` has fired since the user last spoke
    agent: int = 0  # whose counts these are
    other_agents: dict[int, bytes] = {}


def restart_stuck_counts(state: TriggerState) -> None:
    state.step_codes, state.failures, state.streaks, state.failed_tools = [], [], {}, []
    state.turns, state.batch_steps = [], 0


def reset_after_resume(state: TriggerState) -> None:
    """After a resume, what has already happened can't trip a trigger again."""
    blank = TriggerState(steps=state.steps, user_spoke=state.user_spoke)
    for name in TriggerState.__struct_fields__:
        setattr(state, name, getattr(blank, name))
