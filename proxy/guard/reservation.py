"""What the guard gives for a request that it has admitted."""

import asyncio
from contextvars import ContextVar
from functools import partial
from typing import Self

from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.problems import Refusal, mayday_headers
from proxy.core.recoveries import OutcomeReport, RecoveryEntry, recovery_view
from proxy.core.routes import Route
from proxy.core.run import SHARED
from proxy.core.transaction import Value
from proxy.guard.runner import RuleRunner, RunRule
from proxy.guard.tasks import Job

_collected: ContextVar["list[Reservation] | None"] = ContextVar("reservations", default=None)


def collect_reservations() -> "list[Reservation]":
    """A list of those that this task makes from now on, refused ones included."""
    _collected.set(collected := list[Reservation]())
    return collected


class Reservation:
    """A context manager, so that every way out of the request settles it, once."""

    def __init__(self, runner: RuleRunner, caller: Caller, upstream: str) -> None:
        self.rules = runner.policy.rules_unverified(
            caller.tenant, caller.workflow
        )  # until a commit
        self.signal_id: str | None = None
        self.route: str | None = None  # of the reply
        self.refused: tuple[str, str] | None = None  # the kind and route of its refusal
        if (collected := _collected.get()) is not None:
            collected.append(self)
        self._runner = runner
        self._caller = caller
        self._upstream = upstream
        self._is_unjudged = False  # it passed with the store down
        self._on_exit: RunRule[object] | None = None

    @property
    def run_id(self) -> str:
        return self._caller.run or SHARED

    def headers(self, route: str | None) -> dict[str, str]:
        self.route = route or self.route
        return mayday_headers(self.run_id, route, self.signal_id)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        rule, self._on_exit = self._on_exit, None
        if rule:
            await asyncio.shield(self._runner.tasks.run_until_stored(self._job(rule)))

    async def _commit(self, rule: RunRule[Value]) -> Value:
        try:
            return await self._runner.on_run(self._caller, self._upstream, rule, self._on_commit)
        except Refusal as refusal:
            self.refused = refusal.kind, refusal.route
            raise

    def _on_commit(self, ctx: RunContext) -> None:
        self.rules, self.signal_id = ctx.rules, ctx.signal_id

    def _commit_later(self, rule: RunRule[object]) -> None:
        self._runner.tasks.retry_until_stored(self._job(rule))

    def _job(self, rule: RunRule[object]) -> Job:
        """It may wait out a store's outage, so it holds no reference to the reservation."""
        return partial(self._runner.on_run, self._caller, self._upstream, rule)

    def _report(self, route: Route, step: str, entry: RecoveryEntry | None) -> OutcomeReport:
        self.route = route
        recovery = recovery_view(entry.recovery) if entry else None
        return OutcomeReport(self.run_id, route, step, self.signal_id, recovery)
