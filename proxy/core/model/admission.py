"""Letting a request through to a model, and reserving the most that it can cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proxy.core.allow import check_allowed
from proxy.core.budgets import Amount, counts_usd
from proxy.core.context import RunContext
from proxy.core.conversation import ModelRequest
from proxy.core.leases import model_lease, open_lease
from proxy.core.model.call import ModelCall
from proxy.core.model.insertions import Insertion, insertion_tokens, note_resent, plan_insertions
from proxy.core.model.kept_replies import TakenReply, find_keeping_run, take_kept_reply
from proxy.core.observation import observe_history
from proxy.core.redaction import excerpt
from proxy.core.restrictions import check_retry_after
from proxy.core.run import OpenSignal
from proxy.core.spending import check_budget_warnings, reserve
from proxy.core.transaction import Need


@dataclass
class NeedPrice(Need):
    model: str


class AdmittedModelCall(NamedTuple):
    keeps_text: bool = False  # even the reply's text must wait for the judgement
    insertions: Sequence[Insertion] = ()
    kept: TakenReply | None = None  # then nothing is reserved, and no model asked


def admit_model_call(ctx: RunContext, call: ModelCall) -> AdmittedModelCall:
    run, rules, generates = ctx.run, ctx.rules, call.kind == "generate"
    if generates and call.is_inferred and ctx.is_new:
        find_keeping_run(ctx, call)
    ctx.check_open()
    if generates:
        observe_history(ctx, call.request)
        run.note_request(call.request)
        check_budget_warnings(ctx)
        if run.is_steered and call.body:
            note_resent(ctx, call)
            if kept := take_kept_reply(ctx, call):
                return AdmittedModelCall(kept=kept)
    is_steered = generates and bool(call.body) and (run.is_steered or call.correction is not None)
    pauses, wording = ctx.pauses, rules.triggers.answer_wording
    checks_wording = bool(wording.patterns) and wording.action in ("pause", "block")
    call.model = rules.fallback_model if run.on_fallback and generates else None
    check_allowed(ctx, call.models_sent)
    keeps_text = bool(pauses) or (ctx.enforcing and checks_wording)
    if call.kind == "fetch":
        return AdmittedModelCall(keeps_text)
    if generates and any(one.kind == "wait" for one in run.restrictions):
        check_retry_after(ctx, "The model call", call.identity())
    added = insertion_tokens(ctx) if is_steered else 0
    amount = _max_amount(ctx, call, added)
    if pauses:
        _check_pause(ctx, call.request, pauses)
    windows = reserve(ctx, amount, again=call.is_held)
    if pauses:
        run.use_allowance(pauses, None)
    open_lease(ctx, model_lease(ctx, call.lease, amount, windows))
    run.mark_active(ctx.now)
    return AdmittedModelCall(keeps_text, plan_insertions(ctx, call) if is_steered else ())


def _max_amount(ctx: RunContext, call: ModelCall, added: int) -> Amount:
    if (model := call.model or call.request.model) not in call.max_amounts:
        raise NeedPrice(model)
    most = call.max_amounts[model]
    needs_price = most.unpriced_tokens and call.kind == "generate" and ctx.enforcing
    if needs_price and ("usd" in ctx.run.caps or counts_usd(ctx.rules.budgets)):
        detail = (
            f"The model `{excerpt(model, 100)}` has no known price, and a `usd` budget applies."
        )
        raise ctx.refusal("unknown-price", f"{detail} Add it under `prices:` in the policy.")
    unpriced = most.unpriced_tokens and most.unpriced_tokens + added
    return Amount(most.tokens + added, most.nanos, unpriced, most.model)


def _check_pause(ctx: RunContext, request: ModelRequest, pauses: list[OpenSignal]) -> None:
    limit = ctx.rules.paused.model_calls
    if tools := request.provider_writes:
        cause = f"the provider itself would run {excerpt(', '.join(tools), 200)}, which can write"
    elif ctx.run.began_in_pause:
        cause = "this run began during that pause"
    elif ctx.run.allowance_in(pauses).model_calls >= limit:
        cause = f"the run has had the {limit} model calls of a pause"
    else:
        return
    detail = f"The model call was not sent: {pauses[0].reason}, and {cause}."
    step = "Do not retry. A reviewer can resume this run."
    raise ctx.refusal("run-paused", detail, pauses[0].id, next_step=step, resumable=True)
