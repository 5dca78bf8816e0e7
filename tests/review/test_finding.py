"""Searching runs, a run's timeline, what a limited reviewer sees, and words kept whole."""

import json

from proxy.guard import run_index
from tests.review import scene
from tests.review.test_commands import command
from tests.review.visits import fetch, session_of
from tests.support.model import Conversation, Turn


async def found(m, path="/tenants/acme/runs", **query):
    ids, cursor = [], ""
    while cursor is not None:
        page = (await m.review("GET", path, params=query | {"cursor": cursor})).json
        ids, cursor = ids + [run["run_id"] for run in page["items"]], page["next"]
    return ids


async def test_runs_are_found_by_id_user_goal_and_status(each, model, monkeypatch):
    m = each
    for run, user in (("Job-1", "Ann"), ("job-2", "bob"), ("task-3", "ANN")):
        await m.get(f"/t/acme/r/{run}/crm/a", headers={"Mayday-User": user})
    await m.get("/t/globex/r/job-4/crm/a")
    assert await found(m, q="JOB", limit=1) == ["job-2", "Job-1"]
    assert await found(m, "/runs", q="job-") == ["job-4", "job-2", "Job-1"]
    assert await found(m, user="ann") == await found(m, q="ann") == ["task-3", "Job-1"]

    monkeypatch.setattr(run_index, "_LATE_SECONDS", 0)
    await found(m, q="x")
    model.says(Turn("Fine."))
    await scene.ask(m, Conversation("chat", False, "Refund the STRASSE order"), "Job-1")
    await m.pause("job-2", "acme")
    await m.decide(await m.pause("task-3", "acme"), "close")
    assert await found(m, q="straße refund") == ["Job-1"]
    for status, ids in (("active", ["Job-1"]), ("paused", ["job-2"]), ("closed", ["task-3"])):
        assert await found(m, status=status) == ids
    await m.review("POST", "/tenants/acme/pause")
    assert await found(m, status="paused") == ["job-2", "Job-1"]
    listed = (await command(m, "runs", "refund", "--user", "ann")).stdout
    assert "Job-1" in listed and "task-3" not in listed

    monkeypatch.setattr(run_index, "MAX_INDEXED", 2)
    await m.guard.run_index.drop()
    assert await found(m, "/runs", q="job") == ["job-4", "job-2", "Job-1"]


async def test_the_timeline_has_every_write_and_refusal(m, model, monkeypatch):
    await m.post("/t/acme/r/job/crm/invoices", {"amount": 5, "password": "hunter2!"})
    model.says(Turn(calls=[("delete_account", {"id": 42})]))
    await scene.ask(m, Conversation("chat", False, "Tidy up"), "job")
    for number in range(8):
        await m.get(f"/t/acme/r/job/crm/a/{number}")
    signal = await m.pause("job", "acme")
    for _ in range(3):
        await m.post("/t/acme/r/job/crm/wires", {"amount": 9})
    await m.decide(signal, "resume", tell="Go on")

    whole = (await m.review("GET", "/tenants/acme/runs/job/timeline")).json["items"]
    assert [(one["title"], one["arguments"]) for one in whole if one["kind"] != "call"] == [
        ("The run began", None),
        ("crm POST /invoices was sent", {"amount": 5, "password": "[redacted]"}),
        ("delete_account was released to the agent", {"id": 42}),
        ("Signal: manual", None),
        ("crm POST /wires was refused", {"amount": 9}),
        ("Resumed by ops", None),
    ]
    monkeypatch.setattr("proxy.review.timeline.PAGE_SIZE", 2)
    paged = (await command(m, "timeline", "job", "--tenant", "acme", "--json")).stdout
    assert list(map(json.loads, paged.splitlines())) == whole


async def test_a_limited_reviewer_sees_no_forbidden_page_and_no_other_tenant(mayday, model):
    m = await mayday(scene.POLICY + "notify: {globex-desk: {command: ['true']}}")
    await scene.gated(m, model, "job")
    for token, has_runs in (("token-for-billing-alone", False), ("token-for-acme-alone", True)):
        headers, _ = await session_of(m, token)
        page = (await fetch(m, "GET", "/", headers=headers)).body.decode()
        assert "globex" not in page and '<option value="acme"' in page
        assert {f'href="/{name}"' in page for name in ("runs", "spend", "insights")} == {has_runs}


async def test_the_agent_gets_every_decisions_words_as_written(m, model):
    words = "Do not change the password: it is shared"
    asked, pause = await scene.raised(m, "job", type="confusion"), await m.pause("job", "acme")
    await m.decide(asked, "resume", answer=words, note=words, tell=f"{words}, unlike {m.token}")
    await m.decide(pause, "resume")
    run = (await m.get("/t/acme/r/job/mayday/v1/run")).json
    assert run["answer"]["answer"] == run["answer"]["note"] == words
    assert [one["answer"] for one in run["decisions"]] == [words]
    own = (await m.get(f"/t/acme/r/job/mayday/v1/signals/{asked['id']}")).json
    assert own["questions"][0]["answer"] == words
    model.says(Turn("Fine."))
    await scene.ask(m, Conversation("chat", False, "Go on"), "job")
    assert f"{words}, unlike [redacted]".encode() in model.requests[-1].body

    headers, _ = await session_of(m)
    assert (
        words.encode() in (await fetch(m, "GET", f"/signals/{asked['id']}", headers=headers)).body
    )
    for path in ("/audit", "/eval-cases", "/signals"):
        assert b"password: it" not in (await m.review("GET", path)).body
