"""One signal on one screen, and the decision on it."""

from typing import Any

from aiohttp import web

from proxy.core.budgets import gauges
from proxy.core.decisions import DecisionRequest
from proxy.core.errors import BadInput
from proxy.core.problems import Refusal
from proxy.core.signal import Signal
from proxy.guard import queries
from proxy.review import actions
from proxy.review.auth import see_other
from proxy.review.edit_fields import changed_fields, patch_from_form
from proxy.review.inbox.forms import ListQuery, parse_decision_form
from proxy.review.routes import ReviewerRequest, Routes, read_form

routes = Routes()


@routes.page("/signals/{id}")
async def signal_page(req: ReviewerRequest) -> web.Response:
    return await _page(req, {}, None, 200)


@routes.page("/signals/{id}/{decision}", method="POST")
async def decide(req: ReviewerRequest) -> web.Response:
    form = await read_form(req.http)
    try:
        order = parse_decision_form(req, form)
        order.arguments = _edit(await actions.find_signal(req, req["id"]), order, form)
        signal = await actions.decide(req, req["id"], order)
    except BadInput as error:
        return await _page(req, form, str(error), 400)
    except Refusal as refusal:
        return await _page(req, form, refusal.detail, refusal.status())
    next_path = "/" if signal.status == "resolved" else f"/signals/{signal.id}"
    return see_other(f"{next_path}?done={order.decision}")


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
    req: ReviewerRequest, submitted: dict[str, str], problem: str | None, status: int
) -> web.Response:
    """After a refusal it shows the signal as it is now, with what was typed."""
    signal = await actions.find_signal(req, req["id"])
    standing = None
    if signal.run_id and signal.status != "resolved":
        standing = await queries.get_run(req.guard, signal.tenant_id, signal.run_id)
    if standing:  # a paused run goes on spending, and a top-up is judged by where it is now
        budgets = req.guard.policy.rules_for(signal.tenant_id, signal.workflow_name).budgets
        signal.budget = gauges(standing.run, budgets, req.guard.clock())
    view = req.query(ListQuery)
    return req.page(
        "signal.html", status=status, signal=signal, view=view, submitted=submitted, problem=problem
    )
