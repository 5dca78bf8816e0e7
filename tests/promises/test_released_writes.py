"""Promise 2 across an upgrade. The released version counted an idempotency key as an argument."""

import shutil
from pathlib import Path

import pytest

from tests.mcp.scripted import problem, result
from tests.promises.released_writes.story import STORE, mcp_payment, payment, serving


@pytest.fixture
async def m(tool, tmp_path):
    async with serving(Path(shutil.copy(STORE, tmp_path)), tool, later=600) as upgraded:
        yield upgraded


async def pay(m, run, name, key="first"):
    return (await m.post(f"/r/{run}/crm/payments", payment(name, key))).status


@pytest.mark.parametrize("name", ["lost", "flying"])
async def test_it_stays_blocked_until_the_repeater_has_read(m, tool, name):
    await m.get("/r/reader/crm/payments")
    assert await pay(m, name, name) == 409
    assert await pay(m, "other", name, key="second") == 409  # now that it is known by today's rule
    assert not tool.ledger
    await m.get(f"/r/{name}/crm/payments")
    assert [await pay(m, run, name) for run in (name, "third")] == [200, 200]


async def test_a_different_payment_passes(m):
    assert await pay(m, "lost", "someone else", key="second") == 200


async def test_an_mcp_call_stays_blocked(m, tool):
    assert (
        problem((await m.post("/r/lost-mcp/shop", mcp_payment("lost"))).json) == "outcome-unknown"
    )
    assert not tool.requests


async def test_late_answers_are_delivered_once(m, tool):
    assert (await m.post("/r/late/crm/payments", payment("late"))).json == {"id": 7}
    assert (await m.post("/r/late-mcp/shop", mcp_payment("late"))).json == result()
    assert not tool.requests
    assert await pay(m, "late", "late") == 200 and len(tool.ledger) == 1


@pytest.mark.parametrize("name", ["strict", "shared"])
async def test_the_writer_s_rules_hold(m, tool, name):
    await m.get("/r/lenient/crm/payments")
    assert await pay(m, "lenient", name) == 409
    await m.decide(await m.signal("outcome_unknown"), "approve")
    assert await pay(m, "lenient", name) == 200
