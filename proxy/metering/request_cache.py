"""Reading a model request, paying only for what is new since its conversation's last turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.conversation import ModelRequest
from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.wire.format import Format
from proxy.wire.history_prefix import ParsedPrefix, older_parts

_MIN_CACHED_BYTES = 16 * 1024  # a body's size, then its growth, before its prefix is cached
_MAX_INLINE_BYTES = 256 * 1024
_MAX_BYTES = 48 * 1024 * 1024
_MAX_ENTRIES = 256
_IDLE_SECONDS = 300
_TAIL_BYTES = 200  # bytes at a prefix's end, where conversations with one system prompt differ


class _CachedPrefix(Struct):
    format: Format
    prefix: ParsedPrefix
    prefix_tail: bytes
    body_size: int
    used_at: float


class RequestCache:
    def __init__(self) -> None:
        self._entries: list[_CachedPrefix] = []

    async def read(
        self,
        format: Format,
        path: str,
        query: Mapping[str, str],
        body: bytes,
        reserve_memory: Callable[[bytes], Awaitable[None]],  # for what is new, before it is parsed
    ) -> ModelRequest:
        entry = self._find(format, body) if len(body) > _MIN_CACHED_BYTES else None
        prefix = entry.prefix if entry else ParsedPrefix()
        await reserve_memory(rest := prefix.without(body))
        if len(body) > (entry.body_size if entry else 0) + _MIN_CACHED_BYTES:
            prefix = await self._extend(format, prefix, body, rest)
            if len(newest := prefix.without(body)) < len(rest):
                await reserve_memory(rest := newest)  # this alone stays as the request's document
        if len(rest) > _MAX_INLINE_BYTES:
            request = await asyncio.to_thread(_read, format, path, query, rest)
        else:
            request = _read(format, path, query, rest)
        if prefix.raw:
            prefix.restore(request, body)
        return request

    async def evict_idle(self) -> None:
        oldest = time.monotonic() - _IDLE_SECONDS
        self._entries = [entry for entry in self._entries if entry.used_at > oldest]

    def _find(self, format: Format, body: bytes) -> _CachedPrefix | None:
        for entry in reversed(self._entries):
            raw = entry.prefix.raw
            if (
                body.endswith(entry.prefix_tail, 0, len(raw))
                and entry.format is format
                and body.startswith(raw)
            ):
                entry.used_at = time.monotonic()
                return entry
        return None

    async def _extend(
        self, format: Format, known: ParsedPrefix, body: bytes, rest: bytes
    ) -> ParsedPrefix:
        await asyncio.sleep(0)  # here and below, so that one large request doesn't stall the others
        prefix, end = ParsedPrefix(history_at=known.history_at), 0
        prefix.add(known)
        prefix.places = replace(known.places)
        for start, cut, entries, part in older_parts(format, rest):
            prefix.history_at = prefix.history_at or start
            prefix.places.entries += entries
            prefix.add(part)
            end = cut + len(body) - len(rest)
            await asyncio.sleep(0)
        if not end:
            return known
        prefix.raw = memoryview(body)[:end]
        others = [entry for entry in self._entries if entry.prefix is not known]
        others.sort(key=lambda entry: entry.used_at)
        others.append(
            _CachedPrefix(
                format, prefix, bytes(prefix.raw[-_TAIL_BYTES:]), len(body), time.monotonic()
            )
        )
        size = sum(entry.body_size for entry in others)
        while size > _MAX_BYTES or len(others) > _MAX_ENTRIES:
            size -= others.pop(0).body_size
        self._entries = others
        return prefix


def _read(format: Format, path: str, query: Mapping[str, str], body: bytes) -> ModelRequest:
    try:
        document = parse(body)
    except BadInput as error:
        raise type(error)(f"The request's body can't be read. {error}") from None
    return format.read_request(path, query, document)
