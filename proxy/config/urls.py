"""The URL of a listener."""

from proxy.config.addresses import split_address


def http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def local_url(listen: str) -> str:
    """The URL at which this machine reaches a `host:port`, which may be a wildcard address."""
    host, port = split_address(listen)
    return http_url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
