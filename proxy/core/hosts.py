"""Host and Origin checks, since a web page in a local browser can reach a loopback listener."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from proxy.config.addresses import parse_ip, split_address

SESSION_COOKIE = "mayday_session"  # a reviewer's

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::[0-9]{0,5})?", re.ASCII)


class HostAllowlist:
    """Which `Host` and `Origin` a listener accepts. Each check returns an error, or None."""

    def __init__(self, listen: str, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._names = ["localhost", split_address(listen)[0].lower()]
        self._names += [_name_in(host) or host.lower() for host in hosts]
        self._origins = {origin.lower().rstrip("/") for origin in origins}
        self.host_error = lru_cache(maxsize=64)(self._host_error)

    def _host_error(self, host: str | None) -> str | None:
        """A name that an attacker's DNS points here is refused. An address can't be rebound."""
        if host is None:  # HTTP/1.0, which no browser speaks
            return None
        name = _name_in(host)
        if name and (parse_ip(name) or any(fnmatchcase(name, n) for n in self._names)):
            return None
        return "The Host header names a host that is not in the policy's `allowed_hosts`."

    def origin_error(self, origin: str | None, host: str | None) -> str | None:
        if origin is None:
            return None
        origin, host = origin.lower(), (host or "").lower()
        if origin in self._origins or origin in (f"http://{host}", f"https://{host}"):
            return None
        return "The request comes from a web origin that is not in the policy's `allowed_origins`."


def _name_in(authority: str) -> str | None:
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match[1] or match[2]) if match else None
