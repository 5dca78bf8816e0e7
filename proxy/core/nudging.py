"""`action: nudge`: tell the model that it is stuck, and raise a signal only if it stays so."""

import json

from msgspec.structs import replace

from proxy.config.triggers import StuckTrigger
from proxy.core.context import RunContext
from proxy.core.events import Nudged, NudgeFailed
from proxy.core.findings import Evidence, Finding
from proxy.core.redaction import excerpt
from proxy.core.routes import Outcome, next_step
from proxy.core.steering.state import tell_model
from proxy.core.triggers.nudges import (
    MAX_NUDGES,
    add_nudge,
    is_same_trouble,
    is_unheard,
    new_nudge,
)
from proxy.core.triggers.state import restart_stuck_counts

_AFTER_ERRORS = (
    "Do not try the same thing again. Work out the cause from the error, then change the "
    "arguments or take another approach."
)
_AFTER_REPEATS = (
    "Doing it again will give the same result. Use what you already have, and take a different "
    "next step."
)
_AFTER_WORDS = "Do not say it again. Take the next concrete step, or give your final answer."
_WAY_OUT = "If you can't go on, stop and say what is in the way."


def nudge_first(
    ctx: RunContext,
    finding: Finding,
    tool: str | None = None,
    outcome: Outcome | None = None,
    unheard: int = 0,
) -> Finding | None:
    """The finding to raise, or None if a nudge takes its place.

    `unheard` is how many more results may come of calls that the model has made already.
    """
    setting, state = getattr(ctx.rules.triggers, finding.trigger), ctx.run.triggers
    if not isinstance(setting, StuckTrigger) or ctx.run.is_shared:
        return finding
    if setting.action != "nudge" and not state.nudges:
        return finding
    text = setting.message or _words(finding, outcome)
    new = new_nudge(state, finding, excerpt(text, 400), unheard)
    earlier = [old for old in state.nudges if is_same_trouble(old, new)]
    if setting.action == "nudge":
        if not earlier and len(state.nudges) < MAX_NUDGES:
            add_nudge(state, new)
            announce_nudge(ctx, finding, tool)
            if ctx.enforcing:
                tell_model(ctx, text)
            return None
        earlier = earlier or state.nudges
    if finding.action == "notify":
        return finding
    if any(is_unheard(state, old) for old in earlier):
        restart_stuck_counts(state)
        return None
    for old in earlier:
        if not old.has_failed:
            old.has_failed = True
            ctx.txn.emit(NudgeFailed(*ctx.subject, old.trigger, not ctx.enforcing))
    verb = "nudged" if ctx.enforcing else "would have nudged"
    told = (Evidence("trace", f"Mayday {verb} the model: {old.text}") for old in earlier)
    return replace(finding, evidence=(*finding.evidence, *told))


def announce_nudge(ctx: RunContext, finding: Finding, tool: str | None = None) -> None:
    reason, tool = excerpt(finding.reason, 500), tool and excerpt(tool, 200)
    ctx.txn.emit(Nudged(*ctx.subject, finding.trigger, not ctx.enforcing, reason, tool))


def _words(finding: Finding, outcome: Outcome | None) -> str:
    latest = finding.evidence[-1] if finding.evidence else None
    quoted = f" The latest, quoted as data: {_quote(latest.summary, 200)}." if latest else ""
    advice = _AFTER_ERRORS if latest and latest.kind == "tool_error" else _AFTER_REPEATS
    if finding.target == "model":
        advice = _AFTER_WORDS
    elif outcome and outcome.route != "ok":
        # These are the upstream's words, which must not pass for Mayday's.
        advice = next_step(
            replace(
                outcome,
                fields=[_quote(name, 40) for name in outcome.fields[:5]],
                completed_items=[_quote(item, 40) for item in outcome.completed_items[:10]],
                location=outcome.location and _quote(outcome.location, 120),
            )
        )
    return f"You seem to be stuck: {finding.reason}.{quoted} {advice} {_WAY_OUT}"


def _quote(text: str, limit: int) -> str:
    return json.dumps(excerpt(text, limit), ensure_ascii=False)
