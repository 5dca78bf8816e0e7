"""An HTTP tool request's body. All of it is taken before any is sent, since its digest is part
of the write's intent; what is too large to read waits in a file that has no name."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import IO

from proxy.core.errors import BadInput, TooLarge
from proxy.core.problems import Refusal
from proxy.server.request_context import RequestContext, check_size
from proxy.server.upstream import MAX_SIGNED_UPLOAD_BYTES
from proxy.wire.codings import Decoder
from proxy.wire.http_bodies import (
    READABLE_BYTES,
    Body,
    BodyDigest,
    declares_fields,
    large_body,
    read_body,
)

INLINE_BYTES = 64 * 1024  # more is worked on in a thread
_PIECE = 1024 * 1024


class Upload:
    def __init__(self, ctx: RequestContext) -> None:
        self.size = 0
        self._ctx = ctx
        self._type = ctx.request.headers.get("Content-Type", "")
        limits = ctx.policy.limits
        self._limit = limits.body_bytes if declares_fields(self._type) else limits.upload_bytes
        self._data = b""
        self._decoder: Decoder | None = None
        self._unpacked = 0
        self._file: IO[bytes] | None = None

    @classmethod
    def of(cls, ctx: RequestContext, data: bytes) -> "Upload":
        """A body that has been read already."""
        upload = cls(ctx)
        upload._data, upload.size = data, len(data)
        return upload

    async def take(self) -> Body:
        coding = self._ctx.coding
        check_size(self._ctx.request.content_length or 0, self._limit)
        if coding and declares_fields(self._type):
            with suppress(BadInput):  # what can't be read is opaque to the rules, and goes on
                self._decoder = Decoder(coding, self._ctx.policy.limits.decompressed_bytes)
        data = await self._next(READABLE_BYTES)
        if len(data) <= READABLE_BYTES:
            self._data = data
            if len(data) <= INLINE_BYTES and not coding:
                return read_body(data, self._type, coding)
            self._ctx.memory.take(min(self._unpacked or len(data), READABLE_BYTES))  # its fields
            return await asyncio.to_thread(read_body, data, self._type, coding)
        start, hashed = data[:1024], BodyDigest(self._type)
        while data:
            await asyncio.to_thread(self._keep, data, hashed)
            self._ctx.keep_only(b"", 2 * _PIECE)  # one is written or sent, and the next is read
            data = await self._next(_PIECE)
        if self._ctx.target.upstream.sign:  # which reads it whole
            self._ctx.memory.take(min(self.size, MAX_SIGNED_UPLOAD_BYTES))
        return large_body(hashed, start, self._type, coding)

    def content(self) -> bytes | AsyncIterator[bytes]:
        """From its start, each time."""
        return self._data if self._file is None else self._pieces(self._file)

    def close(self) -> None:
        if self._file:
            self._file.close()

    async def _next(self, enough: int) -> bytes:
        chunks, before = [], self.size
        while self.size - before <= enough and (chunk := await self._ctx.chunk()):
            chunks.append(chunk)
            self.size += len(chunk)
            check_size(self.size, self._limit)
            if self._file is None:
                self._ctx.memory.take(len(chunk))
        data = b"".join(chunks)
        if self._decoder:
            await asyncio.to_thread(self._check_unpacked, self._decoder, data)
        return data

    def _check_unpacked(self, decoder: Decoder, data: bytes) -> None:
        try:
            self._unpacked += sum(map(len, decoder.pieces(data)))
        except TooLarge:
            raise
        except BadInput:
            self._decoder = None

    def _keep(self, data: bytes, hashed: BodyDigest) -> None:
        hashed.update(data)
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            detail = f"The request's body could not be kept on disk: {error.strerror}."
            raise Refusal("store-unavailable", detail) from None

    async def _pieces(self, file: IO[bytes]) -> AsyncIterator[bytes]:
        for offset in range(0, self.size, _PIECE):
            yield await asyncio.to_thread(os.pread, file.fileno(), _PIECE, offset)
