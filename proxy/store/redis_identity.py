"""Noticing that Redis has lost data, by what one process remembers of it."""

import logging
import secrets

from proxy.store.protocol import StoreLost
from proxy.store.redis_address import RedisAddress
from proxy.store.redis_setup import IDENTITY_KEY, run_script

log = logging.getLogger(__name__)

RESTORING = "restoring"
LOSSES = {
    "empty": "it was found empty",
    "another": "it is another store",
    "older": "it is older than what was committed",
}


class StoreIdentity:
    """Each process numbers its own commits, so that no other's can hide that they are gone."""

    def __init__(self, address: RedisAddress) -> None:
        self.generation = 0
        self.acknowledged = 0  # the last commit that Redis said it had applied
        self.replicated = 0  # the last that enough of its replicas had
        self._address = address
        self._id = ""
        self._process = f"process:{secrets.token_hex(8)}"

    @property
    def expected(self) -> str:
        """As `lua/check.lua` takes it."""
        return f"{self._id} {self._process} {self.acknowledged}"

    @property
    def forget_command(self) -> tuple[str, ...]:
        return ("HDEL", IDENTITY_KEY, self._process)

    async def verify(self) -> None:
        """For each new connection. Raises StoreLost."""
        address = self._address
        # Where only some commits wait for a replica, a failover is expected to lose others.
        required = self.replicated if address.wait_for_replicas else self.acknowledged
        lost, found, last_commit = await run_script(
            address.connection, "identify", self._id, self._process, required, new_store_id()
        )
        if lost:
            raise store_lost(address.label, lost.decode())
        if self._id and found.decode() != self._id:
            log.warning("%s was restored, or its loss was accepted.", address.label)
            self.generation += 1
            self.acknowledged = self.replicated = 0
        elif last_commit < self.acknowledged:
            log.warning("%s lost recent commits that waited for no replica.", address.label)
            self.generation += 1
            self.acknowledged = last_commit
        self._id = found.decode()


def new_store_id() -> str:
    return secrets.token_hex(8)


def store_lost(label: str, kind: str) -> StoreLost:
    if kind == RESTORING:
        return StoreLost(
            f"{label}: a restore has not finished. If it has stopped, run `mayday restore` again."
        )
    return StoreLost(
        f"{label} has lost data: {LOSSES.get(kind, kind)}. Put it back with `mayday restore FILE`, "
        "or go on without it with `mayday accept-loss`."
    )
