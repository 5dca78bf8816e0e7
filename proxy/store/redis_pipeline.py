"""One pipelined connection to Redis, shared by every caller and remade whenever it breaks."""

import asyncio
import re
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from itertools import islice
from typing import Any

import hiredis
from redis import exceptions

from proxy.store.protocol import StoreUnavailable, StoreUnusable
from proxy.store.redis_setup import check_settings, connection_for, prepare

_TIMEOUT_SECONDS = 3.0
_TIMER_SLACK_SECONDS = 0.25
_MAX_BATCH = 256  # small enough that a healthy Redis answers all of it well within the timeout
# Redis says these at a commit's first write, so there is nothing to undo.
_WRITE_REFUSED = re.compile("maxmemory|MISCONF|read only replica")

Command = tuple[Any, ...]  # of text, bytes and numbers


class RedisPipeline:
    """Commands that arrive while a batch is out form the next batch, and share one disk sync.

    A command whose reply is lost is sent once more, so each must be safe to repeat.
    """

    def __init__(self, url: str) -> None:
        self._connection, self._label = connection_for(url)
        self._settings_checked = False
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[bytes, asyncio.Future[Any]]] = deque()
        self._sent = 0  # how many commands at the head of the queue have been sent
        self._wake: asyncio.Future[None] = self._loop.create_future()
        self._closed = False
        self._task = self._loop.create_task(self._run(), name="redis")

    def execute(self, command: Command) -> Awaitable[Any]:
        """The command is sent even if its caller is cancelled."""
        if self._closed:
            raise StoreUnavailable(f"{self._label}: the store is closed")
        reply = self._loop.create_future()
        self._waiting.append((hiredis.pack_command(command), reply))
        if not self._wake.done():
            self._wake.set_result(None)
        return reply

    async def close(self) -> None:
        """Commands already queued are still sent."""
        self._closed = True
        if not self._wake.done():
            self._wake.set_result(None)
        await self._task

    async def _run(self) -> None:
        try:
            while self._waiting or not self._closed:
                try:
                    await self._serve()
                except Exception as error:  # whatever it is, no caller may be left waiting
                    await self._disconnect()
                    while self._waiting:
                        self._fail_next(error)
        finally:
            self._closed = True
            while self._waiting:
                self._fail_next(ConnectionError("the store is closed"))
            await self._disconnect()

    async def _serve(self) -> None:
        """Many batches share one timer: setting one costs a fifth of a round trip's CPU."""
        idle = False
        try:
            async with asyncio.timeout(None) as timer:
                while self._waiting or not self._closed:
                    if idle := not self._waiting:
                        self._wake = self._loop.create_future()
                        await self._wake
                        continue
                    deadline = self._loop.time() + _TIMEOUT_SECONDS
                    if (timer.when() or 0) < deadline:
                        timer.reschedule(deadline + _TIMER_SLACK_SECONDS)
                    await self._exchange_or_reconnect()
        except TimeoutError:
            if not idle:
                raise

    async def _exchange_or_reconnect(self) -> None:
        try:
            await self._exchange()
        except (exceptions.ConnectionError, exceptions.NoScriptError):
            await self._disconnect()
            await self._exchange()

    async def _exchange(self) -> None:
        connection = self._connection
        if not connection.is_connected:
            await connection.connect()  # type: ignore[no-untyped-call]
            await prepare(connection, self._label)
            if not self._settings_checked:
                await check_settings(connection, self._label)
                self._settings_checked = True
        batch = [command for command, _ in islice(self._waiting, _MAX_BATCH)]
        self._sent = max(self._sent, len(batch))
        await connection.send_packed_command(batch, check_health=False)
        demoted = False
        for _ in batch:
            try:
                answer = await connection.read_response()
            except exceptions.NoScriptError:
                raise
            except exceptions.ResponseError as error:
                demoted |= isinstance(error, exceptions.ReadOnlyError)
                self._fail_next(error)
            else:
                if not (reply := self._take_next()).done():
                    reply.set_result(answer)
        if demoted:  # after a failover, the same name leads to the new primary
            await self._disconnect()

    def _take_next(self) -> asyncio.Future[Any]:
        self._sent = max(self._sent - 1, 0)
        return self._waiting.popleft()[1]

    def _fail_next(self, cause: Exception) -> None:
        may_have_run = self._sent > 0 and not _WRITE_REFUSED.search(str(cause))
        if not (reply := self._take_next()).done():
            error = StoreUnavailable(self._error_message(cause))
            error.__cause__, error.may_have_arrived = cause, may_have_run
            reply.set_exception(error)

    def _error_message(self, cause: Exception) -> str:
        if isinstance(cause, StoreUnusable):
            return str(cause)
        if isinstance(cause, TimeoutError):
            return f"{self._label}: no answer within {_TIMEOUT_SECONDS:g} seconds"
        return f"{self._label}: {str(cause).partition(' script: ')[0]}"

    async def _disconnect(self) -> None:
        with suppress(exceptions.RedisError, OSError):
            await self._connection.disconnect(nowait=True)
