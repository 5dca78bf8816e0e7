"""Where a history's entries stand in a request's bytes, so that most need not be read again."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Raw

from proxy.wire.json_access import Json, new_id
from proxy.wire.splice import splice

_SEPARATOR = re.compile(rb"\s*[,\]]\s*")


def entry_spans(body: bytes, key: str) -> tuple[int, Iterator[tuple[int, int]]]:
    """How many entries the array `key` has, and where each starts and ends.

    The spans stop early in a body that isn't laid out as expected.
    """
    try:
        entries = _decoder(key).decode(body).entries
    except (msgspec.MsgspecError, ValueError, RecursionError):
        entries = []
    return len(entries), _spans(body, key, entries)


def splice_history(body: bytes, key: str, old: list[Json], document: Json) -> bytes:
    """As `splice`, but each stretch of the very objects of `old` is carried over unread."""
    spans = list(entry_spans(body, key)[1])
    if len(spans) != len(old):
        return splice(body, document)
    positions = {id(entry): position for position, entry in enumerate(old)}

    def shift(numbered: tuple[int, Json]) -> int | None:
        position = positions.pop(id(numbered[1]), None)
        return None if position is None else position - numbered[0]

    mark = new_id("")
    entries: list[Any] = []
    stretches: list[memoryview] = []
    pieces, done = [], 0
    for by, group in groupby(enumerate(document[key]), shift):
        numbers, members = zip(*group, strict=True)
        if by is None or spans[numbers[0] + by][0] < done:
            entries += members
            continue
        start, end = spans[numbers[0] + by][0], spans[numbers[-1] + by][1]
        entries.append(f"{mark} {len(stretches)}")
        pieces += [body[done:start], f'"{entries[-1]}"'.encode()]
        stretches.append(memoryview(body)[start:end])
        done = end
    short = splice(b"".join([*pieces, body[done:]]), document | {key: entries})
    first, *others = short.split(f'"{mark} '.encode())
    parts: list[bytes | memoryview] = [first]
    for other in others:
        number, _, rest = other.partition(b'"')
        parts += [stretches[int(number)], rest]
    return b"".join(parts)


def _spans(body: bytes, key: str, entries: list[Raw]) -> Iterator[tuple[int, int]]:
    head = re.search(rb'"%b"\s*:\s*\[\s*' % key.encode(), body) if entries else None
    start = head.end() if head else 0
    for entry in entries:
        end = start + len(entry)
        if not (body.startswith(entry, start) and (after := _SEPARATOR.match(body, end))):
            return
        yield start, end
        start = after.end()


@cache
def _decoder(key: str) -> "msgspec.json.Decoder[Any]":
    request = msgspec.defstruct("Entries", [("entries", list[Raw])], rename={"entries": key})
    return msgspec.json.Decoder(request)
