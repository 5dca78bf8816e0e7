"""What these tests do again and again."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import redis

from proxy.core import keys
from tests.support.mayday import until

REFUND_GATE = 'require_approval: [{tool: "crm POST /refunds", reason: Refund}]'


async def ask_for_help(m, run, tenant=None, **body):
    body = {"type": "tool_failure", "reason": "The export keeps failing"} | body
    got = await m.post(f"{f'/t/{tenant}' if tenant else ''}/r/{run}/mayday/v1/signals", body)
    assert got.status == 201, got.body
    return got.json


async def get_stuck(m, run, path="/stock"):
    """Read until the failures pause the run. Gives the signal's id."""
    for _ in range(5):
        if signal_id := (await m.get(f"/r/{run}/crm{path}")).headers.get("Mayday-Signal"):
            return signal_id
    raise AssertionError("the run was not paused")


async def hit_gate(m, run, tenant=None, amount=9000):
    prefix = f"/t/{tenant}" if tenant else ""
    got = await m.post(f"{prefix}/r/{run}/crm/refunds", {"amount": amount})
    assert got.problem == "approval-required", got.body
    return got.json["signal_id"]


async def signal_once(m, signal, check):
    async def found():
        now = (
            await m.review("GET", f"/signals/{signal if isinstance(signal, str) else signal['id']}")
        ).json
        return now if check(now) else None

    return await until(found)


def is_resolved(signal):
    return signal["status"] == "resolved"


async def all_sent(m):
    async def is_empty():
        return not any([await m.guard.store.size(name) for name in (keys.NOTICES, keys.DELIVERIES)])

    await until(is_empty)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def command(m, *words, token=None, given=b""):
    """Run `mayday …` against it. Gives the status, the output and the errors."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "proxy", *words),
        env=os.environ | {"MAYDAY_REVIEW_URL": m.review_url, "MAYDAY_TOKEN": token or m.token},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    out, errors = await process.communicate(given)
    return process.returncode, out.decode(), errors.decode()


def raw_store(url):
    """SQLite's files byte for byte, or every key and value in Redis."""
    if url.startswith("sqlite"):
        path = Path(url.removeprefix("sqlite:///"))
        # Another process reads them: closing a file here would drop this one's locks on it.
        files = [str(each) for each in path.parent.glob(f"{path.name}*")]
        return subprocess.run(["cat", *files], capture_output=True, check=True).stdout
    with redis.Redis.from_url(url) as client:
        parts = []
        for key in client.scan_iter(count=1000):
            match client.type(key):
                case b"zset":
                    parts += [key, *client.zrange(key, 0, -1)]
                case b"hash":
                    parts += [key, *client.hkeys(key), *client.hvals(key)]
                case _:
                    parts += [key, client.get(key) or b""]
    return b"\n".join(parts)
