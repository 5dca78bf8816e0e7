"""Judging a model's reply against its run's state at that moment."""

from proxy.core.admission import Admission
from proxy.core.call import Call, Effect, parse_call
from proxy.core.context import RunContext
from proxy.core.conversation import HistoryRepair, Item, ModelReply
from proxy.core.effects import effect_of, is_final_answer
from proxy.core.events import CallRefused
from proxy.core.history import id_digest, item_marks, last_message, reply_mark, reply_traits
from proxy.core.joined_approvals import join_approvals
from proxy.core.model.call import ModelCall
from proxy.core.model.kept_replies import (
    check_not_delivered,
    keep_for_follow_up,
    keep_reply,
    mark_delivered,
)
from proxy.core.model.outcomes import settle_model_call
from proxy.core.model.reply_triggers import check_repetition, check_unfinished, note_held_reply
from proxy.core.model.stored_replies import note_shown, stored_reply
from proxy.core.model.text_calls import has_call_in_text
from proxy.core.own_tools import own_tool
from proxy.core.problems import Refusal
from proxy.core.recovery_log import end_recoveries
from proxy.core.redaction import redact_name
from proxy.core.run import OpenSignal, ReleasedCall
from proxy.core.run_links import RELEASED_SECONDS, add_link, released_mark
from proxy.core.signal import Signal
from proxy.core.signals.lifecycle import SignalDetails, load_signal, raise_signal
from proxy.core.steering.wording import tell_waiting
from proxy.core.tools.catalog import bind_to_server
from proxy.core.triggers import observe_answer


class FinalAnswerWithheld(Refusal):
    """A final answer that the user must not take for success. It is never held."""


def judge_reply(ctx: RunContext, call: ModelCall, *, text_shown: bool) -> None:
    """Charge the reply, and then release it or refuse."""
    reply = call.reply
    assert reply
    # From before the charge, so that finished work isn't lost to its own cost.
    paused_by = next(iter(ctx.pauses), None)
    stored = settle_model_call(ctx, call)
    if stored and not call.fetches:  # some servers give every reply the same id
        stored.released = False
    if stored and stored.released and not (paused_by or ctx.run.closed):
        return
    if ctx.run.closed and (reply.calls or not text_shown):
        ctx.check_open()
    signal = check_repetition(ctx, call, reply)
    if call.was_cut_off:
        raise _cut_off(ctx, signal)
    paused_by = paused_by or (next(iter(ctx.pauses), None) if signal else None)
    if len(reply.calls) <= (limit := ctx.txn.policy.limits.reply_calls):
        _judge_content(ctx, call, reply, paused_by, text_shown)
    elif ctx.enforcing or paused_by:
        detail = (
            f"The model's reply is over the limit of {limit:,} tool calls (limits.reply_calls)."
        )
        step = "Ask the model for fewer calls at a time."
        raise ctx.refusal("upstream-failed", detail, route="decide", next_step=step)
    if stored:
        stored.released = reply.finished
    record_shown(ctx, call, reply, None, released=True)


def record_substitute(
    ctx: RunContext,
    call: ModelCall,
    refusal: Refusal,
    shown: ModelReply,
    repair: HistoryRepair | None,
    follow_up: str | None,
) -> None:
    """Mayday has ended the turn in the model's place, and the client may go on from that."""
    ctx.run.stop_clock(ctx.now)
    record_shown(ctx, call, shown, repair, released=False)
    if follow_up and ctx.run.is_steered:
        keep_for_follow_up(ctx, call, follow_up)
    signal = load_signal(ctx.txn, refusal.signal_id) if refusal.signal_id else None
    if signal and signal.gate and signal.action == "block":
        tell_waiting(ctx, signal)


