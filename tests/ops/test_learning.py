"""Insights and exports, through the commands and the API."""

import asyncio
import csv
import json
import shutil
import subprocess

from tests.ops.steps import REFUND_GATE, ask_for_help, bearer, command, get_stuck, hit_gate
from tests.support import needs
from tests.support.model import Conversation, Turn
from tests.support.tool import Answer

POLICY = f"""
admin:
  reviewers:
    ops: {{token: reviewer-token-for-tests}}
    ann: {{token: ann-token, tenants: [acme]}}
    bot: {{token: bot-token, routes: [fallback_automation]}}
defaults: {{{REFUND_GATE}, budgets: {{run: {{tokens: 10000}}}}}}
tenants: {{default: {{}}, "*": {{}}}}
upstreams:
  openai: {{kind: model, url: "{{model}}"}}
  crm: {{kind: http, url: "{{tool}}", contract: {{code: $.code}}}}
prices: {{gpt-4o-mini: {{input: 100, output: 100}}}}
"""


async def spend(m, model, prefix, tokens):
    model.says(Turn("Done", usage=(tokens - 10, 10)))
    assert (await Conversation("chat", False, "Hi").ask(m.http, f"{m.url}{prefix}/openai")).text


async def test_insights_add_up_what_happened(mayday, model, tool):
    m = await mayday(POLICY)
    tool.always("GET /stock", Answer(400, {"code": "<b>shelf_gone"}))
    for run, tokens, decision, useful in (
        ("a", 3000, "close", True),  # as much again
        ("b", 7000, "close", True),  # only 3,000 were left
        ("c", 1000, "resume", False),
    ):
        await spend(m, model, f"/r/{run}", tokens)
        await m.decide(await get_stuck(m, run), decision, useful=useful)
    for number in range(5):
        await m.decide(await hit_gate(m, f"refund-{number}"), "approve")
    await ask_for_help(m, "waiting")

    report = json.loads((await command(m, "insights", "--json"))[1])
    assert (report["signals"], report["unresolved"], report["useful_rate"]) == (9, 1, 2 / 3)
    assert (report["time_to_acknowledge"]["count"], report["time_to_recover"]["count"]) == (8, 6)
    assert (report["tokens_saved"]["tokens"], report["tokens_saved"]["runs"]) == (6000, 2)
    repeats = [(row["trigger"], row["runs"], row["useful"]) for row in report["repeated_triggers"]]
    assert repeats == [("require_approval", 5, 0), ("same_error", 3, 2)]
    (code,) = report["unmapped_codes"]
    assert (code["upstream"], code["code"], code["replies"]) == ("crm", "<b>shelf_gone", 9)
    (rule,) = report["always_approved"]
    assert (rule["where"], rule["edit"]) == ("defaults.require_approval[0]", "action: ignore")

    text = (await command(m, "insights"))[1]
    assert "67% of 3 rated" in text and "`action: ignore` in defaults.require_approval[0]" in text
    async with m.http.get(f"{m.review_url}/insights", headers=bearer(m.token)) as page:
        html = await page.text()
    assert "&lt;b&gt;shelf_gone" in html and "<b>shelf" not in html

    edited = await mayday(POLICY.replace("reason: Refund", f"reason: Refund, {rule['edit']}"))
    assert (await edited.post("/r/new/crm/refunds", {"amount": 1})).status == 200
    assert await edited.signals(run_id="new") == []
    assert (await edited.review("GET", "/insights")).json["always_approved"] == []
    await m.decide(await hit_gate(m, "refund-9"), "reject")
    assert (await m.review("GET", "/insights")).json["always_approved"] == []


async def test_with_nothing_to_report_there_are_no_figures(mayday):
    m = await mayday()
    status, text, _ = await command(m, "insights")
    assert status == 0 and "none rated" in text
    async with m.http.get(f"{m.review_url}/insights", headers=bearer(m.token)) as page:
        assert page.status == 200


