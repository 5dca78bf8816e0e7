"""An agent's connection. It notices that the agent has hung up, or left an answer unread.

aiohttp tells a handler of a hang-up only by cancelling it, and never of a reset after the answer,
so this extends its protocol class. tests/gateway/test_aiohttp.py checks what that relies on.
"""

import asyncio
from collections.abc import Callable

from aiohttp import web

from proxy.listening.connection import Connection
from proxy.listening.stalls import WriteProgress
from proxy.server.receipts import ReadReceipts, Spawn
from proxy.server.refusals import refusal_for, render


class AgentConnection(Connection):
    def __init__(self, server: web.Server) -> None:
        super().__init__(server, lambda error: render(refusal_for(error)), decompress=False)
        self.hung_up: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._receipts: ReadReceipts | None = None

    def cut_off(self, progress: WriteProgress) -> None:
        if self._receipts:
            self._receipts.cut_off()
        super().cut_off(progress)

    def watch(self, request: web.BaseRequest, if_unread: Callable[[], None], spawn: Spawn) -> None:
        """Call `if_unread` if the client leaves without the answer that has just been written."""
        if not (self._receipts and self._receipts.writer is request.writer):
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
