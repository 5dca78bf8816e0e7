"""The listening sockets, bound before anything else starts so that workers can share them."""

import socket
from typing import NamedTuple

from proxy.cli.common import Side
from proxy.config.addresses import split_address
from proxy.config.policy import Policy
from proxy.config.urls import http_url

BACKLOG = 2048


class ListenError(Exception):
    pass


class Sockets(NamedTuple):
    agents: socket.socket | None
    review: socket.socket | None

    def close(self) -> None:
        for sock in filter(None, self):
            sock.close()


def bind(policy: Policy, only: Side | None) -> Sockets:
    agents = None if only == "review" else _bind(policy.listen, "agents", "--listen")
    try:
        if only == "agents":
            return Sockets(agents, None)
        return Sockets(agents, _bind(policy.admin.listen, "reviewers", "--admin-listen"))
    except ListenError:
        Sockets(agents, None).close()
        raise


def url_of(sock: socket.socket) -> str:
    return http_url(*sock.getsockname()[:2])


def _bind(address: str, side: str, option: str) -> socket.socket:
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ListenError(
            f"Can't listen for {side} on {address}: {cause}. Choose another address with {option}."
        ) from None