def _judge_content(
    ctx: RunContext,
    model_call: ModelCall,
    reply: ModelReply,
    paused_by: OpenSignal | None,
    text_shown: bool,
) -> None:
    tools = ctx.rules.tools
    calls: list[tuple[Call, Effect | None]] = []
    released = []
    for raw in reply.calls:
        call = bind_to_server(ctx, parse_call(raw, model_call.request.description_of(raw.name)))
        effect = None if is_final_answer(call, tools) else effect_of(call, tools).effect
        calls.append((call, effect))
        if effect:
            name = redact_name(call.name, 200)
            released.append(ReleasedCall(id_digest(raw), name, call.fingerprint, effect))
    is_whole = reply.finished and not reply.failed and not ctx.run.closed
    if calls and ctx.run.is_steered:
        check_not_delivered(ctx, model_call)
    admission = Admission(ctx, "reply", again=model_call.is_held)
    try:
        admission.check_all(calls)
        if paused_by and has_call_in_text(reply.text):
            _withhold(ctx, paused_by, "A tool call in the model's text")
        if is_whole and not released and reply.is_mid_turn:
            _withhold(ctx, paused_by, "The model's unfinished turn")
        elif is_whole and not released:
            said = "\n".join([reply.text, *(raw.arguments for raw in reply.calls)])
            _judge_answer(ctx, model_call, said, paused_by, text_shown and not reply.calls)
        admission.commit()
    except Refusal as refusal:
        if (
            refusal.resumable
            and calls
            and is_whole
            and model_call.kind == "generate"
            and model_call.body
        ):
            keep_reply(ctx, model_call, [call for call, _ in calls], refusal)
        raise
    ctx.run.release(released)
    if model_call.is_stored:
        note_held_reply(ctx, model_call, reply, [call for call, _ in calls])
    if calls and ctx.run.is_steered:
        mark_delivered(ctx, model_call, [call for call, _ in calls])
    for call, approvals in admission.approved:
        join_approvals(ctx, call, approvals, is_inferred=model_call.is_inferred)
    for call, effect in calls:
        own = None if call.upstream else own_tool(call.name, call.description)
        if effect and (own or ctx.txn.policy.mcp_upstreams):
            mark = released_mark(call, own or call.names[-1])
            add_link(ctx, mark, unique=False, seconds=RELEASED_SECONDS)


def _cut_off(ctx: RunContext, signal: Signal | None) -> Refusal:
    """Half a reply is worth no hold. After a nudge, the same request is worth sending again."""
    detail = "The model's reply was ended early: it repeated one passage over and over."
    signal_id = signal.id if signal else ctx.signal_id
    if ctx.pauses:
        return ctx.refusal("run-paused", detail, signal_id, safe_message=ctx.rules.paused.message)
    if ctx.rules.paused.on_blocked == "message":
        message = "I lost my thread there. Please ask me again."
        return FinalAnswerWithheld("upstream-failed", detail, safe_message=message)
    return ctx.refusal("upstream-failed", detail, signal_id)


def _withhold(ctx: RunContext, paused_by: OpenSignal | None, what: str) -> None:
    """It is no final answer, so in a pause it waits as a write does."""
    if paused_by:
        detail = f"{what} was withheld: {paused_by.reason}."
        raise ctx.refusal("run-paused", detail, paused_by.id, resumable=True)


def _judge_answer(
    ctx: RunContext, call: ModelCall, said: str, paused_by: OpenSignal | None, shown: bool
) -> None:
    stop: OpenSignal | Signal | None = None
    if ctx.rules.paused.final_answer == "replace":
        stop = paused_by
    if not paused_by and (unfinished := check_unfinished(ctx, call)) and unfinished.stops:
        stop = unfinished if ctx.rules.paused.final_answer == "replace" else None
    for finding in observe_answer(said, ctx.rules):
        signal = raise_signal(
            ctx, finding, SignalDetails(step="The final answer", call_key="answer")
        )
        stop = signal if signal.stops else stop
    ctx.run.stop_clock(ctx.now)  # it is the user's turn
    if stop and not shown:
        ctx.txn.emit(CallRefused(*ctx.subject, "run-paused"))
        raise FinalAnswerWithheld(
            "run-paused",
            f"The final answer was withheld: {stop.reason}.",
            run_id=ctx.run.id,
            signal_id=stop.id,
            safe_message=ctx.rules.paused.message,
        )
    end_recoveries(ctx, "stopped", lambda one: one.route != "inspect")


def record_shown(
    ctx: RunContext,
    call: ModelCall,
    shown: ModelReply,
    repair: HistoryRepair | None,
    *,
    released: bool,
) -> None:
    """What the next request needs to go on from the reply that its client has."""
    if call.is_inferred:
        _link_reply(ctx, call.request.history, shown)
    if call.is_stored and shown.id:
        stored_reply(ctx, shown.id)
    note_shown(ctx, call.request, shown, repair, released=released)


def _link_reply(ctx: RunContext, history: list[Item], shown: ModelReply) -> None:
    """So that the request which carries this reply back joins the run."""
    for mark in dict.fromkeys(item_marks(shown.item_ids[:1] + shown.item_ids[-1:])):
        add_link(ctx, mark, unique=True)
    if not (shown.text or shown.calls):
        return
    texts = [shown.text]
    if history and history[-1].role == "assistant":  # a prefill comes back as part of the reply
        texts.append(history[-1].text + shown.text)
    marks = dict(reply_mark(text, shown.calls, last_message(history)) for text in texts)
    for mark, unique in marks.items():
        traits = None if unique else reply_traits(history, shown.calls)
        add_link(ctx, mark, unique=unique, traits=traits)
