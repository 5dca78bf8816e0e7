"""One signal on one screen, and the decision on it."""

from typing import Any

from aiohttp import web

from proxy.core.budgets import gauges
from proxy.core.decisions import DecisionRequest
from proxy.core.errors import BadInput
from proxy.core.problems import Refusal
from proxy.core.signal import Signal
from proxy.core.signals.remains import suggested_top_up, what_remains
from proxy.guard import queries
from proxy.review import actions
from proxy.review.auth import see_other
from proxy.review.edit_fields import changed_fields, patch_from_form
from proxy.review.inbox.forms import ListQuery, parse_decision_form, unused_fields
from proxy.review.notify.dead_letters import undelivered_of
from proxy.review.routes import ReviewerRequest, Routes, read_form
from proxy.review.waiting import waiting_writes

routes = Routes()


@routes.page("/signals/{id}")
async def signal_page(req: ReviewerRequest) -> web.Response:
    return await _page(req, {})


@routes.page("/signals/{id}/calls/{call}")
async def call_page(req: ReviewerRequest) -> web.Response:
    call = await actions.find_call(req, req["id"], req["call"])
    return req.page("call.html", signal_id=req["id"], call=call)


async def _refill(req: ReviewerRequest, problem: str) -> web.Response:
    return await _page(req, await read_form(req.http), problem=problem, status=403)


@routes.page("/signals/{id}/{decision}", method="POST", refill=_refill)
async def decide(req: ReviewerRequest) -> web.Response:
    form, view = await read_form(req.http), req.query(ListQuery)
    try:
        order = parse_decision_form(req, form)
        order.arguments = _edit(await actions.find_whole_signal(req, req["id"]), order, form)
        signal = await actions.decide(req, req["id"], order)
    except BadInput as error:
        return await _page(req, form, problem=str(error), status=400)
    except Refusal as refusal:
        return await _page(req, form, problem=refusal.detail, status=refusal.status())
    if signal.status == "resolved":
        remains = signal.id if signal.decisions[-1].remains else None
        return see_other(view.link("/", done=order.decision, signal=remains))
    if unused := unused_fields(form, order):
        return await _page(req, unused, done=order.decision)
    return see_other(view.link(f"/signals/{signal.id}", done=order.decision))


@routes.page("/tenants/{tenant}/evidence/{id}")
async def evidence_page(req: ReviewerRequest) -> web.Response:
    entry = await actions.find_evidence(req, req["tenant"], req["id"])
    return req.page("evidence.html", entry=entry)


def _edit(signal: Signal, order: DecisionRequest, form: dict[str, str]) -> dict[str, Any] | None:
    """No button may release a call as it was while the form has changes to it."""
    meant = next((call for call in signal.pending_calls if call.id == order.call), None)
    if order.decision == "resume" or order.for_run:
        for call in signal.pending_calls:
            if call is not meant and changed_fields(call, form):
                raise BadInput(f"You changed {call.tool}. Approve that call first, or undo it.")
    return patch_from_form(meant, form) if meant and order.decision == "approve" else None


async def _page(
    req: ReviewerRequest,
    submitted: dict[str, str],
    *,
    problem: str | None = None,
    done: str | None = None,
    status: int = 200,
) -> web.Response:
    """After a form it shows the signal as it is now, with what was typed."""
    signal, view = await actions.find_whole_signal(req, req["id"]), req.query(ListQuery)
    standing = None
    if signal.run_id and signal.status != "resolved":
        standing = await queries.get_run(req.guard, signal.tenant_id, signal.run_id)
    if standing:  # a paused run goes on spending, and a top-up is judged by where it is now
        budgets = req.guard.policy.rules_for(signal.tenant_id, signal.workflow_name).budgets
        signal.budget = gauges(standing.run, budgets, req.guard.clock())
    return req.page(
        "signal.html",
        status=status,
        signal=signal.as_written(),
        view=view,
        submitted=submitted,
        problem=problem,
        done=done or view.done,
        remains=what_remains(signal, {}, []),
        suggested={} if req.access.is_automation else suggested_top_up(signal),
        other_pauses=sum(one.id != signal.id for one in standing.pauses) if standing else 0,
        waiting=await waiting_writes(req, signal),
        undelivered=await undelivered_of(req, signal.id),
    )
