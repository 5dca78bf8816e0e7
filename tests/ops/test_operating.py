"""Metrics, retention, and deleting a tenant's data."""

import asyncio
import sqlite3
import time
from contextlib import closing

import redis
from prometheus_client.parser import text_string_to_metric_families

from proxy.core import keys
from proxy.guard.erasure import forget_idle_tenants
from tests.ops.steps import REFUND_GATE, ask_for_help, bearer, command, hit_gate, raw_store
from tests.support.mayday import until
from tests.support.model import Conversation, Turn
from tests.support.tool import Answer

POLICY = f"""
defaults:
  {REFUND_GATE}
  budgets: {{tenant: {{hour: {{tokens: 1000}}}}, user: {{month: {{tool_calls: 99}}}}}}
tenants: {{"*": {{}}}}
judgment: {{upstream: openai, model: m, path: /nowhere}}
notify: {{human_reviewer: {{webhook: "{{hook}}", group_seconds: 0}}}}
"""


async def scrape(m):
    async with m.http.get(f"{m.review_url}/metrics", headers=bearer(m.token)) as reply:
        families = text_string_to_metric_families(await reply.text())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def leave_every_kind_of_record(m, model, tool, hook, tenant):
    hook.always("*", 410)
    prefix, user = f"/t/{tenant}/r/{tenant}-job", {"Mayday-User": f"{tenant}-user"}
    model.says(Turn("Done", usage=(850, 10)))
    talk = Conversation("responses", False, f"{tenant}-goal")
    assert (await talk.ask(m.http, f"{m.url}/t/{tenant}/openai", user)).text == "Done"
    tool.answers("POST /orders", Answer(500, {"message": f"{tenant}-error"}))
    await m.post(f"{prefix}/crm/orders", {}, headers=user)
    await m.decide(await hit_gate(m, f"{tenant}-job", tenant), "reject", note=f"{tenant}-note")
    await m.post(f"{prefix}/mayday/v1/run/outcome", {"outcome": "succeeded"})
    await m.guard.learn_tools(tenant, "files", [{"name": "read"}])

    async def settled():
        waiting = (keys.NOTICES, keys.DELIVERIES, keys.DRAFTS)
        return not any([await m.guard.store.size(name) for name in waiting])

    await until(settled)


def stored_keys(url):
    if url.startswith("redis"):
        with redis.Redis.from_url(url, decode_responses=True) as client:
            kept = [key for key in client.scan_iter() if client.ttl(key) == -1]
        return {key.removeprefix("mayday:") for key in kept}
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
        tables = ("records", "counters", "entries")
        return {key for table in tables for (key,) in db.execute(f"SELECT key FROM {table}")}


async def test_metrics_count_what_happened_with_no_label_from_an_agent(mayday, model, tool, hook):
    m = await mayday(POLICY, hook=hook.url)
    await leave_every_kind_of_record(m, model, tool, hook, "acme")
    metrics = await scrape(m)
    assert metrics["mayday_tokens_total", "openai"] == 860
    assert metrics["mayday_replies_total", "inspect", "crm"] == 1
    assert metrics["mayday_refusals_total", "approval-required"] == 1
    assert metrics["mayday_decisions_total", "reviewer", "reject"] == 1
    assert metrics["mayday_notifications_total", "dead", "human_reviewer"] == 2
    assert metrics["mayday_signal_resolution_seconds_bucket", "+Inf"] == 1
    assert (metrics["mayday_dead_letters",], metrics["mayday_unresolved_signals",]) == (2, 1)
    assert all(name.startswith("mayday_") for name, *_ in metrics)
    assert "acme" not in str(metrics)
    async with m.http.get(f"{m.review_url}/metrics") as reply:
        assert reply.status == 401


async def test_metrics_cover_workers_and_sidecars(mayday_on_each_store):
    m = await mayday_on_each_store(process=True, options=("--workers", "2"))
    sidecar = await mayday_on_each_store(only="agents")
    await asyncio.gather(*(one.get(f"/r/job-{n}/crm/a") for n in range(20) for one in (m, sidecar)))
    await sidecar.stop()

    async def counted():
        count = (await scrape(m)).get(("mayday_replies_total", "ok", "crm"), 0)
        return count if count >= 40 else None

    assert await until(counted) == 40


async def test_in_time_nothing_is_left_but_what_still_stops_a_run(
    mayday, store_url, model, tool, hook
):
    m = await mayday(POLICY, hook=hook.url)
    await leave_every_kind_of_record(m, model, tool, hook, "acme")
    signal = await ask_for_help(m, "job-1", "waiting")
    await m.restart()

    async def skip(days):
        for _ in range(2):
            await m.guard.store.sweep(time.time() + days * 86400, 10_000)
            await forget_idle_tenants(m.guard)

    await skip(89)
    assert len(await m.signals(tenant="acme")) == 2
    await skip(125)  # a month's window ends first
    assert (await m.post("/t/waiting/r/job-1/crm/orders", {})).problem == "run-paused"
    assert not [key for key in stored_keys(store_url) if "acme" in key]

    await m.decide(signal, "close")
    await scrape(m)
    await skip(125)
    await m.stop()
    assert stored_keys(store_url) <= {"format", "identity"}


async def test_a_deleted_tenant_leaves_only_the_record_of_that(
    mayday, store_url, model, tool, hook
):
    m = await mayday(POLICY, hook=hook.url)
    for tenant in ("acme", "acme2"):
        await leave_every_kind_of_record(m, model, tool, hook, tenant)
    traces = [f"acme-{what}".encode() for what in ("job", "goal", "user", "error", "note")]
    assert all(trace in raw_store(store_url) for trace in traces)
    others = {key for key in stored_keys(store_url) if "acme2" in key}

    assert (await command(m, "delete-tenant", "acme", given=b"n\n"))[0] == 1
    status, said, _ = await command(m, "delete-tenant", "acme", "--yes")
    assert status == 0 and "Signals: 2" in said
    assert not [trace for trace in traces if trace in raw_store(store_url)]
    assert others <= stored_keys(store_url)
    assert {signal["tenant_id"] for signal in await m.signals()} == {"acme2"}
    assert len((await m.review("GET", "/dead-letters")).json["items"]) == 2
    left = (await m.review("GET", "/audit?tenant=acme")).json
    assert (left["kind"], left["by"]) == ("erasure", "ops")
    assert (await m.get("/t/acme/r/acme-job/crm/stock")).status == 200


async def test_deleting_a_tenant_releases_no_held_write(mayday, model):
    m = await mayday()
    await ask_for_help(m, "job-1")
    model.says(Turn(calls=[("delete_account", {"id": 7})]))
    held = asyncio.create_task(
        Conversation("chat", False, "Tidy up").ask(m.http, f"{m.url}/r/job-1/openai")
    )

    async def is_held():
        return (await m.signal())["blocked_calls"]

    await until(is_held)
    assert (await m.review("DELETE", "/tenants/default")).status == 409
    assert (await m.review("DELETE", "/tenants/default%2Frun?force=true")).status == 400
    assert (await m.review("DELETE", "/tenants/default?force=true")).status == 200
    heard = await held
    assert heard.error and not heard.calls
    assert await m.signals() == []
