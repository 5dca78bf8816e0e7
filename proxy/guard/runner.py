"""Running a rule against the store: load, call it, commit, and retry if what it read is stale."""

import asyncio
import logging
import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Concatenate, ParamSpec
from weakref import WeakValueDictionary

from proxy.config.policy import Policy
from proxy.core import keys
from proxy.core.audit import write_audit_log
from proxy.core.budgets import Window
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.decisions import no_such_signal
from proxy.core.events import Event
from proxy.core.problems import Refusal
from proxy.core.redaction import remember_secrets
from proxy.core.reload_failure import ReloadFailure
from proxy.core.run import SHARED
from proxy.core.signal import Signal
from proxy.core.signals.lifecycle import load_signal
from proxy.core.signals.notifications import queue_notices
from proxy.core.spending import signal_window
from proxy.core.transaction import NeedRecord, NeedStoreTime, Transaction, Value, Versioned
from proxy.guard.liveness import Liveness
from proxy.guard.records import RecordCache
from proxy.guard.tasks import BackgroundTasks
from proxy.guard.version_watcher import VersionWatcher
from proxy.metering.prices import Prices
from proxy.metering.tokens import TokenCounter
from proxy.store.protocol import (
    ABSENT,
    Add,
    Commit,
    CommitResult,
    Count,
    Put,
    Store,
    StoreUnavailable,
)

Arguments = ParamSpec("Arguments")
RunRule = Callable[[RunContext], Value]

_MAX_TRIES = 100
_MAX_WARNED_WINDOWS = 10_000

_commit_ids = random.Random()  # its own, since a seeded one would make new commits pass for repeats
os.register_at_fork(after_in_child=_commit_ids.seed)

log = logging.getLogger(__name__)


