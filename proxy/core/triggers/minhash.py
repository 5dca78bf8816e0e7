"""Compare texts by their words without storing them (bottom-k MinHash)."""

from struct import pack, unpack
from zlib import crc32

MAX_HASHES = 32
_ONLY_WORDS = bytes(b if b > 127 or chr(b).isalnum() or chr(b) == "_" else 32 for b in range(256))


def minhash(text: str) -> bytes:
    """The lowest hashes of the text's words: all of a short text, a fair sample of a long one."""
    words = text.lower().encode(errors="replace").translate(_ONLY_WORDS).split()
    lowest = sorted({hashed & 0xFFFF for hashed in map(crc32, words)})[:MAX_HASHES]
    return pack(f">{len(lowest)}H", *lowest)


def similarity(one: bytes, other: bytes) -> float:
    """The words that two texts share, out of the words in either."""
    if one == other:
        return 1.0
    first, second = (set(unpack(f">{len(side) // 2}H", side)) for side in (one, other))
    either = first | second
    if MAX_HASHES in (len(first), len(second)):
        either = set(sorted(either)[:MAX_HASHES])
    return len(either & first & second) / len(either)
