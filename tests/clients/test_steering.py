"""Steering each real library, which goes on with its own history. The provider checks each one."""

import pytest

from tests.clients.test_real_agents import every_client, held, start
from tests.clients.test_real_agents import pytestmark as pytestmark
from tests.formats.agents import policy
from tests.support.model import Turn

WORDS = "That order is not the customer's."


def refunds(order, text="One moment."):
    return Turn(text, [("refund_order", {"order": order})], thinking=f"It is order {order}.")


@every_client
async def test_it_is_corrected_then_edited_then_told(mayday, model, client, format, stream):
    m = await mayday(policy())
    model.says(refunds("A-17"), refunds("B-2", "Then the other."), refunds("C-3"), "All done.")
    agent, refunded = start(m, client, format, stream)
    first = await held(m, agent)
    await m.decide(first, "reject", tell=WORDS)
    await m.decide(await m.signal(), "approve", arguments={"order": "B-20"})
    await m.decide(await m.signal(), "approve", tell="Say that you are sorry.")
    assert (await agent).endswith("All done.")
    assert (refunded, model.refusals, len(model.requests)) == (["B-20", "C-3"], [], 4)
    corrected, *later = (one.transcript for one in model.requests[1:])
    assert len(corrected.places(WORDS)) == 1
    assert all(one[: len(corrected)] == corrected for one in later)
    assert "B-20" in str(later[0]) and len(later[1].places("you are sorry")) == 1
    assert {one["run_id"] for one in await m.signals()} == {first["run_id"]}


@every_client
async def test_run_again_after_a_slow_approval_it_gets_the_call(
    mayday, model, client, format, stream
):
    m = await mayday(policy(on_blocked="error"))
    model.says(refunds("A-17"), "All done.")
    with pytest.raises(Exception, match="Refunds are checked"):
        await start(m, client, format, stream)[0]
    await m.decide(await m.signal(), "approve")
    agent, refunded = start(m, client, format, stream)
    assert (await agent).endswith("All done.")
    assert (refunded, model.refusals, len(model.requests)) == (["A-17"], [], 2)
