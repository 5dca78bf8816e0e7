"""Whether a replica's resident memory is flat over the second half of a run."""

import re
from pathlib import Path

MAX_GROWTH_MB = 5
MIN_OPERATIONS = 40_000  # in a shorter run, bounded caches may still be filling at half time


class MemorySamples:
    def __init__(self, replica):
        self.replica = replica
        self._status = Path(f"/proc/{replica.process.pid}/status")  # so it can't have restarted
        self._samples = []  # (operations so far, MB)

    def take(self, operations):
        kilobytes = re.search(r"VmRSS:\s*(\d+)", self._status.read_text())[1]
        self._samples.append((operations, int(kilobytes) / 1024))

    @property
    def peak(self):
        return max(size for _, size in self._samples)

    @property
    def tenths(self):
        """The lowest in each tenth of the operations, which only what stays can raise."""
        total, parts = self._samples[-1][0] + 1, [[] for _ in range(10)]
        for operations, size in self._samples:
            parts[10 * operations // total].append(size)
        return [min(part, default=float("nan")) for part in parts]

    @property
    def growth(self):
        """From the tenth before half time to the last fifth.

        After a stalled client, the allocator can keep 10 MB of free memory for a whole tenth.
        """
        tenths = self.tenths
        return min(tenths[8:]) - tenths[4]
