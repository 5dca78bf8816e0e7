"""The five decisions that a reviewer can make on a signal."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.approvals import save_call_decision
from proxy.core.call import Call
from proxy.core.context import RunContext
from proxy.core.edits import check_patch, merge_patch
from proxy.core.problems import Refusal
from proxy.core.redaction import CONTROLS, excerpt, redact, redact_known
from proxy.core.run import latest
from proxy.core.signal import (
    MAX_DECISIONS,
    MAX_NOTE_CHARS,
    BlockedCall,
    Decision,
    DecisionName,
    Signal,
)
from proxy.core.signals.call_preview import preview_arguments
from proxy.core.signals.endings import close_run, resume_run
from proxy.core.signals.lifecycle import record_decision
from proxy.core.signals.remains import what_remains
from proxy.core.steering.wording import tell_decision
from proxy.core.top_ups import limited_windows, top_up_window
from proxy.core.transaction import Transaction


class DecisionRequest(Struct, kw_only=True):
    """A decision as it is asked for."""

    decision: DecisionName
    by: str
    # What the reviewer may decide. None is all.
    tenants: frozenset[str] | None = None
    routes: frozenset[str] | None = None
    shown_calls: frozenset[str] | None = None  # by a page that has no `version` to send
    note: str | None = None
    useful: bool | None = None
    version: int | None = None
    call: str | None = None  # may be left out where one call is pending
    for_run: bool = False
    budget: dict[str, float] = {}  # tokens, tool_calls, usd and seconds to add
    reason: str | None = None
    answer: str | None = None  # a choice or a corrected value, for the agent
    answers: dict[str, str] = {}  # by question id
    tell: str | None = None  # for the model
    arguments: dict[str, Any] | None = None  # a JSON merge patch on the approved call's
    unknown_writes: Literal["send_again", "skip"] | None = None  # decided before a resume


def decide(
    txn: Transaction, signal: Signal, ctx: RunContext | None, request: DecisionRequest
) -> None:
    """`ctx` is the signal's run, if it has one. Raises not-found, conflict or bad-request."""
    _check(signal, ctx, request)
    for write in signal.unknown_writes if request.unknown_writes else ():
        decide(txn, signal, ctx, _on_unknown_write(request, write))
    decision = Decision(
        decision=request.decision,
        by=request.by,
        at=txn.now,
        note=clean_note(request.note),
        useful=request.useful,
        for_run=request.for_run,
        budget=request.budget or None,
        reason=excerpt(request.reason or "", MAX_NOTE_CHARS) or None,
        tell=clean_note(request.tell),
        answer=clean_note(request.answer),
    )
    call, resolves = None, request.decision in ("resume", "close")
    if request.decision in ("approve", "reject"):
        call = _call_meant(signal, request)
        assert ctx, "only a run's own signals list calls"
        _decide_call(ctx, signal, call, request)
        decision.call, resolves = call.id, signal.gate and not signal.pending_calls
        if request.arguments:
            decision.original_arguments = call.arguments
            decision.approved_arguments = call.approved_arguments
    if request.decision == "resume" and request.budget and signal.trigger == "budget_window":
        _top_up_window(txn, signal, decision, request)
        request = replace(request, budget={})  # none of it is the run's
    if request.decision == "resume":
        _resume(ctx, signal, request)
        decision.remains = what_remains(signal, decision.budget or {}, ctx.pauses if ctx else [])
    if ctx and request.decision in ("approve", "reject", "resume") and _has_model(ctx):
        tell_decision(ctx, request.decision, call, _tell_of(request), _answers(signal, request))
    for name in ("note", "tell", "answer"):
        _keep_written(signal, decision.place_of(name), getattr(request, name))
    record_decision(txn, signal, ctx, decision, resolves=resolves)
    if ctx and request.decision == "close" and not ctx.run.closed:
        close_run(ctx, decision, ends=lambda other: other.is_for(request.routes))


def no_such_signal(signal_id: str) -> Refusal:
    return Refusal("not-found", f"There is no signal {excerpt(signal_id, 60)}.")


def clean_note(text: str | None) -> str | None:
    """Redacted and bounded. It keeps its lines and their indents, since it may be a snippet."""
    text = trimmed(CONTROLS.sub(" ", "\n".join(redact(text or "").splitlines())))
    return text[: MAX_NOTE_CHARS - 1] + "…" if len(text) > MAX_NOTE_CHARS else text or None


def for_agent(text: str | None) -> str | None:
    """As it was written, since redaction can change what it means."""
    return trimmed(CONTROLS.sub(" ", "\n".join(redact_known(text or "").splitlines()))) or None


def trimmed(text: str) -> str:
    """Among several lines, the first one's indent counts."""
    return text.rstrip().lstrip("\n") if "\n" in text.strip() else text.strip()


def _check(signal: Signal, ctx: RunContext | None, request: DecisionRequest) -> None:
    is_their_tenant = request.tenants is None or signal.tenant_id in request.tenants
    if not (is_their_tenant and signal.is_for(request.routes)):  # an escalation changes its route
        raise no_such_signal(signal.id)
    if request.decision == "resume" and request.shown_calls is not None:
        is_shown = all(call.id in request.shown_calls for call in signal.pending_calls)
        if signal.stops and (signal.has_unlisted_calls or not is_shown):
            raise _conflict(signal, "It has blocked a call that the page did not show.")
    if signal.status == "resolved":
        last = signal.decisions[-1]
        raise _conflict(signal, f"The signal is resolved already: {last.decision} by {last.by}.")
    if request.version not in (None, signal.version):
        raise _conflict(
            signal, f"The signal has changed: it is at version {signal.version}. Read it again."
        )
    if request.decision == "resume" and signal.gate:
        raise _conflict(signal, "A gate's signal can't be resumed. Approve or reject its calls.")
    if unknown := request.answers.keys() - {question.id for question in signal.questions}:
        raise Refusal("bad-request", f"The signal has no question {excerpt(min(unknown), 60)}.")
    if request.decision == "close" and (ctx is None or ctx.run.is_shared):
        what = "The shared run" if ctx else "A tenant"
        raise _conflict(signal, f"{what} can't be closed. Resume it.")
    if _tell_of(request) and not (ctx and (_has_model(ctx) or request.decision == "reject")):
        raise _conflict(signal, "The signal is not of one running agent, so no model can be told.")


