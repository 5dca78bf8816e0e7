"""Signals end without a person only where the policy says so, and each ending is audited."""

import asyncio
import json

import pytest

from proxy.core import keys
from proxy.guard.outages import MAX_RESUMES
from tests.ops.steps import (
    REFUND_GATE,
    ask_for_help,
    bearer,
    command,
    get_stuck,
    hit_gate,
    is_resolved,
    signal_once,
)
from tests.support.mayday import until
from tests.support.model import FORMATS, Conversation, Turn
from tests.support.tool import Answer

QUESTION = {"type": "uncertainty", "options": ["eu", "us"], "default": "eu", "timeout": 0.1}
OUTAGES = """
    defaults: {wait: {attempts: 0}, resume_after_outage: true}
    tenants: {default: {}, wary: {resume_after_outage: false}}
"""


async def audited(m):
    events = map(json.loads, (await m.review("GET", "/audit")).body.splitlines())
    return [(event["decision"], event["by"]) for event in events if event["kind"] == "decision"]


def decisions(signal):
    return [decision["decision"] for decision in signal["decisions"]]


async def test_an_outage_ends_when_its_upstream_answers(mayday_on_each_store, tool):
    m = await mayday_on_each_store(OUTAGES)
    sidecar = await mayday_on_each_store(OUTAGES, only="agents")
    tool.always("GET /stock", 503)
    tool.always("GET /typo", 400)
    for _ in range(3):
        await m.get("/t/wary/r/job-0/crm/stock")
    await get_stuck(m, "own-fault", "/typo")
    outage = await get_stuck(m, "job-1")
    assert (await m.post("/r/job-1/crm/orders", {})).problem == "run-paused"

    tool.always("GET /stock", 200)
    await sidecar.get("/r/another/crm/stock")
    await signal_once(m, outage, is_resolved)
    assert (await m.post("/r/job-1/crm/orders", {})).status == 200
    assert {signal["run_id"] for signal in await m.signals(status="open")} == {"job-0", "own-fault"}
    assert await audited(m) == [("upstream_recovered", "policy")]


async def test_a_run_that_keeps_meeting_the_outage_goes_to_a_person(mayday, tool):
    m = await mayday(OUTAGES)
    tool.always("GET /stock", 503)
    for _ in range(MAX_RESUMES):
        signal = await get_stuck(m, "job-1")
        await m.get("/r/job-1/crm/health")
        await signal_once(m, signal, is_resolved)
    await get_stuck(m, "job-1")
    later = await get_stuck(m, "job-2")
    await m.get("/r/job-1/crm/health")
    await signal_once(m, later, is_resolved)
    assert (await m.run("job-1"))["status"] == "paused"


async def test_a_timeout_escalates_once_across_replicas(mayday_on_each_store, hook):
    policy = """
        defaults: {on_timeout: {after: 0.2, action: escalate, route: pager}}
        notify: {pager: {webhook: "{hook}"}}"""
    m, _ = [await mayday_on_each_store(policy, hook=hook.url) for _ in range(2)]
    await ask_for_help(m, "job-1")
    await hook.asked()
    packet = hook.requests[0].document
    assert (packet["event"], packet["severity"]) == ("signal.escalated", "high")
    assert (packet["recommended_route"], packet["timeout_at"]) == ("pager", None)
    assert (await m.run("job-1"))["status"] == "paused"
    assert await audited(m) == [("escalate", "policy")]


async def test_a_timeout_closes_the_run_after_a_restart(mayday_on_each_store, tool):
    m = await mayday_on_each_store(
        f"defaults: {{on_timeout: {{after: 0.5, action: close}}, {REFUND_GATE}}}"
    )
    await m.pause("by-hand")
    signal = await hit_gate(m, "job-1")
    await m.restart()
    await signal_once(m, signal, is_resolved)
    assert (await m.post("/r/job-1/crm/refunds", {"amount": 9000})).problem == "run-closed"
    assert (await m.run("by-hand"))["status"] == "paused"
    assert await audited(m) == [("close", "policy")]
    assert tool.ledger == []


async def test_a_default_is_taken_and_passes_no_gate(mayday, tool):
    m = await mayday(f"defaults: {{question_timeout: {{shortest: 0.3}}, {REFUND_GATE}}}")
    gate = await hit_gate(m, "job-1")
    signal = await signal_once(m, await ask_for_help(m, "job-1", **QUESTION), is_resolved)
    assert decisions(signal) == ["default"]
    assert signal["questions"][0]["answer"] == "eu"
    assert (await m.post("/r/job-1/crm/refunds", {"amount": 9000})).status == 403
    assert not is_resolved((await m.review("GET", f"/signals/{gate}")).json)
    assert tool.ledger == []


async def test_automation_resolves_only_what_is_routed_to_it(mayday, tool):
    m = await mayday("""
        admin:
          reviewers:
            ops: {token: reviewer-token-for-tests}
            retrier: {token: retrier-token, routes: [fallback_automation]}
        defaults: {routing: [{trigger: same_error, route: fallback_automation}]}
    """)
    tool.always("GET /stock", Answer(400))
    routed, other = await get_stuck(m, "job-1"), (await ask_for_help(m, "job-2"))["id"]
    statuses = [
        (await m.review("POST", f"/signals/{id_}/resume", headers=bearer("retrier-token"))).status
        for id_ in (routed, other)
    ]
    assert statuses == [200, 404]
    assert await audited(m) == [("resume", "retrier")]


