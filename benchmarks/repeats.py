"""Duplicates from clients that leave as their answer comes, and what unknown writes cost a read.

    python -m benchmarks.repeats [--source CHECKOUT] [--writes 300] [--unknown 5000]

Mayday runs as `mayday serve` on SQLite, from this checkout or another. The tool is scripted. Each
client retries at once, blindly, until it has read an answer.
"""

import argparse
import asyncio
import json
import os
import random
import select
import socket
import statistics
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import aiohttp
from yarl import URL

from tests.mcp.scripted import STREAM, call, event, result
from tests.support.mayday import Subprocess, completed
from tests.support.tool import Answer, ScriptedTool

POLICY = """
upstreams:
  crm: {kind: http, url: "{tool}"}
  shop: {kind: mcp, url: "{tool}"}
"""
TOOL_SECONDS = 0.02
NEAR_SECONDS = 0.003
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
KINDS = {
    "HTTP": ("crm/orders", lambda name: {"for": name}, Answer(201, {"text": "done"})),
    "MCP": ("shop", lambda name: call(arguments={"for": name}), Answer(body=result())),
    "MCP stream": (
        "shop",
        lambda name: call(arguments={"for": name}),
        Answer(body=event(result()), headers=STREAM),
    ),
}


# Each client sends one request, waits for up to `patience`, and says whether it read the answer.


def plain_socket(url, document, patience, *, reads=True):
    url, body = URL(url), json.dumps(document)
    head = f"POST {url.path} HTTP/1.1\r\nHost: {url.host}\r\nContent-Type: application/json\r\n"
    deadline, seen = time.perf_counter() + patience, b""
    with socket.create_connection((url.host, url.port)) as sock:
        sock.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        while (left := deadline - time.perf_counter()) > 0:
            if not select.select([sock], [], [], left)[0]:
                break
            if not reads and b"done" in sock.recv(65536, socket.MSG_PEEK):
                break
            if reads and b"done" in (seen := seen + sock.recv(65536)):
                return True
    return False


async def with_socket(url, document, patience):
    return await asyncio.to_thread(plain_socket, url, document, patience)


async def unread(url, document, _):
    return await asyncio.to_thread(plain_socket, url, document, 5, reads=False)


async def with_urllib(url, document, patience):
    body, kind = json.dumps(document).encode(), {"Content-Type": "application/json"}

    def post():
        with DIRECT.open(urllib.request.Request(url, body, kind), timeout=patience) as response:
            return b"done" in response.read()

    with suppress(TimeoutError):
        return await asyncio.to_thread(post)
    return False


async def with_aiohttp(session, url, document, patience):
    with suppress(TimeoutError):
        timeout = aiohttp.ClientTimeout(total=patience)
        async with session.post(url, json=document, timeout=timeout) as response:
            return b"done" in await response.read()
    return False


async def trial(first, again, tool, kind, client, writes):
    """How many first tries gave up, and how many writes were applied twice."""
    path, document, answer = KINDS[kind]
    answer.delay = TOOL_SECONDS
    tool.always("*", answer)
    tool.ledger.clear()
    chance, gave_up, usual = random.Random(1), 0, TOOL_SECONDS + NEAR_SECONDS
    for _ in range(writes):
        name, patience = os.urandom(8).hex(), usual + chance.uniform(-NEAR_SECONDS, NEAR_SECONDS)
        has_answer = await client(f"{first.url}/r/{name}/{path}", document(name), patience)
        usual += NEAR_SECONDS / (-10 if has_answer else 10)  # follows the answers' median time
        gave_up += not has_answer
        while not has_answer:
            has_answer = b"done" in (await again.post(f"/r/{name}/{path}", document(name))).body
            await asyncio.sleep(0 if has_answer else 0.01)
    copies = Counter(json.dumps(one.document) for one in tool.ledger)
    return gave_up, copies.total() - len(copies)


async def duplicates(m, replica, tool, writes):
    print("| client | upstream | retry goes to | writes | gave up | duplicates |")
    print("|---|---|---|---|---|---|")
    clients = {
        "closes with the answer unread": unread,
        "a socket, within 3 ms": with_socket,
        "urllib, within 3 ms": with_urllib,
        "aiohttp, within 3 ms": partial(with_aiohttp, m.http),
    }
    for name, client in clients.items():
        cases = [(kind, m) for kind in (KINDS if client in (unread, with_socket) else ["HTTP"])]
        for kind, again in [*cases, ("HTTP", replica)]:
            count = min(writes, 100) if client is unread else writes
            gave_up, twice = await trial(m, again, tool, kind, client, count)
            where = "the same process" if again is m else "another"
            print(f"| {name} | {kind} | {where} | {count} | {gave_up} | {twice} |", flush=True)


async def median_ms(send, times=200):
    each = []
    for number in range(times):
        began = time.perf_counter()
        assert (await send(number)).status < 300
        each.append(time.perf_counter() - began)
    return f"{statistics.median(each) * 1000:.1f}"


async def costs(m, tool, unknown):
    print("\n| request | unknown writes | median ms |\n|---|---|---|")
    tool.always("*", 200)
    tool.always("POST /orders", Answer(500))
    for name, headers in (("kept", {}), ("new", {"Connection": "close"})):
        post = partial(m.post, json={}, headers=headers)
        again = await median_ms(lambda n, at=name, post=post: post(f"/r/{at}-{n // 2}/crm/notes"))
        print(f"| an equal write again, on a {name} connection | 0 | {again} |")
    made = 0
    for count in (0, 1, unknown):
        while made < count:
            batch = range(made, made := min(count, made + 50))
            await asyncio.gather(*(m.post(f"/r/lost-{n}/crm/orders", {"n": n}) for n in batch))
        read = await median_ms(lambda n, c=count: m.get(f"/r/reader-{c}-{n // 10}/crm/items/{n}"))
        print(f"| a read | {count:,} | {read} |", flush=True)


async def measure(options):
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tool = await stack.enter_async_context(ScriptedTool())
        (policy := folder / "policy.yaml").write_text(completed(POLICY, tool=tool.url))
        started = []
        for store in ("shared", "shared", "own"):
            m = Subprocess(policy, f"sqlite:///{folder}/{store}.db", "agents")
            stack.push_async_callback(m.http.close)
            stack.push_async_callback(m.stop)
            started.append(await m.start())
        if options.writes:
            await duplicates(*started[:2], tool, options.writes)
        await costs(started[2], tool, options.unknown)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", type=Path, default=Path(__file__).parents[1])
    parser.add_argument("--writes", type=int, default=300, help="for each client that gives up")
    parser.add_argument("--unknown", type=int, default=5000, help="unknown writes beside a read")
    options = parser.parse_args()
    if not (options.source / "proxy").is_dir():
        parser.error(f"{options.source} is no checkout of Mayday")
    os.environ.update(PYTHONPATH=str(options.source.resolve()), PYTHONDONTWRITEBYTECODE="1")
    asyncio.run(measure(options))


if __name__ == "__main__":
    main()
