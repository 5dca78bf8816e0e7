"""What happened in a run, in order: its steps, recovery records and audit entries as one list."""

from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from msgspec import Struct
from pydantic import Field

from proxy.core import keys
from proxy.core.audit import AuditEntry
from proxy.core.recoveries import RecoveryEntry
from proxy.core.run import Run
from proxy.core.signal import iso
from proxy.core.steps import CallStep
from proxy.guard import queries
from proxy.review.routes import Input, ReviewerRequest
from proxy.review.wording import DONE, sentence, words

PAGE_SIZE = 200  # records

Record = TypeVar("Record", CallStep, RecoveryEntry, AuditEntry)
Kind = Literal["start", "call", "write", "refusal", "failure", "nudge", "signal", "decision", "end"]

_ORDER = ("start", "write", "call", "failure", "nudge", "signal", "refusal")  # within one moment
_FATES = {"released": "was released to the agent", "sent": "was sent", "refused": "was refused"}


class TimelineQuery(Input):
    cursor: str | None = Field(None, max_length=1000, description="The last page's `next`.")


class Moment(Struct):
    at: str
    kind: Kind
    title: str
    text: str | None = None
    arguments: Any = None  # redacted, and cut short
    signal_id: str | None = None
    evidence_id: str | None = None


class Timeline(Struct):
    """`items` are oldest first, and `next` leads to earlier ones."""

    items: list[Moment]
    next: str | None


async def timeline_of(req: ReviewerRequest, run: Run, cursor: str | None) -> Timeline:
    before = queries.mark_of(cursor) if cursor else None
    records: list[CallStep | RecoveryEntry | AuditEntry] = []
    records += await _latest(req, run, "recoveries", RecoveryEntry, before)
    if req.access.routes is None:  # these also cover other routes' calls and signals
        records += await _latest(req, run, "steps", CallStep, before)
        records += await _latest(req, run, "events", AuditEntry, before)
    times = sorted((record.at for record in records), reverse=True)
    since = times[PAGE_SIZE - 1] if len(times) > PAGE_SIZE else 0
    moments = [(one.at, moment) for one in records for moment in _moments(one)]
    moments.append((run.created_at, Moment("", "start", "The run began", run.goal)))
    for step in run.triggers.steps:  # reads leave no record, but the run has its last few results
        title = f"{step.tool} {'failed' if step.failed else 'worked'}"
        moments.append(
            (step.at, Moment("", "failure" if step.failed else "call", title, step.summary))
        )
    shown = [(at, one) for at, one in moments if at >= since and (not before or at < before[0])]
    shown.sort(key=lambda pair: (pair[0], _rank(pair[1].kind)))
    for at, moment in shown:
        moment.at = iso(at) or ""
    return Timeline([one for _, one in shown], queries.cursor_of((since, "")) if since else None)


def _rank(kind: Kind) -> int:
    """A run's results come in the order of its history, whether they worked or not."""
    return (*_ORDER, kind).index("call" if kind == "failure" else kind)


async def _latest(
    req: ReviewerRequest, run: Run, name: str, kind: type[Record], before: queries.Mark | None
) -> list[Record]:
    """A page's worth, all that share its last moment, and one more."""
    found: list[Record] = []
    lists = [keys.listed(name, run.tenant, run.id)]
    async for _, record in queries.scan(req.guard, lists, kind, newest_first=True, after=before):
        found.append(record)
        if len(found) > PAGE_SIZE and record.at < found[PAGE_SIZE - 1].at:
            break
    return found[::-1]


def _moments(record: CallStep | RecoveryEntry | AuditEntry) -> Iterator[Moment]:
    if isinstance(record, AuditEntry):
        yield _audited(record)
    elif isinstance(record, RecoveryEntry):
        recovery = record.recovery
        title = f"{recovery.target}: {recovery.response_class}, route {recovery.route}"
        yield Moment("", "failure", title, sentence(record.why), evidence_id=record.id)
    else:
        kind: Kind = "refusal" if record.kind == "refused" else "write"
        for tool, arguments in [(c.tool, c.arguments) for c in record.calls] or [("A call", None)]:
            title = f"{tool} {_FATES[record.kind]}"
            yield Moment("", kind, title, record.problem, arguments, record.signal_id)


def _audited(event: AuditEntry) -> Moment:
    data, signal_id = event.data, event.signal_id
    if event.kind == "signal":
        title = f"Signal: {data['trigger']}{' (shadow)' if data.get('shadow') else ''}"
        return Moment("", "signal", title, sentence(data["reason"]), signal_id=signal_id)
    if event.kind == "decision":
        title = f"{DONE.get(data['decision']) or words(data['decision'])} by {data['by']}"
        labels = {"note": "", "answer": "Answer: ", "tell": "Told the model: "}
        said = "\n".join(label + data[name] for name, label in labels.items() if data.get(name))
        return Moment(
            "", "decision", title, said or None, data.get("approved_arguments"), signal_id
        )
    if event.kind == "nudge":
        title = f"Nudged: {data['trigger']}{' (shadow)' if data.get('shadow') else ''}"
        return Moment("", "nudge", title, sentence(data["reason"]))
    if event.kind == "nudge_failed":
        return Moment("", "nudge", f"The nudge was not enough: {data['trigger']}")
    title = "The run ended" if event.kind == "outcome" else words(event.kind)
    return Moment("", "end", title, data.get("reason"), signal_id=signal_id)
