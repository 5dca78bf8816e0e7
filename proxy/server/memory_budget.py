"""The memory that large requests take together."""

import asyncio

from proxy.core.problems import Refusal

LARGE = 1024 * 1024  # smaller requests aren't counted, so they are never kept out
BYTES_PER_VALUE = 64  # of parsed JSON


class MemoryBudget:
    def __init__(self) -> None:
        self.decompressing = asyncio.Lock()
        self.taken = 0

    def check(self, size: int, *, own: int, limit: int) -> None:
        """`own` is what the request has taken so far. One that is alone always fits."""
        if self.taken > own and self.taken + size > limit:
            most = f"{limit:,} bytes (limits.buffered_bytes)"
            detail = f"With the large requests in flight, this one is over the limit of {most}."
            raise Refusal("too-early", detail, retry_after=1)
