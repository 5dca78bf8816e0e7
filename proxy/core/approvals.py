"""Reviewers' approvals and rejections, each bound to a run, a tool and canonical arguments."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from proxy.core import keys
from proxy.core.call import Call, CallIdentity, CallSite, identity_of
from proxy.core.context import RunContext
from proxy.core.edits import loose_fingerprint, merge_patch
from proxy.core.findings import rule_key
from proxy.core.json import canonical, parse
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.run import CallCounts, Run
from proxy.core.signal import BlockedCall, Signal
from proxy.core.signals.call_preview import preview_arguments
from proxy.core.signals.lifecycle import load_signal
from proxy.core.transaction import Transaction


class CallDecision(Struct, kw_only=True):
    identity: CallIdentity = field(name="binding")
    signal_id: str
    left: CallCounts  # passes in a model's reply, and at the endpoint
    passes_signals: list[str] = field(default=[], name="past")  # open when it was decided
    rejected: bool = False
    note: str | None = None
    over_budget: bool = False
    blocks: bool = False  # it was made under `action: block`
    routes: frozenset[str] | None = None  # those that its reviewer may decide; None is all
    cause: str | None = None  # the rule that its signal was about
    at_gate: bool = False
    route: str | None = None  # of its signal, as that was raised
    tell: str | None = None  # of a rejection
    patch: bytes | None = None  # JSON: the call passes only with these changes to its arguments
    is_edit_granted: bool = False  # the changed call has its own approval
    is_edit: bool = False  # this is that approval

    def covers(self, route: str, rules: list[str]) -> bool:
        """Whether it answers for these rules of one route. At a gate, others are asked apart."""
        if self.is_edit:  # an edited call meets all rules anew, but for its `cause`
            return False
        if self.cause in rules:
            return self.may_answer_for(route)
        return not self.at_gate and (self.routes is None or route in self.routes)

    def may_answer_for(self, route: str) -> bool:
        """Of its `cause`. One gate may go to several routes, by the tool that meets it."""
        if not self.at_gate or self.routes is None:
            return True
        return route in self.routes or self.route in (None, route)


class CallDecisions(Struct):
    """All for one run's calls with the same arguments."""

    each: list[CallDecision] = []
    run: str | None = None  # the key of the run's record, which a rejection lasts as long as


def find_approvals(
    ctx: RunContext, call: Call, identity: CallIdentity, what: str, *, leave_blocks: bool = False
) -> list[CallDecision]:
    """Those with a pass left. A rejected or edited call is refused, in words that begin `what`."""
    decisions = decisions_on(ctx, identity)
    for one in decisions:
        if one.rejected and not (leave_blocks and one.blocks):
            raise _rejection(ctx, call, one, what)
    if any(one.rejected for one in decisions):
        return []
    for one in decisions:
        if one.patch:
            _check_edit(ctx, call, one, one.patch, what)
    approvals = [one for one in decisions if not one.patch] + edits_to(ctx, call, identity)
    return [one for one in approvals if one.left.at(identity.site) > 0]


def use_approvals(ctx: RunContext, approvals: list[CallDecision], site: CallSite) -> None:
    """The one place where an approval is used up. `refund_approvals` may give its pass back."""
    for approval in approvals:
        approval.left = approval.left.plus(site, -1)
        ctx.txn.durable = True


def save_call_decision(
    ctx: RunContext,
    signal: Signal,
    call: BlockedCall,
    note: str | None,
    routes: frozenset[str] | None,
    tell: str | None = None,
    patch: dict[str, Any] | None = None,
) -> None:
    identity = call.identity
    key = keys.call_decisions(ctx.run.tenant, ctx.run.id, identity.fingerprint)
    decisions = ctx.txn.load(key, CallDecisions) or CallDecisions()
    cause = identity.gate or rule_key(signal.trigger, signal.target)
    alike = (one for one in decisions.each if (one.cause, one.routes) == (cause, routes))
    decision = next((one for one in alike if one.identity.is_same_call(identity)), None)
    if decision is None:
        decision = CallDecision(identity=identity, signal_id=signal.id, left=CallCounts())
        decision.routes, decision.cause, decision.at_gate = routes, cause, signal.gate
        decisions.each.append(decision)
    if decision.rejected or decision.patch:  # that copy of the call was not approved as it is
        decision.left = CallCounts()
    decision.identity, decision.signal_id, decision.note = identity, signal.id, note
    decision.rejected = call.status == "rejected"
    decision.tell = tell if decision.rejected else None
    decision.patch, decision.is_edit_granted = canonical(patch) if patch else None, False
    decision.route = next((one.route for one in ctx.run.open_signals if one.id == signal.id), None)
    decision.blocks = signal.action == "block"
    decision.over_budget |= signal.trigger == "budget_exhausted"
    # Whoever approves at a gate may not know of the run's other signals, so those still hold.
    if not signal.gate:
        others = [load_signal(ctx.txn, entry.id) for entry in ctx.run.open_signals]
        decision.passes_signals = [one.id for one in others if one and one.is_for(routes)]
    # One call that two signals have stopped passes once, however often it is approved.
    copies = max(c.identity.nth for c in signal.blocked_calls if c.identity.is_same_call(identity))
    left = decision.left
    decision.left = CallCounts(*(max(n, min(n + 1, copies)) for n in (left.reply, left.endpoint)))
    ctx.run.note_call_decision()
    _save(ctx, key, decisions)
    if patch and call.is_whole:  # otherwise the real arguments are known only when they come again
        _grant_edit(ctx, decision, merge_patch(call.arguments, patch))
    for other in signal.blocked_calls:  # approved with it, for the rest of the run
        is_lifted = other.status == "approved" and ctx.run.lifted_gates
        if is_lifted and not decisions_on(ctx, other.identity):
            save_call_decision(ctx, signal, other, note, routes)


