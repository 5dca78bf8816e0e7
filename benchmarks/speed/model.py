"""A model that does as little as it can. Usage: model PORT"""

import asyncio
import itertools
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import orjson
import uvloop
from aiohttp import web

from benchmarks.speed import messages_api, responses_api, texts, tool_server

CHAT_PATH = "/v1/chat/completions"
COUNT_HEADER = "Count-Text"  # in a request, a text; in the reply, how often the body had it
CHUNKS = 200
PACE = 0.005
_CALL_CHUNKS = 10
_MOST_READ = 16_384  # a larger body is only counted, and never asks for a stream
_STREAM = re.compile(rb'"stream": ?true')
_USAGE = re.compile(rb'"include_usage": ?true')

_numbers = itertools.count()


async def complete(request: web.Request) -> web.StreamResponse:
    size, body, headers = request.content_length or 0, b"", {}
    if text := request.headers.get(COUNT_HEADER):
        headers[COUNT_HEADER] = str((await request.read()).count(text.encode()))
    elif size <= _MOST_READ:
        body = await request.read()
    else:
        await request.release()
    head = {"id": texts.identifier("chatcmpl-"), "created": 1, "model": "gpt-4o-mini"}
    usage = {"prompt_tokens": size // 4, "completion_tokens": 60, "total_tokens": size // 4 + 60}
    is_chat = body and b'"tools"' not in body
    message = texts.answer() if is_chat else texts.reply(next(_numbers))
    if _STREAM.search(body):
        return await _stream(request, body, head, message, usage)
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(message)}
    document = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return web.Response(
        body=orjson.dumps(document), content_type="application/json", headers=headers
    )


async def stream_at_once(
    events: Callable[[dict[str, Any], int], Iterator[dict[str, Any]]], request: web.Request
) -> web.StreamResponse:
    """In one write, so that a proxy's cost doesn't depend on how often it happens to wake."""
    await request.release()
    reply = events(texts.reply(next(_numbers)), (request.content_length or 0) // 4)
    frames = (
        b"event: %b\ndata: %b\n\n" % (one["type"].encode(), orjson.dumps(one)) for one in reply
    )
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write_eof(b"".join(frames))
    return response


async def _stream(
    request: web.Request,
    body: bytes,
    head: dict[str, Any],
    message: dict[str, Any],
    usage: dict[str, int],
) -> web.StreamResponse:
    def event(**fields: Any) -> bytes:
        return b"data: %b\n\n" % orjson.dumps(head | {"object": "chat.completion.chunk"} | fields)

    chunks, pace = CHUNKS, PACE
    if b'"user":"refunds"' in body:  # a short reply whose call needs approval
        message["tool_calls"] = [texts.call("refund_order", order=texts.identifier("order_"))]
        chunks, pace = 2 * _CALL_CHUNKS, 0
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for delta in _deltas(message, chunks):
        await response.write(event(choices=[{"index": 0, "delta": delta, "finish_reason": None}]))
        await asyncio.sleep(pace)
    last = event(choices=[{"index": 0, "delta": {}, "finish_reason": _finish_reason(message)}])
    if _USAGE.search(body):
        last += event(choices=[], usage=usage)
    await response.write_eof(last + b"data: [DONE]\n\n")
    return response


def _deltas(message: dict[str, Any], chunks: int) -> Iterator[dict[str, Any]]:
    calls = message.get("tool_calls", [])[:1]
    yield {"role": "assistant", "content": "Now"}
    for at in range(1, chunks - _CALL_CHUNKS * len(calls)):
        # Every fifth word is the time, from which the client tells how late it came.
        word = f"@{time.monotonic():.6f}" if at % 5 == 0 else texts.WORDS[at % len(texts.WORDS)]
        yield {"content": f" {word}"}
    for call in calls:
        text, parts = call["function"]["arguments"], _CALL_CHUNKS - 1
        opening = call | {"index": 0, "function": call["function"] | {"arguments": ""}}
        yield {"tool_calls": [opening]}
        for at in range(parts):
            part = text[len(text) * at // parts : len(text) * (at + 1) // parts]
            yield {"tool_calls": [{"index": 0, "function": {"arguments": part}}]}


def _finish_reason(message: dict[str, Any]) -> str:
    return "tool_calls" if "tool_calls" in message else "stop"


async def healthy(_: web.Request) -> web.Response:
    return web.Response()


if __name__ == "__main__":
    texts.seed("model")
    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthy), web.post(CHAT_PATH, complete), *tool_server.ROUTES]
    )
    for api in (messages_api, responses_api):
        app.router.add_post(api.PATH, partial(stream_at_once, api.events))
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=loop)
