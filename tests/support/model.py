"""A loopback model that speaks every format and says what a test tells it to.

It refuses a history that the real provider would refuse. A test that means to send one sets
`model.strict = False`.
"""

import asyncio
import inspect
import json
import re
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from tests.support import bedrock
from tests.support.conversation import FORMATS, Conversation
from tests.support.model_checks import Refusal, check
from tests.support.model_histories import Histories
from tests.support.model_replies import write
from tests.support.model_transcript import transcript

__all__ = ["FORMATS", "Conversation", "Received", "ScriptedModel", "Turn"]

_GENERATES = {
    "chat": r"/chat/completions$",
    "responses": r"/responses$",
    "messages": r"/messages$|:rawPredict$",
    "gemini": r"/models/([^/:]+):(?:streamG|g)enerateContent$",
    "converse": r"/model/(.+)/converse(?:-stream)?$",
    "invoke": r"/model/(.+)/invoke(?:-with-response-stream)?$",
    "interactions": r"/interactions$",
}


@dataclass
class Turn:
    """One reply. The middle of a stream is after its text, and before its calls and its end."""

    text: str = ""
    calls: Sequence[tuple[str, Any]] = ()  # (name, arguments as an object or as JSON text)
    usage: tuple[int, int] | None = (10, 5)  # input, output
    cached: int = 0  # the part of the input that was read from the cache
    thinking: str = ""
    status: int = 200  # 400 and up: an error whose message is `text`
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0  # before the reply
    pace: float = 0  # between events
    fragment: int = 7  # characters of arguments in each event
    before: asyncio.Event | None = None  # nothing is sent until it is set
    middle: asyncio.Event | None = None  # the reply stalls in the middle until it is set
    drop: bool = False  # the connection breaks in the middle
    raw: bytes | list[bytes] | None = None  # the body, or its chunks, in place of all the above


@dataclass
class Received:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes  # after any content coding is undone
    document: Any
    format: str | None  # None unless it asks for a reply
    sent: bytes = b""  # the body of the answer, so far
    whole: Any = None  # `document`, with the history that the provider holds put in
    raw_path: str = ""  # with its query, as it was sent
    refusal: str | None = None  # why the provider would not take it

    @property
    def transcript(self):
        """All that the model reads, as (role, text or call)."""
        assert self.whole is not None, f"the model read nothing: {self.refusal}"
        return transcript(self.format, self.whole)


