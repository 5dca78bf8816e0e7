"""Records as this process last saw them, so that a rule seldom waits for a read."""

from collections import OrderedDict

from proxy.core.transaction import NOT_STORED, Value, Versioned, decode
from proxy.store.protocol import Store

_MAX_RECORDS = 4096
_MAX_REMEMBERED_BYTES = 64 * 1024


class RecordCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.known: OrderedDict[str, Versioned] = OrderedDict()  # the longest unchanged first

    async def get(self, key: str, kind: type[Value]) -> Value | None:
        """The record as it stands now, outside any transaction."""
        data = (await self.read([key]))[key][1]
        return None if data is None else decode(data, kind)

    async def read(self, keys: list[str]) -> dict[str, Versioned]:
        found = {}
        for key, record in zip(keys, await self._store.get(keys), strict=True):
            found[key] = (record.version, record.value) if record else NOT_STORED
            self.remember(key, *found[key])
        return found

    def remember(self, key: str, version: int, data: bytes | None) -> None:
        known = self.known
        if data is None or len(data) > _MAX_REMEMBERED_BYTES:
            known.pop(key, None)
            return
        known[key] = (version, data)
        known.move_to_end(key)
        if len(known) > _MAX_RECORDS:
            known.popitem(last=False)
