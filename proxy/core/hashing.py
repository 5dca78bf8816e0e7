"""Hashes that are stored, and so must be the same in every process and release."""

from hashlib import blake2b
from zlib import crc32

_EDGE_CHARS = 8192  # `short_hash` reads this much from each end of a long text

_new_hash = blake2b(digest_size=12).copy


def digest(*parts: str | bytes) -> str:
    """96 bits that stand for the parts, so that the parts need not be stored."""
    hashed = _new_hash()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hashed.update(b"%d:" % len(data))
        hashed.update(data)
    return hashed.hexdigest()


def short_hash(text: str, seed: int = 0) -> int:
    if len(text) > 2 * _EDGE_CHARS:
        text = f"{text[:_EDGE_CHARS]}{len(text)}{text[-_EDGE_CHARS:]}"
    return crc32(text.encode("utf-8", "surrogatepass"), seed)
