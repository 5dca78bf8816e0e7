"""The inbox in Chromium."""

import re

from playwright.async_api import expect

from tests.review import scene
from tests.support.model import Conversation, Turn
from tests.support.tool import Answer

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


async def press(page, name):
    async with page.expect_navigation():
        await page.get_by_role("button", name=name, exact=True).first.click()


async def test_a_link_leads_through_sign_in_to_an_approval(m, model, browse):
    signal = await scene.gated(m, model, "job", scene.EDIT)
    page = await browse(m, f"/signals/{signal['id']}", token="wrong", **PHONE)
    await expect(page.get_by_role("alert")).to_have_text("No reviewer has that token.")
    await page.get_by_label("Reviewer token").fill(m.token)
    await press(page, "Sign in")

    await expect(page.locator(".diff .added").last).to_have_text("+  DROP COLUMN payment_terms;")
    note, button = page.get_by_label("Note"), page.get_by_role("button", name="Approve once")
    assert (await note.bounding_box())["y"] < (await button.bounding_box())["y"]
    await page.get_by_label("Note").fill("Checked")
    await page.get_by_label("Yes").check()
    await press(page, "Approve once")
    await expect(page.locator(".empty")).to_contain_text("Nothing needs you.")
    (decision,) = (await m.signal(status="resolved"))["decisions"]
    assert (decision["by"], decision["note"], decision["useful"]) == ("ops", "Checked", True)
    model.says(Turn(calls=[scene.EDIT]))
    assert (await scene.ask(m, Conversation("chat", False, "Again"), "job")).calls

    await press(page, "Sign out")
    await expect(page.get_by_label("Reviewer token")).to_be_visible()


async def test_the_list_updates_sorts_and_filters_by_itself(m, model, browse):
    await scene.stuck(m, model, "older")
    page = await browse(m)
    await page.keyboard.press("j")
    await scene.gated(m, model, "newer", tenant="globex")
    urgent = await scene.raised(m, "urgent", severity="critical")
    rows = page.locator(".row")
    await expect(rows).to_contain_text(["urgent", "older", "newer"])
    await expect(page).to_have_title("(3) Inbox · Mayday")
    await expect(rows.nth(1)).to_be_focused()

    for label, value, left in (
        ("Tenant", "acme", ["urgent", "older"]),
        ("Type", "tool_failure", ["older"]),
        ("Route", "billing", []),
    ):
        await page.get_by_label(label).select_option(value)
        await expect(rows).to_have_count(len(left))
        await expect(rows).to_contain_text(left)

    await page.goto("/")
    for key in ("j", "j", "k", "Enter"):
        await page.keyboard.press(key)
    await expect(page).to_have_url(re.compile(urgent["id"]))
    await m.stop()
    await expect(page.locator("#offline")).to_be_visible()


async def test_every_decision_works_without_scripts(m, model, browse):
    budget = await scene.near_its_budget(m, model, "budget")
    stuck = await scene.stuck(m, model, "stuck")
    gate = await scene.gated(m, model, "gate")
    more = [{"text": "By when?"}]
    asks = await scene.raised(m, "asks", type="uncertainty", options=["old", "new"], questions=more)
    page = await browse(m, f"/signals/{budget['id']}", java_script_enabled=False)

    await expect(page.get_by_role("img", name="87% used")).to_be_visible()
    await page.get_by_label("Tokens", exact=True).fill("25000")
    await press(page, "Resume")
    assert (await m.run("budget", "acme"))["limits"]["tokens"] == 75_000

    await page.goto(f"/signals/{asks['id']}")
    await page.get_by_label("new").check()
    await page.get_by_label("Your own answer").last.fill("Friday\nat noon")
    await press(page, "Answer and resume")
    answered = await m.signal(status="resolved", run_id="asks")
    assert [one["answer"] for one in answered["questions"]] == ["new", "Friday\nat noon"]

    await page.goto(f"/signals/{gate['id']}")
    await press(page, "Approve for the whole run")
    assert (await m.signal(status="resolved", run_id="gate"))["decisions"][0]["for_run"]

    await page.goto(f"/signals/{stuck['id']}")
    await expect(page.locator("#decision")).to_contain_text("go on with delete_account")
    await expect(page.locator(".meter").first).to_contain_text("20,300 of 50,000")
    await press(page, "Acknowledge")
    await press(page, "Reject")
    await page.get_by_text("Close the run…").click()
    await page.get_by_label("Reason").fill("cannot_complete")
    await page.keyboard.press("Enter")  # which must not press the form's first button, Resume
    await press(page, "Close for good")
    assert (await m.run("stuck", "acme"))["closed_reason"] == "cannot_complete"

    await page.goto("/tenants/acme/runs/stuck")
    story = ["began", "get_account worked", "same_error", "Acknowledged", "Rejected", "Closed"]
    await expect(page.locator(".timeline li")).to_contain_text(story)
    await page.goto("/?status=resolved")
    await expect(page.locator(".row")).to_have_count(4)


