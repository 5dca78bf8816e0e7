"""One pipelined connection to Redis, shared by every caller and remade whenever it breaks."""

import asyncio
import re
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import hiredis
from redis import exceptions

from proxy.store.protocol import StoreLost, StoreUnavailable, StoreUnusable
from proxy.store.redis_address import RedisAddress
from proxy.store.redis_identity import StoreIdentity
from proxy.store.redis_setup import SCRIPTS, check_settings, connect, load_scripts, set_format

_TIMEOUT_SECONDS = 3.0
_TIMER_SLACK_SECONDS = 0.25
_REPLICA_WAIT_MS = 1000
_MAX_BATCH = 256  # small enough that a healthy Redis answers all of it well within the timeout
# Redis says these at a commit's first write, so there is nothing to undo.
_WRITE_REFUSED = re.compile("maxmemory|MISCONF|read only replica|NOREPLICAS")

_pack_words: Callable[[Any], bytes] = hiredis.pack_command


class _Reconnect(Exception):
    """Redis has changed since the connection was made, and must be checked again."""


@dataclass(slots=True)
class _Command:
    words: tuple[bytes | float, ...]
    reply: asyncio.Future[Any]
    is_script: bool = True
    writes: bool = False  # a commit that does, if it is applied
    durable: bool = False
    number: int = 0  # as last sent
    times_sent: int = 0


class RedisPipeline:
    """Commands that arrive while a batch is out form the next batch, and share one disk sync.

    A command whose reply is lost is sent once more, so each must be safe to repeat. It is sent even
    if its caller is cancelled.
    """

    def __init__(self, url: str) -> None:
        self._address = RedisAddress(url)
        self._connection, self._label = self._address.connection, self._address.label
        self.identity = StoreIdentity(self._address)
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Command] = deque()
        self._numbers = count(1)
        self._wake: asyncio.Future[None] = self._loop.create_future()
        self._closed = False
        self._task = self._loop.create_task(self._run(), name="redis")

    def run(
        self, script: str, *arguments: bytes | float, writes: bool = False, durable: bool = False
    ) -> Awaitable[Any]:
        words = SCRIPTS[script] + arguments
        return self._queue(_Command(words, self._loop.create_future(), True, writes, durable))

    def scan(self, cursor: bytes, pattern: bytes) -> Awaitable[Any]:
        words = (b"SCAN", cursor, b"MATCH", pattern, b"COUNT", 1000)
        return self._queue(_Command(words, self._loop.create_future(), is_script=False))

    async def close(self) -> None:
        """Commands already queued are still sent."""
        self._closed = True
        if not self._wake.done():
            self._wake.set_result(None)
        await self._task

    def _queue(self, command: _Command) -> Awaitable[Any]:
        if self._closed:
            raise StoreUnavailable(f"{self._label}: the store is closed")
        self._waiting.append(command)
        if not self._wake.done():
            self._wake.set_result(None)
        return command.reply

    async def _run(self) -> None:
        try:
            while self._waiting or not self._closed:
                try:
                    await self._serve()
                except Exception as error:  # whatever it is, no caller may be left waiting
                    await self._address.disconnect()
                    while self._waiting:
                        self._fail(self._waiting.popleft(), error)
            if self._connection.is_connected:
                with suppress(exceptions.RedisError):  # no reply is waited for
                    await self._connection.send_command(*self.identity.forget_command)
        finally:
            self._closed = True
            while self._waiting:
                self._fail(self._waiting.popleft(), ConnectionError("the store is closed"))
            await self._address.disconnect()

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
        except (exceptions.ConnectionError, _Reconnect):
            await self._address.disconnect()
            await self._exchange()

    async def _connect(self) -> None:
        has_format = await connect(self._address)
        await self.identity.verify()
        if not has_format:
            await set_format(self._connection)
        await load_scripts(self._connection)
        await check_settings(self._address)

    async def _exchange(self) -> None:
        if not self._connection.is_connected:
            await self._connect()
        batch = list(islice(self._waiting, _MAX_BATCH))
        wanted = self._address.wait_for_replicas
        # A process's first commit waits too, so that it stands for all that earlier ones stored.
        is_first = not self.identity.acknowledged
        waits = wanted > 0 and any(one.durable or (is_first and one.writes) for one in batch)
        # Only now is it known which commits were acknowledged before these.
        expected = self.identity.expected
        packed = [self._pack(command, expected) for command in batch]
        if waits:
            packed.append(_pack_words((b"WAIT", wanted, _REPLICA_WAIT_MS)))
        await self._connection.send_packed_command(packed, check_health=False)
        answers = await self._read(len(packed))
        shortfall = _shortfall(answers.pop(), wanted) if waits else None
        self._answer(batch, answers, shortfall, replicated=waits and not shortfall)
        # After a failover, the same name or the Sentinels lead to the new primary.
        is_demoted = exceptions.ReadOnlyError in map(type, answers)
        if is_demoted or (shortfall and self._address.has_sentinels):
            await self._address.disconnect()

    def _pack(self, command: _Command, expected: str) -> bytes:
        command.number = next(self._numbers)
        command.times_sent += 1
        check = (expected, command.number) if command.is_script else ()
        return _pack_words(command.words + check)

    async def _read(self, replies: int) -> list[Any]:
        answers: list[Any] = []
        for _ in range(replies):
            try:
                answers.append(await self._connection.read_response())
            except exceptions.ResponseError as error:
                if isinstance(error, exceptions.NoScriptError) or "STORECHANGED" in str(error):
                    raise _Reconnect(error) from error
                answers.append(error)
        return answers

    def _answer(
        self,
        batch: list[_Command],
        answers: list[Any],
        shortfall: Exception | None,
        *,
        replicated: bool,
    ) -> None:
        for command, answer in zip(batch, answers, strict=True):
            self._waiting.popleft()
            if isinstance(answer, Exception):
                self._fail(command, answer)
                continue
            if command.writes and answer.startswith(b"a"):
                self.identity.acknowledged = command.number
                if replicated:
                    self.identity.replicated = command.number
                elif shortfall and command.durable:
                    self._fail(command, shortfall)
            if not command.reply.done():
                command.reply.set_result(answer)

    def _fail(self, command: _Command, cause: Exception) -> None:
        refusals = 1 if _WRITE_REFUSED.search(str(cause)) else 0
        if not command.reply.done():
            kind = StoreLost if isinstance(cause, StoreLost) else StoreUnavailable
            error = kind(error_message(self._label, cause))
            error.__cause__, error.may_have_arrived = cause, command.times_sent > refusals
            command.reply.set_exception(error)


def error_message(label: str, cause: Exception) -> str:
    if isinstance(cause, StoreUnusable | StoreLost):
        return str(cause)
    if isinstance(cause, TimeoutError):
        return f"{label}: no answer within {_TIMEOUT_SECONDS:g} seconds"
    return f"{label}: {str(cause).partition(' script: ')[0]}"


def _shortfall(answer: int | Exception, wanted: int) -> Exception | None:
    """What is wrong with the answer to a WAIT, if anything."""
    if isinstance(answer, Exception):
        return exceptions.RedisError(f"wait_for_replicas is set, and WAIT failed: {answer}")
    if answer < wanted:
        return exceptions.RedisError(
            f"{answer} of its replicas confirmed a commit within {_REPLICA_WAIT_MS} ms, and "
            f"wait_for_replicas is {wanted}"
        )
    return None
