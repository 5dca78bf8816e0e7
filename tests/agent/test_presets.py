"""Each shipped preset does what its first line says."""

import asyncio

from proxy.cli.policy import preset_path
from tests.support.conversation import Conversation
from tests.support.model import Turn
from tests.support.tool import Answer


async def with_preset(mayday, name):
    return await mayday(preset_path(name).read_text())


def ask(m, talk):
    return asyncio.create_task(talk.ask(m.http, f"{m.url}/r/job/{talk.upstream}"))


async def test_chat_never_holds_a_customer(mayday, model):
    m = await with_preset(mayday, "chat")
    talk = Conversation("chat", True, "Where is my order?")
    model.says("One moment.")
    for attempt in range(6):
        talk.did("update_order", {"id": 7}, "Error: the order is locked", failed=True)
        if attempt == 2:
            assert (await ask(m, talk)).text == "One moment."  # it was only nudged
    model.says(Turn(calls=[("cancel_order", {"id": 7})]), "All done!")
    for _ in range(2):
        heard = await ask(m, talk)
        assert (heard.status, heard.calls, heard.finished) == (200, [], True)
        assert heard.text.startswith("I have asked a person to look at this")
        talk.user("Hello?")


async def test_chat_pauses_for_a_frustrated_user(mayday, model):
    m = await with_preset(mayday, "chat")
    model.always("It ships on Monday.")
    talk = Conversation("chat", False, "Where is my refund?")
    for said in ("No, that's wrong.", "That is not what I asked."):
        assert (await ask(m, talk)).text == "It ships on Monday."
        talk.user(said)
    assert (await ask(m, talk)).text.startswith("I have asked a person")
    assert (await m.signal("user_frustration"))["action"] == "pause"


async def test_coding_holds_a_risky_call_and_lets_a_final_answer_pass(mayday, model):
    m = await with_preset(mayday, "coding")
    push = ("bash", {"command": "git push origin main"})
    model.says(Turn(calls=[push]), "I got as far as the push.")
    held = ask(m, Conversation("messages", True, "Ship it."))
    signal = await m.signal()
    answer = await ask(m, Conversation("messages", True, "How far did you get?"))
    assert answer.text == "I got as far as the push." and not held.done()
    await m.decide(signal, "approve")
    assert (await held).calls == [push]


async def test_batch_blocks_the_bad_item_and_lets_the_rest_go_on(mayday, tool):
    m = await with_preset(mayday, "batch")
    tool.always("POST /items/2", Answer(422, {"message": "The price is missing"}))
    tool.always("POST /items/4", 403)
    last = {}
    for item in range(1, 7):
        for _ in range(8):
            last[item] = await m.post(f"/r/job/crm/items/{item}")
            if last[item].status == 200:
                break
    assert [request.path for request in tool.ledger] == [f"/items/{n}" for n in (1, 3, 5, 6)]
    assert last[2].problem == last[4].problem == "approval-required"
    assert len(tool.requests) == 4 + 6 + 1
    assert (await m.run("job"))["status"] == "active"
