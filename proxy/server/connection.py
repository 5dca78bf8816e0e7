"""aiohttp's server, with a way to hear that an agent has hung up, or left an answer unread."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from proxy.listening.connection import Connection
from proxy.server.receipts import ReadReceipts, Spawn
from proxy.server.refusals import refusal_for, render


class AgentConnection(Connection):
    def __init__(self, server: web.Server) -> None:
        super().__init__(server, lambda error: render(refusal_for(error)), decompress=False)
        self.hung_up: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._receipts: ReadReceipts | None = None

    def watch(self, request: web.BaseRequest, if_unread: Callable[[], None], spawn: Spawn) -> None:
        """Call `if_unread` if the client leaves without the answer that has just been written."""
        if not (self._receipts and self._receipts.belong_to(request)):
            self._forget_receipts()
            self._receipts = ReadReceipts(request, spawn)
        self._receipts.expect(if_unread)

    def data_received(self, data: bytes) -> None:
        if data:
            self._forget_receipts()
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        receipts, self._receipts = self._receipts, None
        if receipts:
            receipts.connection_lost(exc)
        super().connection_lost(exc)
        if not self.hung_up.done():
            self.hung_up.set_result(None)

    def _forget_receipts(self) -> None:
        if self._receipts:
            self._receipts.forget()
            self._receipts = None


class Server(web.Server):
    """A handler is never cancelled when its agent leaves: a write must be seen to its end."""

    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        super().__init__(handle, handler_cancellation=False)

    def __call__(self) -> AgentConnection:
        return AgentConnection(self)
