"""Resolving an outage's signals once its upstream answers again, where the policy says to."""

from contextlib import suppress

from proxy.core import keys
from proxy.core.events import Event, UpstreamReplied
from proxy.core.problems import Refusal
from proxy.core.signal import Signal
from proxy.core.signals.endings import RECOVERED, resume_after_outage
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

    def observe(self, event: Event) -> None:
        if isinstance(event, UpstreamReplied) and event.upstream:
            if event.outage:
                self._answered.pop(event.upstream, None)
            elif event.route == "ok":
                self._answered[event.upstream] = event.at

    async def resolve_past_ones(self) -> None:
        if not self._runner.policy.resumes_after_outages:
            self._answered.clear()
        for upstream, at in list(self._answered.items()):
            lists = [keys.listed("outage", upstream)]
            async for _, signal in scan(self._runner, lists, Signal):
                if signal.created_at >= self._answered.get(upstream, 0):
                    break
                if await self._may_end(signal):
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