def drop_if_run_expired(txn: Transaction, key: str, run_key: str) -> None:
    if txn.load(run_key, Run) is None:
        txn.put(key, None)


def decisions_on(ctx: RunContext, identity: CallIdentity) -> list[CallDecision]:
    """Changes to what is returned are committed."""
    if not ctx.run.has_call_decisions:
        return []
    key = keys.call_decisions(ctx.run.tenant, ctx.run.id, identity.fingerprint)
    if (decisions := ctx.txn.load(key, CallDecisions, usually_absent=True)) is None:
        return []
    _save(ctx, key, decisions)
    return [
        one
        for one in decisions.each
        if one.identity.is_same_call(identity)
        or (one.rejected and _is_alias(one.identity, identity))
    ]


def _rejection(ctx: RunContext, call: Call, decision: CallDecision, what: str) -> Refusal:
    detail = f"{what}: a reviewer rejected it."
    if decision.note:
        detail += f" The reviewer's note: {decision.note}"
    if decision.tell and not ctx.run.tokens:  # no model of this run goes through Mayday
        detail += f" The reviewer's message: {decision.tell}"
    return ctx.refusal("call-rejected", detail, decision.signal_id, call=call, tell=decision.tell)


def _check_edit(
    ctx: RunContext, call: Call, decision: CallDecision, patch: bytes, what: str
) -> None:
    """Refuse the call as it stands, for as long as its edited form may still pass."""
    edited = replace(call, arguments=merge_patch(call.arguments, parse(patch)))
    if not decision.is_edit_granted:
        _grant_edit(ctx, decision, edited.arguments)
    granted = edits_to(ctx, edited, identity_of(call))
    if edited.arguments != call.arguments and any(one.left.at(call.site) for one in granted):
        shown = excerpt(canonical(preview_arguments(edited)).decode(), 2000)
        raise ctx.refusal(
            "call-edited",
            f"{what}: a reviewer approved it with other arguments.",
            decision.signal_id,
            next_step=f"Send the call again with exactly these arguments: {shown}",
            call=call,
            approved_arguments=edited.arguments,
        )


def _grant_edit(ctx: RunContext, decision: CallDecision, arguments: Any) -> None:
    fingerprint = loose_fingerprint(arguments)
    identity = replace(decision.identity, fingerprint=fingerprint, outcome_unknown=False)
    edit = replace(decision, identity=identity, left=CallCounts(1, 1), patch=None, is_edit=True)
    key = keys.call_decisions(ctx.run.tenant, ctx.run.id, fingerprint)
    decisions = ctx.txn.load(key, CallDecisions, usually_absent=True) or CallDecisions()
    decisions.each.append(edit)
    decision.is_edit_granted = True
    _save(ctx, key, decisions)


def edits_to(ctx: RunContext, call: Call, identity: CallIdentity) -> list[CallDecision]:
    """The approvals of calls that a reviewer has edited into this one."""
    if call.opaque or not ctx.run.has_call_decisions:
        return []
    return decisions_on(ctx, replace(identity, fingerprint=loose_fingerprint(call.arguments)))


def _save(ctx: RunContext, key: str, decisions: CallDecisions) -> None:
    if decisions.run:
        ctx.txn.put(key, decisions)
    elif any(one.rejected for one in decisions.each):
        decisions.run = ctx.key
        ctx.txn.put(key, decisions, None, {keys.REJECTIONS: 0})
    else:
        ctx.txn.put(key, decisions, ctx.txn.kept_until)


def _is_alias(one: CallIdentity, other: CallIdentity) -> bool:
    """The same request under another spelling of its path, which servers overlook."""
    at_one_endpoint = one.site == other.site == "endpoint" and one.upstream == other.upstream
    return at_one_endpoint and not set(one.names).isdisjoint(other.names)
