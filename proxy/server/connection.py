"""An agent's connection. It notices that the agent has hung up, stalled or left an answer unread.

aiohttp tells a handler of a hang-up only by cancelling it, and never of a reset after the answer,
so this extends its protocol class. tests/gateway/test_aiohttp.py checks what that relies on.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import cast

from aiohttp import web

from proxy.listening.connection import Connection
from proxy.server.receipts import ReadReceipts, Spawn
from proxy.server.refusals import refusal_for, render
from proxy.server.stalls import WriteProgress

log = logging.getLogger(__name__)


class AgentConnection(Connection):
    def __init__(self, server: web.Server) -> None:
        super().__init__(server, lambda error: render(refusal_for(error)), decompress=False)
        self.hung_up: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.progress: WriteProgress | None = None
        self._receipts: ReadReceipts | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.progress = WriteProgress(cast(asyncio.Transport, transport))
        super().connection_made(transport)

    def cut_off_if_stalled(self, now: float) -> None:
        """Its handler then ends as it does when the agent hangs up."""
        if (progress := self.progress) and progress.is_stalled(now):
            log.info("Cut off a client that read nothing for %g seconds", progress.seconds)
            if self._receipts:
                self._receipts.cut_off()
            progress.reset()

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
        receipts, self._receipts, self.progress = self._receipts, None, None
        if receipts:
            receipts.connection_lost(exc)
        super().connection_lost(exc)
        if not self.hung_up.done():
            self.hung_up.set_result(None)

    def _forget_receipts(self) -> None:
        if self._receipts:
            self._receipts.forget()
            self._receipts = None
