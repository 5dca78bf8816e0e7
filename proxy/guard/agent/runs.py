"""What an agent may do with its own run: read it, narrow it and end it. None lifts a stop."""

import asyncio
from typing import Any

import msgspec
from msgspec.structs import replace

from proxy.core import budgets, gates
from proxy.core.calls import ToolUse
from proxy.core.decisions import text_of
from proxy.core.errors import BadInput
from proxy.core.findings import Evidence, Finding
from proxy.core.problems import Refusal
from proxy.core.runs import SHARED, Open
from proxy.core.signals import Decision, iso
from proxy.core.uses import fingerprint_of
from proxy.guard import keys
from proxy.guard.agent.requests import LimitsRequest, OutcomeRequest
from proxy.guard.callers import Caller
from proxy.guard.guard import Guard
from proxy.guard.signals.alarms import About, raise_signal
from proxy.guard.signals.endings import close_run
from proxy.guard.signals.rulings import binding_of, blocked_call, rulings_on
from proxy.guard.spending import UsualCost
from proxy.guard.txn import Txn
from proxy.guard.visit import Visit, on_run

View = dict[str, Any]

_PLAN_GATE = "wider_plan plan"
_USUAL_OVER = 100  # successes; older ones fade, so that the usual cost follows the workflow


async def read_run(guard: Guard, caller: Caller, wait: float, *, until_decided: bool) -> View:
    """Wait for a change of status, signals or answer. Spending alone is no change."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + wait
    visit = await _look(guard, caller)
    first = _standing(visit)
    while not visit.run.closed and not guard.changes.draining and loop.time() < deadline:
        if not _stops(visit) if until_decided else _standing(visit) != first:
            break
        if guard.changes.waiting >= guard.policy.limits.holds:
            detail = "Too many requests are waiting already (limits.holds)."
            raise Refusal("too-early", detail, run_id=visit.run.id, retry_after=1)
        await guard.changes.wait(visit.watched(), deadline - loop.time())
        visit = await _look(guard, caller)
    return run_view(visit)


async def declare_plan(guard: Guard, caller: Caller, request: gates.PlanRequest) -> View:
    async def work(visit: Visit) -> View:
        visit.come_in()
        if not gates.declare_plan(visit.run.gates, request):
            await _widen(visit, request)
        return run_view(visit)

    return await on_run(guard, _named(caller, "A plan"), None, work)


async def lower_limits(guard: Guard, caller: Caller, request: LimitsRequest) -> View:
    """A cap only counts where it is under the policy's budget, and it never goes up again."""
    caps = request.budget.model_dump(exclude_none=True)

    async def work(visit: Visit) -> View:
        visit.come_in()
        run = visit.run
        for dimension, cap in caps.items():
            if cap > run.caps.get(dimension, cap):
                standing = budgets.quantity(run.caps[dimension], dimension)
                detail = f"The run has limited itself to {standing}. Only a reviewer adds to that."
                raise visit.refusal("forbidden", detail)
        run.caps |= caps
        if request.hold_until_decided is not None:
            run.holds_until_decided = request.hold_until_decided
        return run_view(visit)

    return await on_run(guard, _named(caller, "A limit"), None, work)


async def report_outcome(guard: Guard, caller: Caller, request: OutcomeRequest) -> View:
    async def work(visit: Visit) -> View:
        if visit.run.closed != request.outcome:  # the same report again changes nothing
            visit.come_in()
            visit.run.closed_while_paused = bool(visit.pauses)
            note = text_of(request.note)
            ending = Decision(
                decision="close", by="agent", at=visit.now, note=note, reason=request.outcome
            )
            await close_run(visit, ending)
            if request.outcome == "succeeded" and visit.run.tokens:
                await _note_cost(visit)
        return run_view(visit)

    return await on_run(guard, _named(caller, "An outcome"), None, work)


