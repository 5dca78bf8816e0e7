"""Writes `state.db`: writes that were unknown, in flight or answered late, as df8f6f1 stored them.

It was run once, as a script, with that commit's `proxy` and `tests` first on PYTHONPATH.
"""

import asyncio
import sqlite3
import tempfile
import time
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from unittest.mock import patch

from proxy.cli import service
from tests.mcp.scripted import call, result
from tests.support.mayday import InProcess, completed
from tests.support.tool import Answer, ScriptedTool

STORE = Path(__file__).with_name("state.db")
WRITTEN_AT = datetime(2026, 1, 15, 12, tzinfo=UTC).timestamp()
POLICY = """
upstreams:
  crm: {kind: http, url: "{tool}"}
  shop: {kind: mcp, url: "{tool}"}
defaults: {workflows: {strict: {inspect: {release: reviewer}}}}
"""
STRICT = {"Mayday-Workflow": "strict"}


def payment(name, key="first"):
    return {"for": name, "idempotency_key": key}


def mcp_payment(name, key="first"):
    return call("send_payment", arguments=payment(name, key))


@asynccontextmanager
async def serving(store, tool, later=0):
    """A Mayday whose clock starts `later` seconds after the store was written."""
    path, shift = store.with_name("policy.yaml"), WRITTEN_AT + later - time.time()
    path.write_text(completed(POLICY, tool=tool.url))
    m = InProcess(path, f"sqlite:///{store}")
    async with m.http:
        with patch.object(
            service, "Guard", partial(service.Guard, clock=lambda: time.time() + shift)
        ):
            await m.start()
        try:
            yield m
        finally:
            await m.stop()


async def tell(m, tool):
    tool.always("*", Answer(drop="after"))
    await m.post("/r/lost/crm/payments", payment("lost"))
    await m.post("/r/lost-mcp/shop", mcp_payment("lost"))
    await m.post("/r/strict/crm/payments", payment("strict"), headers=STRICT)
    await m.post("/crm/payments", payment("shared"), headers=STRICT)

    async def send_and_leave(path, document, answer):
        answered, before = asyncio.Event(), len(tool.requests)
        tool.answers("*", Answer(body=answer, after=answered))
        sending = asyncio.create_task(m.post(path, document))
        await tool.asked(before + 1)
        sending.cancel()
        await asyncio.sleep(0.2)
        return answered

    (await send_and_leave("/r/late/crm/payments", payment("late"), {"id": 7})).set()
    (await send_and_leave("/r/late-mcp/shop", mcp_payment("late"), result())).set()
    await send_and_leave("/r/flying/crm/payments", payment("flying"), None)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "state.db"
        async with ScriptedTool() as tool, serving(store, tool) as m:
            await tell(m, tool)
            with closing(sqlite3.connect(store)) as db:
                db.execute("VACUUM INTO ?", [str(STORE)])


if __name__ == "__main__":
    asyncio.run(main())