def _call_meant(signal: Signal, request: DecisionRequest) -> BlockedCall:
    pending = signal.pending_calls
    ids = ", ".join(call.id for call in pending) or "none"
    if request.call is None:
        if not pending:
            raise _conflict(signal, f"The signal has no blocked call to {request.decision}.")
        if len(pending) > 1 and not request.for_run:
            raise Refusal("bad-request", f"Say which `call` to {request.decision}: {ids}.")
        return pending[0]
    call = next((call for call in signal.blocked_calls if call.id == request.call), None)
    if call is None:
        detail = f"The signal has no blocked call {excerpt(request.call, 60)}. Pending: {ids}."
        raise Refusal("bad-request", detail)
    if call.status != "pending":
        raise _conflict(signal, f"The call is {call.status} already.")
    return call


def _decide_call(
    ctx: RunContext, signal: Signal, call: BlockedCall, request: DecisionRequest
) -> None:
    lifts, gate = request.for_run and request.decision == "approve", call.identity.gate
    if lifts and gate is None:
        raise Refusal("conflict", "No gate stopped this call, so there is none to lift.")
    if request.arguments:
        _edit(call, request.arguments)
    if lifts and gate:
        # One rule may go to several routes, by its tool. An escalated signal has had two.
        raised_for = (
            one.route for one in ctx.run.open_signals if one.id == signal.id and one.route
        )
        routes = sorted({*request.routes, *raised_for}) if request.routes else []
        ctx.run.lift_gates([f"{gate} @{route}" for route in routes] or [gate])
        for other in signal.pending_calls:
            other.status = "approved" if other.identity.gate == gate else "pending"
    call.status = "approved" if request.decision == "approve" else "rejected"
    note, tell = for_agent(request.note), _tell_of(request)
    save_call_decision(ctx, signal, call, note, request.routes, tell, request.arguments)


def _edit(call: BlockedCall, patch: dict[str, Any]) -> None:
    if not call.is_editable:
        raise Refusal(
            "bad-request", "Only a tool call whose arguments are an object can be edited."
        )
    check_patch(patch, was_shown_whole=call.is_whole)
    edited = Call(call.tool, merge_patch(call.arguments, patch), "")
    call.approved_arguments = preview_arguments(edited)


def _on_unknown_write(resume: DecisionRequest, write: BlockedCall) -> DecisionRequest:
    """Each is a decision of its own, so the audit log says who chose it."""
    own = DecisionRequest(decision="approve", by=resume.by, routes=resume.routes, call=write.id)
    if resume.unknown_writes == "send_again":
        return replace(own, reason="send_again")
    return replace(own, decision="reject", reason="skip", note="Do not send this write again.")


def _keep_written(signal: Signal, place: str, text: str | None) -> None:
    if (written := for_agent(text)) and written != clean_note(text):
        signal.written = dict(latest([*signal.written.items(), (place, written)], MAX_DECISIONS))


def _has_model(ctx: RunContext) -> bool:
    return not (ctx.run.is_shared or ctx.run.closed)


def _tell_of(request: DecisionRequest) -> str | None:
    return for_agent(request.tell)


def _answers(signal: Signal, request: DecisionRequest) -> list[str]:
    if not (signal.questions and request.decision == "resume"):
        return list(filter(None, [for_agent(request.answer)]))
    given = ((one.text, request.answers.get(one.id) or request.answer) for one in signal.questions)
    return [
        f'You asked: "{question}" The answer: {for_agent(answer)}'
        for question, answer in given
        if answer
    ]


def _resume(ctx: RunContext | None, signal: Signal, request: DecisionRequest) -> None:
    for question in signal.questions:  # one that is left unanswered takes the agent's default
        answer = request.answers.get(question.id) or request.answer
        question.answer = clean_note(answer) or question.answer or question.default
        _keep_written(signal, question.id, answer)
    if ctx is None:
        return
    for dimension, amount in request.budget.items():
        ctx.run.top_up(dimension, amount)
        if dimension == "tool_calls" and signal.target.startswith("tool "):
            ctx.run.top_up(signal.target, amount)
    if any(entry.id == signal.id for entry in ctx.run.open_signals):
        resume_run(ctx)


def _top_up_window(
    txn: Transaction, signal: Signal, decision: Decision, request: DecisionRequest
) -> None:
    windows = limited_windows(txn.policy, signal.tenant_id, signal.user_id, txn.now)
    window = next((one for one in windows if excerpt(one.name, 200) == signal.target), None)
    if window is None:
        raise _conflict(
            signal, "Its window has ended, or has no limit now. Resume it without budget."
        )
    top_up_window(txn, signal.tenant_id, signal.user_id, window, decision, request.tenants)


def _conflict(signal: Signal, detail: str) -> Refusal:
    return Refusal("conflict", detail, run_id=signal.run_id, signal_id=signal.id)
