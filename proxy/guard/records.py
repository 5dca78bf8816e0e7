"""Records as this process last saw them, so that a rule seldom waits for a read."""

from proxy.core.transaction import NOT_STORED, Value, Versioned, decode
from proxy.store.protocol import Store

_GENERATION = 2048  # records; two generations are remembered
_MAX_REMEMBERED_BYTES = 64 * 1024


class RecordCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: dict[str, Versioned] = {}
        self._older: dict[str, Versioned] = {}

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

    def remembered(self, key: str) -> Versioned | None:
        return self._recent.get(key) or self._older.get(key)

    def remember(self, key: str, version: int, data: bytes | None) -> None:
        self._older.pop(key, None)
        if data is None or len(data) > _MAX_REMEMBERED_BYTES:
            self._recent.pop(key, None)
            return
        if len(self._recent) >= _GENERATION:
            self._older, self._recent = self._recent, {}
        self._recent[key] = (version, data)
