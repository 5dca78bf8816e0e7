"""What a rule reads and wants written. It does no I/O: the guard loads and commits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import msgspec

from proxy.config.policy import Policy
from proxy.core.events import Event

Value = TypeVar("Value")
Versioned = tuple[int, bytes | None]
Lists = Mapping[str, float] | None  # all its lists and its score in each; None keeps them
Change = tuple[str, bytes | None, float | None, Lists]  # a key, its value, its expiry, its lists
Addition = tuple[str, int, int, int | None, float | None]  # as `Transaction.add` takes them
NOT_STORED: Versioned = (0, None)

encode = msgspec.msgpack.Encoder().encode
_decoder: Callable[[Any], "msgspec.msgpack.Decoder[Any]"] = cache(msgspec.msgpack.Decoder)


def decode(value: bytes, kind: type[Value]) -> Value:
    decoded: Value = _decoder(kind).decode(value)
    return decoded


class Need(Exception):
    """A rule lacks something that takes I/O. The guard gets it, and runs the rule again."""


@dataclass
class NeedRecord(Need):
    key: str


class NeedStoreTime(Need):
    pass


class Transaction:
    """One try at a rule. A Refusal commits what was done before it; any other error doesn't.

    Records may be out of date. The commit checks the version of each that was loaded, and the rule
    runs again if one has changed.
    """

    def __init__(
        self,
        lookup: Callable[[str], Versioned | None],
        policy: Policy,
        now: float,
        replica: str = "",
        alive_until: float = 0,
        exceeded: Mapping[str, int] = {},
    ) -> None:
        self.policy = policy
        self.now = now
        self.store_now: float | None = now  # None until the guard has asked the store
        self.kept_until = now + policy.retention.days * 86400
        self.replica = replica
        self.alive_until = alive_until  # as the store last heard from this replica
        self.exceeded = exceeded  # what is used of each counter whose limit an earlier try hit
        self.durable = False  # it must be on disk before anyone is answered
        self.replicated = False  # it must reach the store's replicas, but need not reach a disk
        self.events: list[Event] = []
        self.versions: dict[str, int] = {}  # of all that was loaded
        self.adds: dict[str, Addition] = {}
        self.appended: list[Change] = []
        self.opened_leases: set[str] = set()  # their keys
        self._lookup = lookup
        self._loaded: dict[str, bytes] = {}
        self._values: dict[str, Any] = {}
        self._puts: dict[str, tuple[float | None, Lists]] = {}

    def load(self, key: str, kind: type[Value], *, usually_absent: bool = False) -> Value | None:
        """The same object each time. `usually_absent` saves a read: the commit checks the guess."""
        value: Value | None = self._values.get(key)
        if value is None and key not in self._values:
            if (found := self._lookup(key)) is None and not usually_absent:
                raise NeedRecord(key)
            self.versions[key], data = found or NOT_STORED
            if data:
                self._loaded[key], value = data, _decoder(kind).decode(data)
            self._values[key] = value
        return value

    def store_time(self) -> float:
        """By the clock that all replicas share. Unlike `now`, it costs a round trip."""
        if self.store_now is None:
            raise NeedStoreTime
        return self.store_now

    def put(
        self, key: str, value: Any, expires_at: float | None = None, lists: Lists = None
    ) -> None:
        """The value is encoded at the commit, so later changes to it count. None deletes."""
        self._values[key] = value
        if lists is None and key in self._puts:
            lists = self._puts[key][1]
        self._puts[key] = (expires_at, lists)

    def append(self, key: str, value: Any, expires_at: float, lists: Lists = None) -> None:
        """A record under a new key, which this process is unlikely to read again."""
        self.appended.append((key, encode(value), expires_at, lists))

    def add(
        self,
        key: str,
        used: int = 0,
        held: int = 0,
        limit: int | None = None,
        expires_at: float | None = None,
    ) -> None:
        """Add to a counter. Past `limit` the rule runs again, and finds the key in `exceeded`."""
        if key in self.adds:
            _, earlier_used, earlier_held, earlier_limit, _ = self.adds[key]
            if limit is None and earlier_limit is not None:
                limit = earlier_limit + used + held  # a limit binds only the add that gave it
            used, held = used + earlier_used, held + earlier_held
        self.adds[key] = (key, used, held, limit, expires_at)

    def emit(self, event: Event) -> None:
        self.events.append(event)

    def changes(self) -> list[Change]:
        """What was put, less what is as it was."""
        changes = []
        for key, (expires_at, lists) in self._puts.items():
            data = None if (value := self._values[key]) is None else encode(value)
            if lists is not None or key not in self.versions or data != self._loaded.get(key):
                changes.append((key, data, expires_at, lists))
        return changes
