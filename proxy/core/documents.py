"""JSON in, and digests out."""

import json
from collections.abc import Iterator
from functools import cache
from hashlib import blake2b
from typing import Any

import msgspec

from proxy.core.errors import BadInput, TooLarge

MAX_DEPTH = 200
MAX_VALUES = 1_000_000  # parsed, each takes many times its bytes

_SLICE = 256 * 1024
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'",[{'))

# orjson would reserve twelve times the text's size, and crashes if memory then runs out.
_read_quickly = msgspec.json.Decoder().decode
_new_hash = blake2b(digest_size=12).copy
_write_sorted = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def parse(data: bytes | str) -> Any:
    """Read a request or reply quickly. Its bytes are what gets forwarded, never this reading."""
    try:
        return _read_quickly(data)
    except (msgspec.DecodeError, ValueError, RecursionError):
        # JavaScript agents cut strings in the middle of a surrogate pair; providers accept that.
        return _parse_strictly(data, dict)


def parse_exact(data: bytes | str) -> Any:
    """Read arguments that a rule will judge: no key may repeat, and depth and size are limited."""
    check_values(data)
    value = _parse_strictly(data, _without_repeats)
    if len(data) > 2 * MAX_DEPTH:
        _check_depth(value)
    return value


def check_values(data: bytes | str) -> None:
    if len(data) > MAX_VALUES:
        sum(count_values(data.encode(errors="replace") if isinstance(data, str) else data))


def count_values(data: bytes) -> Iterator[int]:
    """Slice by slice, the commas and opening brackets outside strings. Raises TooLarge."""
    total = start = in_string = 0
    while start < len(data):
        piece = data[start : start + _SLICE].replace(b"\\\\", b"").replace(b'\\"', b"")
        start += _SLICE + piece.endswith(b"\\")
        between_quotes = piece.translate(None, _ALL_BUT_MARKS).split(b'"')
        values = sum(map(len, between_quotes[in_string::2]))
        in_string = (in_string + len(between_quotes) - 1) % 2
        if (total := total + values) > MAX_VALUES:
            raise TooLarge(f"The JSON is over the limit of {MAX_VALUES:,} values.")
        yield values


def canonical(value: Any) -> bytes:
    """The same bytes for the same JSON value, however it was spaced, ordered or escaped."""
    return _write_sorted(_whole_numbers(value)).encode()


def digest(*parts: str | bytes) -> str:
    """96 bits that stand for the parts, so that the parts need not be stored."""
    hashed = _new_hash()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hashed.update(b"%d:" % len(data))
        hashed.update(data)
    return hashed.hexdigest()


def too_deep() -> TooLarge:
    return TooLarge(f"The JSON is nested more than {MAX_DEPTH} levels deep.")


def _parse_strictly(data: bytes | str, build: Any) -> Any:
    try:
        if isinstance(data, str):
            return _decoder(build).decode(data)
        return json.loads(data, object_pairs_hook=build)
    except RecursionError:
        raise too_deep() from None
    except BadInput:
        raise
    except ValueError as error:
        raise BadInput(f"It is not valid JSON: {error}.") from None


@cache
def _decoder(build: Any) -> json.JSONDecoder:
    return json.JSONDecoder(object_pairs_hook=build)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise BadInput("A JSON object has the same key twice.")
    return members


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
        if not level:
            return
    raise too_deep()


def _whole_numbers(value: Any) -> Any:
    """Clients turn 10 into 10.0 on the way from a model's reply to an endpoint."""
    if isinstance(value, dict):
        return {key: _whole_numbers(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(member) for member in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
