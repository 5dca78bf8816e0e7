"""A client on a bare socket, which reads only when a test says so."""

import asyncio
import json
import socket

from yarl import URL

from tests.support.mayday import until


class RawClient:
    def __init__(self, m, path, document=None, connection="keep-alive", *, as_reviewer=False):
        """Sends a POST, or a GET if there is no document."""
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self.socket.connect(("127.0.0.1", URL(m.review_url if as_reviewer else m.url).port))
        method, body = ("GET", "") if document is None else ("POST", json.dumps(document))
        token = f"Authorization: Bearer {m.token}\r\n" if as_reviewer else ""
        self.socket.sendall(
            f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: {connection}\r\n{token}"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        self.socket.setblocking(False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    @property
    def is_answered(self):
        try:
            return bool(self.socket.recv(1, socket.MSG_PEEK))
        except BlockingIOError:
            return False

    async def is_reset(self):
        return await until(lambda: self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    async def read_all(self):
        received = bytearray()
        while piece := await asyncio.get_running_loop().sock_recv(self.socket, 1 << 20):
            received += piece
        return bytes(received)
