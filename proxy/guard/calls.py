"""The one place where tool calls are let through or stopped, in a reply or at an endpoint."""

from collections import Counter
from collections.abc import Awaitable, Callable
from copy import deepcopy

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.calls import Effect, ToolUse
from proxy.core.decisions import may_decide
from proxy.core.findings import Evidence, Finding
from proxy.core.gates import check_call, record_call
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.routing import route_for
from proxy.core.runs import Open
from proxy.core.signals import MOST_CALLS, SEVERITIES, Binding, BlockedCall, Place, Signal
from proxy.core.triggers import check_retry
from proxy.guard import keys
from proxy.guard.signals.alarms import About, list_calls, raise_signal
from proxy.guard.signals.rulings import Ruling, binding_of, blocked_call, call_key, rulings_on
from proxy.guard.spending import check_time_past_warning, count_calls
from proxy.guard.visit import Visit

MAY_HAVE_COMPLETED = "An earlier attempt may have completed."
_WORST_FIRST = ("call-rejected", "approval-required", "run-paused")


class Proposal(Struct):
    use: ToolUse
    effect: Effect
    tool: str  # the name to group by
    counts: bool = True
    doubted: bool = False  # the same write's outcome is unknown
    is_answer: bool = False  # it only carries the final answer: gates stop it, and pauses don't
    # The endpoint's own checks of a repeat. It is given the approval, if the call has one.
    hurdle: Callable[[Ruling | None], Awaitable[None]] | None = None


async def admit_calls(
    visit: Visit, proposals: list[Proposal], place: Place, *, again: bool = False
) -> None:
    """All of them pass and are counted, or a Refusal is raised and none is."""
    await (await hear_calls(visit, proposals, place, again=again)).let_through()


async def hear_calls(
    visit: Visit, proposals: list[Proposal], place: Place, *, again: bool
) -> "_Hearing":
    hearing = _Hearing(visit, proposals, place, again)
    refusals = []
    for index in range(len(proposals)):
        try:
            await hearing.hear(index)
        except Refusal as refusal:
            refusals.append(refusal.with_traceback(None))
    if refusals:
        ranks = {kind: rank for rank, kind in enumerate(_WORST_FIRST)}
        refusals.sort(key=lambda refusal: ranks.get(refusal.kind, len(ranks)))
        raise refusals.pop(0)  # a frame that kept it would be a cycle, and keep the request too
    return hearing


