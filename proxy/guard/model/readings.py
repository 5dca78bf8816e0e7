"""Reading a model request, paying only for what is new since its conversation's last turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from proxy.core.documents import parse
from proxy.core.errors import BadInput
from proxy.wire.abridging import Past, older_parts
from proxy.wire.format import Format, ModelRequest

_WORTH_KEEPING = 16 * 1024  # a body's size, and then its growth, before its older turns are kept
_MOST_INLINE = 256 * 1024
_MOST_BYTES = 48 * 1024 * 1024
_MOST_KEPT = 256
_IDLE_SECONDS = 300
_TELLTALE = 200  # bytes at an opening's end, where conversations with one system prompt differ


class _Kept(Struct):
    format: Format
    past: Past
    telltale: bytes
    body_size: int
    used_at: float


class Readings:
    def __init__(self) -> None:
        self._kept: list[_Kept] = []

    async def read(
        self,
        format: Format,
        path: str,
        query: Mapping[str, str],
        body: bytes,
        weigh: Callable[[bytes], Awaitable[None]],  # sees what is new before any of it is parsed
    ) -> ModelRequest:
        kept = self._find(format, body) if len(body) > _WORTH_KEEPING else None
        past = kept.past if kept else Past()
        await weigh(rest := past.without(body))
        if len(body) > (kept.body_size if kept else 0) + _WORTH_KEEPING:
            past = await self._extend(format, past, body, rest)
            rest = past.without(body)
        if len(rest) > _MOST_INLINE:
            request = await asyncio.to_thread(_read, format, path, query, rest)
        else:
            request = _read(format, path, query, rest)
        if past.opening:
            past.restore(request, body)
        return request

    async def forget_idle(self) -> None:
        oldest = time.monotonic() - _IDLE_SECONDS
        self._kept = [kept for kept in self._kept if kept.used_at > oldest]

    def _find(self, format: Format, body: bytes) -> _Kept | None:
        for kept in reversed(self._kept):
            opening = kept.past.opening
            if (
                body.endswith(kept.telltale, 0, len(opening))
                and kept.format is format
                and body.startswith(opening)
            ):
                kept.used_at = time.monotonic()
                return kept
        return None

    async def _extend(self, format: Format, known: Past, body: bytes, rest: bytes) -> Past:
        await asyncio.sleep(0)  # here and below, so that one large request doesn't stall the others
        past, end = Past(history_at=known.history_at), 0
        past.add(known)
        for start, cut, part in older_parts(format, rest):
            past.history_at = past.history_at or start
            past.add(part)
            end = cut + len(body) - len(rest)
            await asyncio.sleep(0)
        if not end:
            return known
        past.opening = memoryview(body)[:end]
        others = [kept for kept in self._kept if kept.past is not known]
        others.sort(key=lambda kept: kept.used_at)
        others.append(
            _Kept(format, past, bytes(past.opening[-_TELLTALE:]), len(body), time.monotonic())
        )
        size = sum(kept.body_size for kept in others)
        while size > _MOST_BYTES or len(others) > _MOST_KEPT:
            size -= others.pop(0).body_size
        self._kept = others
        return past


def _read(format: Format, path: str, query: Mapping[str, str], body: bytes) -> ModelRequest:
    try:
        document = parse(body)
    except BadInput as error:
        raise type(error)(f"The request's body can't be read. {error}") from None
    return format.read_request(path, query, document)
