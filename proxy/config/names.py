"""Names and values that end up in a URL's path or in a header."""

import re
from typing import Annotated

from pydantic import AfterValidator

from proxy.config.access_keys import checked_hash

RESERVED_UPSTREAMS = ("t", "r", "mayday", "healthz", "readyz")
MAX_TENANT = 128


def checked_tenant_name(name: str) -> str:
    if not 0 < len(name) <= MAX_TENANT or not name.isprintable() or "/" in name:
        raise ValueError(f"a tenant's name is 1 to {MAX_TENANT} printable characters, no slash")
    if name != name.strip() or name in (".", ".."):
        raise ValueError("a tenant's name can't be `.` or `..`, or start or end with a space")
    return name


def _upstream_name(name: str) -> str:
    if name in RESERVED_UPSTREAMS:
        raise ValueError(f"Mayday's own paths use these names: {', '.join(RESERVED_UPSTREAMS)}")
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise ValueError("an upstream's name is 1 to 64 letters, digits, `_`, `-` and `.`")
    return name


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("not a valid header name")
    return name


def _header_value(value: str) -> str:
    value = value.strip()  # a secret read from a file ends in a newline
    if not value.replace("\t", " ").isprintable():
        raise ValueError("a header can't hold a line break or another control character")
    return value


def _key(key: str) -> str:
    if not key.strip():
        raise ValueError("a key can't be empty")
    return checked_hash(_header_value(key))


TenantName = Annotated[str, AfterValidator(checked_tenant_name)]
UpstreamName = Annotated[str, AfterValidator(_upstream_name)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderValue = Annotated[str, AfterValidator(_header_value)]
Key = Annotated[str, AfterValidator(_key)]
