"""A write that worked, and whose answer the agent did not get: its repeat is given that answer."""

from proxy.core.problems import Refusal
from proxy.core.recoveries import Recovery
from proxy.guard.callers import Caller
from proxy.guard.guard import Guard
from proxy.guard.leases import Intent
from proxy.guard.tools import writes
from proxy.guard.tools.attempts import Answer
from proxy.guard.tools.sealing import seal
from proxy.guard.visit import Visit, on_run
from proxy.store.protocol import StoreUnavailable

_STATE = "The upstream answered that it was applied, after the agent had left"

_being_kept: dict[str, tuple[str, str, str]] = {}  # by lease: replica, tenant and identity


class LateAnswer:
    """It outlives its request, so it holds nothing of that but digests."""

    def __init__(
        self,
        guard: Guard,
        caller: Caller,
        lease: str,
        intent: Intent,
        key: bytes,
        answer: Answer | None,
    ) -> None:
        self._guard = guard
        self._caller = caller
        self._lease = lease
        self._intent = intent
        self._key = key
        self._answer = answer

    async def keep(self, visit: Visit) -> None:
        lease, intent = self._lease, self._intent
        late = writes.Unknown(
            lease=lease,
            intent=intent,
            ended_at=visit.now,
            recovery=Recovery(lease, intent.target, _STATE, [], writes.ANSWERED_LATE, "inspect"),
            applied=True,
            answer=seal(self._answer, self._key) if self._answer else None,
        )
        await writes.land(visit, lease, intent, late)
        visit.txn.durable = True  # its lease may be gone, and nothing else would block it

    def take_back(self) -> None:
        """It was counted as delivered, and was not read after all."""
        guard = self._guard
        _being_kept[self._lease] = (guard.replica, self._caller.tenant, self._intent.identity)
        guard.spawn(self._keep_surely())

    async def _keep_surely(self) -> None:
        try:
            await self._commit()
        except (StoreUnavailable, Refusal):
            self._guard.insist(self._commit)

    async def _commit(self) -> None:
        await on_run(self._guard, self._caller, self._intent.upstream, self.keep)
        del _being_kept[self._lease]


def is_being_kept(visit: Visit, identity: str) -> bool:
    """The repeat of a client that has just left may be quicker than the store."""
    return (visit.guard.replica, visit.run.tenant, identity) in _being_kept.values()
