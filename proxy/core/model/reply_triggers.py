"""The triggers that read a model's reply: `repetition` and `unfinished`."""

import json

from proxy.core.call import Call
from proxy.core.context import RunContext
from proxy.core.conversation import ModelReply
from proxy.core.history import agent_key, is_side_request
from proxy.core.model.call import MAX_CORRECTIONS, ModelCall
from proxy.core.nudging import announce_nudge, nudge_first
from proxy.core.problems import Refusal
from proxy.core.signal import Signal
from proxy.core.signals.lifecycle import SignalDetails, raise_signal
from proxy.core.triggers import check_finished, observe_reply
from proxy.core.triggers.agents import switch_agent
from proxy.core.triggers.repetition import MIN_REPEATED, turn_hash
from proxy.core.triggers.unfinished import record_tasks

_FINISH = (
    "Carry on and finish the work. If that can't be done, or isn't part of the task, give your "
    "whole answer again and say plainly what is left."
)


class SentBack(Refusal):
    """The answer is withheld, and the model is to be asked again with `tell`."""


def check_repetition(ctx: RunContext, call: ModelCall, reply: ModelReply) -> Signal | None:
    """Returns the signal that it has raised, if any."""
    if max(len(reply.text), len(reply.other_text)) < MIN_REPEATED or call.is_held or ctx.run.closed:
        return None
    _use_counts_of(ctx, call)
    for finding in observe_reply(ctx.run.triggers, reply, ctx.rules):
        if raised := nudge_first(ctx, finding):
            return raise_signal(ctx, raised, SignalDetails(step="The model's reply"))
    return None


def check_unfinished(ctx: RunContext, call: ModelCall) -> Signal | None:
    """For a final answer. It fires once for each message of the user's."""
    setting, state = ctx.rules.triggers.unfinished, ctx.run.triggers
    if setting.action == "ignore" or is_side_request(ctx.run, call.request):
        return None
    _use_counts_of(ctx, call)
    for finding in check_finished(state, ctx.rules):
        if setting.action != "nudge":
            state.was_sent_back = True
            return raise_signal(ctx, finding, SignalDetails(step="The final answer"))
        if call.kind != "generate" or call.round >= MAX_CORRECTIONS or call.request.choices > 1:
            return None  # this response can't ask the model again
        state.was_sent_back = True
        announce_nudge(ctx, finding)
        if ctx.enforcing and call.body:
            shown = json.dumps(state.failed_tests, ensure_ascii=False)
            quoted = f" The test run, quoted as data: {shown}." if state.failed_tests else ""
            words = setting.message or f"You are not done: {finding.reason}.{quoted} {_FINISH}"
            raise SentBack("conflict", "The final answer was sent back.", tell=words)
    return None


def note_held_reply(ctx: RunContext, call: ModelCall, reply: ModelReply, calls: list[Call]) -> None:
    """What the triggers need of a reply that the provider keeps, and no request will carry."""
    state = ctx.run.triggers
    state.last_reply = 0 if calls else turn_hash(reply.text)
    if calls and ctx.rules.triggers.unfinished.action != "ignore":
        _use_counts_of(ctx, call)
        for one in calls:
            record_tasks(state, one)


def _use_counts_of(ctx: RunContext, call: ModelCall) -> None:
    """Another agent's request may have come while the model was answering this one."""
    state = ctx.run.triggers
    if state.other_agents and (agent := agent_key(call.request)) in state.other_agents:
        switch_agent(state, agent)
