"""Running a rule against the store: load, call it, commit, and retry if what it read is stale."""

import asyncio
import logging
import random
import time
from collections import ChainMap
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import starmap
from typing import Concatenate, ParamSpec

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
from proxy.guard.keyed_lock import KeyedLock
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
    new_commit_id,
)

Arguments = ParamSpec("Arguments")
RunRule = Callable[[RunContext], Value]

_MAX_TRIES = 100
_MAX_WARNED_WINDOWS = 10_000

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
        self.warned_windows: set[str] = set()
        self.unstored_answers: dict[str, tuple[str, str]] = {}  # by lease: tenant and identity
        self._queues = KeyedLock()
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
        ctx: RunContext
        counts: dict[str, Count] = {}

        def apply(txn: Transaction) -> Value:
            nonlocal ctx
            ctx = RunContext(txn, caller, upstream)
            return ctx.apply(rule) if save else rule(ctx)

        queue = keys.run(caller.tenant, caller.run or SHARED)
        try:
            result = await self._until_committed(queue, apply, counts)
        except Refusal:
            await self._after_commit(ctx, committed, counts)
            raise
        await self._after_commit(ctx, committed, counts)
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
        fresh: dict[str, Versioned] = {}  # also what is absent, or too large to be remembered
        exceeded: dict[str, int] = {}
        store_now, tries = None, 0
        await self._queues.acquire(queue)
        try:
            while tries < _MAX_TRIES:
                known = ChainMap(fresh, self.records.known) if fresh else self.records.known
                txn = Transaction(
                    known.get, self.policy, self.clock(), self.replica, self.alive_until, exceeded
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
                    if (failure := await self._commit(txn, counts)) is None:
                        raise
                else:
                    if (failure := await self._commit(txn, counts)) is None:
                        return value
                tries += 1
                if failure.over:
                    exceeded[failure.over] = failure.counts[failure.over].used
                    continue
                if tries > 2:
                    await asyncio.sleep(random.random() * min(tries, 25) / 500)
                fresh = await self.records.read(list(txn.versions))
        finally:
            self._queues.release(queue)
        raise StoreUnavailable("Other replicas keep changing the same records.")

    async def _commit(self, txn: Transaction, counts: dict[str, Count]) -> CommitResult | None:
        """The store's result if it refused the commit, else None."""
        if txn.events:
            write_audit_log(txn)
            queue_notices(txn)
        commit_id, changes = new_commit_id(), txn.changes()
        puts, adds = starmap(Put, changes + txn.appended), starmap(Add, txn.adds.values())
        commit = Commit(
            commit_id, txn.versions.copy(), [*puts], [*adds], txn.durable, txn.replicated
        )
        # A lease counts as open from before the store can list it.
        opened = txn.opened_leases - self.open_leases
        self.open_leases |= opened
        try:
            if not (result := await self.store.commit(commit)).is_committed:
                self.open_leases -= opened
                return result
        except BaseException:
            self.open_leases -= opened
            raise
        counts |= result.counts
        for key, data, _, lists in changes:
            txn.versions[key] = ABSENT if data is None else commit_id
            self.records.remember(key, commit_id, data)
            if data is None or lists == {}:
                self.open_leases.discard(key)
            elif lists and keys.REPLICAS in lists:
                self.alive_until = lists[keys.REPLICAS]
                self.liveness.note_own_heartbeat()
        for event in txn.events:
            self.emit(event)
        return None

    async def _after_commit(
        self,
        ctx: RunContext,
        committed: Callable[[RunContext], None] | None,
        counts: dict[str, Count],
    ) -> None:
        if committed:
            committed(ctx)
        for counter, window in ctx.charged:
            if (used := counts[counter].used) >= (window.limit or 0) * ctx.rules.budgets.warn_at:
                await self._warn_of(ctx, window, used)

    async def _warn_of(self, ctx: RunContext, window: Window, used: int) -> None:
        """Only a commit shows where a window stands, so its signal takes a second one."""
        limit = window.limit or 0
        is_spent = used >= limit
        # A store that has gone back may have lost the signal.
        warning = f"{self.store.generation} {ctx.run.tenant} {window.name} {limit} {is_spent}"
        if warning in self.warned_windows:
            return
        with suppress(StoreUnavailable):  # the next call that is charged will try again
            rule = partial(signal_window, window=window, used=used, spent=is_spent)
            await self.on_run(ctx.caller, ctx.upstream, rule)
            if len(self.warned_windows) >= _MAX_WARNED_WINDOWS:
                self.warned_windows.clear()
            self.warned_windows.add(warning)
