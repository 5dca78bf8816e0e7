"""What TCP shows of an answer that was written: whether its client left without reading it.

how the connection goes on                      the answer was
another request                                 read
a reset, and nothing was written after it       not read: a close with unread data resets
a reset, and more was written after it          taken as read, since the rest may be the cause
a close, before all of it was acknowledged      not read: the client had closed before it came
a close, after all of it was acknowledged       read, or the close would have been a reset
Mayday cuts off a client that has stalled       not read
nothing for `WATCH_SECONDS`                     taken as read, once it is acknowledged
"""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from aiohttp import web

from proxy.listening.stalls import unacknowledged

# A reset after this is likelier to be a load balancer's way to end an idle connection.
WATCH_SECONDS = 10

Spawn = Callable[[Coroutine[Any, Any, None]], None]
Answers = list[tuple[int, Callable[[], None]]]  # where each ends, and what to call if it is unread


class ReadReceipts:
    """Of the answers in one response, until the connection's next request or its end."""

    def __init__(self, request: web.BaseRequest, spawn: Spawn) -> None:
        assert request.transport is not None
        self._socket: socket.socket = request.transport.get_extra_info("socket")
        self.writer = request.writer
        self._spawn = spawn
        self._answers: Answers = []
        self._timer: asyncio.TimerHandle | None = None

    def expect(self, if_unread: Callable[[], None]) -> None:
        """The last byte that was written is an answer's last."""
        self._answers.append((self.writer.output_size, if_unread))
        self._wait()

    def forget(self) -> None:
        self._answers.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def cut_off(self) -> None:
        """The client has stalled, and loses whatever it has yet to read."""
        for _, if_unread in self._answers:
            if_unread()
        self.forget()

    def connection_lost(self, error: BaseException | None) -> None:
        """To be called while the socket is still open."""
        answers = self._answers.copy()
        self.forget()
        if not answers:
            return
        if error:
            self._check_unread(answers, self._socket, error)
            return
        with suppress(OSError):  # out of file descriptors
            own = self._socket.dup()
            own.setblocking(False)
            with suppress(OSError):  # reset already
                own.shutdown(socket.SHUT_WR)
            if self._has_ended(answers, own):  # at once, since the repeat may be on its way
                own.close()
            else:
                self._spawn(self._linger(answers, own))

    async def _linger(self, answers: Answers, own: socket.socket) -> None:
        """It is Mayday that closed, and the client's own close is still to come."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def look() -> None:
            if not ended.is_set() and self._has_ended(answers, own):
                ended.set()

        with own, suppress(TimeoutError):
            loop.add_reader(own.fileno(), look)
            try:
                await asyncio.wait_for(ended.wait(), WATCH_SECONDS)
            finally:
                loop.remove_reader(own.fileno())

    def _has_ended(self, answers: Answers, sock: socket.socket) -> bool:
        try:
            if not sock.recv(1):
                self._check_unread(answers, sock, None)
        except BlockingIOError:
            return False
        except OSError as error:
            self._check_unread(answers, sock, error)
        return True

    def _check_unread(
        self, answers: Answers, sock: socket.socket, error: BaseException | None
    ) -> None:
        # A reset acknowledges nothing, so the count of unacknowledged bytes may be out of date.
        was_reset = isinstance(error, ConnectionResetError)
        untaken = unacknowledged(sock) - 1  # Mayday's own FIN counts as a byte
        for end, if_unread in answers:
            written_after = self.writer.output_size - end
            is_unread = written_after == 0 if was_reset else untaken > written_after
            if is_unread:
                if_unread()

    def _wait(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._expire)

    def _expire(self) -> None:
        if unacknowledged(self._socket):
            self._wait()
        else:
            self.forget()
