"""Writes a format's `served` stores through Mayday itself.

Run `python -m tests.store.formats.story` once for a new format, with redis-server on PATH. What
it wrote is never changed, since later releases must read it.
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

from proxy.guard import Guard
from proxy.store.protocol import FORMAT
from tests.support.mayday import InProcess, completed, until
from tests.support.model import Conversation, ScriptedModel, Turn
from tests.support.redis_server import RedisServer
from tests.support.tool import Answer, ScriptedTool

WRITTEN_AT = datetime(2026, 1, 15, 12, tzinfo=UTC).timestamp()
POLICY = """
defaults:
  budgets: {run: {tokens: 5000}, tenant: {day: {tokens: 2000}}}
  paused: {on_blocked: error}
  require_approval:
    - {tool: "*refund*", reason: Refund}
    - {tool: "*wire*", reason: Wire, route: billing}
    - {tool: "*keys*", reason: Keys, route: security}
notify:
  billing: {webhook: "{tool}/hooks/billing"}
  security: {webhook: "{tool}/hooks/security", give_up_after: 0}
prices:
  gpt-4o-mini: {input: 1, output: 2}
"""


@asynccontextmanager
async def serving(store_url, folder, model, tool, later=0):
    """A Mayday whose clock starts `later` seconds after the stores were written."""
    path, shift = Path(folder) / "policy.yaml", WRITTEN_AT + later - time.time()
    path.write_text(completed(POLICY, model=model.url, tool=tool.url))
    m = InProcess(path, store_url)
    async with m.http:
        with patch("proxy.cli.service.Guard", partial(Guard, clock=lambda: time.time() + shift)):
            await m.start()
        try:
            yield m
        finally:
            await m.stop()


async def tell(m, model, tool):
    tool.always("POST /hooks/billing", 500)
    tool.always("POST /hooks/security", 500)

    talk = Conversation("chat", prompt="Close account 42.")
    model.says(Turn(calls=[("get_account", {"id": 42})], usage=(1000, 200)))
    talk.answer(await talk.ask(m.http, f"{m.url}/r/worker/openai"), "It is open.")
    for _ in range(3):
        talk.did("close_account", {"id": 42}, "Error: account 42 is locked", failed=True)
    model.says(Turn(calls=[("close_account", {"id": 42})], usage=(50, 50)))
    await talk.ask(m.http, f"{m.url}/r/worker/openai")

    for run in ("waiting", "approved", "rejected"):
        await m.post(f"/r/{run}/crm/refunds", {"amount": 90, "to": "Zoë"})
    await m.decide(await m.signal(run_id="approved"), "approve", note="Fine.")
    await m.decide(await m.signal(run_id="rejected"), "reject", note="Not twice.")
    await m.decide(await m.pause("closed"), "close", reason="unsafe")

    tool.answers("POST /orders", Answer(drop="after"))
    await m.post("/r/unsure/crm/orders", {"item": 7})

    question = {"type": "uncertainty", "reason": "Which office?", "options": ["Oslo", "Lima"]}
    await m.post("/r/asking/mayday/v1/signals", question)

    await m.post("/r/unannounced/crm/wires", {"amount": 5})
    await m.post("/r/given-up/crm/keys", {})

    async def both_failed():
        letters = (await m.review("GET", "/dead-letters")).json["items"]
        return letters and any(one.path == "/hooks/billing" for one in tool.requests)

    await until(both_failed)


async def write(store_url, folder):
    async with (
        ScriptedModel() as model,
        ScriptedTool() as tool,
        serving(store_url, folder, model, tool) as m,
    ):
        await tell(m, model, tool)


def main():
    kept = Path(__file__).parent / str(FORMAT) / "served"
    kept.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        asyncio.run(write(f"sqlite:///{folder}/state.db", folder))
        with closing(sqlite3.connect(f"{folder}/state.db")) as db:
            db.execute("VACUUM INTO ?", [str(kept / "state.db")])
        asyncio.run(write(redis.url, folder))
        redis.export(kept)


if __name__ == "__main__":
    main()
