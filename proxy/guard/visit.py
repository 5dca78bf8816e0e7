"""One transaction on one run."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import Struct

from proxy.core.budgets import Window
from proxy.core.problems import Refusal
from proxy.core.runs import SHARED, Allowance, Open, Pauses, Run
from proxy.guard import keys
from proxy.guard.callers import Caller
from proxy.guard.events import Event
from proxy.guard.guard import Guard
from proxy.guard.txn import Txn

Value = TypeVar("Value")


class KnownTenant(Struct):
    name: str


class Visit:
    def __init__(
        self,
        guard: Guard,
        txn: Txn,
        run: Run,
        caller: Caller,
        upstream: str | None,
        wide: dict[str, Pauses | None],
    ) -> None:
        self.guard = guard
        self.txn = txn
        self.now = txn.now
        self.run = run
        self.key = keys.run(run.tenant, run.id)
        self.upstream = upstream
        self.is_new = False
        # A run keeps its first user and workflow, so that an agent can't change its own rules.
        owner = caller if run.is_shared else run
        self.user, self.workflow = owner.user, owner.workflow
        self.wide = wide
        self.rules = guard.policy.rules_for(run.tenant, self.workflow)
        if self.workflow and (run.workflow_named_in_stop or run.is_shared) and self._is_stopped():
            self.rules = guard.policy.rules_while_stopped(run.tenant, self.workflow)
        self.enforcing = self.rules.mode == "enforce"
        self.charged: list[Window] = []  # to be held against `warn_at` after the commit

    @classmethod
    async def open(
        cls, guard: Guard, txn: Txn, caller: Caller, upstream: str | None = None
    ) -> "Visit":
        """The caller's run, or else the tenant's shared one. It is made if there is none."""
        tenant, run_id = caller.tenant, caller.run or SHARED
        stored = await txn.load(keys.run(tenant, run_id), Run, rare=run_id.startswith("run_"))
        run = stored or Run(tenant=tenant, id=run_id, created_at=txn.now, updated_at=txn.now)
        user, wide = run.user or caller.user, {}
        for owner in (None, user) if user else (None,):
            key = keys.pauses(tenant, owner)
            wide[key] = await txn.load(key, Pauses, rare=True)
        in_pause = False
        if any(wide.values()):
            in_pause = any(one.open for one in wide.values() if one)
            for span in sorted(span for one in wide.values() if one for span in one.ended):
                run.skip(*span)
        if not run.is_shared:
            is_stopped = in_pause or run.is_stopped
            run.user, run.queued_at = user, run.queued_at or caller.queued_at
            run.began_in_pause = in_pause and (run.began_in_pause or stored is None)
            run.workflow_named_in_stop &= is_stopped
            has_begun = run.tokens or run.calls.count
            if caller.workflow and not run.workflow and not (is_stopped and has_begun):
                run.workflow, run.workflow_named_in_stop = caller.workflow, is_stopped
        visit = cls(guard, txn, run, caller, upstream, wide)
        visit.is_new = stored is None
        return visit

    def _is_stopped(self) -> bool:
        own = (one for one in self.run.open if one.covers(self.upstream))
        return bool(self.pauses) or any(one.action == "block" for one in own)

    @property
    def pauses(self) -> list[Open]:
        """The signals that pause this run here, its own first."""
        own = []
        for one in self.run.open:
            if one.action == "pause" and one.covers(self.upstream):
                own.append(one)
        for pauses in self.wide.values():
            if pauses:
                known = {entry.id for entry in own}
                own += [entry for entry in pauses.open if entry.id not in known]
        return own

    @property
    def status(self) -> str:
        return "closed" if self.run.closed else "paused" if self.pauses else "active"

    @property
    def signal_id(self) -> str | None:
        for entry in self.pauses or self.run.open:
            if entry.covers(self.upstream):
                return entry.id
        return None

    def allowance(self) -> Allowance:
        """What the run has used of this pause, which lasts as long as any signal keeps it up."""
        pauses, run = self.pauses, self.run
        upstream = pauses[0].upstream
        allowance = run.allowances.get(upstream) if upstream else run.allowance
        if allowance is None or all(entry.id != allowance.pause for entry in pauses):
            allowance = Allowance(pauses[0].id)
            if upstream:
                run.allowances[upstream] = allowance
            else:
                run.allowance = allowance
        return allowance

    def watched(self) -> dict[str, int]:
        """The committed versions of the records that any decision on this run changes."""
        watched = (self.key, *self.wide)
        return {key: self.txn.versions[key] for key in watched}

    def refusal(self, kind: str, detail: str, signal_id: str | None = None, **more: Any) -> Refusal:
        if signal_id and more.get("liftable"):
            more.setdefault("safe_message", self.rules.paused.message)
        self.tell("refusal", kind=kind)
        return Refusal(kind, detail, run_id=self.run.id, signal_id=signal_id, **more)

    def come_in(self) -> None:
        """What every request of an agent meets first."""
        run = self.run
        if run.closed:
            why = "" if run.closed == "closed" else f" ({run.closed})"
            raise self.refusal("run-closed", f"The run was closed{why}.")
        if self.is_new and self.enforcing and not run.is_shared:
            most = self.guard.policy.limits.open_signals
            counter = keys.stopping_signals(run.tenant)
            if counter in self.txn.over:
                detail = f"The tenant has {most:,} unresolved signals (limits.open_signals)."
                raise self.refusal("too-many-signals", f"{detail} No new run can start.")
            self.txn.add(counter, limit=most - 1)

    def go_on(self) -> None:
        """A call of the run has been let through."""
        self.run.updated_at = self.now
        self.run.start_clock(self.now)

    def tell(self, kind: str, /, **data: Any) -> None:
        run = self.run
        event = Event(kind=kind, at=self.now, tenant_id=run.tenant, run_id=run.id, data=data)
        self.txn.events.append(event)

    async def save(self) -> None:
        run, txn = self.run, self.txn
        if run.ticking_since is not None and (pauses := self.pauses):
            run.stop_clock(min(self.now, *(entry.since for entry in pauses)))
        lists = None
        if self.is_new:
            lists = dict.fromkeys((keys.listed("runs"), keys.listed("runs", run.tenant)), self.now)
            await note_tenant(txn, run.tenant)
        expires_at = None if run.is_stopped else self.guard.kept_until(self.now)
        txn.put(self.key, run, expires_at, lists)


async def note_tenant(txn: Txn, tenant: str) -> None:
    if await txn.load(keys.tenant(tenant), KnownTenant) is None:
        txn.put(keys.tenant(tenant), KnownTenant(tenant), lists={keys.TENANTS: 0})


async def on_run(
    guard: Guard, caller: Caller, upstream: str | None, work: Callable[[Visit], Awaitable[Value]]
) -> Value:
    async def visiting(txn: Txn) -> Value:
        visit = await Visit.open(guard, txn, caller, upstream)
        try:
            result = await work(visit)
        except Refusal as refusal:
            if refusal.kind not in ("too-many-signals", "not-found"):
                await visit.save()
            raise
        await visit.save()
        return result

    return await guard.records.transact(keys.run(caller.tenant, caller.run or SHARED), visiting)
