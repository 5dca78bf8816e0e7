"""aiohttp's server, with a way to hear that an agent has hung up."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from proxy import listening
from proxy.server.refusals import refusal_for, render


class Connection(listening.Connection):
    def __init__(self, server: web.Server) -> None:
        super().__init__(server, lambda error: render(refusal_for(error)), decompress=False)
        self.hung_up: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if not self.hung_up.done():
            self.hung_up.set_result(None)


class Server(web.Server):
    """A handler is never cancelled when its agent leaves: a write must be seen to its end."""

    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        super().__init__(handle, handler_cancellation=False)

    def __call__(self) -> Connection:
        return Connection(self)
