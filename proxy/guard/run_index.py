"""Finding runs by id, user, goal and status.

The index is in the memory of the process that is asked. It follows two lists in the store, so an
agent's call pays nothing for it, and it covers runs that any replica or release has stored.
"""

import asyncio
import heapq

from msgspec import Struct

from proxy.core import keys
from proxy.core.run import Run
from proxy.core.signals.grouping import SignalSummary
from proxy.core.transaction import decode
from proxy.guard import queries
from proxy.guard.queries import Mark, Page, RunSearch, RunWithPauses
from proxy.guard.runner import RuleRunner

MAX_INDEXED = 250_000  # the newest. Older runs are searched in the store, a page at a time
_LIFETIME_SECONDS = 3600  # then it is dropped, with what it has of runs that have expired
_LATE_SECONDS = 10  # a commit may land this long after the time that it carries
_BATCH = 200
_MAX_CHECKED = 20_000  # for one page


class _Stored(Struct, gc=False):
    """The part of a run that is indexed. Decoding skips the rest."""

    tenant: str
    id: str
    created_at: float
    user: str | None = None
    goal: str | None = None
    closed: str | None = None


class _Entry(Struct, gc=False):
    created_at: float
    tenant: str
    user: str
    text: str
    is_closed: bool


class RunIndex:
    def __init__(self, runner: RuleRunner) -> None:
        self._runner = runner
        self._lock = asyncio.Lock()
        self._entries: dict[str, _Entry] = {}
        self._built_at = self._read_at = 0.0
        self._generation = runner.store.generation
        self._oldest: Mark | None = None  # set where there are runs that it has no room for

    async def search(
        self, search: RunSearch, limit: int, cursor: str | None
    ) -> Page[RunWithPauses]:
        """Newest first. Each run that is found is read from the store, and checked again."""
        after = queries.mark_of(cursor) if cursor else None
        if not (search.words or search.user or search.status):
            return await self._scan(search, limit, cursor)
        async with self._lock:
            await self._catch_up()
            entries, oldest = self._entries, self._oldest
        if after and oldest and after <= oldest:
            return await self._scan(search, limit, cursor)
        paused = await self._maybe_paused(search) if search.status == "paused" else None
        fits = _Filter(search)
        marks = (
            mark
            for key, entry in entries.items()
            if fits(entry)
            and (paused is None or key in paused or entry.tenant in paused)
            and (mark := (entry.created_at, key))
            and (after is None or mark < after)
            and (oldest is None or mark >= oldest)
        )
        candidates = heapq.nlargest(_MAX_CHECKED, marks)
        found: list[RunWithPauses] = []
        for start in range(0, len(candidates), _BATCH):
            records = await self._runner.store.get([key for _, key in candidates[start:][:_BATCH]])
            found += await self._checked(search, [decode(r.value, Run) for r in records if r])
            if len(found) > limit:
                last = found[limit - 1].run
                mark = (last.created_at, keys.run(last.tenant, last.id))
                return Page(found[:limit], queries.cursor_of(mark))
        end = candidates[-1] if len(candidates) == _MAX_CHECKED else oldest
        return Page(found, end and queries.cursor_of(end))

    async def drop(self, *, if_old: bool = False) -> None:
        async with self._lock:
            if not if_old or self._runner.clock() > self._built_at + _LIFETIME_SECONDS:
                self._clear()

    def _clear(self) -> None:
        self._entries, self._read_at, self._oldest = {}, 0, None

    async def _catch_up(self) -> None:
        now, everyone = self._runner.clock(), [keys.listed("runs")]
        if self._generation != (current := self._runner.store.generation):  # no list shows a loss
            self._generation = current
            self._clear()
        if self._read_at:
            since = (self._read_at - _LATE_SECONDS, "")
            for lists in (everyone, [keys.CHANGED_RUNS]):
                async for (_, key), run in queries.scan(self._runner, lists, _Stored, after=since):
                    self._entries[key] = _entry(run)
        else:
            self._built_at = now
            async for mark, run in queries.scan(self._runner, everyone, _Stored, newest_first=True):
                self._entries[mark[1]] = _entry(run)
                if len(self._entries) >= MAX_INDEXED:
                    self._oldest = mark
                    break
        self._read_at = now

    async def _maybe_paused(self, search: RunSearch) -> set[str]:
        """The keys of runs, and the tenants where a pause reaches past one run."""
        lists = queries.lists_of("unresolved", search.tenants)
        return {
            keys.run(one.tenant_id, one.run_id)
            if one.scope == "run" and one.run_id
            else one.tenant_id
            async for _, one in queries.scan(self._runner, lists, SignalSummary)
            if one.stops
        }

    async def _scan(self, search: RunSearch, limit: int, cursor: str | None) -> Page[RunWithPauses]:
        lists, fits = queries.lists_of("runs", search.tenants), _Filter(search)
        page = await queries.page_of(
            self._runner, lists, Run, lambda run: fits(_entry(run)), limit=limit, cursor=cursor
        )
        return Page(await self._checked(search, page.items), page.next)

    async def _checked(self, search: RunSearch, runs: list[Run]) -> list[RunWithPauses]:
        fits = _Filter(search)
        standings = await queries.statuses(self._runner, [run for run in runs if fits(_entry(run))])
        return [one for one in standings if search.status in (None, one.status)]


class _Filter:
    def __init__(self, search: RunSearch) -> None:
        self._search = search
        self._words, self._user = search.words.casefold().split(), search.user.casefold()

    def __call__(self, entry: _Entry) -> bool:
        tenants, status = self._search.tenants, self._search.status
        return (
            (tenants is None or entry.tenant in tenants)
            and (not self._user or entry.user == self._user)
            and (status is None or entry.is_closed == (status == "closed"))
            and all(map(entry.text.__contains__, self._words))
        )


def _entry(run: _Stored | Run) -> _Entry:
    user = (run.user or "").casefold()
    text = f"{run.id} {user} {run.goal or ''}".casefold()
    return _Entry(run.created_at, run.tenant, user, text, run.closed is not None)