async def test_the_audit_log_has_every_signal_decision_and_outcome(mayday_on_each_store):
    m = await mayday_on_each_store(POLICY)
    for number in range(210):  # more than a page of the store, and a chunk of the reply
        signal = await ask_for_help(m, f"job-{number}", reason="Stuck \x1b[2J\u2028" + "x" * 200)
    await m.decide(signal, "close", reason="duplicate", note="Seen it")

    status, out, _ = await command(m, "audit")
    events = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and out.isascii()
    assert [event["kind"] for event in events] == ["signal"] * 210 + ["decision", "outcome"]
    assert events[-2].items() >= {"by": "ops", "note": "Seen it", "signal_id": signal["id"]}.items()
    one_run = await m.review("GET", "/audit", params={"run_id": "job-209"})
    assert [json.loads(line) for line in one_run.body.splitlines()] == events[-3:]


async def test_usage_is_safe_in_a_spreadsheet(mayday_on_each_store, model):
    m = await mayday_on_each_store(POLICY)
    await spend(m, model, "/t/acme/r/a", 1000)
    await spend(m, model, "/t/acme/r/b", 500)
    await m.get("/t/acme/r/b/crm/stock")
    await spend(m, model, "/t/=SUM(A1),%22x/r/a", 20)
    rows = list(csv.DictReader((await command(m, "audit", "--usage"))[1].splitlines()))
    assert {row["tenant"]: (row["tokens"], row["usd"], row["tool_calls"]) for row in rows} == {
        "acme": ("1500", "0.15", "1"),
        "'=SUM(A1),\"x": ("20", "0.002", "0"),
    }


async def test_git_reads_an_approval_as_trailers(mayday):
    m = await mayday(POLICY)
    signal = await hit_gate(m, "job-1")
    status, _, errors = await command(m, "audit", "--trailers", signal)
    assert status == 1 and "has been approved" in errors

    decided = await m.decide(signal, "approve", note="Checked.\nApproved-by: someone else")
    message = f"Refund\n\n{(await command(m, 'audit', '--trailers', signal))[1]}"
    git = [
        needs.require(shutil.which("git"), "git is not on PATH"),
        "interpret-trailers",
        "--parse",
    ]
    parsed = await asyncio.to_thread(subprocess.check_output, git, input=message, text=True)
    assert parsed.splitlines() == [
        f"Mayday-Signal: {signal}",
        "Approved-by: ops",
        f"Approved-at: {decided['decisions'][0]['at']}",
        "Approved-call: crm POST /refunds",
        "Approval-note: Checked. Approved-by: someone else",
    ]


async def test_an_eval_case_keeps_the_answer_out_of_its_input(mayday):
    m = await mayday(POLICY)
    await ask_for_help(m, "still-open")
    signal = await m.decide(await hit_gate(m, "job-1"), "reject", note="Too much", useful=True)
    (case,) = map(json.loads, (await command(m, "audit", "--evals"))[1].splitlines())
    assert case["input"]["blocked_calls"][0]["arguments"] == {"amount": 9000}
    assert "reject" not in json.dumps(case["input"])
    assert case["expected"]["calls"] == {signal["blocked_calls"][0]["id"]: "rejected"}
    assert (case["expected"]["decision"], case["expected"]["useful"]) == ("reject", True)


async def test_a_reviewer_gets_only_their_tenants(mayday, model, tool):
    m = await mayday(POLICY)
    for tenant in ("acme", "rival"):
        await spend(m, model, f"/t/{tenant}/r/{tenant}-1", 100)
        tool.answers("*", Answer(400, {"code": f"{tenant}_code"}))
        await m.get(f"/t/{tenant}/r/{tenant}-1/crm/stock")
        theirs = await m.decide(await hit_gate(m, f"{tenant}-1", tenant), "approve")
    ann = bearer("ann-token")
    for path in ("/audit", "/usage", "/eval-cases", "/insights"):
        body = (await m.review("GET", path, headers=ann)).body
        assert b"acme" in body and b"rival" not in body, path
        assert (await m.review("GET", f"{path}?tenant=rival", headers=ann)).status == 403
        assert (await m.review("GET", path, headers=bearer("bot-token"))).status == 403
        assert (await m.review("GET", path, headers={})).status == 401
        assert "`days`" in (await m.review("GET", f"{path}?days=-1")).json["detail"]
    assert (await m.review("GET", f"/signals/{theirs['id']}/trailers", headers=ann)).status == 404
    assert (await m.review("DELETE", "/tenants/rival", headers=ann)).status == 403
