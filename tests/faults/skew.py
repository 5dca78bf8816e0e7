"""A replica whose wall clock is wrong, by another amount at each start."""

from tests.support.mayday import Subprocess

MIN_SKEW, MAX_SKEW = 2, 300  # seconds

# Before Mayday is imported, since it binds `time.time` as a default argument.
_LAUNCHER = """
import runpy, time
true_time, true_ns = time.time, time.time_ns
time.time = lambda: true_time() + {skew}
time.time_ns = lambda: true_ns() + int({skew} * 1e9)
runpy.run_module("proxy", run_name="__main__")
"""


class SkewedReplica(Subprocess):
    def __init__(self, policy_path, store_url, rng, *, is_ahead):
        """It is ahead and behind by turns."""
        super().__init__(policy_path, store_url)
        self.skews = []  # at each start
        self._rng, self._sign = rng, 1 if is_ahead else -1

    @property
    def skew(self):
        return self.skews[-1]

    async def start(self):
        seconds = MIN_SKEW * (MAX_SKEW / MIN_SKEW) ** self._rng.random()  # as often small as large
        self.skews.append(self._sign * seconds)
        self._sign *= -1
        self.launcher = ("-c", _LAUNCHER.format(skew=self.skew))
        return await super().start()
