"""What a decision does to a signal. What it does to the run is in `guard.signals.desk`."""

from msgspec import Struct

from proxy.core.problems import Refusal
from proxy.core.redaction import CONTROLS, excerpt, redact
from proxy.core.signals import MOST_DECISIONS, BlockedCall, Decision, DecisionName, Signal

LONGEST_NOTE = 2000


class Order(Struct, kw_only=True):
    """A decision as it is asked for."""

    decision: DecisionName
    by: str
    routes: frozenset[str] | None = None  # those that the reviewer may decide; None is all
    note: str | None = None
    useful: bool | None = None
    version: int | None = None
    call: str | None = None  # may be left out where one call is pending
    for_run: bool = False
    budget: dict[str, float] = {}  # tokens, tool_calls, usd and seconds to add
    reason: str | None = None
    answer: str | None = None  # a choice or a corrected value, for the agent
    answers: dict[str, str] = {}  # by question id


def may_decide(routes: frozenset[str] | None, signal: Signal) -> bool:
    return routes is None or signal.recommended_route in routes


def check_order(signal: Signal, order: Order) -> None:
    if signal.status == "resolved":
        last = signal.decisions[-1]
        raise _conflict(signal, f"The signal is resolved already: {last.decision} by {last.by}.")
    if order.version not in (None, signal.version):
        raise _conflict(
            signal, f"The signal has changed: it is at version {signal.version}. Read it again."
        )
    if order.decision == "resume" and signal.gate:
        raise _conflict(signal, "A gate's signal can't be resumed. Approve or reject its calls.")
    if unknown := order.answers.keys() - {question.id for question in signal.questions}:
        raise Refusal("bad-request", f"The signal has no question {excerpt(min(unknown), 60)}.")


def call_meant(signal: Signal, order: Order) -> BlockedCall:
    pending = signal.pending_calls
    if order.call is None:
        if not pending:
            raise _conflict(signal, f"The signal has no blocked call to {order.decision}.")
        if len(pending) > 1 and not order.for_run:
            ids = ", ".join(call.id for call in pending)
            raise Refusal("bad-request", f"Say which `call` to {order.decision}: {ids}.")
        return pending[0]
    call = next((call for call in signal.blocked_calls if call.id == order.call), None)
    if call is None:
        ids = ", ".join(call.id for call in pending) or "none"
        detail = f"The signal has no blocked call {excerpt(order.call, 60)}. Pending: {ids}."
        raise Refusal("bad-request", detail)
    if call.status != "pending":
        raise _conflict(signal, f"The call is {call.status} already.")
    return call


def answer_questions(signal: Signal, order: Order) -> None:
    """A resume that leaves a question unanswered accepts the agent's default."""
    for question in signal.questions:
        answer = order.answers.get(question.id) or order.answer
        question.answer = text_of(answer) or question.answer or question.default


def decision_of(order: Order, now: float, call: BlockedCall | None = None) -> Decision:
    return Decision(
        decision=order.decision,
        by=order.by,
        at=now,
        note=text_of(order.note),
        useful=order.useful,
        call=call.id if call else None,
        for_run=order.for_run,
        budget=order.budget or None,
        reason=excerpt(order.reason or "", LONGEST_NOTE) or None,
    )


def record(signal: Signal, decision: Decision) -> None:
    signal.decisions = [*signal.decisions[1 - MOST_DECISIONS :], decision]
    signal.version += 1
    signal.updated_at = decision.at
    if decision.decision == "ack":
        signal.status = "acknowledged"
        signal.acknowledged_at = signal.acknowledged_at or decision.at


def text_of(text: str | None) -> str | None:
    """Redacted and bounded. It keeps its lines and their indents, since it may be a snippet."""
    text = trimmed(CONTROLS.sub(" ", "\n".join(redact(text or "").splitlines())))
    return text[: LONGEST_NOTE - 1] + "…" if len(text) > LONGEST_NOTE else text or None


def trimmed(text: str) -> str:
    """Among several lines, the first one's indent counts."""
    return text.rstrip().lstrip("\n") if "\n" in text.strip() else text.strip()


def _conflict(signal: Signal, detail: str) -> Refusal:
    return Refusal("conflict", detail, run_id=signal.run_id, signal_id=signal.id)
