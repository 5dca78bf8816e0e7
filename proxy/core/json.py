"""JSON parsing with limits on size and depth, and canonical JSON."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from proxy.core.errors import BadInput, TooLarge

MAX_DEPTH = 200
MAX_VALUES = 1_000_000  # parsed, each takes many times its bytes

_SLICE = 256 * 1024
_NON_STRUCTURAL = bytes(set(range(256)) - set(b'",[{'))

# orjson would reserve twelve times the text's size, and crashes if memory then runs out.
_fast_decode = msgspec.json.Decoder().decode
_encode_sorted = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), check_circular=False
).encode


def parse(data: bytes | str) -> Any:
    """Read a request or reply quickly. The original bytes are forwarded, never this value."""
    try:
        return _fast_decode(data)
    except (msgspec.DecodeError, ValueError, RecursionError):
        # JavaScript agents cut strings in the middle of a surrogate pair; providers accept that.
        return _parse_with_stdlib(data, dict)


def parse_exact(data: bytes | str) -> Any:
    """Read arguments that a rule will judge: no key may repeat, and depth and size are limited."""
    check_value_count(data)
    value = _parse_with_stdlib(data, _reject_duplicate_keys)
    if len(data) > 2 * MAX_DEPTH:
        _check_depth(value)
    return value


def check_value_count(data: bytes | str) -> None:
    if len(data) > MAX_VALUES:
        sum(count_values(data.encode(errors="replace") if isinstance(data, str) else data))


def count_values(data: bytes) -> Iterator[int]:
    """Slice by slice, the commas and opening brackets outside strings. Raises TooLarge."""
    total = start = in_string = 0
    while start < len(data):
        piece = data[start : start + _SLICE].replace(b"\\\\", b"").replace(b'\\"', b"")
        start += _SLICE + piece.endswith(b"\\")
        between_quotes = piece.translate(None, _NON_STRUCTURAL).split(b'"')
        values = sum(map(len, between_quotes[in_string::2]))
        in_string = (in_string + len(between_quotes) - 1) % 2
        if (total := total + values) > MAX_VALUES:
            raise TooLarge(f"The JSON is over the limit of {MAX_VALUES:,} values.")
        yield values


def canonical(value: Any) -> bytes:
    """The same bytes for the same JSON value, however it was spaced, ordered or escaped."""
    return _encode_sorted(_floats_to_ints(value)).encode()


def children(node: Any) -> Iterable[Any]:
    """An object's values or a list's items. A scalar has none."""
    return node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


def fields_of(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name given twice has a list, since servers differ on which value counts."""
    found: dict[str, list[Any]] = {}
    for name, value in pairs:
        found.setdefault(name, []).append(value)
    return {name: same[0] if len(same) == 1 else same for name, same in found.items()}


def too_deep_error() -> TooLarge:
    return TooLarge(f"The JSON is nested more than {MAX_DEPTH} levels deep.")


def _parse_with_stdlib(data: bytes | str, pairs_hook: Any) -> Any:
    try:
        if isinstance(data, str):
            return _decoder(pairs_hook).decode(data)
        return json.loads(data, object_pairs_hook=pairs_hook)
    except RecursionError:
        raise too_deep_error() from None
    except BadInput:
        raise
    except ValueError as error:
        raise BadInput(f"It is not valid JSON: {error}.") from None


@cache
def _decoder(pairs_hook: Any) -> json.JSONDecoder:
    return json.JSONDecoder(object_pairs_hook=pairs_hook)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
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
    raise too_deep_error()


def _floats_to_ints(value: Any) -> Any:
    """Clients turn 10 into 10.0 on the way from a model's reply to an endpoint."""
    if isinstance(value, dict):
        return {key: _floats_to_ints(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_floats_to_ints(member) for member in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
