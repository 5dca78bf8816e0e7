"""Noticing that a client has stopped taking what was written to it."""

import asyncio
import fcntl
import socket
import struct
import sys
import termios
from contextlib import suppress

from aiohttp.abc import AbstractStreamWriter

MAX_STALL_SECONDS = 60
CHECK_SECONDS = 0.5


class WriteProgress:
    """Of one connection. It is polled, so that a write costs no timer."""

    __slots__ = ("_since", "_taken", "_transport", "_writer", "seconds")

    def __init__(self, transport: asyncio.Transport) -> None:
        self.seconds: float = MAX_STALL_SECONDS
        self._transport = transport  # aiohttp forgets one that is closing, with bytes still in it
        self._writer: AbstractStreamWriter | None = None
        self._taken = 0  # of the response; negative while an earlier one is still on its way
        self._since: float | None = None

    def follow(self, writer: AbstractStreamWriter) -> None:
        """The next response begins."""
        self._taken -= self._writer.output_size if self._writer else 0
        self._writer, self.seconds = writer, MAX_STALL_SECONDS

    def allow_at_most(self, seconds: float) -> None:
        """For the response that has begun."""
        self.seconds = min(self.seconds, seconds)

    def is_stalled(self, now: float) -> bool:
        written = self._writer.output_size if self._writer else 0
        if written == self._taken or not (untaken := self.untaken()):
            self._taken, self._since = written, None
            return False
        if written - untaken != self._taken or self._since is None:
            self._taken, self._since = written - untaken, now
        return now - self._since >= self.seconds

    def untaken(self) -> int:
        """The kernel's part counts: it holds megabytes, and hides a slow reader's progress."""
        sock = self._transport.get_extra_info("socket")
        return self._transport.get_write_buffer_size() + (unacknowledged(sock) if sock else 0)

    def reset(self) -> None:
        """After a plain close, the kernel would keep its part and go on offering it."""
        if sock := self._transport.get_extra_info("socket"):
            with suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._transport.abort()


def unacknowledged(sock: socket.socket) -> int:
    try:
        count = fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4))
    except (OSError, ValueError):  # only Linux answers this, and only for an open socket
        return 0
    return int.from_bytes(count, sys.byteorder)
