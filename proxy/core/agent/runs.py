"""What an agent may do with its own run: read it, narrow it and end it. None lifts a stop."""

from typing import Any

import msgspec
from msgspec.structs import replace

from proxy.core import budgets, gates, keys
from proxy.core.agent.requests import LimitsRequest, OutcomeRequest
from proxy.core.approvals import find_approvals, use_approvals
from proxy.core.call import Call, fingerprint_of, identity_of
from proxy.core.context import RunContext
from proxy.core.decisions import clean_note
from proxy.core.errors import BadInput
from proxy.core.findings import Evidence, Finding
from proxy.core.run import LatestDecision
from proxy.core.signal import Decision, iso
from proxy.core.signals.call_preview import blocked_call
from proxy.core.signals.endings import close_run
from proxy.core.signals.lifecycle import SignalDetails, raise_signal
from proxy.core.spending import UsualCost

View = dict[str, Any]

_PLAN_GATE = "wider_plan plan"
_USUAL_OVER = 100  # successes; older ones fade, so that the usual cost follows the workflow


def put_plan(ctx: RunContext, request: gates.PlanRequest) -> View:
    _check_named(ctx, "A plan")
    ctx.check_open()
    if not gates.declare_plan(ctx.run.gates, request):
        _widen_plan(ctx, request)
    return agent_run_view(ctx)


def lower_limits(ctx: RunContext, request: LimitsRequest) -> View:
    """A cap only counts where it is under the policy's budget, and it never goes up again."""
    _check_named(ctx, "A limit")
    ctx.check_open()
    caps = request.budget.model_dump(exclude_none=True)
    for dimension, cap in caps.items():
        if cap > ctx.run.caps.get(dimension, cap):
            standing = budgets.quantity(ctx.run.caps[dimension], dimension)
            detail = f"The run has limited itself to {standing}. Only a reviewer adds to that."
            raise ctx.refusal("forbidden", detail)
    ctx.run.limit_itself(caps, request.hold_until_decided)
    return agent_run_view(ctx)


def report_outcome(ctx: RunContext, request: OutcomeRequest) -> View:
    _check_named(ctx, "An outcome")
    if ctx.run.closed != request.outcome:  # the same report again changes nothing
        ctx.check_open()
        note, reason = clean_note(request.note), request.outcome
        close_run(ctx, Decision(decision="close", by="agent", at=ctx.now, note=note, reason=reason))
        if request.outcome == "succeeded" and ctx.run.tokens:
            _note_cost(ctx)
    return agent_run_view(ctx)


def agent_run_view(ctx: RunContext) -> View:
    run, stops = ctx.run, ctx.stops
    gauges = budgets.gauges(run, ctx.rules.budgets, ctx.now)
    left = {
        name: None if gauge.limit is None else round(max(0, gauge.limit - gauge.used), 9)
        for name, gauge in gauges.items()
    }
    return {
        "run_id": run.id,
        "tenant_id": run.tenant,
        "status": run.status(ctx.pauses),
        "unpriced_tokens": run.unpriced_tokens,
        "closed_as": run.closed,
        "closed_while_paused": run.closed_while_paused,
        "signal_id": stops[0].id if stops else None,
        "signals": [
            {
                "id": entry.id,
                "type": entry.type,
                "action": entry.action,
                # A wider pause may come from another user's run.
                "reason": entry.reason if entry in run.open_signals else None,
            }
            for entry in stops
        ],
        "usage": budgets.run_usage(run, ctx.now),
        "budget": msgspec.to_builtins(gauges),
        "budget_left": left,
        "answer": run.latest_decision and _decision_view(run.latest_decision),
        "decisions": list(map(_decision_view, run.worded_decisions)),
        "plan": gates.plan_view(run.gates),
    }


def has_changed(before: RunContext, after: RunContext) -> bool:
    """In its status, its stops or its latest decision."""
    first, second = (
        (ctx.run.status(ctx.pauses), [entry.id for entry in ctx.stops], ctx.run.latest_decision)
        for ctx in (before, after)
    )
    return first != second


def _decision_view(decision: LatestDecision) -> View:
    view: View = msgspec.to_builtins(decision)
    return view | {"at": iso(decision.at)}


def _check_named(ctx: RunContext, what: str) -> None:
    if ctx.run.is_shared:
        raise BadInput(f"{what} belongs to one run. Name it with /r/RUN or Mayday-Run.")


def _widen_plan(ctx: RunContext, request: gates.PlanRequest) -> None:
    run, action = ctx.run, ctx.rules.triggers.scope_creep.action
    arguments = request.model_dump(exclude_none=True)
    call = Call("declare_plan", arguments, fingerprint_of(arguments["files"]), (), "mayday", "mcp")
    identity = replace(identity_of(call), gate=_PLAN_GATE)
    if approvals := find_approvals(ctx, call, identity, "The plan was not changed"):
        use_approvals(ctx, approvals, "endpoint")
    elif action != "ignore" and not any(gate.startswith(_PLAN_GATE) for gate in run.lifted_gates):
        wider = gates.GateState()
        gates.force_plan(wider, request)
        old, new = (memory.plan.files if memory.plan else {} for memory in (run.gates, wider))
        changed = [path for path, lines in new.items() if path not in old or old[path] != lines]
        evidence = (
            Evidence("policy", f"Planned files: {len(old)} so far, and {len(new)} asked for"),
            Evidence("policy", f"New or changed: {', '.join(changed[:20])}"),
        )
        reason = "the agent wants to widen its plan"
        finding = Finding(
            "wider_plan", "policy_block", action, "plan", reason, "medium", evidence, gate=True
        )
        details = SignalDetails(step="A wider plan", calls=[blocked_call(call, identity)])
        signal = raise_signal(ctx, finding, details)
        if signal.stops:
            detail = "The plan was not changed: widening it needs a reviewer's approval."
            raise ctx.refusal("approval-required", detail, signal.id)
    gates.force_plan(run.gates, request)


def _note_cost(ctx: RunContext) -> None:
    run = ctx.run
    key = keys.usual_cost(run.tenant, run.workflow)
    usual = ctx.txn.load(key, UsualCost) or UsualCost()
    usual.successes += 1
    usual.tokens += (run.tokens - usual.tokens) / min(usual.successes, _USUAL_OVER)
    ctx.txn.put(key, usual, ctx.txn.kept_until)
