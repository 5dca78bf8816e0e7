"""The client that reaches upstreams. It sends a request once, and adds only a signature.

It uses aiohttp's pool, writer and parser without its session, which is made for callers: that
resends, keeps cookies and adds fields, and takes 158 µs of CPU for a small POST on loopback where
this takes 96 (aiohttp 3.14). tests/gateway/test_aiohttp.py checks what it relies on.
"""

import asyncio
import errno
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from typing import NoReturn, Self
from urllib.parse import unquote

import aiohttp
from aiohttp import hdrs
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from aiohttp.streams import EMPTY_PAYLOAD
from multidict import CIMultiDict
from yarl import URL

from proxy.config.contracts import Contract
from proxy.config.policy import AwsSigning, Upstream
from proxy.config.vendors import contract_for
from proxy.config.web_proxy import web_proxy_for
from proxy.server.headers import reply_headers
from proxy.server.memory_budget import SMALL
from proxy.signing import SigningFailed, signature_headers

CONNECT_SECONDS = 10
SILENCE_SECONDS = {"model": 600, "http": 60, "mcp": 300}  # where an upstream has no `timeout`
MAX_HEADER_BYTES = 64 * 1024
MAX_SIGNED_UPLOAD_BYTES = 32 * 1024 * 1024  # a signature covers the body, so that is read first
_WORTH_COPYING = 64 * 1024  # of a body, so that it leaves in one piece with its header fields
_READ_AHEAD = 64 * 1024  # of a reply that waits; aiohttp stops reading at twice this
_CONNECTIONS_TRIED = 10
_IDLE_CHECKS = 10  # at an exchange, within its allowed silence
_BODILESS = ("GET", "HEAD", "OPTIONS", "TRACE")

_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
_UNANSWERED = (
    (TimeoutError, "http_response_timeout"),
    (HttpProcessingError, "http_protocol_error"),
    (_FAILURES, "connection_terminated"),
)
# By the time of any other failure, the request may have arrived.
_NEVER_SENT = {
    "dns_error": "its name could not be resolved",
    "connection_refused": "it refused the connection",
    "connection_timeout": "it did not accept a connection in time",
    "destination_ip_unroutable": "there is no route to it",
    "destination_unavailable": "no connection to it could be made",
    "tls_certificate_error": "its TLS certificate was not accepted",
    "proxy_configuration_error": "Mayday is not set up to reach it",
}
_MAYBE_SENT = {
    "connection_terminated": "it closed the connection without an answer",
    "connection_read_timeout": "it fell silent in the middle of its answer",
    "http_response_timeout": "it did not answer in time",
    "http_response_incomplete": "its answer broke off",
    "http_response_body_size": "its answer is over the size limit",
    "http_response_content_coding": "its answer could not be decompressed",
    "http_protocol_error": "its answer is not valid HTTP",
}

Body = bytes | AsyncIterable[bytes]
Reserve = Callable[[int], Awaitable[object]]  # memory for a reply of this size


class UpstreamFailed(Exception):
    """There is no whole reply. `error` is an RFC 9209 token, as `classify_transport` takes it."""

    def __init__(self, upstream: str, error: str, cause: str = "") -> None:
        cause = cause or _NEVER_SENT.get(error) or _MAYBE_SENT.get(error, error)
        super().__init__(f"The upstream `{upstream}` failed: {cause}.")
        self.error = error
        self.may_have_left = error not in _NEVER_SENT
        self.status = 504 if error.endswith("_timeout") else 502


class Target:
    """An upstream of the policy, with what can be worked out once."""

    def __init__(self, name: str, upstream: Upstream, contracts: Mapping[str, Contract]) -> None:
        url = URL(upstream.url, encoded=upstream.url.isascii())
        self.name = name
        self.upstream = upstream
        self.silence = upstream.timeout or SILENCE_SECONDS[upstream.kind]
        self.timeout = aiohttp.ClientTimeout(connect=min(CONNECT_SECONDS, self.silence))
        # The pool takes a request, and reads only the origin and the web proxy from it.
        proxy = web_proxy_for(upstream.url)
        self.origin = aiohttp.ClientRequest(
            "GET",
            url.origin(),
            proxy=URL(proxy) if proxy else None,
            loop=asyncio.get_running_loop(),
        )
        self.host = self.origin.headers[hdrs.HOST]
        self._contracts = contracts
        self._path, self._query = url.raw_path, url.raw_query_string
        self._prefix = url.raw_path.rstrip("/")
        self.prefix = unquote(self._prefix)

    @property
    def contract(self) -> Contract | None:
        return contract_for(self.upstream.contract, self.upstream.url, self._contracts)

    def url(self, raw_path: str) -> str:
        return f"{self.origin.url.origin()}{self._path_to(raw_path)}"

    def locate(self, raw_path: str, query: str) -> str:
        """The target of a request line."""
        path = self._path_to(raw_path)
        if own := self._query:
            query = f"{own}&{query}" if query else own
        return f"{path}?{query}" if query else path

    def _path_to(self, raw_path: str) -> str:
        return self._prefix + raw_path if raw_path else self._path