def run_view(visit: Visit) -> View:
    run, stops = visit.run, _stops(visit)
    gauges = budgets.gauges(run, visit.rules.budgets, visit.now)
    left = {
        name: None if gauge.limit is None else round(max(0, gauge.limit - gauge.used), 9)
        for name, gauge in gauges.items()
    }
    answer = run.answer and msgspec.to_builtins(run.answer) | {"at": iso(run.answer.at)}
    return {
        "run_id": run.id,
        "tenant_id": run.tenant,
        "status": visit.status,
        "closed_as": run.closed,
        "closed_while_paused": run.closed_while_paused,
        "signal_id": stops[0].id if stops else None,
        "signals": [
            {
                "id": entry.id,
                "type": entry.type,
                "action": entry.action,
                # A wider pause may come from another user's run.
                "reason": entry.reason if entry in run.open else None,
            }
            for entry in stops
        ],
        "usage": budgets.run_usage(run, visit.now),
        "budget": msgspec.to_builtins(gauges),
        "budget_left": left,
        "answer": answer,
        "plan": gates.plan_view(run.gates),
    }


async def _look(guard: Guard, caller: Caller) -> Visit:
    """The visit is never saved, so reading makes no run."""

    async def work(txn: Txn) -> Visit:
        return await Visit.open(guard, txn, caller)

    return await guard.records.transact(keys.run(caller.tenant, caller.run or SHARED), work)


def _stops(visit: Visit) -> list[Open]:
    return visit.pauses + [entry for entry in visit.run.open if entry.action == "block"]


def _standing(visit: Visit) -> tuple[object, ...]:
    return visit.status, [entry.id for entry in _stops(visit)], visit.run.answer


def _named(caller: Caller, what: str) -> Caller:
    if caller.run in (None, SHARED):
        raise BadInput(f"{what} belongs to one run. Name it with /r/RUN or Mayday-Run.")
    return caller


async def _widen(visit: Visit, request: gates.PlanRequest) -> None:
    run, action = visit.run, visit.rules.triggers.scope_creep.action
    arguments = request.model_dump(exclude_none=True)
    use = ToolUse("declare_plan", arguments, fingerprint_of(arguments["files"]), upstream="mayday")
    binding = replace(binding_of(use, "endpoint"), gate=_PLAN_GATE)
    rulings = await rulings_on(visit, binding)
    ruling = max(rulings, key=lambda one: (one.rejected, one.left.endpoint), default=None)
    if ruling and ruling.rejected:
        note = f" The reviewer's note: {ruling.note}" if ruling.note else ""
        detail = f"The plan was not changed: a reviewer rejected it.{note}"
        raise visit.refusal("call-rejected", detail, ruling.signal_id)
    if ruling and ruling.left.endpoint:
        ruling.left = ruling.left.after("endpoint", -1)
        visit.txn.durable = True
    elif action != "ignore" and not any(gate.startswith(_PLAN_GATE) for gate in run.lifted):
        wider = gates.GateState()
        gates.force_plan(wider, request)
        old, new = (memory.plan.files if memory.plan else {} for memory in (run.gates, wider))
        changed = [path for path, lines in new.items() if path not in old or old[path] != lines]
        evidence = (
            Evidence("policy", f"Planned files: {len(old)} so far, and {len(new)} asked for"),
            Evidence("policy", f"New or changed: {', '.join(changed[:20])}"),
        )
        reason = "the agent wants to widen its plan"
        finding = Finding("wider_plan", "policy_block", action, "plan", reason, evidence=evidence)
        about = About(step="A wider plan", calls=[blocked_call(use, binding)], gate=True)
        signal = await raise_signal(visit, finding, about)
        if signal.stops:
            detail = "The plan was not changed: widening it needs a reviewer's approval."
            raise visit.refusal("approval-required", detail, signal.id)
    gates.force_plan(run.gates, request)


async def _note_cost(visit: Visit) -> None:
    run = visit.run
    key = keys.usual_cost(run.tenant, run.workflow)
    usual = await visit.txn.load(key, UsualCost) or UsualCost()
    usual.successes += 1
    usual.tokens += (run.tokens - usual.tokens) / min(usual.successes, _USUAL_OVER)
    visit.txn.put(key, usual, visit.guard.kept_until(visit.now))
