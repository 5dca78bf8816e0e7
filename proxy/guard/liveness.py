"""Telling which replicas have died, without comparing one machine's clock with another's."""

import math
import time
from collections.abc import Callable

from proxy.core.leases import SILENT_SECONDS, Replica

_FORGET_SECONDS = 60


class Liveness:
    """A replica is dead once this one has watched its record stay the same for long enough."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._beat_at = -math.inf
        self._seen: dict[str, tuple[Replica, float]] = {}  # each record, and since when

    @property
    def is_beating(self) -> bool:
        return self._clock() - self._beat_at < SILENT_SECONDS / 2

    def note_own_heartbeat(self) -> None:
        now = self._clock()
        # What silenced this replica, such as the store being down, may have silenced the others.
        oldest = now - _FORGET_SECONDS if self.is_beating else math.inf
        self._seen = {key: seen for key, seen in self._seen.items() if seen[1] >= oldest}
        self._beat_at = now

    def is_dead(self, replica: Replica) -> bool:
        """Given its record as it has just been read."""
        seen, since = self._seen.get(replica.id, (None, 0))
        if seen != replica:
            self._seen[replica.id] = (replica, self._clock())
            return False
        return self.is_beating and self._clock() - since >= SILENT_SECONDS
