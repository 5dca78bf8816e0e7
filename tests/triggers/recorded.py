"""A script as a recorded conversation, replayed through the guard with no sockets."""

import json
import uuid

from proxy.config.policy import Policy
from proxy.replay.recording import Recording
from proxy.replay.replayer import Replayer
from tests.triggers.scripts import Chat, Do

STUCK = ("same_error", "tool_failures", "mixed_errors", "tool_hopping", "loop", "no_progress")
NUDGING = {"triggers": {name: {"action": "nudge"} for name in STUCK}}


def turn(*calls):
    """Calls that the model makes at once."""
    return list(calls)


def messages_of(script, task="Fix the bug."):
    messages = [{"role": "user", "content": task}]
    for step in script:
        if isinstance(step, Chat):
            messages.append({"role": "assistant", "content": step.answer})
            messages += [] if step.user is None else [{"role": "user", "content": step.user}]
            continue
        calls = {f"call_{uuid.uuid4()}": do for do in ([step] if isinstance(step, Do) else step)}
        made = [
            {"id": id, "function": {"name": do.name, "arguments": json.dumps(do.arguments)}}
            for id, do in calls.items()
        ]
        messages.append({"role": "assistant", "tool_calls": made})
        messages += [
            {"role": "tool", "tool_call_id": id, "content": do.result} for id, do in calls.items()
        ]
    return messages


async def events(script, rules=None):
    """What Mayday did, up to the first pause: each an action and its trigger."""
    replayer = Replayer(Policy.model_validate({"defaults": rules or {}}))
    result = await replayer.replay(Recording({"messages": messages_of(script)}))
    pause = [("pause", result.trigger)] if result.trigger else []
    return [(one.action, one.trigger) for one in result.notices] + pause
