"""Reviewers' approvals and rejections, each bound to a run, a tool and canonical arguments."""

from msgspec import Struct

from proxy.core.calls import ToolUse
from proxy.core.decisions import may_decide
from proxy.core.hashing import digest
from proxy.core.redaction import excerpt
from proxy.core.runs import Twice
from proxy.core.signals import Binding, BlockedCall, Place, Signal
from proxy.guard import keys
from proxy.guard.signals.showing import shown_arguments, shown_diff
from proxy.guard.visit import Visit


class Ruling(Struct, kw_only=True):
    binding: Binding
    signal_id: str
    left: Twice  # passes in a model's reply, and at the endpoint
    past: list[str] = []  # the pauses that it passes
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


class Rulings(Struct):
    """All for one run's calls with the same arguments."""

    each: list[Ruling] = []
    run: str | None = None  # the key of the run's record, which a rejection lasts as long as


def binding_of(use: ToolUse, place: Place) -> Binding:
    """Names are digests too, since a path may hold a secret."""
    return Binding(tuple(digest(name) for name in use.names), use.fingerprint, place, use.upstream)


def call_key(use: ToolUse) -> str:
    return digest(use.names[-1] if use.method is None else use.name, use.fingerprint)


def blocked_call(use: ToolUse, binding: Binding, warning: str | None = None) -> BlockedCall:
    return BlockedCall(
        id=keys.new_id("call"),
        tool=excerpt(use.name, 300),
        arguments=shown_arguments(use),
        diff=shown_diff(use),
        warning=warning and excerpt(warning, 500),
        binding=binding,
    )


async def return_pass(visit: Visit, use: ToolUse) -> None:
    """The call used an approval at an endpoint, and then did not run."""
    for ruling in await rulings_on(visit, binding_of(use, "endpoint")):
        if not ruling.rejected:
            ruling.left = ruling.left.after("endpoint", 1)


async def rulings_on(visit: Visit, binding: Binding) -> list[Ruling]:
    """Changes to what is returned are committed."""
    if not visit.run.has_rulings:
        return []
    rulings = await _rulings(visit, binding)
    return [
        one
        for one in rulings.each
        if _is_same_call(one.binding, binding) or (one.rejected and _is_alias(one.binding, binding))
    ]


async def rule(
    visit: Visit, signal: Signal, call: BlockedCall, note: str | None, routes: frozenset[str] | None
) -> None:
    binding = call.binding
    visit.run.has_rulings = True
    rulings = await _rulings(visit, binding, create=True)
    cause = binding.gate or excerpt(f"{signal.trigger} {signal.target}", 300)
    alike = (one for one in rulings.each if (one.cause, one.routes) == (cause, routes))
    ruling = next((one for one in alike if _is_same_call(one.binding, binding)), None)
    if ruling is None:
        ruling = Ruling(binding=binding, signal_id=signal.id, left=Twice())
        ruling.routes, ruling.cause, ruling.at_gate = routes, cause, signal.gate
        rulings.each.append(ruling)
    ruling.binding, ruling.signal_id, ruling.note = binding, signal.id, note
    ruling.rejected = call.status == "rejected"
    ruling.blocks = signal.action == "block"
    ruling.over_budget |= signal.trigger == "budget_exhausted"
    # Whoever approves at a gate may not know of the run's other signals, so those still hold.
    if not signal.gate:
        others = [await visit.txn.load(keys.signal(entry.id), Signal) for entry in visit.run.open]
        ruling.past = [other.id for other in others if other and may_decide(routes, other)]
    # One call that two signals have stopped passes once, however often it is approved.
    twins = [c.binding.nth for c in signal.blocked_calls if _is_same_call(c.binding, binding)]
    left = ruling.left
    ruling.left = Twice(*(max(n, min(n + 1, max(twins))) for n in (left.reply, left.endpoint)))
    _save(visit, binding, rulings)


async def _rulings(visit: Visit, binding: Binding, *, create: bool = False) -> Rulings:
    key = keys.rulings(visit.run.tenant, visit.run.id, binding.fingerprint)
    rulings = await visit.txn.load(key, Rulings, rare=not create)
    if rulings is None and not create:
        return Rulings()
    rulings = rulings or Rulings()
    _save(visit, binding, rulings)
    return rulings


def _save(visit: Visit, binding: Binding, rulings: Rulings) -> None:
    key = keys.rulings(visit.run.tenant, visit.run.id, binding.fingerprint)
    until = visit.guard.kept_until(visit.now)
    if rulings.run:
        visit.txn.put(key, rulings)
    elif any(one.rejected for one in rulings.each):
        rulings.run = visit.key
        visit.txn.put(key, rulings, None, {keys.REJECTIONS: 0})
    else:
        visit.txn.put(key, rulings, until)


def _is_alias(one: Binding, other: Binding) -> bool:
    """The same request under another spelling of its path, which servers overlook."""
    at_one_endpoint = one.place == other.place == "endpoint" and one.upstream == other.upstream
    return at_one_endpoint and not set(one.names).isdisjoint(other.names)


def _is_same_call(one: Binding, other: Binding) -> bool:
    if one.fingerprint != other.fingerprint:
        return False
    if one.upstream and other.upstream and one.upstream != other.upstream:
        return False
    if one.place == other.place:
        return one.names[0] == other.names[0]
    in_reply, at_endpoint = (one, other) if one.place == "reply" else (other, one)
    return at_endpoint.names[0] in in_reply.names
