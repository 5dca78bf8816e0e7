"""Short stand-ins for text, which are safe to store and the same in every process."""

from functools import lru_cache
from struct import pack, unpack
from zlib import crc32

from proxy.core.redaction import excerpt

SKETCH_WORDS = 32
_HASHED = 8192  # characters from each end of a long text
_ONLY_WORDS = bytes(b if b > 127 or chr(b).isalnum() or chr(b) == "_" else 32 for b in range(256))


def name_of(tool: str, limit: int = 80) -> str:
    """A tool's name as it may be stored. An HTTP tool's path can hold anything."""
    return _name_of(tool[:2000], limit)


@lru_cache(maxsize=1024)
def _name_of(tool: str, limit: int) -> str:
    return excerpt(tool, limit)


def short_hash(text: str, seed: int = 0) -> int:
    if len(text) > 2 * _HASHED:
        text = f"{text[:_HASHED]}{len(text)}{text[-_HASHED:]}"
    return crc32(text.encode("utf-8", "surrogatepass"), seed)


def sketch(text: str) -> bytes:
    """The lowest hashes of the text's words: all of a short text, a fair sample of a long one."""
    words = text.lower().encode(errors="replace").translate(_ONLY_WORDS).split()
    lowest = sorted({hashed & 0xFFFF for hashed in map(crc32, words)})[:SKETCH_WORDS]
    return pack(f">{len(lowest)}H", *lowest)


def overlap(one: bytes, other: bytes) -> float:
    """The words that two texts share, out of the words in either."""
    if one == other:
        return 1.0
    first, second = (set(unpack(f">{len(side) // 2}H", side)) for side in (one, other))
    either = first | second
    if SKETCH_WORDS in (len(first), len(second)):
        either = set(sorted(either)[:SKETCH_WORDS])
    return len(either & first & second) / len(either)
