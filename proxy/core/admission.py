"""The one place where tool calls are let through or stopped, in a reply or at an endpoint."""

from collections.abc import Callable
from copy import deepcopy

from msgspec.structs import replace

from proxy.core.approvals import CallDecision, find_approvals, use_approvals
from proxy.core.call import Call, CallIdentity, CallSite, Effect, call_key, identity_of
from proxy.core.context import RunContext
from proxy.core.findings import Evidence, Finding
from proxy.core.gates import check_call, record_call
from proxy.core.joined_approvals import joined_approvals
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.run import OpenSignal
from proxy.core.signal import MAX_CALLS, SEVERITIES, BlockedCall
from proxy.core.signals.call_preview import blocked_call
from proxy.core.signals.lifecycle import SignalDetails, list_call, load_signal, raise_signal
from proxy.core.signals.routing import route_for
from proxy.core.spending import check_time_past_warning, count_calls
from proxy.core.steps import note_refusal, note_writes
from proxy.core.triggers import check_retry

MAY_HAVE_COMPLETED = "An earlier attempt may have completed."
_WORST_FIRST = ("call-rejected", "call-edited", "approval-required", "run-paused")


class Admission:
    """`check` each call, and then `commit`. Nothing is used up unless all of them pass.

    `again` is for a held reply that is being judged once more, which is no repeat.
    """

    def __init__(self, ctx: RunContext, site: CallSite, *, again: bool = False) -> None:
        self._ctx = ctx
        self._site = site
        self._again = again
        self._gates = deepcopy(ctx.run.gates) if ctx.run.gates.plan else ctx.run.gates
        self._calls: list[Call] = []
        self._copies: dict[tuple[str, str], int] = {}  # by name and fingerprint
        self._nth: list[int] = []  # which copy each of the calls is
        self._counted: list[int] = []  # those of them that count toward budgets
        self.approved: list[tuple[Call, list[CallDecision]]] = []
        self._writes: list[Call] = []
        self._notices: list[tuple[Finding, SignalDetails]] = []
        self._reads = 0  # in a pause
        self._over_budget = 0  # calls that were approved though they don't fit

    def check_all(self, calls: list[tuple[Call, Effect | None]]) -> None:
        """Each gets its signal, and the worst refusal is raised."""
        refusals = []
        for call, effect in calls:
            try:
                self.check(call, effect)
            except Refusal as refusal:
                refusals.append(refusal.with_traceback(None))
                note_refusal(self._ctx.txn, self._ctx.run, refusal, call)
        if refusals:
            refusals.sort(key=lambda one: ((*_WORST_FIRST, one.kind).index(one.kind), not one.tell))
            raise refusals.pop(0)  # a frame that kept it would be a cycle, and keep the request too

    def check(
        self,
        call: Call,
        effect: Effect | None,
        *,
        outcome_unknown: bool = False,
        check_repeat: Callable[[list[CallDecision]], None] | None = None,
    ) -> None:
        """With no `effect` it only carries the final answer: gates stop it, and pauses don't.

        `check_repeat` is an endpoint's own check. It is given the call's approvals.
        """
        ctx, run = self._ctx, self._ctx.run
        if effect and not call.is_continuation:
            self._counted.append(len(self._calls))
            self._writes += [call] if effect == "write" else []
        same = (call.name, call.fingerprint)
        self._copies[same] = self._copies.get(same, 0) + 1
        self._calls.append(call)
        self._nth.append(self._copies[same])
        findings = self._findings(call, effect)
        if findings or check_repeat or run.open_signals or run.has_call_decisions or ctx.pauses:
            identity = replace(self._identity(-1), outcome_unknown=outcome_unknown)
            self._check_rules(call, effect, identity, findings, check_repeat)
        if self._site == "reply" or not run.released_as(call):
            record_call(self._gates, call, effect or "read", ctx.rules)

    def commit(self) -> None:
        """It may still refuse, if the calls don't fit a budget."""
        ctx, site = self._ctx, self._site
        counted = [self._calls[index] for index in self._counted]
        count_calls(ctx, counted, self._over_budget, self._blocked_calls, again=self._again)
        for _, approvals in self.approved:
            use_approvals(ctx, approvals, site)
        if self._reads:
            ctx.run.use_allowance(ctx.pauses, site, self._reads)
        ctx.run.set_gates(self._gates)
        if self._writes:
            note_writes(ctx.txn, ctx.run, self._writes)
            ctx.txn.replicated = True  # a primary that was replaced would not know of a pause
        for finding, details in self._notices:
            raise_signal(ctx, finding, details)
        if counted or site == "endpoint":
            ctx.run.mark_active(ctx.now)

    def _check_rules(
        self,
        call: Call,
        effect: Effect | None,
        identity: CallIdentity,
        findings: list[Finding],
        check_repeat: Callable[[list[CallDecision]], None] | None,
    ) -> None:
        """In this order: rejections, pauses, repeats, gates, blocks, and other calls' gates."""
        ctx = self._ctx
        # Mayday will see this call again, and can refuse it where the agent reads the refusal.
        is_seen_again = self._site == "reply" and bool(call.upstream)
        usable = find_approvals(ctx, call, identity, self._what(call), leave_blocks=is_seen_again)
        taken = [one for _, approvals in self.approved for one in approvals]
        approvals = [
            one for one in usable if one.left.at(self._site) > sum(one is t for t in taken)
        ]
        if findings or self._meets_stop(call, effect):
            joined = {
                (one.cause, one.routes): one
                for one in joined_approvals(ctx, call)
                if one.left.endpoint
            }
            approvals += joined.values()  # of the same call approved twice, only one
        by_route = self._unapproved(call, findings, approvals)
        stops = [found for alike in by_route for found in alike]
        if effect == "write":
            self._check_write_in_pause(call, identity, stops, approvals)
        if check_repeat:
            check_repeat(approvals)
        if not (is_seen_again and all(found.action == "block" for found in stops)):
            refusals = [self._raise_signal(call, identity, alike) for alike in by_route]
            if any(refusals):
                raise next(filter(None, refusals))
        for entry in () if is_seen_again else ctx.stops:
            if entry.blocks(call_key(call)) and not self._may_pass(entry, approvals):
                raise self._stopped_by(entry, call, blocked_call(call, identity))
        if effect and (pauses := [p for p in ctx.pauses if not self._may_pass(p, approvals)]):
            self._check_allowance(call, effect, identity, pauses)
        self.approved += [(call, approvals)] if approvals else []
        self._over_budget += any(approval.over_budget for approval in approvals)
        details = SignalDetails(tool=call.tool, step=call.name)
        self._notices += [(found, details) for found in findings if found.action == "notify"]

    def _findings(self, call: Call, effect: Effect | None) -> list[Finding]:
        run, rules = self._ctx.run, self._ctx.rules
        findings = [
            replace(found, gate=True)
            for found in check_call(self._gates, call, effect or "read", rules, run.tenant)
            if {found.key, f"{found.key} @{self._route(found, call)}"}.isdisjoint(run.lifted_gates)
        ]
        return findings + check_retry(run.triggers, call, call.tool, rules) if effect else findings

    def _meets_stop(self, call: Call, effect: Effect | None) -> bool:
        """Whether an open signal would stop it, if it had no approval."""
        ctx, pauses = self._ctx, self._ctx.pauses
        if pauses and (effect == "write" or ctx.run.began_in_pause or self._reads_left(pauses) < 1):
            return True
        return any(entry.blocks(call_key(call)) for entry in ctx.stops)

    def _reads_left(self, pauses: list[OpenSignal]) -> int:
        used = self._ctx.run.allowance_in(pauses).reads.at(self._site) + self._reads
        return self._ctx.rules.paused.reads - used

    def _unapproved(
        self, call: Call, findings: list[Finding], approvals: list[CallDecision]
    ) -> list[list[Finding]]:
        """The findings that stop the call, by route, of the routes that have not approved it."""
        by_route: dict[str, list[Finding]] = {}
        edits = [one for one in approvals if one.is_edit]
        for found in findings:
            route = self._route(found, call)
            is_edited = any(one.cause == found.key and one.may_answer_for(route) for one in edits)
            if found.action != "notify" and not is_edited:
                by_route.setdefault(route, []).append(found)
        return [
            alike
            for route, alike in by_route.items()
            if not any(one.covers(route, [found.key for found in alike]) for one in approvals)
        ]

    def _check_write_in_pause(
        self,
        call: Call,
        identity: CallIdentity,
        stops: list[Finding],
        approvals: list[CallDecision],
    ) -> None:
        passed = [signal_id for approval in approvals for signal_id in approval.passes_signals]
        if pause := next((p for p in self._ctx.pauses if not p.gate and p.id not in passed), None):
            warnings = [MAY_HAVE_COMPLETED] if identity.outcome_unknown else []
            warnings += [f"It also needs approval: {found.reason}." for found in stops]
            refusal = self._stopped_by(
                pause, call, blocked_call(call, identity, " ".join(warnings))
            )
            if self._site == "endpoint":
                check_time_past_warning(self._ctx, pause, self._again)
            raise refusal

    def _raise_signal(
        self, call: Call, identity: CallIdentity, stops: list[Finding]
    ) -> Refusal | None:
        """One signal for all of one route's rules that the call meets, so one approval does."""
        stops.sort(key=lambda found: (found.action != "pause", -SEVERITIES.index(found.severity)))
        finding, others = stops[0], [found.reason for found in stops[1:]]
        evidence = finding.evidence + tuple(Evidence("policy", reason) for reason in others)
        warning = f"It also needs approval: {'; '.join(others)}." if others else None
        identity = replace(identity, gate=finding.key if finding.gate else None)
        details = SignalDetails(
            tool=call.tool,
            step=call.name,
            calls=[blocked_call(call, identity, warning)],
            call_key=None if finding.gate else call_key(call),
            again=self._again,
        )
        signal = raise_signal(self._ctx, replace(finding, evidence=evidence), details)
        if not signal.stops:
            return None
        kind = "approval-required" if finding.gate or finding.action == "block" else "run-paused"
        cause = "it needs a reviewer's approval: " * finding.gate + finding.reason
        detail = f"{self._what(call)}: {excerpt(cause, 500)}."
        return self._ctx.refusal(kind, detail, signal.id, resumable=True)

    def _check_allowance(
        self, call: Call, effect: Effect, identity: CallIdentity, pauses: list[OpenSignal]
    ) -> None:
        ctx, entry = self._ctx, next((one for one in pauses if not one.gate), pauses[0])
        if effect == "write":  # it isn't listed: it goes on once the gate's own calls are decided
            raise self._stopped_by(entry, call, None)
        self._reads += 1
        limit = ctx.rules.paused.reads
        if ctx.run.began_in_pause:
            reason = f"{entry.reason}, and this run began during that pause"
        elif self._reads_left(ctx.pauses) < 0:
            reason = f"the run has had the {limit} reads of a pause, and {entry.reason}"
        else:
            return
        listed = None if entry.gate else blocked_call(call, identity)
        raise self._stopped_by(entry, call, listed, reason)

    def _may_pass(self, entry: OpenSignal, approvals: list[CallDecision]) -> bool:
        """Whether one who approved the call may also decide this signal."""
        for approval in approvals:
            if approval.routes is None or entry.id in approval.passes_signals:
                return True
            if (signal := load_signal(self._ctx.txn, entry.id)) and signal.is_for(approval.routes):
                return True
        return False

    def _stopped_by(
        self, entry: OpenSignal, call: Call, listed: BlockedCall | None, reason: str | None = None
    ) -> Refusal:
        """A `reason` is given where the pause allows no more reads."""
        if listed:
            list_call(self._ctx, entry, listed)
        is_write = reason is None
        may_read, step = is_write and not self._ctx.run.began_in_pause, None
        if entry.gate:
            reason = reason or f"another call waits for approval: {entry.reason}"
            step = "Do not retry now." + " Reads still work." * may_read
            step += " Send it again once a reviewer has decided the call that waits."
        elif not may_read:
            step = "Do not retry. A reviewer can resume this run."
        kind = "run-paused" if entry.action == "pause" else "approval-required"
        detail = f"{self._what(call)}: {(reason or entry.reason).rstrip('.')}."
        refusal = self._ctx.refusal(kind, detail, entry.id, next_step=step, resumable=True)
        is_listed = listed and entry in self._ctx.run.open_signals
        refusal.is_unlisted_write = is_write and not is_listed
        return refusal

    def _identity(self, index: int) -> CallIdentity:
        return replace(identity_of(self._calls[index]), nth=self._nth[index])

    def _blocked_calls(self) -> list[BlockedCall]:
        counted = self._counted[: MAX_CALLS + 1]  # one more shows that there are more
        return [blocked_call(self._calls[i], self._identity(i)) for i in counted]

    def _route(self, finding: Finding, call: Call) -> str:
        return route_for(finding, call.tool, self._ctx.run.tenant, self._ctx.rules)

    def _what(self, call: Call) -> str:
        fate = "withheld" if self._site == "reply" else "not sent"
        return f"{excerpt(call.name, 200)} was {fate}"
