"""What makes two writes one, and what shows that one was not applied."""

import pytest

from tests.support.mayday import until
from tests.support.redis_server import free_port
from tests.support.tool import Answer

ORDER = {"reference": "A-1"}
POLICY = """
upstreams: {crm: {kind: http, url: "{tool}", contract: shop}}
contracts:
  shop:
    lookups: [{request: POST /orders, get: "/orders/{request.body.reference}"}]
defaults: {require_approval: [{tool: crm POST /ops}]}
"""


async def test_an_accepted_write_that_is_not_there_yet_is_not_sent_again(mayday, tool):
    m = await mayday(POLICY)
    tool.always("POST /orders", 202)
    tool.always("GET /orders/A-1", 404)
    first = await m.post("/r/job/crm/orders", ORDER)
    assert first.headers["Mayday-Next-Step"].startswith("Do not send it again")
    assert (await m.post("/r/job/crm/orders", ORDER)).problem == "outcome-unknown"
    tool.always("GET /orders/A-1", 200)
    found = await m.post("/r/other/crm/orders", ORDER)
    assert found.json["recovery"]["end_condition"] == "verified_complete"
    assert len(tool.ledger) == 1


async def test_a_lookup_has_the_credentials_of_the_writes_query_and_no_more(mayday, tool):
    m = await mayday(POLICY)
    tool.answers("POST /orders", Answer(drop="after"))
    await m.post("/r/job/crm/orders?notify=1&api_key=k%2B1", ORDER)
    assert tool.requests[-1].target == "/orders/A-1?api_key=k%2B1"


@pytest.mark.parametrize("field", ["X-Amz-Target", "SOAPAction", "Destination", "Stripe-Account"])
async def test_an_approval_covers_only_the_operation_that_a_header_names(mayday, tool, field):
    m = await mayday(POLICY)
    await m.post("/r/job/crm/ops", ORDER, headers={field: "Stop"})
    signal = await m.signal(run_id="job")
    assert signal["blocked_calls"][0]["arguments"] == {field.lower(): "Stop", **ORDER}
    await m.decide(signal, "approve")
    assert (await m.post("/r/job/crm/ops", ORDER, headers={field: "Delete"})).status == 403
    assert (await m.post("/r/job/crm/ops", ORDER, headers={field: "Stop"})).status == 200
    assert [request.headers[field] for request in tool.requests] == ["Stop"]


async def test_a_late_answer_is_not_for_another_user(mayday, tool, time_out):
    m = await mayday()
    (await time_out(m, "/r/job/crm/me/reset", {}, 200, {"for": "the first"})).set()

    async def is_refused_as_applied():
        got = await m.post("/r/job/crm/me/reset", {}, headers={"Mayday-User": "another"})
        assert got.problem == "outcome-unknown"
        return got.json["recovery"]["response_class"] == "answered_late"

    await until(is_refused_as_applied)
    assert (await m.post("/r/job/crm/me/reset", {})).json == {"for": "the first"}
    assert len(tool.ledger) == 1


async def test_an_approval_outlasts_a_call_that_never_left(mayday):
    m = await mayday(POLICY.replace("{tool}", f"http://127.0.0.1:{free_port()}"))
    await m.post("/r/job/crm/ops", ORDER)
    await m.decide(await m.signal(), "approve")
    for _ in range(2):
        got = await m.post("/r/job/crm/ops", ORDER)
        assert (got.problem, got.route) == ("upstream-failed", "wait")
