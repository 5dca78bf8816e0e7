"""Judging a model's reply against its run's state at that moment."""

from proxy.core.effects import effect_of, is_final_answer
from proxy.core.history import id_digest, item_marks, last_message, reply_mark, reply_traits
from proxy.core.own_tools import own_tool
from proxy.core.problems import Refusal
from proxy.core.redaction import redact_name
from proxy.core.runs import Handed, Open, latest
from proxy.core.triggers import observe_answer
from proxy.guard.calls import Proposal, hear_calls
from proxy.guard.links import handed_mark, link
from proxy.guard.signals.alarms import About, raise_signal
from proxy.guard.tools.catalog import uses_in_reply
from proxy.guard.tools.recovery import end_recoveries
from proxy.guard.visit import Visit
from proxy.wire.types import ModelReply, ModelRequest

_MOST_HANDED = 32


class Replaced(Refusal):
    """A final answer that the user must not take for success. It is never held."""


async def judge_reply(
    visit: Visit,
    request: ModelRequest,
    reply: ModelReply,
    *,
    paused_by: Open | None,
    text_shown: bool,
    again: bool,
) -> None:
    """`paused_by` is from before the reply was charged: finished work isn't lost to its cost."""
    run, tools = visit.run, visit.rules.tools
    if run.closed and (reply.calls or not text_shown):
        visit.come_in()
    if len(reply.calls) > (most := visit.guard.policy.limits.reply_calls):
        if not (visit.enforcing or paused_by):
            return
        detail = f"The model's reply is over the limit of {most:,} tool calls (limits.reply_calls)."
        step = "Ask the model for fewer calls at a time."
        raise visit.refusal("upstream-failed", detail, route="decide", next_step=step)
    proposals, handed = [], []
    for index, use in enumerate(await uses_in_reply(visit, reply.calls, request)):
        if is_final_answer(use, tools):
            proposals.append(Proposal(use, "read", use.name, counts=False, is_answer=True))
        else:
            effect, name = effect_of(use, tools).effect, redact_name(use.name, 200)
            proposals.append(Proposal(use, effect, use.name))
            handed.append(Handed(id_digest(reply.calls[index]), name, use.fingerprint, effect))
    hearing = await hear_calls(visit, proposals, "reply", again=again) if proposals else None
    is_answer = not handed and reply.finished and not reply.failed and not run.closed
    if is_answer:
        said = "\n".join([reply.text, *(call.arguments for call in reply.calls)])
        await _judge_answer(visit, said, paused_by, text_shown and not reply.calls)
    if hearing:
        await hearing.let_through()
    for use in (proposal.use for proposal in proposals if not proposal.is_answer):
        own = None if use.upstream else own_tool(use.name, use.description)
        if own or visit.guard.mcp_upstreams:
            await link(visit, handed_mark(use, own or use.names[-1]), unique=False)
    run.handed = latest(run.handed + handed, _MOST_HANDED)


async def link_reply(visit: Visit, request: ModelRequest, shown: ModelReply) -> None:
    """So that the request which carries this reply back joins the run."""
    history = request.history
    for mark in dict.fromkeys(item_marks(shown.item_ids[:1] + shown.item_ids[-1:])):
        await link(visit, mark, unique=True)
    if not (shown.text or shown.calls):
        return
    texts = [shown.text]
    if history and history[-1].role == "assistant":  # a prefill comes back as part of the reply
        texts.append(history[-1].text + shown.text)
    marks = dict(reply_mark(text, shown.calls, last_message(history)) for text in texts)
    for mark, unique in marks.items():
        traits = None if unique else reply_traits(history, shown.calls)
        await link(visit, mark, unique=unique, traits=traits)


async def _judge_answer(visit: Visit, said: str, paused_by: Open | None, shown: bool) -> None:
    stopped = None
    if paused_by and visit.rules.paused.final_answer == "replace":
        stopped = (paused_by.id, paused_by.reason)
    for finding in observe_answer(said, visit.rules):
        about = About(step="The final answer", call_key="answer")
        signal = await raise_signal(visit, finding, about)
        stopped = (signal.id, signal.reason) if signal.stops else stopped
    visit.run.stop_clock(visit.now)  # it is the user's turn
    if stopped and not shown:
        visit.tell("refusal", kind="run-paused")
        raise Replaced(
            "run-paused",
            f"The final answer was withheld: {stopped[1]}.",
            run_id=visit.run.id,
            signal_id=stopped[0],
            safe_message=visit.rules.paused.message,
        )
    await end_recoveries(visit, "stopped", lambda one: one.route != "inspect")
