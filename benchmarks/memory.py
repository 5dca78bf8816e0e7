"""Mayday's peak memory under a crowd of large model calls, and under replies that nobody reads.

Usage: python -m benchmarks.memory [--calls 600] [--replies 10 100] [--only NAME ...]

Each row starts a new `mayday serve` with the default limits. The peak is Linux's `VmHWM`.
"""

import argparse
import asyncio
import gzip
import re
import resource
import socket
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import aiohttp
import orjson
import uvloop
from aiohttp import web
from yarl import URL

from benchmarks.speed.agents import Agent
from benchmarks.speed.clients import HEADERS
from benchmarks.speed.processes import Failed, free_port
from benchmarks.speed.report import table
from benchmarks.speed.targets import Bench, Target
from benchmarks.speed.works import WORKS

REQUEST_BYTES = 800_000
REPLY_BYTES = 16_000_000
_LARGE = 100_000  # the model is slow for a request over this
_STEADY_SECONDS = 5
_CHAT = "/openai/v1/chat/completions"
_ASK = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Export it."}]}


def _mcp(tool: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}


CROWDS = {  # whether they are streamed, and the kind of reply that 100 other clients leave unread
    "unstreamed": (False, None),
    "streamed": (True, None),
    "with-unread-models": (False, "model-stream"),
    "with-unread-writes": (False, "mcp-write"),
}
UNREAD = {
    "model": ("POST", f"{_CHAT}?large", _ASK),
    "model-gzip": ("POST", f"{_CHAT}?large&gzip", _ASK),
    "model-stream": ("POST", f"{_CHAT}?large", _ASK | {"stream": True}),
    "http": ("GET", "/shop/export", None),
    "mcp-read": ("POST", "/mcp/rpc", _mcp("get_export")),
    "mcp-write": ("POST", "/mcp/rpc", _mcp("create_export")),
    "mcp-stream": ("POST", "/mcp/rpc?stream", _mcp("get_export")),
}