class ScriptedModel:
    def __init__(self):
        self.url = ""
        self.requests: list[Received] = []
        self.strict = True
        self._histories = Histories()
        self._turns = deque()
        self._always = None
        self._stored = {}
        self._arrived = asyncio.Condition()

    @property
    def refusals(self):
        return [each.refusal for each in self.requests if each.refusal]

    def says(self, *turns):
        """Queue replies: each a Turn, a text, or a function from `Received` to either."""
        self._turns += turns

    def always(self, turn):
        """The reply once the queue is empty. Without one, such a request gets 500."""
        self._always = turn

    def stores(self, reply_id, written):
        """Keep a reply from `write` that no request made, to be fetched by its id."""
        self._stored[reply_id] = written

    def forget(self):
        """Drop the requests so far, and all that a provider would have stored of them."""
        self.requests.clear()
        self._stored.clear()
        self._histories = Histories()

    async def asked(self, times=1):
        """Wait until this many requests have arrived."""
        async with asyncio.timeout(60), self._arrived:
            await self._arrived.wait_for(lambda: len(self.requests) >= times)

    async def start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def stop(self):
        await self._runner.cleanup()

    async def __aenter__(self):
        return await self.start()

    async def __aexit__(self, *_):
        await self.stop()

    async def _handle(self, request):
        body, document = await request.read(), None
        with suppress(ValueError, RecursionError):
            document = json.loads(body)
        formats = (name for name, path in _GENERATES.items() if re.search(path, request.path))
        format = next(formats, None) if request.method == "POST" else None
        received = Received(
            request.method, request.path, request.query, request.headers, body, document, format
        )
        received.raw_path = request.raw_path
        self.requests.append(received)
        async with self._arrived:
            self._arrived.notify_all()
        if format:
            return await self._generate(request, received)
        if found := re.search(r"/((?:resp_|chatcmpl-|v1_)\w+)(?:/cancel)?$", request.path):
            return await self._fetch(request, received, found[1])
        return _other(request.path)

    async def _generate(self, request, received):
        format, asked = received.format, received.document
        if not isinstance(asked, dict):
            return _error(400, "The body is not a JSON object.")
        try:
            self._read(received)
        except Refusal as refusal:
            received.refusal = refusal.message
            return web.json_response(refusal.body(format), status=refusal.status)
        turn = await self._next_turn(received)
        if turn.before:
            await turn.before.wait()
        await asyncio.sleep(turn.delay)
        if turn.status >= 400 and turn.raw is None:
            return _error(turn.status, turn.text or "The model failed.", turn.headers)
        stream = bool(asked.get("stream")) or bool(re.search("[:-]stream", request.path))
        if turn.raw is not None:
            first, *rest = [turn.raw] if isinstance(turn.raw, bytes) else turn.raw
            return await _send(request, received, turn, stream, [first], rest)
        named = re.search(_GENERATES[format], request.path).groups()
        whole = received.whole or {**asked, "input": []}
        written = write(format, turn, {"model": named[0] if named else "scripted", **whole})
        document = written.document
        self._histories.keep(format, whole, document)
        stores = format in ("responses", "interactions") and asked.get("store") is not False
        if asked.get("thread") or stores:
            self._stored[document["id"]] = written
            if asked.get("background"):
                document = {**document, "status": "queued", "output": [], "usage": None}
                document.pop("steps", None)
        if stream and format == "gemini" and request.query.get("alt") != "sse":
            events = written.opening + written.closing
            stream, document = False, [json.loads(each.removeprefix(b"data:")) for each in events]
        if stream:
            return await _send(request, received, turn, True, written.opening, written.closing)
        data = json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")
        if turn.middle or turn.drop:
            return await _send(request, received, turn, False, [data[:20]], [data[20:]])
        received.sent = data
        headers = {"Content-Type": "application/json", **turn.headers}
        return web.Response(body=data, status=turn.status, headers=headers)

    def _read(self, received):
        try:
            received.whole = self._histories.whole(received.format, received.document)
            if self.strict:
                check(received.format, received.whole, self._histories.reasoning_of)
        except (AttributeError, KeyError, TypeError) as error:
            if self.strict:
                raise Refusal(f"The history is malformed: {error!r}") from error

    async def _next_turn(self, received):
        turn = self._turns.popleft() if self._turns else self._always
        if callable(turn):
            turn = turn(received)
        if inspect.isawaitable(turn):
            turn = await turn
        if turn is None:
            return Turn("The script has run out.", status=500, headers={"x-should-retry": "false"})
        return Turn(turn) if isinstance(turn, str) else turn

    async def _fetch(self, request, received, response_id):
        written = self._stored.get(response_id)
        if written is None:
            return _error(404, f"Response with id '{response_id}' not found.")
        if request.query.get("stream") == "true":
            skipped = int(request.query.get("starting_after", -1)) + 1
            events = (written.opening + written.closing)[skipped:]
            return await _send(request, received, Turn(), True, events, [])
        whole = json.dumps(written.document, ensure_ascii=False)
        received.sent = whole.encode(errors="backslashreplace")
        return web.Response(body=received.sent, content_type="application/json")


async def _send(request, received, turn, stream, opening, closing):
    streamed = bedrock.CONTENT_TYPE if received.format in bedrock.BEDROCK else "text/event-stream"
    kind = streamed if stream else "application/json"
    response = web.StreamResponse(
        status=turn.status, headers={"Content-Type": kind, **turn.headers}
    )

    async def send(chunks):
        for chunk in chunks:
            received.sent += chunk
            await response.write(chunk)
            await asyncio.sleep(turn.pace)

    with suppress(ConnectionError):
        await response.prepare(request)
        await send(opening)
        if turn.middle:
            await turn.middle.wait()
        if turn.drop:
            request.transport.close()
        else:
            await send(closing)
    return response


def _error(status, message, headers=None):
    kind = "api_error" if status >= 500 else "invalid_request_error"
    error = {"message": message, "type": kind, "code": status}
    return web.json_response({"type": "error", "error": error}, status=status, headers=headers)


def _other(path):
    if path.endswith("/models"):
        listed = {"id": "scripted", "object": "model", "created": 0, "owned_by": "tests"}
        return web.json_response({"object": "list", "data": [listed], "has_more": False})
    if path.endswith("/embeddings"):
        data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
        usage = {"prompt_tokens": 8, "total_tokens": 8}
        model = "text-embedding-3-small"
        return web.json_response({"object": "list", "model": model, "data": data, "usage": usage})
    if path.endswith(("/count_tokens", "/input_tokens")):
        return web.json_response({"input_tokens": 8})
    if path.endswith(":countTokens"):
        return web.json_response({"totalTokens": 8})
    return _error(404, f"No such path: {path}")
