"""The proxy that `HTTPS_PROXY` names, and the hosts that `NO_PROXY` exempts from it."""

import os
from contextlib import suppress
from ipaddress import ip_network
from urllib.parse import urlsplit

from proxy.config.addresses import is_loopback, parse_ip


def web_proxy_for(url: str) -> str | None:
    """None for a direct connection. A ValueError never repeats the value, which has a password."""
    given, parts = _variable("https_proxy"), urlsplit(url)
    host = parts.hostname or ""
    if not given or parts.scheme != "https" or is_loopback(host):
        return None
    exempt = _variable("no_proxy").lower().replace(",", " ").split()
    if any(_covers(entry, host.removesuffix("."), parts.port or 443) for entry in exempt):
        return None
    with suppress(ValueError):
        proxy = urlsplit(given if "://" in given else f"http://{given}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy.geturl()
    raise ValueError("HTTPS_PROXY must be an http:// or https:// URL, or NO_PROXY must list this")


def _variable(name: str) -> str:
    """The lower-case name wins, as it does for curl and Python."""
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _covers(entry: str, host: str, port: int) -> bool:
    """urllib's rule knows no networks, which are how a cluster's own addresses are listed."""
    if address := parse_ip(host):
        for written in (entry, entry.removesuffix(f":{port}")):
            with suppress(ValueError):
                if address in ip_network(written.strip("[]"), strict=False):
                    return True
        return entry == "*"
    domain = entry.removesuffix(f":{port}").lstrip("*").strip(".")
    return entry == "*" or f".{host}".endswith(f".{domain}")
