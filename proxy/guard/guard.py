"""The one way into the guard."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from proxy.config.policy import Policy
from proxy.core import keys
from proxy.core.agent.runs import View, agent_run_view, has_changed
from proxy.core.allow import check_allowed, is_allowed_unverified
from proxy.core.call import Call
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.decisions import DecisionRequest, decide
from proxy.core.model.call import ModelCall
from proxy.core.problems import Refusal, mayday_headers
from proxy.core.reload_failure import ReloadFailure
from proxy.core.routes.lookups import LookupResult
from proxy.core.run import SHARED
from proxy.core.signal import Decision, Signal
from proxy.core.signals.pauses import pause_run, pause_tenant
from proxy.core.signals.timeouts import end_if_overdue
from proxy.core.tools.catalog import learn_tools
from proxy.core.top_ups import top_up_period
from proxy.core.transaction import Transaction, Value, decode
from proxy.guard.erasure import erase_tenant, forget_idle_tenants
from proxy.guard.model_reservation import ModelReservation
from proxy.guard.outages import Outages
from proxy.guard.queries import Erased
from proxy.guard.replicas import deregister, reload_failures, start_heartbeat
from proxy.guard.run_index import RunIndex
from proxy.guard.run_lookup import named_run, run_of_tool_call
from proxy.guard.runner import RuleRunner
from proxy.guard.tool_reservation import ToolReservation
from proxy.guard.totals import Totals
from proxy.guard.version_watcher import POLL_SECONDS
from proxy.metering.request_cache import RequestCache
from proxy.store.protocol import Store, StoreUnavailable
from proxy.wire.format import Format

_SWEEP_SECONDS = 30
_PAGE_SIZE = 200


class Guard(RuleRunner):
    """`start` it before the first call, and `stop` it after the last. The store stays open."""

    def __init__(self, policy: Policy, store: Store, clock: Callable[[], float] = time.time):
        super().__init__(policy, store, clock)
        self.request_cache = RequestCache()
        self.totals = Totals(self)
        self.run_index = RunIndex(self)

    async def start(self) -> None:
        outages = Outages(self)
        self.listeners += [self.totals.count, outages.observe]
        await start_heartbeat(self)
        self.tasks.every(POLL_SECONDS, self.changes.poll)
        self.tasks.every(0.5, self._end_overdue_signals)
        self.tasks.every(1, outages.report)
        self.tasks.every(1, outages.resolve_past_ones)
        self.tasks.every(2, self.totals.flush)
        self.tasks.every(_SWEEP_SECONDS, self._sweep)
        self.tasks.every(_SWEEP_SECONDS, self.request_cache.evict_idle)
        self.tasks.every(_SWEEP_SECONDS, partial(self.run_index.drop, if_old=True))
        self.tasks.every(600, partial(forget_idle_tenants, self))

    async def stop(self) -> None:
        self.changes.release_all()
        await self.tasks.cancel()
        with suppress(StoreUnavailable):  # then the other replicas will find this one silent
            await deregister(self)

    # Agents

    def reserve_model(
        self, caller: Caller, call: ModelCall, format: Format | None = None
    ) -> ModelReservation:
        """It reserves once its `admit` passes, which a held call asks more than once."""
        return ModelReservation(self, caller, call, format)

    async def reserve_tool(
        self,
        caller: Caller,
        call: Call,
        lookup: Callable[[], Awaitable[LookupResult]] | None = None,
        mcp_round: str | None = None,
    ) -> ToolReservation:
        """Or a Refusal. `lookup` makes the read that the contract declares, and never raises."""
        reservation = ToolReservation(self, caller, call, lookup)
        await reservation.admit(mcp_round)
        return reservation

    async def admit_mcp_message(
        self, caller: Caller, upstream: str, *, even_closed: bool
    ) -> dict[str, str]:
        """For all but tool calls, which only a closed run stops. Gives the reply's headers."""

        def rule(ctx: RunContext) -> dict[str, str]:
            if ctx.run.closed and not even_closed:
                ctx.check_open()
            if not even_closed:
                check_allowed(ctx)
            return mayday_headers(ctx.run.id, None, ctx.signal_id)

        try:
            return await self.on_run(await named_run(self, caller), upstream, rule, save=False)
        except StoreUnavailable:  # they pass, as HTTP reads do
            if not (even_closed or is_allowed_unverified(self.policy, caller.tenant, upstream)):
                raise
            return mayday_headers(caller.run or SHARED)

    async def learn_tools(self, tenant: str, upstream: str, tools: list[Any]) -> None:
        await self.transact(keys.catalog(tenant, upstream), learn_tools, tenant, upstream, tools)

    async def find_run(self, caller: Caller, call: Call | None = None) -> Caller:
        return await run_of_tool_call(self, caller, call)

    async def apply(
        self, caller: Caller, rule: Callable[[RunContext, Any], Value], request: object
    ) -> Value:
        """One of `core.agent`'s rules, for what an agent sends about its own run."""
        return await self.on_run(caller, None, lambda ctx: rule(ctx, request))

    async def read_run(
        self, caller: Caller, wait: float = 0, *, until_decided: bool = False
    ) -> View:
        """Wait for a change of status, signals or answer. Spending alone is no change."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        ctx = first = await self.on_run(caller, None, lambda ctx: ctx, save=False)
        while not ctx.run.closed and not self.changes.draining and loop.time() < deadline:
            if not ctx.stops if until_decided else has_changed(first, ctx):
                break
            if self.changes.waiting >= self.policy.limits.holds:
                detail = "Too many requests are waiting already (limits.holds)."
                raise Refusal("too-early", detail, run_id=ctx.run.id, retry_after=1)
            await self.changes.wait(ctx.watched(), deadline - loop.time())
            ctx = await self.on_run(caller, None, lambda ctx: ctx, save=False)
        return agent_run_view(ctx)

    # Reviewers

    async def decide(self, signal_id: str, request: DecisionRequest) -> Signal:
        return await self.on_signal(signal_id, partial(decide, request=request))

    async def pause(self, tenant: str, run_id: str | None, by: str, reason: str | None) -> Signal:
        if run_id is None:
            return await self.transact(keys.tenant(tenant), pause_tenant, tenant, by, reason)
        return await self.on_run(Caller(tenant, run_id), None, lambda c: pause_run(c, by, reason))

    async def top_up(
        self,
        tenant: str,
        user: str | None,
        period: str,
        decision: Decision,
        tenants: frozenset[str] | None,
    ) -> None:
        queue = keys.top_ups(tenant)
        await self.transact(queue, top_up_period, tenant, user, period, decision, tenants)

    async def erase(self, tenant: str, by: str, *, force: bool, keep_spend: bool) -> Erased:
        erased = await erase_tenant(self, tenant, by, force=force, keep_spend=keep_spend)
        await self.run_index.drop()
        return erased

    async def reload_failures(self) -> list[ReloadFailure]:
        return await reload_failures(self)

    async def transact_page(
        self, name: str, rule: Callable[[Transaction, list[str]], Value]
    ) -> Value | None:
        """Apply the rule to the keys of a list's first records. None if it has none."""
        page = [listed.record for listed in await self.store.page(name, limit=_PAGE_SIZE)]
        for record in page:
            self.records.remember(record.key, record.version, record.value)
        return await self.transact(name, rule, [record.key for record in page]) if page else None

    async def _end_overdue_signals(self) -> None:
        for listed in await self.store.page(keys.TIMEOUTS, limit=_PAGE_SIZE, until=self.clock()):
            with suppress(Refusal):  # it was deleted meanwhile
                await self.on_signal(decode(listed.record.value, Signal).id, end_if_overdue)

    async def _sweep(self) -> None:
        while await self.store.sweep(self.clock(), _PAGE_SIZE) == _PAGE_SIZE:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