class Upstream:
    """A model, an HTTP tool and an MCP server."""

    def __init__(self) -> None:
        self.waiting = 0
        self.answer = asyncio.Event()
        text = "".join(f"row {number} " for number in range(REPLY_BYTES // 9))[:REPLY_BYTES]
        call = {"index": 0, "id": "call_1", "type": "function"}
        call["function"] = {"name": "read_file", "arguments": f'{{"path": "{text}"}}'}
        self._text, self._whole = text.encode(), _completion({"content": text}, False)
        self._withheld = _completion({"tool_calls": [call]}, True)
        result = {"content": [{"type": "text", "text": text}]}
        self._result = orjson.dumps({"jsonrpc": "2.0", "id": 1, "result": result})
        self._event = b"data: %b\n\n" % self._result
        self._packed = gzip.compress(self._whole, 1)

    def least_bytes(self, name: str) -> int:
        return len(self._packed) if name == "model-gzip" else REPLY_BYTES

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        start = await request.content.readany()
        await request.release()
        stream, headers = b'"stream":true' in start[:200], {}
        if request.path == "/export":
            body = self._text
        elif request.path == "/rpc":
            stream = "stream" in request.query
            body = self._event if stream else self._result
        elif "gzip" in request.query:
            body, headers = self._packed, {"Content-Encoding": "gzip"}
        elif "large" in request.query:
            body = self._withheld if stream else self._whole
        else:
            if (request.content_length or 0) > _LARGE:
                self.waiting += 1
                await self.answer.wait()
            body = _completion({"content": "Done."}, stream)
        headers["Content-Type"] = "text/event-stream" if stream else "application/json"
        response = web.StreamResponse(headers=headers)
        with suppress(ConnectionError):
            await response.prepare(request)
            for at in range(0, len(body), 2**18):
                await response.write(body[at : at + 2**18])
        return response


def _completion(message: dict[str, Any], stream: bool) -> bytes:
    said = {"delta" if stream else "message": {"role": "assistant", **message}}
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    body = orjson.dumps({"model": "gpt-4o-mini", "choices": [choice | said], "usage": usage})
    return b"data: %b\n\ndata: [DONE]\n\n" % body if stream else body


def _megabytes(target: Target, field: str) -> int:
    status = Path(f"/proc/{target.processes[0]._pids()[0]}/status").read_text()
    return round(int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6)


async def _post(bench: Bench, url: str, body: bytes) -> bool:
    """False for `too-early`."""
    patient = aiohttp.ClientTimeout()
    async with bench.http.post(url, data=body, headers=HEADERS, timeout=patient) as reply:
        text = await reply.read()
    if reply.status != 200 and b"too-early" not in text:
        raise Failed(f"Not served: {reply.status} {text[:400]!r}")
    return reply.status == 200


async def _small_call(bench: Bench, target: Target) -> float:
    """The seconds that it took."""
    agent, began = Agent(bench.http, target, WORKS["small"]), time.perf_counter()
    if not await _post(bench, agent.url, agent.body()):
        raise Failed("A small call was kept out.")
    return time.perf_counter() - began


async def crowd(
    bench: Bench, upstream: Upstream, calls: int, stream: bool, beside: str | None
) -> list[object]:
    """All are sent at once, and the model answers none until each is admitted or refused."""
    target = await bench.mayday(mcp=bool(beside))
    await _small_call(bench, target)
    idle, ends = _megabytes(target, "VmRSS"), Counter[str]()
    work = replace(WORKS["history"], history=REQUEST_BYTES, stream=stream)
    agents = (Agent(bench.http, target, work) for _ in range(calls))
    requests = [(agent.url, agent.body()) for agent in agents]
    upstream.waiting, upstream.answer = 0, asyncio.Event()

    async def call(url: str, body: bytes) -> None:
        is_served = await _post(bench, url, body)
        ends["served" if is_served else "too-early"] += 1

    sent = asyncio.gather(*(call(*request) for request in requests))
    slowest = 0.0
    while upstream.waiting + ends.total() < calls and not sent.done():
        slowest = max(slowest, await _small_call(bench, target))
        await asyncio.sleep(0.5)
    if beside:
        await leave_unread(bench, upstream, target, beside, 100)
    upstream.answer.set()
    await sent
    await asyncio.sleep(_STEADY_SECONDS)
    sizes = [idle, _megabytes(target, "VmHWM"), _megabytes(target, "VmRSS")]
    target.stop()
    return [ends["served"], ends["too-early"], *sizes, f"{slowest:.1f}"]


async def unread(bench: Bench, upstream: Upstream, name: str, clients: int) -> int:
    target = await bench.mayday(mcp=True)
    await _small_call(bench, target)
    await leave_unread(bench, upstream, target, name, clients)
    peak = _megabytes(target, "VmHWM")
    target.stop()
    return peak


async def leave_unread(
    bench: Bench, upstream: Upstream, target: Target, name: str, clients: int
) -> None:
    """No client reads until the peak has stopped growing. Then each must get its whole reply."""
    method, path, document = UNREAD[name]
    with ExitStack() as stack:
        sockets = []
        for number in range(clients):
            if document and "params" in document:  # or the writes would be one and the same
                document["params"]["arguments"] = {"number": number}
            body = orjson.dumps(document) if document else b""
            head = f"{method} /r/job-{number}{path} HTTP/1.1\r\nHost: localhost\r\n"
            head += "Connection: close\r\n"
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            address = ("127.0.0.1", URL(target.urls[0]).port)
            sockets.append(stack.enter_context(socket.create_connection(address)))
            sockets[-1].sendall(head.encode() + body)
        before = 0
        while before < (peak := _megabytes(target, "VmHWM")):
            before = peak
            await asyncio.sleep(_STEADY_SECONDS)
        await _small_call(bench, target)
        if min(await asyncio.gather(*map(_read_all, sockets))) < upstream.least_bytes(name):
            raise Failed("A reply was not whole.")


async def _read_all(client: socket.socket) -> int:
    client.setblocking(False)
    size = 0
    while piece := await asyncio.get_running_loop().sock_recv(client, 2**18):
        size += len(piece)
    return size


async def main(options: argparse.Namespace) -> None:
    upstream, port = Upstream(), free_port()
    runner = web.ServerRunner(web.Server(upstream.handle, access_log=None), shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
    async with Bench() as bench:
        bench.model_url = f"http://127.0.0.1:{port}"
        rows = [
            [name, *await crowd(bench, upstream, options.calls, *how)]
            for name, how in CROWDS.items()
            if name in options.only
        ]
        head = [f"{options.calls} calls of 800 KB", "Served", "`too-early`"]
        _print([*head, "Idle MB", "Peak MB", "MB afterwards", "Slowest small call, s"], rows)
        rows = [
            [name, *[await unread(bench, upstream, name, clients) for clients in options.replies]]
            for name in UNREAD
            if name in options.only
        ]
        _print(["Unread 16 MB replies", *(f"Peak MB with {n}" for n in options.replies)], rows)
    await runner.cleanup()


def _print(head: list[str], rows: list[list[object]]) -> None:
    if rows:
        print(table(head, [[str(cell) for cell in row] for row in rows]), end="\n\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=600)
    parser.add_argument("--replies", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--only", nargs="+", choices=[*CROWDS, *UNREAD], default=[*CROWDS, *UNREAD])
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvloop.run(main(parser.parse_args()))
