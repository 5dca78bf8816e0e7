"""W3C Trace Context and Baggage."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def trace_id_in(traceparent: str | None) -> str | None:
    found = traceparent and _TRACEPARENT.match(traceparent)
    return found[1] if found else None


def baggage_members(lines: Iterable[str], prefix: str) -> dict[str, str]:
    """Those whose names start with the prefix. Of a name that is repeated, the last counts."""
    found = {}
    for line in lines:
        for member in line.split(",") if prefix in line else ():
            name, _, value = member.partition(";")[0].partition("=")
            if (name := name.strip()).startswith(prefix):
                found[name] = unquote(value.strip(), errors="surrogateescape")
    return found
