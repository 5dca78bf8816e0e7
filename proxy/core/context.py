"""What a rule is given: one run, the rules that apply to it, and the time."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from proxy.core import keys
from proxy.core.budgets import Window
from proxy.core.caller import Caller
from proxy.core.events import CallRefused
from proxy.core.problems import Refusal
from proxy.core.run import SHARED, OpenSignal, Run, ScopePauses
from proxy.core.steps import note_refusal
from proxy.core.transaction import Transaction, Value


class KnownTenant(Struct):
    name: str


class RunContext:
    def __init__(self, txn: Transaction, caller: Caller, upstream: str | None = None) -> None:
        """Loads the caller's run, or else the tenant's shared one. It is made if there is none."""
        tenant, run_id, now = caller.tenant, caller.run or SHARED, txn.now
        self.txn, self.now, self.caller, self.upstream = txn, now, caller, upstream
        self.key = keys.run(tenant, run_id)
        self.subject = (now, tenant, run_id)  # the first fields of an event
        # Counters with their windows, to be held against `warn_at` after the commit.
        self.charged: list[tuple[str, Window]] = []
        stored = txn.load(self.key, Run, usually_absent=run_id.startswith("run_"))
        self.run = run = stored or Run(tenant=tenant, id=run_id, created_at=now, updated_at=now)
        self.is_new = stored is None
        self._found_by = run.found_by
        self.user = run.user or caller.user
        self._scope_keys = keys.scope_pauses(tenant, self.user)
        self.scope_pauses: dict[str, ScopePauses] = {}
        for key in self._scope_keys:
            if scope := txn.load(key, ScopePauses, usually_absent=True):
                self.scope_pauses[key] = scope
        in_scope_pause = bool(self.scope_pauses) and self._follow_scope_pauses()
        if is_shared := run_id == SHARED:
            self.workflow = caller.workflow
        else:
            run.adopt(caller, is_new=self.is_new, in_scope_pause=in_scope_pause)
            self.workflow = run.workflow
        self.rules = txn.policy.rules_for(tenant, self.workflow)
        if self.workflow and (run.workflow_named_in_stop or is_shared) and self.stops:
            self.rules = txn.policy.rules_while_stopped(tenant, self.workflow)
        self.enforcing = self.rules.mode == "enforce"

    def _follow_scope_pauses(self) -> bool:
        """Leave those that have ended out of the run's clock. True if one is still open."""
        scopes = self.scope_pauses.values()
        for span in sorted(span for scope in scopes for span in scope.ended):
            self.run.skip_pause(*span)
        return any(scope.open for scope in scopes)

    @property
    def pauses(self) -> list[OpenSignal]:
        if not (self.run.open_signals or self.scope_pauses):
            return []
        return self.run.pauses(self.scope_pauses.values(), self.upstream)

    @property
    def stops(self) -> list[OpenSignal]:
        """Its pauses, and then the signals that block single calls."""
        blocks = (one for one in self.run.open_signals if one.action == "block")
        return self.pauses + [one for one in blocks if one.covers(self.upstream)]

    @property
    def signal_id(self) -> str | None:
        for entry in self.pauses or self.run.open_signals:
            if entry.covers(self.upstream):
                return entry.id
        return None

    def watched(self) -> dict[str, int]:
        """The versions of the records that any decision on this run changes."""
        return {key: self.txn.versions[key] for key in (self.key, *self._scope_keys)}

    def refusal(self, kind: str, detail: str, signal_id: str | None = None, **more: Any) -> Refusal:
        if signal_id and more.get("resumable"):
            more.setdefault("safe_message", self.rules.paused.message)
        self.txn.emit(CallRefused(*self.subject, kind))
        return Refusal(kind, detail, run_id=self.run.id, signal_id=signal_id, **more)

    def check_open(self) -> None:
        """What every request of an agent meets first."""
        run = self.run
        if run.closed:
            why = "" if run.closed == "closed" else f" ({run.closed})"
            raise self.refusal("run-closed", f"The run was closed{why}.")
        if self.is_new and self.enforcing and not run.is_shared:
            limit = self.txn.policy.limits.open_signals
            counter = keys.stopping_signals(run.tenant)
            if counter in self.txn.exceeded:
                detail = f"The tenant has {limit:,} unresolved signals (limits.open_signals)."
                raise self.refusal("too-many-signals", f"{detail} No new run can start.")
            self.txn.add(counter, limit=limit - 1)

    def apply(self, rule: "Callable[[RunContext], Value]") -> Value:
        """Run the rule, and save the run unless the refusal says that there is to be none."""
        try:
            result = rule(self)
        except Refusal as refusal:
            if not refusal.is_noted and any(isinstance(e, CallRefused) for e in self.txn.events):
                note_refusal(self.txn, self.run, refusal)
            if refusal.kind not in ("too-many-signals", "not-found"):
                self._save()
            raise
        self._save()
        return result

    def _save(self) -> None:
        run, txn, lists = self.run, self.txn, None
        if run.ticking_since is not None and (pauses := self.pauses):
            run.stop_clock(min(self.now, *(entry.since for entry in pauses)))
        if self.is_new or run.found_by != self._found_by:
            names = (keys.listed("runs"), keys.listed("runs", run.tenant))
            lists = dict.fromkeys(names, run.created_at)
            if self.is_new:
                note_tenant(txn, run.tenant)
            else:
                lists[keys.CHANGED_RUNS] = self.now
        txn.put(self.key, run, None if run.is_stopped else txn.kept_until, lists)


def note_tenant(txn: Transaction, tenant: str) -> None:
    if txn.load(keys.tenant(tenant), KnownTenant) is None:
        txn.put(keys.tenant(tenant), KnownTenant(tenant), lists={keys.TENANTS: 0})


def forget_tenant(txn: Transaction, tenant: str) -> None:
    """Unless a signal still stops one of its runs."""
    if (counter := keys.stopping_signals(tenant)) not in txn.exceeded:
        txn.put(keys.tenant(tenant), None)
        txn.add(counter, limit=0, expires_at=txn.now)