async def test_a_stale_page_decides_nothing_and_keeps_the_note(m, browse):
    signal = await m.pause("job", "acme")
    page = await browse(m, f"/signals/{signal['id']}")
    await page.get_by_label("Note").fill("Long and careful")
    await m.decide(signal, "ack")
    await expect(page.locator("#changed")).to_be_visible()
    await press(page, "Resume")
    await expect(page.get_by_role("alert")).to_contain_text("The signal has changed")
    assert (await m.run("job", "acme"))["status"] == "paused"
    await press(page, "Resume")
    assert (await m.signal(status="resolved"))["decisions"][-1]["note"] == "Long and careful"


async def test_an_outage_across_2000_runs_is_one_decision(m, model, tool, browse):
    await scene.outage_as_recorded(m, [f"run-{number}" for number in range(1990)])
    await scene.outage(m, tool, [f"run-{number}" for number in range(10)], "globex")
    await scene.stuck(m, model, "another-cause")
    page = await browse(m)
    await expect(page.locator(".row")).to_have_count(2)
    await page.get_by_role("link", name="crm is down or overloaded").click()
    await expect(page.locator(".headline")).to_contain_text("2,000 runs")
    await scene.outage(m, tool, ["unseen"])
    await press(page, "Resume all 2,000")
    await expect(page.get_by_role("status")).to_contain_text("Resumed 2,000 signals.")
    left = await m.signals(status="unresolved")
    assert [one["run_id"] for one in left] == ["unseen", "another-cause"]
    assert (await m.run("run-9", "globex"))["status"] == "active"


async def test_a_groups_resume_lets_out_no_call_that_came_after_its_page(m, tool, browse):
    await scene.outage(m, tool, "abc")
    page = await browse(m)
    await page.locator(".row.group").click()
    await expect(page.locator(".headline")).to_contain_text("3 runs")
    assert (await m.post("/t/acme/r/b/crm/wipe", {})).problem == "run-paused"
    await press(page, "Resume all 3")
    await expect(page.get_by_role("status")).to_contain_text("Skipped 1 signal")
    assert [one["run_id"] for one in await m.signals(status="unresolved")] == ["b"]


async def test_a_group_keeps_to_the_filters_and_never_holds_approvals(each, model, tool, browse):
    m = each
    for tenant in ("acme", "globex"):
        await scene.outage(m, tool, "abc", tenant)
    for run in "xyz":
        await scene.gated(m, model, run)
    page = await browse(m, "/?tenant=acme")
    await expect(page.locator(".row")).to_have_count(4)
    await page.locator(".row.group").click()
    await page.get_by_text("Close all these runs…").click()
    await press(page, "Close for good")
    assert [(await m.run("a", t))["status"] for t in ("acme", "globex")] == ["closed", "paused"]


async def test_spend_is_charted_and_a_tenant_can_be_paused(m, model, browse):
    await scene.near_its_budget(m, model, "job")
    page = await browse(m, "/spend?tenant=acme")
    today = page.locator(".chart rect").last
    await expect(today).to_contain_text("43,600 tokens")
    await expect(today).to_have_attribute("height", "10.9%")  # of the daily 400,000
    await page.get_by_label("Unit").select_option("tool_calls")
    await expect(today).to_contain_text("1 tool call")
    await page.get_by_text("Pause all its runs…").click()
    await press(page, "Pause now")
    await expect(page.locator("#decision")).to_contain_text("Every write of this tenant")
    assert (await m.post("/t/acme/r/new/crm/x", {})).problem == "run-paused"


async def test_agents_text_stays_text_and_fits_a_phone(m, model, tool, browse):
    text = '<b id="made">x</b>{{7*7}}' + "w" * 70
    run = "<i id=made>{a}#?"
    command = f"echo '{text}' > migrations/1.sql; rm -r data\u202e"
    quoted = "%3Ci%20id%3Dmade%3E%7Ba%7D%23%3F"
    model.says(Turn(calls=[("bash", {"command": command})]))
    await scene.ask(m, Conversation("chat", False, text), quoted)
    gate = await m.signal(run_id=run)
    asks = await scene.raised(m, "asks", type="uncertainty", reason=text, options=[text, "b"])
    tool.answers("*", Answer(403, {"message": text}))
    await m.post("/t/acme/r/denied/crm/x", {})
    denied = await m.signal(run_id="denied")
    evidence = next(one["ref"] for one in denied["evidence"] if one["ref"]).removeprefix("/api/v1")

    page = await browse(m, color_scheme="dark", **PHONE)
    signals = [f"/signals/{one['id']}" for one in (asks, denied, gate)]
    for path in ("/", "/runs", f"/tenants/acme/runs/{quoted}", evidence, *signals):
        await page.goto(path)
        assert "x</b>{{7*7}}www" in await page.inner_text("main"), path
        assert await page.locator("#made").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, path
    assert "rm -r data" in await page.inner_text("#decision")
    assert "\u202e" not in await page.content()
    assert await page.evaluate("getComputedStyle(document.body).color") == "rgb(231, 234, 238)"