class _Hearing:
    """Nothing is used up until every call has been heard."""

    def __init__(self, visit: Visit, proposals: list[Proposal], place: Place, again: bool) -> None:
        self._visit = visit
        self._proposals = proposals
        self._place = place
        self._again = again
        gates = visit.run.gates
        self._memory = deepcopy(gates) if gates.plan else gates
        self._bindings: list[Binding] = []
        self._approvals: list[Ruling] = []
        self._notices: list[tuple[Finding, About]] = []
        self._reads = 0
        self._excused = 0  # calls that were approved though they don't fit the budget

    async def hear(self, index: int) -> None:
        visit, proposal = self._visit, self._proposals[index]
        findings = self._findings(proposal)
        if findings or proposal.hurdle or visit.run.open or visit.run.has_rulings or visit.pauses:
            await self._weigh(proposal, self._binding(index), findings)
        if not self._was_released(proposal.use):
            record_call(self._memory, proposal.use, proposal.effect, visit.rules)

    async def _weigh(
        self, proposal: Proposal, binding: Binding, findings: list[tuple[Finding, bool]]
    ) -> None:
        visit, use = self._visit, proposal.use
        # Mayday will see this call again, and can refuse it where the agent reads the refusal.
        deferrable = self._place == "reply" and use.upstream is not None
        rulings = await rulings_on(visit, binding)
        for ruling in rulings:
            if ruling.rejected and not (deferrable and ruling.blocks):
                note = f" The reviewer's note: {ruling.note}" if ruling.note else ""
                detail = f"{self._what(use)}: a reviewer rejected it.{note}"
                raise visit.refusal("call-rejected", detail, ruling.signal_id)
        is_rejected = any(ruling.rejected for ruling in rulings)
        approvals = [] if is_rejected else [one for one in rulings if self._passes_left(one)]
        by_route: dict[str, list[tuple[Finding, bool]]] = {}
        for found, is_gate in findings:
            if found.action != "notify":
                by_route.setdefault(self._route(found, proposal), []).append((found, is_gate))
        for route, alike in list(by_route.items()):
            if any(one.covers(route, [_gate_of(f) for f, _ in alike]) for one in approvals):
                del by_route[route]
        stops = [stop for alike in by_route.values() for stop in alike]

        past = [signal_id for approval in approvals for signal_id in approval.past]
        stuck = next((p for p in visit.pauses if not p.gate and p.id not in past), None)
        if stuck and proposal.effect == "write":
            warnings = [MAY_HAVE_COMPLETED] if proposal.doubted else []
            warnings += [f"It also needs approval: {found.reason}." for found, _ in stops]
            call = blocked_call(use, binding, " ".join(warnings) or None)
            refusal = await self._stopped_by(stuck, use, call)
            if self._place == "endpoint":
                await check_time_past_warning(visit, stuck, self._again)
            raise refusal
        if proposal.hurdle:
            await proposal.hurdle(max(approvals, key=lambda a: a.binding.doubted, default=None))
        if stops and not (deferrable and all(f.action == "block" for f, _ in stops)):
            refusals = [await self._stop_at(one, proposal, binding) for one in by_route.values()]
            if any(refusals):
                raise next(filter(None, refusals))
        if not deferrable:
            await self._check_blocks(use, binding, approvals)
        if not proposal.is_answer:
            await self._check_pause(proposal, binding, approvals)
        self._approvals += approvals
        self._excused += any(approval.over_budget for approval in approvals)
        self._notices += [
            (found, About(tool=proposal.tool, step=use.name))
            for found, _ in findings
            if found.action == "notify"
        ]

    async def let_through(self) -> None:
        visit = self._visit
        excused = self._excused
        uses = [proposal.use for proposal in self._proposals if proposal.counts]
        await count_calls(visit, uses, self._place, excused, self._counted, again=self._again)
        for approval in self._approvals:
            approval.left = approval.left.after(self._place, -1)
            visit.txn.durable = True
        if self._reads:
            allowance = visit.allowance()
            allowance.reads = allowance.reads.after(self._place, self._reads)
        visit.run.gates = self._memory
        for finding, about in self._notices:
            await raise_signal(visit, finding, about)
        if not all(proposal.is_answer for proposal in self._proposals):
            visit.go_on()

    def _counted(self) -> list[BlockedCall]:
        counted = [(index, one) for index, one in enumerate(self._proposals) if one.counts]
        return [blocked_call(one.use, self._binding(index)) for index, one in counted[:MOST_CALLS]]

    def _binding(self, index: int) -> Binding:
        if not self._bindings:
            twins: Counter[Binding] = Counter()
            for proposal in self._proposals:
                first = replace(binding_of(proposal.use, self._place), doubted=proposal.doubted)
                twins[first] += 1
                self._bindings.append(replace(first, nth=twins[first]))
        return self._bindings[index]

    def _passes_left(self, ruling: Ruling) -> bool:
        taken = sum(approval is ruling for approval in self._approvals)
        return not ruling.rejected and getattr(ruling.left, self._place) > taken

    def _was_released(self, use: ToolUse) -> bool:
        return self._place == "endpoint" and any(
            one.fingerprint == use.fingerprint and use.name in one.name
            for one in self._visit.run.handed
        )

    def _findings(self, proposal: Proposal) -> list[tuple[Finding, bool]]:
        """Each with whether it is a gate's."""
        run, rules, use = self._visit.run, self._visit.rules, proposal.use
        findings = []
        for found in check_call(self._memory, use, proposal.effect, rules, run.tenant):
            gate = _gate_of(found)
            if {gate, f"{gate} @{self._route(found, proposal)}"}.isdisjoint(run.lifted):
                findings.append((found, True))
        if not proposal.is_answer:
            findings += [(one, False) for one in check_retry(run.watch, use, proposal.tool, rules)]
        return findings

    def _route(self, finding: Finding, proposal: Proposal) -> str:
        return route_for(finding, proposal.tool, self._visit.run.tenant, self._visit.rules)

    async def _is_passed(self, entry: Open, approvals: list[Ruling]) -> bool:
        """Whether one who approved the call may also decide this signal."""
        if not approvals or any(one.routes is None or entry.id in one.past for one in approvals):
            return bool(approvals)
        signal = await self._visit.txn.load(keys.signal(entry.id), Signal)
        return any(signal is None or may_decide(one.routes, signal) for one in approvals)

    async def _stop_at(
        self, stops: list[tuple[Finding, bool]], proposal: Proposal, binding: Binding
    ) -> Refusal | None:
        """One signal for all of one route's rules that the call meets, so one approval does."""
        use = proposal.use
        stops.sort(
            key=lambda stop: (stop[0].action != "pause", -SEVERITIES.index(stop[0].severity))
        )
        (finding, is_gate), others = stops[0], [found.reason for found, _ in stops[1:]]
        evidence = finding.evidence + tuple(Evidence("policy", reason) for reason in others)
        warning = f"It also needs approval: {'; '.join(others)}." if others else None
        binding = replace(binding, gate=_gate_of(finding) if is_gate else None)
        about = About(
            tool=proposal.tool,
            step=use.name,
            calls=[blocked_call(use, binding, warning)],
            call_key=None if is_gate else call_key(use),
            gate=is_gate,
            again=self._again,
        )
        signal = await raise_signal(self._visit, replace(finding, evidence=evidence), about)
        if signal.stops:
            kind = "approval-required" if is_gate or finding.action == "block" else "run-paused"
            cause = f"it needs a reviewer's approval: {finding.reason}"
            detail = f"{self._what(use)}: {excerpt(cause if is_gate else finding.reason, 500)}."
            return self._visit.refusal(kind, detail, signal.id, liftable=True)
        return None

    async def _check_blocks(self, use: ToolUse, binding: Binding, approvals: list[Ruling]) -> None:
        for entry in self._visit.run.open:
            blocks = entry.covers(self._visit.upstream) and entry.blocks(call_key(use))
            if blocks and not await self._is_passed(entry, approvals):
                raise await self._stopped_by(entry, use, blocked_call(use, binding))

    async def _check_pause(
        self, proposal: Proposal, binding: Binding, approvals: list[Ruling]
    ) -> None:
        visit, use = self._visit, proposal.use
        if not (pauses := [p for p in visit.pauses if not await self._is_passed(p, approvals)]):
            return
        entry = next((entry for entry in pauses if not entry.gate), pauses[0])
        if proposal.effect == "read":
            self._reads += 1
            most = 0 if visit.run.began_in_pause else visit.rules.paused.reads
            if getattr(visit.allowance().reads, self._place) + self._reads <= most:
                return
            entry_reason = f"the run has had the {most} reads of a pause, and {entry.reason}"
            if visit.run.began_in_pause:
                entry_reason = f"{entry.reason}, and this run began during that pause"
            call = None if entry.gate else blocked_call(use, binding)
            raise await self._stopped_by(entry, use, call, entry_reason)
        # It isn't listed: it can go on by itself once the gate's own calls are decided.
        raise await self._stopped_by(entry, use, None)

    async def _stopped_by(
        self, entry: Open, use: ToolUse, call: BlockedCall | None, reason: str | None = None
    ) -> Refusal:
        if call:
            await list_calls(self._visit, entry, [call])
        out_of_reads = reason is not None or self._visit.run.began_in_pause
        if entry.gate and not reason:
            reason = f"another call waits for approval: {entry.reason}"
        kind = "run-paused" if entry.action == "pause" else "approval-required"
        detail = f"{self._what(use)}: {(reason or entry.reason).rstrip('.')}."
        reads = "" if out_of_reads else " Reads still work."
        way_on = "Send it again once a reviewer has decided the call that waits."
        step = f"Do not retry now.{reads} {way_on}" if entry.gate else None
        if out_of_reads and not entry.gate:
            step = "Do not retry. A reviewer can resume this run."
        return self._visit.refusal(kind, detail, entry.id, next_step=step, liftable=True)

    def _what(self, use: ToolUse) -> str:
        return (
            f"{excerpt(use.name, 200)} was {'withheld' if self._place == 'reply' else 'not sent'}"
        )


def _gate_of(finding: Finding) -> str:
    return excerpt(f"{finding.trigger} {finding.target}", 300)
