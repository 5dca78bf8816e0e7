"""Content codings, undone within a limit so that a small body can't fill the memory."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from proxy.core.errors import BadInput, TooLarge

MAX_CODINGS = 4
_STEP = 256 * 1024  # the most that one call to a library inflates


class _Zlib:
    def __init__(self, gzip: bool) -> None:
        self._gzip = gzip
        self._state: Any = None
        self._start = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._state is None:
            data = self._start = self._start + data
            if len(data) < 2:
                return
            # Many servers send `deflate` without the zlib wrapper that it should have.
            wrapped = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0
            self._state = zlib.decompressobj(31 if self._gzip else 15 if wrapped else -15)
        piece = b""
        while data or (len(piece) == _STEP and not self._state.eof):
            if self._state.eof:
                if not self._gzip:
                    raise zlib.error("data follows the end")
                self._state = zlib.decompressobj(31)  # gzip may have several members
            yield (piece := self._state.decompress(data, _STEP))
            data = self._state.unused_data if self._state.eof else self._state.unconsumed_tail

    def ended(self) -> bool:
        return self._state is not None and self._state.eof


class _Brotli:
    def __init__(self) -> None:
        import brotli

        self._state, self._error = brotli.Decompressor(), brotli.error

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            while piece := self._state.process(data, output_buffer_limit=_STEP):
                data = b""
                yield piece
        except self._error as error:
            raise zlib.error from error

    def ended(self) -> bool:
        return bool(self._state.is_finished())


class _Zstd:
    def __init__(self) -> None:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        self._new, self._error = zstd.ZstdDecompressor, zstd.ZstdError
        self._state = self._new()

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            while data or not (self._state.eof or self._state.needs_input):
                if self._state.eof:
                    self._state = self._new()  # the next frame
                yield self._state.decompress(data, _STEP)
                data = self._state.unused_data if self._state.eof else b""
        except self._error as error:
            raise zlib.error from error

    def ended(self) -> bool:
        return bool(self._state.eof)


_CODINGS: dict[str, Callable[[], _Zlib | _Brotli | _Zstd]] = {
    "gzip": lambda: _Zlib(gzip=True),
    "x-gzip": lambda: _Zlib(gzip=True),
    "deflate": lambda: _Zlib(gzip=False),
    "br": _Brotli,
    "zstd": _Zstd,
}
# Libraries copy what they leave unread, so a body of many tiny members is fed a slice at a time.
_SLICE = 16 * 1024


class Decoder:
    """Undoes a `Content-Encoding` piece by piece. `limit` bounds each layer's total output."""

    def __init__(self, content_encoding: str | None, limit: int) -> None:
        names = [name.strip() for name in (content_encoding or "").lower().split(",")]
        names = [name for name in reversed(names) if name not in ("", "identity")]
        if len(names) > MAX_CODINGS:
            raise TooLarge(f"The body has more than {MAX_CODINGS} content codings.")
        if not _CODINGS.keys() >= set(names):
            raise BadInput("The body's Content-Encoding is not gzip, deflate, br or zstd.")
        self._names = names
        self._layers = [_CODINGS[name]() for name in names]
        self._sizes = [0] * len(names)
        self._limit = limit
        self._fed = False

    def feed(self, data: bytes) -> bytes:
        return b"".join(self.pieces(data)) if self._layers else data

    def pieces(self, data: bytes, depth: int = 0) -> Iterator[bytes]:
        """Like `feed`, for a reader that may stop early."""
        if depth == len(self._layers):
            yield data
            return
        for start in range(0, len(data), _SLICE):
            self._fed = True
            try:
                for piece in self._layers[depth].feed(data[start : start + _SLICE]):
                    self._sizes[depth] += len(piece)
                    if self._sizes[depth] > self._limit:
                        raise TooLarge(
                            f"Decompressed, the body is over the limit of {self._limit:,} bytes."
                        )
                    yield from self.pieces(piece, depth + 1)
            except zlib.error:
                raise BadInput(f"The body is not valid {self._names[depth]}.") from None

    def finish(self) -> None:
        """Raise BadInput if the body stopped short."""
        for name, layer in zip(self._names, self._layers, strict=True):
            if self._fed and not layer.ended():
                raise BadInput(f"The body's {name} breaks off.")


def decode(body: bytes, content_encoding: str | None, limit: int) -> bytes:
    if not content_encoding:
        return body
    decoder = Decoder(content_encoding, limit)
    decoded = decoder.feed(body)
    decoder.finish()
    return decoded


def decode_start(body: bytes, content_encoding: str | None, limit: int) -> tuple[bytes, bool]:
    """As much as can be read, up to `limit`, and whether that is all of it."""
    if not content_encoding:
        return body[:limit], len(body) <= limit
    decoded = bytearray()
    try:
        decoder = Decoder(content_encoding, limit + 4 * _STEP)
        for piece in decoder.pieces(body):
            decoded += piece
            if len(decoded) > limit:
                return bytes(decoded[:limit]), False
        decoder.finish()
    except BadInput:
        return bytes(decoded), False
    return bytes(decoded), True
