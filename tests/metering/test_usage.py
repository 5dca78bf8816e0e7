"""What is charged through the listener, and the reports of it."""

import csv
import json

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from proxy.core.budgets import periods
from tests.review.test_commands import command
from tests.review.visits import fetch, session_of
from tests.story.agent import Agent
from tests.support.mayday import until
from tests.support.model import Turn

POLICY = """
admin:
  reviewers:
    ops: {token: reviewer-token-for-tests}
    acme-team: {token: token-for-acme-alone, tenants: [acme]}
    billing: {token: token-for-billing-alone, routes: [billing]}
prices: {large: {input: 0.333, output: 1}, small: {input: 0.001, output: 0.001}}
tenants: {acme: {}, globex: {}}
"""
LARGE, SMALL = 8330, 15  # nanos for a turn of 10 and 5 tokens


async def turn(m, tenant, run, model, user=None, workflow=None):
    named = {"Mayday-User": user, "Mayday-Workflow": workflow}
    headers = {name: value for name, value in named.items() if value}
    assert (await Agent(m, run, tenant=tenant, model=model, headers=headers).turn()).status == 200


async def rows(m, query):
    report = (await m.review("GET", f"/usage/monthly?{query}")).json
    assert report["total"]["nanos"] == sum(row["nanos"] for row in report["rows"])
    return {(row["tenant"], row["name"]): row["nanos"] for row in report["rows"]}


async def test_a_months_usage_adds_up_to_the_runs(mayday_on_each_store, model):
    m, other = await mayday_on_each_store(POLICY), await mayday_on_each_store(POLICY)
    model.always("Hi.")
    await turn(m, "acme", "a", "large", "alice", "refunds")
    await turn(other, "acme", "a", "small")
    await turn(m, "acme", "b", "large", "bob")
    await turn(m, "globex", "a", "small", "alice")
    _, month, ends_at = periods(m.guard.clock())[-1]
    m.guard.clock = lambda: ends_at + 1
    await turn(m, "acme", "a", "large")

    assert await rows(m, "by=user") == {("acme", "alice"): LARGE}
    assert (await m.run("a", "acme"))["usage"]["usd"] == (2 * LARGE + SMALL) / 1e9
    assert await rows(m, f"month={month}&by=user") == {
        ("acme", "alice"): LARGE + SMALL,
        ("acme", "bob"): LARGE,
        ("globex", "alice"): SMALL,
    }
    by_model = {(None, "large"): 2 * LARGE, (None, "small"): 2 * SMALL}
    assert await rows(m, f"month={month}&by=model") == by_model

    m.token = "token-for-billing-alone"
    assert (await m.review("GET", "/usage/monthly")).status == 403
    m.token = "token-for-acme-alone"
    assert (await m.review("GET", "/usage/monthly?tenant=globex")).status == 403
    by_workflow = {("acme", "refunds"): LARGE + SMALL, ("acme", None): LARGE}
    assert await rows(m, f"month={month}&by=workflow") == by_workflow
    assert (await m.review("DELETE", "/tenants/acme")).status == 200
    assert await rows(m, f"month={month}&by=user") == {("acme", None): 2 * LARGE + SMALL}
    m.token = "reviewer-token-for-tests"
    await m.review("DELETE", "/tenants/acme")
    assert await rows(m, f"month={month}") == {("globex", "globex"): SMALL}


async def test_every_total_says_what_it_leaves_out(mayday, model):
    m = await mayday(POLICY)
    model.says(Turn("Hi.", usage=(6_000_000, 0)), "Hi.")
    await turn(m, "acme", "a", "=ours")
    await turn(m, "acme", "a", "large")
    signal, (headers, _) = await m.pause("a", "acme"), await session_of(m, m.token)
    for path in ("/spend?unit=usd", "/runs", "/tenants/acme/runs/a", f"/signals/{signal['id']}"):
        assert b"+ unpriced" in (await fetch(m, "GET", path, headers=headers)).body, path
    assert b"=ours&#34;: {input:" in (await fetch(m, "GET", "/spend", headers=headers)).body
    [day] = csv.DictReader((await command(m, "audit", "--usage")).stdout.splitlines())
    assert day["unpriced_tokens"] == "6000000"

    table = (await command(m, "usage")).stdout
    assert "0.000008330 + 6,000,000 unpriced tokens" in table and '"=ours": {input:' in table
    lines = csv.reader((await command(m, "usage", "--by", "model", "--csv")).stdout.splitlines())
    assert [line[1:] for line in lines] == [
        ["model", "tokens", "usd", "unpriced_tokens"],
        ["large", "15", "0.000008330", "0"],
        ["'=ours", "6000000", "0.000000000", "6000000"],
    ]
    assert json.loads((await command(m, "usage", "--json")).stdout)["total"]["nanos"] == LARGE
    for option, value in (("month", "2026-13"), ("by", "colour")):
        refused = await command(m, "usage", f"--{option}", value)
        assert refused.exit_code == 1 and f"`{option}`" in refused.stderr


