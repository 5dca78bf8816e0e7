"""Signals that an agent raises itself: a call for help, doubt, and questions."""

from math import inf
from typing import Any, cast

from msgspec.structs import replace

from proxy.core.agent.requests import MAX_QUESTIONS, Asked, HelpRequest
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.findings import Evidence, Finding, SignalType
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt, redact_value
from proxy.core.signal import Question, Signal, signal_view
from proxy.core.signals.lifecycle import (
    QUESTIONS,
    SignalDetails,
    load_signal,
    raise_signal,
    save_signal,
)
from proxy.core.signals.routing import question_timeout_for, timeout_for
from proxy.core.triggers import check_confidence

_MAX_QUESTION_CHARS = 10_000
_MAX_MESSAGE_CHARS = 2000
_OWN_TRIGGERS = ("agent", QUESTIONS, "low_confidence")
# A list of what to show, so that a field which is added for reviewers stays theirs.
_SHOWN = (
    *("id", "run_id", "tenant_id", "user_id", "workflow_name", "type", "trigger", "severity"),
    *("status", "action", "shadow", "reason", "goal", "blocked_step", "last_safe_state"),
    *("evidence", "blocked_calls", "questions", "recovery", "budget", "choices", "count"),
    *("recommended_route", "safe_user_message", "version", "created_at", "timeout_at"),
)


def ask_for_help(ctx: RunContext, request: HelpRequest) -> Signal | None:
    """None where the agent's doubt is about work that the policy doesn't call risky."""
    ctx.check_open()
    if request.goal and not ctx.run.is_shared:
        ctx.run.set_goal(excerpt(request.goal, 300))
    if request.asks:
        signal = _ask(ctx, request)
    elif finding := _finding(ctx, request):
        # The agent names the tool, so a signal for each would have no bound.
        details = SignalDetails(step=request.tool, key=f"agent {finding.type}")
        signal = raise_signal(ctx, finding, details)
        if signal.trigger in _OWN_TRIGGERS:
            said = _whole(request.reason, _MAX_MESSAGE_CHARS)
            signal.agent_message = None if said == signal.reason else said
    else:
        return None
    if request.goal and signal.trigger in _OWN_TRIGGERS:
        signal.goal = excerpt(request.goal, 300)
    return signal


def own_signal(caller: Caller, signal: Signal | None) -> Signal:
    is_ours = signal and (signal.tenant_id, signal.run_id) == (caller.tenant, caller.run)
    if not (signal and is_ours and signal.trigger in _OWN_TRIGGERS):
        raise Refusal("not-found", "This run's agent has raised no such signal.")
    return signal


def agents_view(signal: Signal) -> dict[str, Any]:
    whole = signal_view(signal.as_written())
    view = {name: whole[name] for name in _SHOWN}
    view["evidence"] = [entry for entry in view["evidence"] if entry["kind"] == "trace"]
    view["blocked_calls"] = [
        {name: call[name] for name in ("id", "tool", "arguments", "status")}
        for call in view["blocked_calls"]
    ]
    return view


def _finding(ctx: RunContext, request: HelpRequest) -> Finding | None:
    said = Evidence("trace", f"The agent says: {excerpt(request.reason, 480)}")
    if request.type == "low_confidence_high_risk" and request.confidence is not None:
        found = check_confidence(request.confidence, request.tool, ctx.rules)
        return replace(found[0], evidence=(said, *found[0].evidence)) if found else None
    kind = cast(SignalType, request.type)
    return Finding("agent", kind, "pause", kind, request.reason, request.severity, (said,))


def _ask(ctx: RunContext, request: HelpRequest) -> Signal:
    """A run's open questions are one signal, which only they can be part of."""
    first = Asked(text=request.reason, **request.model_dump(include={*Asked.model_fields}))
    asked = [first, *request.questions]
    entry = next((entry for entry in ctx.run.open_signals if entry.key == QUESTIONS), None)
    earlier = load_signal(ctx.txn, entry.id) if entry else None
    before = earlier.questions if earlier and earlier.status != "resolved" else []
    questions, timeouts, version = list(before), [], earlier and earlier.version
    for one in asked:
        question = _question(one, f"q{len(questions) + 1}")
        if all(replace(other, id=question.id) != question for other in questions):
            questions.append(question)
            timeouts.append(question_timeout_for(one.timeout, ctx.rules))
    if len(questions) > MAX_QUESTIONS:
        detail = f"A run can have {MAX_QUESTIONS} open questions. Wait for the answers."
        raise ctx.refusal("conflict", detail, entry.id if entry else None)

    reason = f"the agent asks: {questions[0].text}"
    if len(questions) > 1:
        reason = f"the agent has {len(questions)} questions, the first: {questions[0].text}"
    evidence = tuple(Evidence("trace", f"The agent asks: {one.text}") for one in questions)
    finding = Finding(
        QUESTIONS, "unknown_blocker", "pause", "run", reason, request.severity, evidence
    )
    signal = raise_signal(ctx, finding, SignalDetails(step=request.tool, key=QUESTIONS))
    signal.version += bool(before and timeouts and signal.version == version)
    signal.questions = questions
    # The slowest question sets the time, and one that needs a person leaves only the policy's.
    ends = [inf if seconds is None else ctx.now + seconds for seconds in timeouts]
    ends += [signal.defaults_at or inf] if before else []
    signal.defaults_at = None if max(ends) == inf else max(ends)
    by_policy = timeout_for(finding, ctx.rules)
    end = min(max(ends), inf if by_policy is None else signal.created_at + by_policy)
    signal.timeout_at = None if end == inf else end
    save_signal(ctx.txn, signal)
    return signal


def _whole(text: str, limit: int) -> str:
    """With its lines. Past the limit it says how much is missing."""
    return str(redact_value("\n".join(text.strip().splitlines()), max_string=limit))


def _question(asked: Asked, question_id: str) -> Question:
    return Question(
        id=question_id,
        kind="uncertainty" if asked.options else "confusion",
        text=_whole(asked.text, _MAX_QUESTION_CHARS),
        options=[excerpt(option, 200) for option in dict.fromkeys(asked.options)],
        default=asked.default and excerpt(asked.default, 200),
    )