class RuleRunner:
    def __init__(self, policy: Policy, store: Store, clock: Callable[[], float] = time.time):
        self.store = store
        self.clock = clock
        self.records = RecordCache(store)
        self.changes = VersionWatcher(store)
        self.tasks = BackgroundTasks()
        self.listeners: list[Callable[[Event], None]] = []
        self.tokens = TokenCounter(policy.tokenizer)
        self.replica = keys.new_id("rep")
        self.alive_until = 0.0  # as the store last heard from this replica
        self.liveness = Liveness()
        self.open_leases: set[str] = set()  # their keys, whatever the store may have forgotten
        self._leases_list = keys.listed("leases", self.replica)
        self.warned_windows: set[str] = set()
        self.unstored_answers: dict[str, tuple[str, str]] = {}  # by lease: tenant and identity
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.set_policy(policy)

    def set_policy(self, policy: Policy) -> None:
        """Calls that begin from now on follow this policy."""
        remember_secrets(policy.secrets())
        self.policy = policy
        self.reload_failure: ReloadFailure | None = None
        self.prices = Prices(policy.prices)

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            try:
                listener(event)
            except Exception:  # what is committed must still be answered
                log.exception("A listener failed on a %s event", event.kind)

    async def transact(
        self,
        queue: str,
        rule: Callable[Concatenate[Transaction, Arguments], Value],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Value:
        """The rule may run several times. Rules with the same `queue` take turns here."""
        return await self._until_committed(queue, lambda txn: rule(txn, *args, **kwargs), {})

    async def on_run(
        self,
        caller: Caller,
        upstream: str | None,
        rule: RunRule[Value],
        committed: Callable[[RunContext], None] | None = None,
        *,
        save: bool = True,
    ) -> Value:
        """`committed` is called after a refusal too. Without `save`, no run is made or changed."""
        tries: list[RunContext] = []
        counts: dict[str, Count] = {}

        def apply(txn: Transaction) -> Value:
            tries[:] = [ctx := RunContext(txn, caller, upstream)]
            return ctx.apply(rule) if save else rule(ctx)

        async def after_commit() -> None:
            if committed:
                committed(tries[0])
            for window in tries[0].charged:
                await self._warn_of(
                    tries[0], window, counts[keys.window(caller.tenant, window.name)]
                )

        queue = keys.run(caller.tenant, caller.run or SHARED)
        try:
            result = await self._until_committed(queue, apply, counts)
        except Refusal:
            await after_commit()
            raise
        await after_commit()
        return result

    async def on_signal(
        self, signal_id: str, rule: Callable[[Transaction, Signal, RunContext | None], None]
    ) -> Signal:
        """One transaction on a signal, and on its run if it has one."""

        def apply(txn: Transaction, ctx: RunContext | None = None) -> Signal:
            if (signal := load_signal(txn, signal_id)) is None:
                raise no_such_signal(signal_id)
            rule(txn, signal, ctx)
            return signal

        found = await self.records.get(key := keys.signal(signal_id), Signal)
        if found is None or found.run_id is None:
            return await self.transact(key, apply)
        caller = Caller(found.tenant_id, found.run_id, found.user_id, found.workflow_name)
        return await self.on_run(caller, None, lambda ctx: apply(ctx.txn, ctx))

    async def _until_committed(
        self, queue: str, rule: Callable[[Transaction], Value], counts: dict[str, Count]
    ) -> Value:
        fresh: dict[str, Versioned] = {}
        exceeded: dict[str, int] = {}
        store_now = None

        def lookup(key: str) -> Versioned | None:
            return fresh.get(key) or self.records.remembered(key)

        async with self._locks.setdefault(queue, asyncio.Lock()):
            tries = 0
            while tries < _MAX_TRIES:
                txn = Transaction(
                    lookup, self.policy, self.clock(), self.replica, self.alive_until, exceeded
                )
                txn.store_now = store_now
                try:
                    value = rule(txn)
                except NeedRecord as need:
                    fresh |= await self.records.read([need.key])
                    continue
                except NeedStoreTime:
                    store_now = await self.store.time()
                    continue
                except Refusal:
                    if (result := await self._commit(txn, counts)).is_committed:
                        raise
                else:
                    if (result := await self._commit(txn, counts)).is_committed:
                        return value
                tries += 1
                if result.over:
                    exceeded[result.over] = result.counts[result.over].used
                    continue
                if tries > 2:
                    await asyncio.sleep(random.random() * min(tries, 25) / 500)
                fresh = await self.records.read(list(txn.versions))
        raise StoreUnavailable("Other replicas keep changing the same records.")

    async def _commit(self, txn: Transaction, counts: dict[str, Count]) -> CommitResult:
        write_audit_log(txn)
        queue_notices(txn)
        commit_id, puts = _commit_ids.getrandbits(62) + 1, [Put(*one) for one in txn.changes()]
        appended = [Put(*one) for one in txn.appended]
        adds = [Add(key, *one) for key, one in txn.adds.items()]
        commit = Commit(commit_id, txn.versions.copy(), puts + appended, adds, txn.durable)
        if (result := await self._commit_noting_leases(commit)).is_committed:
            counts.update(result.counts)
            for put in puts:
                txn.versions[put.key] = ABSENT if put.value is None else commit_id
                self.records.remember(put.key, commit_id, put.value)
                if put.lists and keys.REPLICAS in put.lists:
                    self.alive_until = put.lists[keys.REPLICAS]
                    self.liveness.note_own_heartbeat()
                elif put.value is None or put.lists == {}:
                    self.open_leases.discard(put.key)
            for event in txn.events:
                self.emit(event)
        return result

    async def _commit_noting_leases(self, commit: Commit) -> CommitResult:
        """A lease counts as open from before the store can list it."""
        listed = {put.key for put in commit.puts if put.lists and self._leases_list in put.lists}
        new, result = listed - self.open_leases, None
        self.open_leases |= new
        try:
            return (result := await self.store.commit(commit))
        finally:
            if new and not (result and result.is_committed):
                self.open_leases -= new

    async def _warn_of(self, ctx: RunContext, window: Window, count: Count) -> None:
        """Only a commit shows where a window stands, so its signal takes a second one."""
        limit = window.limit or 0
        is_spent = count.used >= limit
        warning = f"{ctx.run.tenant} {window.name} {limit} {is_spent}"
        if count.used < limit * ctx.rules.budgets.warn_at or warning in self.warned_windows:
            return
        with suppress(StoreUnavailable):  # the next call that is charged will try again
            rule = partial(signal_window, window=window, used=count.used, spent=is_spent)
            await self.on_run(ctx.caller, ctx.upstream, rule)
            if len(self.warned_windows) >= _MAX_WARNED_WINDOWS:
                self.warned_windows.clear()
            self.warned_windows.add(warning)