class UpstreamReply:
    """An upstream's answer, with its body still to be read. Use it in a `with` block."""

    status: int
    reason: str
    headers: CIMultiDict[str]  # fit to be sent on
    coding: str

    def __init__(self, target: Target, connection: Connection) -> None:
        assert connection.protocol is not None
        self._target = target
        self._connection = connection
        self._protocol = connection.protocol
        self._content: aiohttp.StreamReader = EMPTY_PAYLOAD
        self._ahead = b""
        self._upload: asyncio.Task[None] | None = None
        self._is_reusable = False
        self._is_large = True  # the request
        self._progress = 0  # pieces sent and received
        self._is_awaited = True  # time that a slow agent takes is not the upstream's silence
        self._loop = asyncio.get_running_loop()
        self._check_later((0, 0), 0)

    @property
    def media_type(self) -> str:
        return self.headers.get(hdrs.CONTENT_TYPE, "").partition(";")[0].strip().lower()

    @property
    def ended(self) -> bool:
        return self._content.at_eof() and not self._ahead

    async def peek(self) -> bytes:
        """The next chunk, which `chunk` will give again."""
        self._ahead = await self.chunk()
        return self._ahead

    async def peek_start(self, limit: int) -> bytes:
        """As `start`, and `chunk` will give it again."""
        self._ahead = await self.start(limit)
        return self._ahead

    async def chunk(self) -> bytes:
        """Whatever has arrived, still in its coding, or b"" at the end."""
        if ahead := self._ahead:
            self._ahead = b""
            return ahead
        self._progress += 1
        self._is_awaited = True
        try:
            return await self._content.readany()
        except TimeoutError:
            raise UpstreamFailed(self._target.name, "connection_read_timeout") from None
        except _FAILURES:
            raise UpstreamFailed(self._target.name, "http_response_incomplete") from None
        finally:
            self._is_awaited = False

    async def start(self, limit: int, reserve: Reserve | None = None) -> bytes:
        """The body until it ends or has passed `limit`; `ended` says which."""
        chunks, size = [], 0
        while size <= limit and not self.ended:
            chunks.append(await self.chunk())
            size += len(chunks[-1])
            if size > SMALL and reserve:
                await reserve(size)
        return b"".join(chunks)

    def close(self) -> None:
        """Stop the upstream's work. A `read_head` or `chunk` that waits raises UpstreamFailed."""
        if self._connection.protocol is not None:
            self._content.set_exception(ConnectionAbortedError())
            self._is_reusable = False
            self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def send_request(self, line: str, fields: CIMultiDict[str], body: Body) -> None:
        protocol = self._protocol
        protocol.set_response_params(
            skip_payload=line.startswith("HEAD "),
            read_until_eof=True,
            auto_decompress=False,
            read_bufsize=_READ_AHEAD,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        writer = StreamWriter(protocol, self._loop)
        await writer.write_headers(line, fields)
        if isinstance(body, bytes):
            self._is_large = len(body) > _WORTH_COPYING
            if self._is_large:
                writer.send_headers()
            # In one write, so that the loop reads an early refusal before it meets a reset.
            await writer.write(body, drain=False)
        else:
            writer.chunked = hdrs.TRANSFER_ENCODING in fields
            self._upload = asyncio.create_task(self._send_pieces(writer, body))

    async def read_head(self) -> None:
        try:
            head, content = await self._protocol.read()
            while 100 <= head.code < 200 and head.code != 101:
                self._progress += 1
                head, content = await self._protocol.read()
        except BaseException as error:
            self.fail(error)
        self.status, self.reason, self._content = head.code, head.reason, content
        self.headers = reply_headers(head.headers)
        self.coding = ",".join(head.headers.getall(hdrs.CONTENT_ENCODING, ()))
        self._is_awaited = False
        # A refusal may have come before the body was out, which TLS's buffers would hide.
        self._is_reusable = head.code < 300 or not self._is_large
        content.on_eof(self._end)

    def fail(self, error: BaseException) -> NoReturn:
        """End an exchange that got no answer."""
        self.close()
        for kind, token in _UNANSWERED:
            if isinstance(error, kind):
                error.__traceback__ = None  # the protocol keeps it, and it would keep this reply
                raise UpstreamFailed(self._target.name, token) from None
        raise error

    async def _send_pieces(self, writer: StreamWriter, pieces: AsyncIterable[bytes]) -> None:
        try:
            async for piece in pieces:
                self._progress += 1
                await writer.write(piece)
            await writer.write_eof()
            self._upload = None
        except Exception:  # the agent's body broke off, or the upstream has left
            self._protocol.set_exception(ConnectionAbortedError())

    def _check_later(self, seen: object, quiet: int) -> None:
        delay = self._target.silence / _IDLE_CHECKS
        self._timer = self._loop.call_later(delay, self._check_idle_timeout, seen, quiet)

    def _check_idle_timeout(self, seen: object, quiet: int) -> None:
        """One timer for the exchange. One for each chunk would double the cost of a stream."""
        transport = self._protocol.transport
        now = (self._progress, transport and transport.get_write_buffer_size())
        quiet = quiet + 1 if self._is_awaited and seen == now else 0
        if quiet < _IDLE_CHECKS:
            self._check_later(now, quiet)
        elif self._content is EMPTY_PAYLOAD:
            self._protocol.set_exception(TimeoutError())
        else:
            self._content.set_exception(TimeoutError())

    def _end(self) -> None:
        """Give the connection back, if both messages are through."""
        self._timer.cancel()
        if self._upload:
            self._upload.cancel()
        transport = self._connection.transport
        if (
            transport
            and self._is_reusable
            and not (self._upload or transport.get_write_buffer_size())
        ):
            self._connection.release()
            return
        if transport:
            transport.abort()  # or the rest of a write could arrive after it was given up
        self._connection.close()


class UpstreamClient:
    def __init__(self) -> None:
        self._pool = aiohttp.TCPConnector(limit=0)

    async def send(
        self, target: Target, method: str, location: str, headers: CIMultiDict[str], body: Body
    ) -> UpstreamReply:
        """Its `read_head` comes next. That is a step of its own, so that `body` can be freed."""
        fields = CIMultiDict({} if hdrs.HOST in headers else {hdrs.HOST: target.host})
        fields.extend(headers)
        if sign := target.upstream.sign:
            body = await _sign(target, sign.aws, method, location, fields, body)
        if not isinstance(body, bytes):
            if hdrs.CONTENT_LENGTH not in fields:
                fields[hdrs.TRANSFER_ENCODING] = "chunked"
        elif body or method not in _BODILESS:
            fields[hdrs.CONTENT_LENGTH] = str(len(body))
        try:
            reply = UpstreamReply(target, await self._connect(target))
        except _FAILURES as error:
            raise _unreached(target, error) from None
        try:
            await reply.send_request(f"{method} {location} HTTP/1.1", fields, body)
        except BaseException as error:
            reply.fail(error)
        return reply

    async def close(self) -> None:
        await self._pool.close()

    async def _connect(self, target: Target) -> Connection:
        for _ in range(_CONNECTIONS_TRIED):
            connection = await self._pool.connect(target.origin, [], target.timeout)
            protocol = connection.protocol
            if protocol is not None and not protocol.should_close:
                return connection
            connection.close()  # what it said while idle would pass for the next answer
        raise ConnectionAbortedError


async def _sign(
    target: Target,
    aws: AwsSigning,
    method: str,
    location: str,
    fields: CIMultiDict[str],
    body: Body,
) -> bytes:
    """Adds the signature to `fields`, and returns the body that it covers."""
    try:
        if not isinstance(body, bytes):
            whole = bytearray()
            async for piece in body:
                whole += piece
                if len(whole) > (most := MAX_SIGNED_UPLOAD_BYTES):
                    raise SigningFailed(f"Mayday signs no upload of over {most:,} bytes")
            body = bytes(whole)
        url = f"{target.origin.url.origin()}{location}"
        fields.update(await signature_headers(aws, method, url, fields, body))
    except SigningFailed as error:
        raise UpstreamFailed(target.name, "proxy_configuration_error", str(error)) from None
    return body


def _unreached(target: Target, error: BaseException) -> UpstreamFailed:
    token, cause = _why_unreached(error), ""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        cause = f"the proxy in HTTPS_PROXY answered {error.status}"
        token = "proxy_configuration_error" if error.status < 500 else token
    elif target.origin.proxy:
        cause = f"through the proxy in HTTPS_PROXY, {_NEVER_SENT[token]}"
    return UpstreamFailed(target.name, token, cause)


def _why_unreached(error: BaseException) -> str:
    match error:
        case aiohttp.ClientConnectorDNSError():
            return "dns_error"
        case aiohttp.ClientConnectorCertificateError():
            return "tls_certificate_error"
        case TimeoutError():
            return "connection_timeout"
        case OSError(errno=errno.ECONNREFUSED):
            return "connection_refused"
        case OSError(errno=errno.ENETUNREACH | errno.EHOSTUNREACH):
            return "destination_ip_unroutable"
    return "destination_unavailable"
