"""`tell` and edits, from the inbox and the commands to a held agent."""

import json

from playwright.async_api import expect

from tests.review import scene
from tests.review.test_commands import command
from tests.review.test_inbox import press
from tests.steering.scenes import WORDS, amounts, held, policy, refund
from tests.story.agent import Agent
from tests.support.model import Conversation, Turn


async def test_a_held_agent_is_corrected_and_then_gets_the_edited_call(mayday, model, browse):
    m = await mayday(policy())
    second = {"order": "007", "amount": 5900, "api_key": "abcd1234efgh5678"}
    model.says(refund(6000), Turn(calls=[("refund", second)]))
    turn, signal = await held(m, Agent(m, format="chat", stream=True))
    page = await browse(m, f"/signals/{signal['id']}", java_script_enabled=False)
    await page.get_by_label("Tell the model").fill(WORDS)
    await press(page, "Reject")

    signal = await m.signal()
    assert WORDS.encode() in model.requests[-1].body
    await page.goto(f"/signals/{signal['id']}")
    await page.get_by_text("Change the arguments").click()
    await expect(page.locator(".edits label")).to_have_text(["order", "amount"])
    await page.get_by_label("order", exact=True).fill("008")
    await page.get_by_label("amount", exact=True).fill("5,500")
    await press(page, "Approve once")
    await expect(page.get_by_role("alert")).to_contain_text("`amount` must be a number")
    await page.get_by_label("amount", exact=True).fill("5500")
    await press(page, "Approve once")
    assert (await turn).calls == [("refund", second | {"order": "008", "amount": 5500})]
    await page.goto(f"/signals/{signal['id']}")
    await expect(page.get_by_label("Arguments")).to_contain_text("5900")
    await expect(page.get_by_label("As approved")).to_contain_text("5500")


async def test_a_group_is_told(m, model, tool, browse):
    await scene.outage(m, tool, "abc")
    page = await browse(m)
    await page.locator(".row.group").click()
    await page.get_by_label("Tell each run's model").fill("The CRM is back.")
    await press(page, "Resume all 3")
    model.says(Turn("Good."))
    await scene.ask(m, Conversation("chat", False, "Go on"), "b")
    assert b"The CRM is back." in model.requests[-1].body


async def test_the_commands_edit_and_tell_and_every_export_has_both(mayday, model):
    m = await mayday(policy())
    model.says(refund(6000))
    turn, signal = await held(m, Agent(m, format="chat", stream=False))
    refused = await command(m, "approve", signal["id"], "--set", "amount=less")
    assert refused.exit_code == 1 and "must be a number" in refused.stderr
    await command(m, "approve", signal["id"], "--set", "amount=5500", "--tell", WORDS)
    assert amounts(await turn) == [5500]

    paths = ("/audit", "/eval-cases", f"/signals/{signal['id']}/trailers")
    texts = [(await m.review("GET", path)).body.decode() for path in paths]
    for text in (*texts, (await command(m, "show", signal["id"])).stdout):
        assert WORDS in text and '"amount": 6000' in text and '"amount": 5500' in text
    assert "5500" not in json.dumps(json.loads(texts[1])["input"])
