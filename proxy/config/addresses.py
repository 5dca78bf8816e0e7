"""Where Mayday listens and what it connects to. No error here repeats the value."""

import ipaddress
import re
from urllib.parse import SplitResult, urlsplit

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})", re.ASCII)


def split_address(listen: str) -> tuple[str, int]:
    """The host, without brackets, and the port. Port 0 asks the system for a free one."""
    match = _ADDRESS.fullmatch(listen)
    if not match:
        raise ValueError('expected host:port, such as 127.0.0.1:8787 or "[::1]:8787"')
    host, port = match["ipv6"] or match["host"], int(match["port"])
    if port > 65535:
        raise ValueError("the port must be between 0 and 65535")
    if (match["ipv6"] or host.replace(".", "").isdigit()) and parse_ip(host) is None:
        raise ValueError("the host is not a valid IP address")
    return host, port


def is_loopback(host: str) -> bool:
    """Judged as written: a name other than `localhost` may resolve to anything."""
    address = parse_ip(host.strip("[]"))
    if address is None:
        return host.lower().removesuffix(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def same_socket(first: str, second: str) -> bool:
    """Whether two listeners would ask for the same socket."""
    (host, port), (other_host, other_port) = split_address(first), split_address(second)
    hosts = {"127.0.0.1" if name == "localhost" else name for name in (host, other_host)}
    return port == other_port != 0 and (len(hosts) == 1 or bool(hosts & {"0.0.0.0", "::"}))


def checked_listen(listen: str) -> str:
    split_address(listen)
    return listen


def checked_upstream_url(url: str) -> str:
    parts = _split_url(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected an http:// or https:// URL with a host")
    if "@" in parts.netloc:
        raise ValueError("the URL can't hold a user name or password; put them in `headers`")
    if "#" in url:
        raise ValueError("the URL can't have a #fragment")
    return url


def checked_trace_url(url: str) -> str:
    parts = _split_url(url)
    if parts.scheme not in ("http", "https") or "@" in parts.netloc or "{trace_id}" not in url:
        raise ValueError("expected an http:// or https:// URL with {trace_id} in it, and no user")
    return url


def checked_store_url(url: str) -> str:
    if url.startswith("sqlite:///") and url != "sqlite:///":
        return url
    if url.startswith(("redis://", "rediss://", "unix://")):
        _split_url(url)
        return url
    if sentinels := re.match(r"rediss?\+sentinel://(?:[^/?#]*@)?([^/?#]*)", url):
        for host in sentinels[1].split(","):
            _split_url(url[: sentinels.start(1)] + host + url[sentinels.end(1) :])
        _split_url(url, has_one_host=False)
        return url
    raise ValueError(
        "expected sqlite:///PATH, redis://HOST:PORT/DB, rediss://…, unix://PATH or "
        "redis+sentinel://HOST:PORT,HOST:PORT/PRIMARY_NAME"
    )


def _split_url(url: str, *, has_one_host: bool = True) -> SplitResult:
    if " " in url or not url.isprintable():
        raise ValueError("the URL can't hold spaces or control characters")
    try:
        parts = urlsplit(url)
        _ = has_one_host and parts.port
    except ValueError:
        raise ValueError("the URL's host or port is not valid") from None
    return parts


def parse_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
