"""Stores that a release wrote while serving mean the same to every later one."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from proxy.store.backup_file import read_backup
from proxy.store.backups import back_up, replace_contents
from proxy.store.protocol import FORMAT
from tests.store.formats.story import serving
from tests.support.mayday import until
from tests.support.model import Conversation
from tests.support.redis_server import RedisServer

REFUND = {"amount": 90, "to": "Zoë"}


@pytest.fixture(params=range(1, FORMAT + 1))
def written(request, tmp_path):
    kept = Path(__file__).parent / "formats" / str(request.param) / "served"
    return shutil.copytree(kept, tmp_path / "written")


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, written):
    if request.param == "sqlite":
        yield f"sqlite:///{written}/state.db"
    else:
        with RedisServer(written) as server:
            yield server.url


@pytest.fixture
async def m(store_url, tmp_path, model, tool):
    async with serving(store_url, tmp_path, model, tool, later=600) as served:
        yield served


async def test_runs_and_windows_keep_their_spending(m, model):
    run = await m.run("worker")
    assert (run["status"], run["usage"]["tokens"], run["usage"]["usd"]) == ("paused", 1300, 0.00155)
    signal = await m.signal("same_error", run_id="worker")
    assert signal["goal"] == "Close account 42."
    assert [call["tool"] for call in signal["blocked_calls"]] == ["close_account"]
    assert (await m.post("/r/worker/crm/notes", {})).problem == "run-paused"
    assert (await m.post("/r/closed/crm/notes", {})).problem == "run-closed"

    [day] = csv.DictReader((await m.review("GET", "/usage")).body.decode().splitlines())
    assert (day["day"], day["tokens"], day["usd"]) == ("2026-01-15", "1300", "0.00155")
    [row] = (await m.review("GET", "/usage/monthly?month=2026-01&by=model")).json["rows"]
    assert (row["name"], row["tokens"], row["nanos"]) == ("(not itemised)", 1300, 1_550_000)
    model.says("Fine.")
    for limit, status in ((700, 402), (600, 200)):  # the day has 700 tokens left
        heard = await Conversation("chat", limit=limit).ask(m.http, f"{m.url}/r/new/openai")
        assert heard.status == status


async def test_gates_and_rulings_hold(m):
    signal = await m.signal(run_id="waiting")
    assert signal["blocked_calls"][0]["arguments"] == REFUND
    assert (await m.post("/r/waiting/crm/refunds", REFUND)).json["signal_id"] == signal["id"]
    await m.decide(signal, "approve")
    for run in ("waiting", "approved"):
        problems = [(await m.post(f"/r/{run}/crm/refunds", REFUND)).problem for _ in range(2)]
        assert problems == [None, "approval-required"]
    got = await m.post("/r/rejected/crm/refunds", REFUND)
    assert got.problem == "call-rejected" and "Not twice." in got.json["detail"]


async def test_an_unknown_write_stays_blocked_until_it_is_looked_at(m):
    [recovery] = (await m.run("unsure"))["recoveries"]
    assert recovery["route"] == "inspect"
    assert (await m.post("/r/other/crm/orders", {"item": 7})).problem == "outcome-unknown"
    await m.get("/r/other/crm/orders")
    assert (await m.post("/r/other/crm/orders", {"item": 7})).status == 200


async def test_a_question_can_be_answered(m):
    signal = await m.signal(run_id="asking")
    assert signal["questions"][0]["options"] == ["Oslo", "Lima"]
    await m.decide(signal, "resume", answer="Lima")
    run = (await m.get("/r/asking/mayday/v1/run")).json
    assert run["status"] == "active" and "Lima" in json.dumps(run["answer"])


async def test_the_audit_log_is_whole(m):
    entries = map(json.loads, (await m.review("GET", "/audit")).body.splitlines())
    decided = [
        (e["run_id"], e["decision"], e["by"], e["at"][:10]) for e in entries if "decision" in e
    ]
    assert decided == [
        ("approved", "approve", "ops", "2026-01-15"),
        ("rejected", "reject", "ops", "2026-01-15"),
        ("closed", "close", "ops", "2026-01-15"),
    ]


async def test_undelivered_notifications_are_still_sent(m, tool):
    [letter] = (await m.review("GET", "/dead-letters")).json["items"]
    await m.review("POST", f"/dead-letters/{letter['id']}/resend", {})
    await until(lambda: len(tool.requests) >= 2)
    sent = {one.path: one.body for one in tool.requests}
    assert b"unannounced" in sent["/hooks/billing"] and b"given-up" in sent["/hooks/security"]


async def test_what_waits_for_a_person_outlasts_retention(store_url, tmp_path, model, tool):
    async with serving(store_url, tmp_path, model, tool, later=10 * 365 * 86400) as m:
        assert await m.guard.store.sweep(m.guard.clock(), 10_000)
        runs = {signal["run_id"] for signal in await m.signals()}
        assert runs == {"worker", "waiting", "asking", "unannounced", "given-up"}
        assert (await m.post("/r/worker/crm/notes", {})).problem == "run-paused"


async def test_a_backup_of_it_means_the_same(store_url, tmp_path, model, tool):
    copy, file = f"sqlite:///{tmp_path}/copy.db", tmp_path / "backup"
    await back_up(store_url, file)
    with read_backup(file) as entries:
        await replace_contents(copy, entries)
    async with serving(copy, tmp_path, model, tool, later=600) as m:
        await test_runs_and_windows_keep_their_spending(m, model)
        await test_the_audit_log_is_whole(m)


async def test_its_runs_are_found(m):
    for query, run in (
        ("q=WORK", "worker"),
        ("status=closed", "closed"),
        ("status=paused", "asking"),
    ):
        page = (await m.review("GET", f"/tenants/default/runs?{query}")).json
        assert run in [one["run_id"] for one in page["items"]]
