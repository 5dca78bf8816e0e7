"""Reviewers' approvals and rejections, each bound to a run, a tool and canonical arguments."""

from msgspec import Struct, field

from proxy.core import keys
from proxy.core.call import Call, CallIdentity, CallSite, identity_of
from proxy.core.context import RunContext
from proxy.core.findings import rule_key
from proxy.core.run import CallCounts, Run
from proxy.core.signal import BlockedCall, Signal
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

    def covers(self, route: str, rules: list[str]) -> bool:
        """Whether it answers for these rules of one route. At a gate, others are asked apart."""
        if self.cause in rules:
            return True
        return not self.at_gate and (self.routes is None or route in self.routes)


class CallDecisions(Struct):
    """All for one run's calls with the same arguments."""

    each: list[CallDecision] = []
    run: str | None = None  # the key of the run's record, which a rejection lasts as long as


def find_approvals(
    ctx: RunContext, identity: CallIdentity, what: str, *, leave_blocks: bool = False
) -> list[CallDecision]:
    """Those with a pass left. A rejected call is refused, in words that begin with `what`."""
    decisions = _decisions_on(ctx, identity)
    for one in decisions:
        if one.rejected and not (leave_blocks and one.blocks):
            note = f" The reviewer's note: {one.note}" if one.note else ""
            detail = f"{what}: a reviewer rejected it.{note}"
            raise ctx.refusal("call-rejected", detail, one.signal_id)
    if any(one.rejected for one in decisions):
        return []
    return [one for one in decisions if one.left.at(identity.site) > 0]


def use_approvals(ctx: RunContext, approvals: list[CallDecision], site: CallSite) -> None:
    """The one place where an approval is used up."""
    for approval in approvals:
        approval.left = approval.left.plus(site, -1)
        ctx.txn.durable = True


def refund_approvals(ctx: RunContext, call: Call) -> None:
    """The call used its approvals at an endpoint, and then did not run."""
    for one in _decisions_on(ctx, identity_of(call)):
        if not one.rejected:
            one.left = one.left.plus("endpoint", 1)


def save_call_decision(
    ctx: RunContext,
    signal: Signal,
    call: BlockedCall,
    note: str | None,
    routes: frozenset[str] | None,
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
    decision.identity, decision.signal_id, decision.note = identity, signal.id, note
    decision.rejected = call.status == "rejected"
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


def drop_if_run_expired(txn: Transaction, key: str, run_key: str) -> None:
    if txn.load(run_key, Run) is None:
        txn.put(key, None)


def _decisions_on(ctx: RunContext, identity: CallIdentity) -> list[CallDecision]:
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
