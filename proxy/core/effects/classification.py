"""A call's effect, with the reason for it."""

import re

from msgspec import Struct

from proxy.core.call import Effect

# Longer commands, SQL and GraphQL are not parsed, and so are writes.
MAX_PARSED = 32_768


class Classification(Struct, frozen=True, gc=False):
    effect: Effect
    why: str

    @property
    def is_read(self) -> bool:
        return self.effect == "read"


def read(why: str) -> Classification:
    return Classification("read", why)


def write(why: str) -> Classification:
    return Classification("write", why)


def safe_word(text: str) -> str:
    """The text if it is safe to quote in a reason: arguments can hold secrets."""
    return text if re.fullmatch(r"[\w.+\[-]{1,24}", text, re.ASCII) else "a part of it"
