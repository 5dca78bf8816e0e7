"""The inbox in Chromium, while agents keep sending what was refused."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.review import scene
from tests.review.test_inbox import PHONE, press
from tests.support.mayday import until
from tests.support.model import Conversation, Turn
from tests.support.tool import Answer


@pytest.fixture
async def retrying():
    """`await retrying(send)` is a task that ends once `send` gets a 200."""
    tasks = []

    async def again(send):
        while (await send()).status != 200:  # noqa: ASYNC110
            await asyncio.sleep(0.1)

    async def start(send):
        assert (await send()).status != 200
        tasks.append(asyncio.create_task(again(send)))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def post(m, run, path, body):
    return lambda: m.post(f"/t/acme/r/{run}/crm{path}", body)


async def test_a_group_releases_what_it_shows_and_nothing_else(m, tool, browse, retrying):
    await scene.outage(m, tool, "abcd")
    tool.always("*", Answer())
    bodies = {"a": {"amount": 10}, "b": {"amount": 950_000}, "c": {"text": "x" * 20_000}}
    agents = [await retrying(post(m, run, "/wires", body)) for run, body in bodies.items()]
    page = await browse(m, "/?tenant=acme")
    await page.locator(".row.group").click()
    await expect(page.locator(".released")).to_contain_text("crm POST /wires, 2 calls")
    await expect(page.get_by_text('{"amount": 950000}')).to_be_visible()
    await retrying(post(m, "d", "/wires", {"amount": 25}))
    await press(page, "Resume 3 of 4")
    await expect(page.get_by_role("status")).to_contain_text("Resumed 2 signals. Skipped 2")
    await expect(page.get_by_label("Tenant")).to_have_value("acme")
    await asyncio.gather(*agents[:2])
    assert sorted(one.document["amount"] for one in tool.ledger) == [10, 950_000]


async def test_a_tenants_pause_shows_the_writes_of_all_its_runs(m, tool, browse, retrying):
    reason = "Audit of wires. " * 70 + "Ask treasury first."
    signal = (await m.review("POST", "/tenants/acme/pause", {"reason": reason})).json
    amounts = {"a": 10, "b": 950_000}
    agents = {r: await retrying(post(m, r, "/wires", {"amount": n})) for r, n in amounts.items()}
    assert (await m.get("/t/acme/r/c/crm/wires")).status != 200  # a read, which isn't shown
    page = await browse(m, f"/signals/{signal['id']}")
    await expect(page.locator("#waiting")).to_contain_text("Also waiting: 2 writes")
    await expect(page.locator("#waiting")).to_contain_text('{"amount": 950000}')
    await expect(page.get_by_text("Ask treasury first.")).to_be_visible()
    await m.pause("b", "acme")
    await press(page, "Resume")
    await agents["a"]
    assert [one.document["amount"] for one in tool.ledger] == [10]


async def test_a_gate_shows_the_writes_behind_it(m, model, browse, retrying):
    await scene.gated(m, model, "job")
    signal = await m.signal()
    await retrying(post(m, "job", "/notes", {"text": "<b>Refunded</b>"}))
    page = await browse(m, f"/signals/{signal['id']}", **PHONE)
    await expect(page.locator("#waiting li")).to_contain_text('{"text": "<b>Refunded</b>"}')
    waiting = (await m.review("GET", f"/signals/{signal['id']}/waiting")).json
    assert [(one["run_id"], one["tool"]) for one in waiting["items"]] == [
        ("job", "crm POST /notes")
    ]


async def test_writes_lost_in_an_outage_are_sent_again_by_choice(m, tool, browse, retrying):
    tool.answers("*", *[Answer(503)] * 4)
    agents = [await retrying(post(m, run, "/invoices", {"for": run})) for run in "abcd"]
    signals = [await m.signal("outcome_unknown", run_id=run) for run in "abcd"]
    page = await browse(m, f"/signals/{signals[3]['id']}")
    await expect(page.locator("#decision .primary")).to_have_text("Send it again")
    await press(page, "Resume anyway")
    await expect(page.get_by_role("status")).to_contain_text("is refused again")
    await m.signal("outcome_unknown", run_id="d")

    await page.reload()
    await page.get_by_role("link", name="crm is down or overloaded").click()
    await expect(page.locator("#decision")).to_contain_text("4 writes may have happened")
    assert not tool.ledger
    await press(page, "Send them again")
    await asyncio.gather(*agents)
    assert sorted(one.document["for"] for one in tool.ledger) == list("abcd")
    assert (await m.review("GET", "/audit")).body.count(b'"reason": "send_again"') == 4


async def test_a_top_up_is_not_stale_and_no_note_is_lost(m, model, browse, retrying):
    model.says(Turn(calls=[("search_docs", {})], usage=(60_000, 0)), Turn("Done."))
    talk = Conversation("chat", False, "Summarise")
    await scene.ask(m, talk, "job")
    agent = await retrying(lambda: scene.ask(m, Conversation("chat", False, "More"), "job"))
    signal = await m.signal("budget_exhausted")
    page = await browse(m, f"/signals/{signal['id']}?tenant=acme", **PHONE)
    note, words = page.get_by_label("Note"), "Long and\ncareful"
    await note.fill(words)
    await press(page, "Acknowledge")
    await expect(note).to_have_value(words)

    await m.decide(signal, "ack")
    await page.get_by_role("link", name="Load it again").click()
    await expect(page.locator("#changed")).to_be_hidden()
    await expect(note).to_have_value(words)

    async def has_retried():
        return (await m.signal())["count"] > count

    count = (await m.signal())["count"]
    await until(has_retried)
    await expect(page.locator(".anyway")).to_contain_text("stops again at its next step")
    await press(page, "Add budget and resume")
    await expect(page.get_by_role("status")).to_have_text("Resumed.")
    await expect(page.get_by_label("Tenant")).to_have_value("acme")
    await agent
    assert (await m.signal(status="resolved"))["decisions"][-1]["note"] == words


async def test_a_note_outlasts_a_session_and_a_lost_race(m, browse, retrying):
    signal = await m.pause("job", "acme")
    await retrying(post(m, "job", "/x", {}))
    page = await browse(m, path := f"/signals/{signal['id']}", java_script_enabled=False)
    await page.get_by_label("Note").fill("Long and\ncareful")
    await page.context.clear_cookies()
    await press(page, "Resume")
    other = await page.context.new_page()
    await other.goto(path)
    for tab in (page, other):
        await tab.get_by_label("Reviewer token").fill(m.token)
        await press(tab, "Sign in")
    await expect(page.get_by_label("Note")).to_have_value("Long and\ncareful")
    assert (await m.signal())["decisions"] == []

    await press(other, "Resume")
    await press(page, "Resume")
    await expect(page.get_by_role("alert")).to_contain_text("resolved already")
    await expect(page.get_by_label("Your note")).to_have_value("Long and\ncareful")
    for path in ("/sign-in", "/runs/", "/insights?utm_source=x", "/dead-letters?utm_source=x"):
        assert (await page.goto(path)).status == 200, path
    for path in ("/nothing", "/sign-out", f"/signals/{signal['id']}/resume", "/api/v1/audit?x=1"):
        assert (await page.goto(path)).headers["content-type"].startswith("text/html"), path


async def test_all_that_can_be_released_can_be_read(m, model, browse):
    lines = [f"INSERT INTO t VALUES ({number}, 'some text to fill it');" for number in range(900)]
    new = "\n".join([*lines[:450], "DROP TABLE users;", *lines[450:]])
    edit = {"path": "migrations/1.sql", "old_string": "-- comment", "new_string": new}
    calls = [("edit_file", edit), ("purge", {"ids": [*range(1000, 1080)]})]
    model.says(Turn(calls=[*calls, ("refund", {"amount": 7200, "why": "x" * 500_000})]))
    await scene.ask(m, Conversation("chat", False, "Go"), "gate")
    routes = ("billing", "fallback_automation", "human_reviewer")
    refund, purge, change = [await m.signal(route=route) for route in routes]
    page = await browse(m, **PHONE)
    await expect(page.locator(f"#{refund['id']} .tripped")).to_have_text("amount is 7200")
    await page.goto(f"/signals/{change['id']}")
    await expect(page.locator(".diff .added", has_text="DROP TABLE")).to_have_count(1)
    await expect(page.locator(".diff .removed")).to_have_text("--- comment")
    for signal, is_cut in ((change, False), (purge, False), (refund, True)):
        await page.goto(f"/signals/{signal['id']}")
        assert ("released unseen" in await page.inner_text("#decision")) == is_cut
    whole = (await m.review("GET", f"/signals/{purge['id']}")).json
    assert whole["blocked_calls"][0]["arguments"] == calls[1][1]

    signal = await m.pause("many", "acme")
    calls = [("wire" if number == 57 else "tag", {"n": number}) for number in range(60)]
    model.says(Turn(calls=calls))
    await scene.ask(m, Conversation("chat", False, "Go"), "many")
    await page.goto(f"/signals/{signal['id']}")
    await expect(page.locator("#decision")).to_contain_text("tag (59 times), wire.")
    await expect(page.locator(".call")).to_have_count(60)

    question = "Which one?\n" + "It matters. " * 50 + "\nThe last sentence."
    asks = await scene.raised(m, "asks", type="uncertainty", reason=question, options=["a", "b"])
    await page.goto(f"/signals/{asks['id']}")
    assert await page.inner_text("legend") == question
    await page.get_by_label("a", exact=True).check()
    await page.get_by_label("Clear this choice").click()
    await press(page, "Answer and resume")
    assert (await m.signal(status="resolved"))["questions"][0]["answer"] is None


async def test_a_failing_notice_is_listed_at_once(mayday, tool, browse):
    hook = tool
    m = await mayday(scene.POLICY + 'notify: {support: {webhook: "{hook}"}}', hook=hook.url)
    hook.always("*", Answer(500))
    signals = [await scene.raised(m, run, type="missing_authority") for run in "ab"]
    page = await browse(m, "/dead-letters")
    await expect(page.locator(".letter")).to_contain_text(["It answered 500."] * 2)
    await expect(page.locator("#undelivered")).to_have_text("2")
    await page.goto(f"/signals/{signals[0]['id']}")
    await expect(page.get_by_text("has not reached support")).to_be_visible()
    await page.get_by_role("link", name="See it").click()
    await page.get_by_text("Discard…").first.click()
    await press(page, "Discard for good")
    hook.always("*", Answer())
    await press(page, "Send all")
    await expect(page.locator(".empty")).to_be_visible()
    assert len(hook.ledger) == 1
