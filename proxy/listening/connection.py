"""Limiting a request's head, cutting off stalled clients, and letting requests finish at a stop."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from proxy.core.errors import BadInput
from proxy.listening.stalls import WriteProgress

MAX_LINE_BYTES = 32 * 1024  # the request line, or one header field

log = logging.getLogger(__name__)


class Connection(web.RequestHandler):
    """aiohttp's own answer to a malformed request, and its log, would quote it, keys included."""

    def __init__(
        self, server: web.Server, refuse: Callable[[BadInput], web.Response], *, decompress: bool
    ) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=decompress,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
        )
        self._refuse = refuse
        self.progress: WriteProgress | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.progress = WriteProgress(cast(asyncio.Transport, transport))
        super().connection_made(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.progress = None
        super().connection_lost(exc)

    def cut_off(self, progress: WriteProgress) -> None:
        """Its handler then ends as it does when the client hangs up."""
        log.info("Cut off a client that read nothing for %g seconds", progress.seconds)
        progress.reset()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        cause = (
            f"The request is not valid HTTP/1.1, has a line over {MAX_LINE_BYTES:,} bytes, or has "
            f"more than {self.max_headers} header fields."
        )
        response = self._refuse(BadInput(cause))
        response.force_close()
        return response

    def log_exception(self, *args: Any, **options: Any) -> None:
        """After the answer, aiohttp reads the rest of the body, and logs what is wrong with it."""
        if not isinstance(options.get("exc_info"), HttpProcessingError | web.RequestPayloadError):
            super().log_exception(*args, **options)


def follow_response(request: web.BaseRequest) -> WriteProgress | None:
    """Call it for each request, or its client is never found stalled. None if that has left."""
    if progress := cast(Connection, request.protocol).progress:
        progress.follow(request.writer)
    return progress


async def cut_off_stalled(server: web.Server) -> None:
    now = asyncio.get_running_loop().time()
    for connection in cast(list[Connection], server.connections):
        if (progress := connection.progress) and progress.is_stalled(now):
            connection.cut_off(progress)


async def drain(server: web.Server, busy: set[asyncio.Task[Any]], seconds: float) -> None:
    """Give the `busy` handlers `seconds` to finish, and close every connection within 2 more.

    aiohttp's own shutdown stops reading at once, so a body on its way would never arrive.
    """
    if busy:
        _, late = await asyncio.wait(busy, timeout=seconds)
        for task in late:
            task.cancel()
        if late:
            log.warning("Cut off %d requests that had not finished", len(late))
            await asyncio.wait(late, timeout=1)
    server.pre_shutdown()
    await server.shutdown(0.5)
