"""What a store does: versioned records, ordered lists of them, and conditional counters.

A log is a list of records that are written once. A record is claimed when due by listing it at
its due time, paging up to now, and moving that time forward under its version.
"""

import os
import random
from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

ABSENT = 0  # the version of a record that does not exist
# Raise it with any change that an earlier release would misread, in a store or in a record.
FORMAT = 1
# Counters stop here, where Redis's scripts stop counting exactly.
MAX_COUNT = 2**53

_commit_ids = random.Random()  # its own, since a seeded one would make new commits pass for repeats
os.register_at_fork(after_in_child=_commit_ids.seed)


class StoreUnavailable(Exception):
    """It can't be reached or written. The message names the cause and holds no password."""

    may_have_arrived = True  # False only where nothing can have been applied


class StoreLost(StoreUnavailable):
    """It is empty, another, or older than what was committed. Only an operator can end that."""


class StoreUnusable(Exception):
    """It will never open as it is: a bad URL, a foreign file, a newer format."""


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise StoreUnusable(
            f"{where} was written by a newer Mayday: it has format {found}, and this release "
            f"reads format {FORMAT}. Upgrade Mayday, or use another store."
        )


class Record(Struct, frozen=True, gc=False):
    key: str
    value: bytes
    version: int


class ListEntry(Struct, frozen=True, gc=False):
    record: Record
    score: float


class Put(Struct, frozen=True):
    key: str
    value: bytes | None  # None deletes the record and takes it off its lists
    expires_at: float | None = None  # when `sweep` may remove it
    lists: Mapping[str, float] | None = None  # all its lists and its score in each; None keeps them


class Count(Struct, frozen=True, gc=False):
    used: int = 0
    held: int = 0


class Add(Struct, frozen=True, gc=False):
    key: str
    used: int = 0
    held: int = 0
    limit: int | None = None  # the commit fails if `used + held` would end above it
    expires_at: float | None = None


def new_commit_id() -> int:
    return _commit_ids.getrandbits(62) + 1


class Commit(Struct, frozen=True):
    # Random, from 1 to 2**62. It becomes the version of each record put, so a version never comes
    # back after a delete. A commit that is sent again after a lost reply is applied once.
    id: int
    expect: Mapping[str, int] = {}  # the versions that records, written or only read, must have
    puts: Sequence[Put] = ()
    adds: Sequence[Add] = ()  # at most one per key
    durable: bool = False  # on disk, and on the replicas that are waited for, before it returns
    replicated: bool = False  # on those replicas, with no need for a disk


class CommitResult(Struct, frozen=True):
    """If `stale` or `over` is set, the commit was not applied."""

    stale: bool = False
    over: str | None = None  # the first counter that would pass its limit
    counts: Mapping[str, Count] = {}  # each added counter after the commit, or `over` as it stands

    @property
    def is_committed(self) -> bool:
        return not (self.stale or self.over)


APPLIED = CommitResult()
STALE = CommitResult(stale=True)


class Store(Protocol):
    @property
    def generation(self) -> int:
        """It rises when the store goes on without some of this process's commits."""

    @property
    def known_time(self) -> float:
        """A time that the store's clock has reached: at least that of this process's commits."""

    async def time(self) -> float:
        """By the store's clock, which all replicas share."""

    async def get(self, keys: Sequence[str]) -> list[Record | None]: ...

    async def versions(self, keys: Sequence[str]) -> list[int]: ...

    async def counts(self, keys: Sequence[str]) -> list[Count]: ...

    async def page(
        self,
        name: str,
        *,
        limit: int,
        after: tuple[float, str] | None = None,
        until: float | None = None,
        descending: bool = False,
    ) -> list[ListEntry]:
        """A list's records by score and then key, past `after`, with scores up to `until`."""

    async def size(self, name: str) -> int:
        """How many records a list has."""

    async def commit(self, commit: Commit) -> CommitResult:
        """All or nothing."""

    async def sweep(self, now: float, limit: int) -> int:
        """Remove up to `limit` expired records and counters. Until then they are still read."""

    async def purge(self, prefix: str, keep: Sequence[str] = ()) -> int:
        """Remove every record and counter whose key starts with `prefix`, and none of `keep`."""

    async def ping(self) -> None: ...

    async def close(self) -> None: ...
