"""Watching upstreams' replies, to report an outage and to resolve its signals once it is over."""

from contextlib import suppress

from proxy.core import keys
from proxy.core.events import Event, UpstreamReplied
from proxy.core.hashing import digest
from proxy.core.problems import Refusal
from proxy.core.signal import Signal
from proxy.core.signals.endings import RECOVERED, resume_after_outage
from proxy.core.signals.outages import MAX_RUNS, Outage, record_answer, record_failures
from proxy.guard.queries import latest_of_run, scan
from proxy.guard.runner import RuleRunner

# An upstream whose reads work while its writes fail would otherwise keep a run circling for ever.
MAX_RESUMES = 3
_RESUMES_COUNTED_FOR = 3600  # seconds
_SIGNALS_LOOKED_AT = 50


class Outages:
    def __init__(self, runner: RuleRunner) -> None:
        self._runner = runner
        self._answered: dict[str, float] = {}  # when each upstream last worked
        # Of model upstreams, and not yet stored: the last answer, and the runs that failed since.
        self._last_answers: dict[str, float] = {}
        self._failures: dict[str, dict[str, float]] = {}

    def observe(self, event: Event) -> None:
        if not (isinstance(event, UpstreamReplied) and (name := event.upstream)):
            return
        upstream = self._runner.policy.upstreams.get(name)
        is_model = upstream and upstream.kind == "model"  # a failing tool has triggers of its own
        if event.outage:
            self._answered.pop(name, None)
            if is_model and len(runs := self._failures.setdefault(name, {})) < MAX_RUNS:
                runs[digest(event.tenant_id, event.run_id or "")] = event.at
        elif event.route == "ok":
            self._answered[name] = event.at
            if is_model:
                self._last_answers[name] = event.at
                self._failures.pop(name, None)

    async def report(self) -> None:
        """Apart from the calls' own commits, so that the runs of one outage never contend."""
        runner = self._runner
        for name in list(self._last_answers):
            at = self._last_answers.pop(name)
            outage = await runner.records.get(keys.outage(name), Outage)
            if outage and outage.runs:
                await runner.transact(keys.outage(name), record_answer, name, at)
        for name in list(self._failures):
            if name not in self._last_answers and (runs := self._failures.pop(name, None)):
                await runner.transact(keys.outage(name), record_failures, name, runs)

    async def resolve_past_ones(self) -> None:
        if not self._runner.policy.resumes_after_outages:
            self._answered.clear()
        for upstream, at in list(self._answered.items()):
            lists = [keys.listed("outage", upstream)]
            async for _, signal in scan(self._runner, lists, Signal):
                if signal.created_at >= self._answered.get(upstream, 0):
                    break
                if signal.run_id and await self._may_end(signal):
                    with suppress(Refusal):  # it was deleted meanwhile
                        await self._runner.on_signal(signal.id, resume_after_outage)
            if self._answered.get(upstream) == at:
                del self._answered[upstream]

    async def _may_end(self, signal: Signal) -> bool:
        runner, tenant = self._runner, signal.tenant_id
        if not runner.policy.rules_for(tenant, signal.workflow_name).resume_after_outage:
            return False
        earlier = await latest_of_run(
            runner, "signals", Signal, tenant, signal.run_id or "", _SIGNALS_LOOKED_AT
        )
        since = signal.created_at - _RESUMES_COUNTED_FOR
        resumes = [
            decision
            for other in earlier
            for decision in other.decisions
            if decision.decision == RECOVERED
            and other.upstream == signal.upstream
            and since < decision.at < signal.created_at
        ]
        return len(resumes) < MAX_RESUMES
