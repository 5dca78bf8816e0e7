"""How long a policy with many tenants takes to load, and what a reload does to requests.

    python benchmarks/tenants.py [--tenants 5000] [--workers 1] [--clear-keys]

Each tenant has a key, one of two plans, a budget of its own and a gate of its own. One client sends
HTTP reads through `mayday serve`, each in a new run, to an upstream in this process.
"""

import argparse
import asyncio
import re
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import aiohttp
from aiohttp import web

from proxy.config.access_keys import hashed
from proxy.config.loader import load_policy

HEAD = """\
listen: 127.0.0.1:0
admin: {listen: "127.0.0.1:0"}
tokenizer: estimate
upstreams: {crm: {kind: http, url: "URL"}}
defaults:
  workflows: {audit: {read_only: true}}
plans:
  free: {allow: {models: [gpt-4o-mini]}, budgets: {tenant: {month: {usd: 5}}}}
  pro: {budgets: {tenant: {month: {usd: 500}}}}
tenants:
"""
TENANT = """\
  tenant-{n}:
    keys: ["{key}"]
    plan: {plan}
    budgets: {{run: {{tokens: {tokens}}}}}
    require_approval: [{{tool: refund, when: {{amount: {{gt: {n}}}}}}}]
"""
QUIET_SECONDS = 5


def key_of(number):
    return f"the-key-of-tenant-number-{number}"


def policy_text(url, tenants, written):
    blocks = (
        TENANT.format(n=n, key=written(key_of(n)), plan=("free", "pro")[n % 2], tokens=10**5 + n)
        for n in range(tenants)
    )
    return HEAD.replace("URL", url) + "".join(blocks)


async def start_upstream():
    async def answer(_):
        return web.json_response({"ok": True})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


async def measure(url, reload, new_key):
    runs = count()
    async with aiohttp.ClientSession() as http:

        async def status(key):
            path = f"/r/job-{next(runs)}/crm/orders"
            async with http.get(url + path, headers={"Mayday-Key": key}) as reply:
                await reply.read()
                return reply.status

        async def timed():
            began = time.perf_counter()
            assert await status(key_of(0)) == 200
            return time.perf_counter() - began

        async def for_a_while(seconds):
            end, times = time.perf_counter() + seconds, []
            while time.perf_counter() < end:
                times.append(await timed())
            return times

        await for_a_while(1)
        quiet, during = await for_a_while(QUIET_SECONDS), []
        reload()
        began = time.perf_counter()
        while await status(new_key) != 200:
            during += await for_a_while(0.1)
        print(f"from the edit to a new key working: {time.perf_counter() - began:.1f} s")
        during += await for_a_while(1)
    for name, times in (("no reload", sorted(quiet)), ("during a reload", sorted(during))):
        median, p99, most = (1000 * times[int(q * (len(times) - 1))] for q in (0.5, 0.99, 1))
        print(f"{name}: {len(times):,} requests, {median=:.1f} {p99=:.1f} {most=:.0f} ms")


async def main(options, path):
    upstream, written = await start_upstream(), str if options.clear_keys else hashed
    path.write_text(policy_text(upstream, options.tenants, written))
    began = time.process_time()
    load_policy(path)
    print(
        f"{path.stat().st_size / 1e6:.1f} MB, loaded in {time.process_time() - began:.1f} s of CPU"
    )
    command = (sys.executable, "-m", "proxy", "serve", "--workers", str(options.workers))
    mayday = await asyncio.create_subprocess_exec(
        *command, "--log-level=warning", "-c", path, cwd=path.parent, stdout=asyncio.subprocess.PIPE
    )
    try:
        banner = (await mayday.stdout.readuntil(b"is ready.\n")).decode()
        edited = policy_text(upstream, options.tenants + 1, written)
        url = re.search(r"Agents: +(\S+)", banner)[1]
        await measure(url, lambda: path.write_text(edited), key_of(options.tenants))
    finally:
        mayday.terminate()
        await mayday.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=5000)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--clear-keys", action="store_true")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(parser.parse_args(), Path(folder) / "mayday.yaml"))