@pytest.mark.parametrize("format", FORMATS)
async def test_a_run_under_pressure_moves_to_the_cheaper_model(mayday, model, format):
    m = await mayday("""
        defaults:
          budgets: {run: {tokens: 10000}}
          fallback_model: tiny
          paused: {on_blocked: error}
    """)
    model.says(Turn("one", usage=(8000, 100)), "two", Turn("three", usage=(1800, 50)))
    talk = Conversation(format, False, "Sum the invoices")
    url = f"{m.url}/r/job-1/{talk.upstream}"
    for text in ("one", "two", "three"):
        assert (await talk.ask(m.http, url)).text == text
        talk.user("Go on")
    asked = [each.document.get("model") or each.path for each in model.requests]
    assert ["tiny" in name for name in asked] == [False, True, True]
    assert await audited(m) == [("fallback_model", "policy")]
    assert (await talk.ask(m.http, url)).status == 402  # the budget itself still holds


JUDGED = """
    judgment: {upstream: judge, model: gpt-4o-mini, format: %s, per_minute: 2}
    upstreams: {judge: {kind: model, url: "{model}", headers: {x-api-key: the-judges-key}}}
"""


@pytest.mark.parametrize("format", FORMATS)
async def test_a_model_drafts_a_summary_and_decides_nothing(mayday, model, format):
    m = await mayday(JUDGED % format)
    draft = {"summary": "The export is stuck.", "route": "security", "decision": "resume"}
    may_answer = asyncio.Event()
    model.says(Turn(f"```json\n{json.dumps(draft)}\n```", before=may_answer))
    await ask_for_help(m, "job-1", reason="password=hunter2hunter2 fails for al@example.com")
    before = await m.signal()
    may_answer.set()

    after = await signal_once(m, before, lambda now: now["summary"])
    assert after == before | {"summary": draft["summary"], "suggested_route": "security"}
    (request,) = model.requests
    assert (request.format, request.headers["x-api-key"]) == (format, "the-judges-key")
    assert b"password=[redacted] fails for [address]" in request.body
    await m.decide(before, "resume", version=before["version"])


async def test_a_bad_draft_changes_nothing(mayday, model):
    m = await mayday((JUDGED % "chat").replace("per_minute: 2", "per_minute: 9"))
    bad = [Turn(status=500), Turn(raw=b"[1]"), "I think {so", '{"summary": 7}']
    model.says(*bad, '{"summary": "Fine.", "route": ["nowhere"]}')
    for number in range(len(bad) + 1):
        last = await ask_for_help(m, f"job-{number}")
        await model.asked(number + 1)
    await signal_once(m, last, lambda now: now["summary"])
    drafts = [(signal["summary"], signal["suggested_route"]) for signal in await m.signals()]
    assert drafts == [("Fine.", None), *[(None, None)] * len(bad)]


async def test_drafts_are_limited_by_the_minute(mayday_on_each_store, model):
    m = await mayday_on_each_store(JUDGED % "chat")
    model.always('{"summary": "Stuck."}')
    for number in range(12):
        await ask_for_help(m, f"job-{number}")

    async def all_taken():
        return not await m.guard.store.size(keys.DRAFTS)

    await until(all_taken)
    await model.asked(2)
    assert len(model.requests) <= 4  # the minute may have turned


async def test_an_answer_and_a_note_keep_their_lines(mayday):
    m = await mayday(f"defaults: {{{REFUND_GATE}}}")
    typed = f"  if late:\r\n\tpay('{m.token}')\x1b[2J\n\nApproved-by: nobody\n"
    kept = "  if late:\n\tpay('[redacted]') [2J\n\nApproved-by: nobody"
    question = await ask_for_help(m, "job-1", **QUESTION)
    await m.decide(question, "resume", answer=typed, note=typed)
    answer = (await m.get("/r/job-1/mayday/v1/run")).json["answer"]
    assert [answer["answer"], answer["note"], answer["questions"][0]["answer"]] == [kept] * 3
    await m.decide(await hit_gate(m, "job-1"), "reject", note=typed)
    assert kept in (await m.post("/r/job-1/crm/refunds", {"amount": 9000})).json["detail"]
    approved = await m.decide(await hit_gate(m, "job-2"), "approve", note=typed)
    events = map(json.loads, (await m.review("GET", "/audit")).body.splitlines())
    assert [event["note"] for event in events if event["kind"] == "decision"] == [kept] * 3

    for words in (("show",), ("audit", "--trailers")):
        lines = (await command(m, *words, approved["id"]))[1].splitlines()
        assert ["if late:" in line for line in lines if "nobody" in line] == [True]

    await ask_for_help(m, "job-3")
    report = {"outcome": "succeeded", "note": "line\n" * 1000}
    note = (await m.post("/r/job-3/mayday/v1/run/outcome", report)).json["answer"]["note"]
    assert note == "line\n" * 399 + "line…"
