"""Topping up a window, the table of tenants, and advice that holds for every tenant."""

import json

from playwright.async_api import expect

from tests.review import scene
from tests.review.test_commands import command
from tests.review.test_inbox import PHONE, press

WINDOWS = scene.POLICY.replace(
    "tenant: {day: {tokens: 400000}, month: {usd: 100}}",
    "tenant: {month: {tool_calls: 3}}\n    user: {month: {tool_calls: 1}}",
)


async def passing(m, run, user=None):
    """How many calls pass before one is refused."""
    headers = {"Mayday-User": user} if user else {}
    for count in range(20):
        got = await m.get(f"/t/acme/r/{run}/crm/{run}/{count}", headers=headers)
        if got.status != 200:
            assert got.problem == "budget-exhausted"
            return count
    raise AssertionError("No call was refused.")


async def test_a_spent_window_is_topped_up_and_audited(mayday_on_each_store):
    m = await mayday_on_each_store(WINDOWS)
    assert await passing(m, "a", "ann") == 1
    top_up = ("top-up", "acme", "--period", "month")
    assert (await command(m, *top_up, "--user", "ann", "--tool-calls", "1")).exit_code == 0
    assert await m.signals(status="unresolved") == []
    assert [await passing(m, "b", "ann"), await passing(m, "c")] == [1, 1]

    signal = await m.signal(run_id="c")
    path = f"/signals/{signal['id']}/resume"
    limited = {"Authorization": "Bearer token-for-acme-alone"}
    body = {"budget": {"tool_calls": 2}}
    assert (await m.review("POST", path, body, headers=limited)).status == 403
    assert (await m.review("POST", path, {"budget": {"usd": 2}})).status == 400
    assert "no limit on `usd`" in (await command(m, *top_up, "--usd", "1")).stderr
    await m.decide(signal, "resume", **body)
    assert await passing(m, "d") == 2
    assert (await m.run("c", "acme"))["limits"]["tool_calls"] == 40
    dismissed = await m.decide(await m.signal(run_id="d"), "resume")
    assert "stays spent" in dismissed["decisions"][-1]["remains"][0]

    audit = map(json.loads, (await m.review("GET", "/audit")).body.splitlines())
    assert [(one["by"], one.get("user_id"), one["budget"]) for one in audit if "window" in one] == [
        ("ops", "ann", {"tool_calls": 1}),
        ("ops", None, {"tool_calls": 2}),
    ]


async def test_spend_ranks_tenants_and_pauses_resumes_and_tops_up(mayday, model, browse):
    m = await mayday(WINDOWS)
    await scene.near_its_budget(m, model, "job", "globex")
    await passing(m, "a")
    page = await browse(m, "/spend?unit=tokens", **PHONE)
    await expect(page.locator(".tenants b")).to_have_text(["globex", "acme"])
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await page.get_by_text("Pause…").first.click()
    await press(page, "Pause now")
    await page.goto("/spend")
    await page.get_by_role("link", name="Resume…").click()
    await press(page, "Resume")
    assert (await m.post("/t/globex/r/new/crm/x", {})).status == 200

    await page.goto("/spend?tenant=acme")
    await page.get_by_text("Top up its budget…").click()
    await page.get_by_label("Add").first.fill("2")
    await press(page, "Top up")
    await expect(page.locator(".meter")).to_contain_text("3 of 5 tool calls")
    assert await passing(m, "b") == 2


async def test_advice_names_rules_and_minds_the_tenants_that_share_them(m, model):
    async def report(**query):
        return (await m.review("GET", "/insights", params=query)).json

    for run in "abcde":
        await m.decide(await scene.gated(m, model, run), "approve")
    (idle,) = (await report(tenant="acme"))["always_approved"]
    assert idle["name"] == "Large refund"
    await m.decide(await scene.gated(m, model, "f", tenant="globex"), "reject")
    await m.decide(await scene.stuck(m, model, "g"), "close", useful=False)
    own = await report(tenant="acme")
    assert (own["always_approved"], own["signals"]) == ([], 6)
    assert [one["name"] for one in own["repeated_triggers"]] == ["Large refund"]
    (rule,) = own["not_useful"]
    assert "`action: nudge` in triggers.same_error" in rule["advice"]