async def test_a_dollar_budget_says_what_it_leaves_out(mayday, model):
    budgets = "{run: {usd: 5}, tenant: {month: {usd: 9}}}"
    m = await mayday(f"{POLICY}defaults: {{mode: shadow, budgets: {budgets}}}")
    model.says(Turn("Hi.", usage=(6_000_000, 0)))
    await turn(m, "acme", "a", "ours")
    signal, (headers, _) = await m.pause("a", "acme"), await session_of(m, m.token)
    page = await fetch(m, "GET", "/spend?tenant=acme&unit=tokens", headers=headers)
    assert b"$0.00 + unpriced</b> of $9.00" in page.body
    assert "$0.00 + unpriced of $5.00" in (await command(m, "show", signal["id"])).stdout
    metrics = (await fetch(m, "GET", "/metrics", headers=headers)).body
    assert b'mayday_unpriced_tokens_total{upstream="openai"} 6e+06' in metrics
    await m.decide(signal, "close")
    entries = map(json.loads, (await command(m, "audit")).stdout.splitlines())
    assert [one["unpriced_tokens"] for one in entries if one["kind"] == "outcome"] == [6_000_000]


async def test_images_and_sound_are_charged_however_they_are_sent(mayday):
    async def answer(request):
        await request.read()
        kind, body = replies[request.path.removeprefix("/v1/")]
        return web.Response(text=body, content_type=kind)

    def form(model):
        fields = aiohttp.FormData({"model": model})
        fields.add_field("file", b"\0" * 100, filename="input")
        return {"data": fields}

    used = {"input_tokens": 110, "input_tokens_details": {"image_tokens": 100}, "output_tokens": 50}
    replies = {
        "images/edits": ("text/event-stream", f"data: {json.dumps({'usage': used})}\n\n"),
        "audio/transcriptions": ("application/json", '{"usage": {"seconds": 60}}'),
        "audio/speech": ("audio/mpeg", "sound"),
    }
    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    async with TestServer(app) as server:
        m = await mayday(f'upstreams: {{openai: {{kind: model, url: "{server.make_url("")}"}}}}')
        for path, request, usd in (
            ("images/edits", form("gpt-image-1"), 0.00305),
            ("audio/transcriptions", form("whisper-1"), 0.006),
            ("audio/speech", {"json": {"model": "tts-1", "input": "a" * 1000}}, 0.015),
        ):
            run = path.replace("/", "-")
            got = await m.request("POST", f"/r/{run}/openai/v1/{path}", **request)
            assert got.body.decode() == replies[path][1]

            async def spent(run=run):
                return (await m.run(run))["usage"]["usd"]

            assert await until(spent) == pytest.approx(usd)


@pytest.mark.parametrize("status", [400, 422])
async def test_a_server_that_rejects_stream_options_is_asked_without_them(mayday, model, status):
    m = await mayday()
    rejection = Turn("Unknown field: stream_options", status=status)
    model.always(lambda asked: rejection if "stream_options" in asked.document else "Hi.")
    assert [(await Agent(m, stream=True).turn()).text for _ in range(2)] == ["Hi.", "Hi."]
    assert ["stream_options" in one.document for one in model.requests] == [True, False, False]
    assert (await m.run("job"))["recoveries"] == []


async def test_another_error_passes_whole_and_changes_nothing(mayday, model):
    m = await mayday()
    model.says(Turn("Too long.", status=400), *[Turn("No.", status=422)] * 2, "Hi.")
    heard = [await Agent(m, stream=True).turn() for _ in range(3)]
    assert [one.text or one.error["message"] for one in heard] == ["Too long.", "No.", "Hi."]
    asked = ["stream_options" in one.document for one in model.requests]
    assert asked == [True, True, False, True]
