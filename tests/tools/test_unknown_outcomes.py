"""A write whose outcome is unknown is not sent again until someone has looked."""

import asyncio
import io

import pytest

from tests.support.mayday import until
from tests.support.tool import Answer

ORDER = {"reference": "A-1", "amount": 5}
LOST = Answer(drop="after")
CONTRACT = """
upstreams:
  crm: {kind: http, url: "{tool}", headers: {Authorization: Bearer real}, contract: shop}
contracts:
  shop:
    idempotency_key: request.header.idempotency-key
    lookups: [{request: POST /orders, get: "/orders/{request.body.reference}"}]
    batches:
      - {when: POST /bulk, failed: "$.items[?@.error]", completed: "$.items[?!@.error].id"}
"""
FIELDS = {
    *("operation_id", "target", "last_confirmed_state", "completed_items"),
    *("response_class", "route", "end_condition"),
}

on_each_store = pytest.mark.usefixtures("store_url")


def posts(tool):
    return [request for request in tool.requests if request.method == "POST"]


@pytest.mark.parametrize(
    "fault", [LOST, Answer(drop="during"), Answer(500, commits=True)], ids=["drop", "cut", "500"]
)
async def test_a_committed_write_whose_answer_is_lost_is_sent_once(mayday, tool, fault):
    m = await mayday()
    tool.answers("*", fault)
    first = await m.post("/r/job/crm/orders", ORDER)
    again = await m.post("/r/job/crm/orders", dict(reversed(ORDER.items())))
    assert first.route == "inspect" and first.status >= 500
    assert (again.status, again.problem, again.route) == (409, "outcome-unknown", "inspect")
    assert again.json["recovery"].keys() == FIELDS
    assert len(tool.ledger) == 1 and not await m.signals()
    assert (await m.post("/r/job/crm/orders", ORDER | {"amount": 6})).status == 200


@on_each_store
async def test_it_is_refused_across_runs_replicas_and_restarts_but_not_tenants(mayday, tool):
    policy = "tenants: {acme: {}, bolt: {}}"
    m, replica = await mayday(policy), await mayday(policy)
    tool.answers("*", LOST)
    await m.post("/t/acme/r/one/crm/orders", ORDER)
    assert (await replica.post("/t/acme/r/two/crm/orders", ORDER)).problem == "outcome-unknown"
    await m.restart()
    assert (await m.post("/t/acme/crm/orders", ORDER)).problem == "outcome-unknown"
    assert (await m.post("/t/bolt/r/one/crm/orders", ORDER)).status == 200


@on_each_store
async def test_it_is_refused_in_flight_and_may_go_again_once_answered(mayday, tool):
    m, replica = await mayday(), await mayday()
    answered = asyncio.Event()
    tool.answers("*", Answer(after=answered))
    calls = [asyncio.create_task(one.post("/r/job/crm/orders", ORDER)) for one in (m, replica) * 4]
    await until(lambda: sum(call.done() for call in calls) == 7)
    answered.set()
    assert sorted(got.status for got in await asyncio.gather(*calls)) == [200] + [409] * 7
    assert len(tool.ledger) == 1 and not await m.signals()


@on_each_store
async def test_an_answered_write_may_be_sent_again_at_once(mayday, tool):
    m = await mayday()
    fresh = {"Connection": "close"}
    statuses = [(await m.post("/crm/orders", ORDER, headers=fresh)).status for _ in range(3)]
    assert statuses == [200] * 3 and len(tool.ledger) == 3


@on_each_store
async def test_mayday_dying_mid_send_leaves_it_unknown(mayday, tool):
    m = await mayday(process=True)
    tool.answers("*", Answer(after=asyncio.Event()))
    call = asyncio.create_task(m.post("/r/one/crm/orders", ORDER))
    await tool.asked()
    await m.restart()
    await asyncio.gather(call, return_exceptions=True)
    for run in ("one", "two"):
        assert (await m.post(f"/r/{run}/crm/orders", ORDER)).problem == "outcome-unknown"
    assert len(tool.ledger) == 1


@on_each_store
async def test_an_agent_that_timed_out_gets_the_late_answer_once(mayday, tool, time_out):
    m, replica = await mayday(), await mayday()
    answered = await time_out(m, "/r/job/crm/orders", ORDER, 201, {"id": 7})
    assert (await m.post("/r/job/crm/orders", ORDER)).problem == "outcome-unknown"
    answered.set()

    async def answer():
        got = await replica.post("/r/job/crm/orders", ORDER)
        return got.status != 409 and got

    late = await until(answer)
    assert (late.status, late.json, late.route) == (201, {"id": 7}, "ok")
    assert late.headers["Mayday-Replayed"] == "true" and len(tool.ledger) == 1
    assert (await replica.post("/r/job/crm/orders", ORDER)).status == 200


@pytest.mark.parametrize(
    ("read", "status", "lifts"),
    [("/shop/orders/7?full=1", 200, True), ("/status/9", 200, True), ("/shop/orders", 400, False)],
)
@on_each_store
async def test_which_reads_lift_the_block(mayday, tool, read, status, lifts):
    m = await mayday()
    tool.answers("*", Answer(202, headers={"Location": f"{tool.url}/status/9"}), status)
    await m.post("/r/job/crm/shop/orders", ORDER)
    await m.get(f"/r/job/crm{read}")
    assert (await m.post("/r/job/crm/shop/orders", ORDER)).status == (200 if lifts else 409)


@on_each_store
async def test_a_read_that_began_before_the_attempt_ended_lifts_nothing(mayday, tool):
    m = await mayday()
    dropped, read = asyncio.Event(), asyncio.Event()
    tool.answers("*", Answer(drop="after", before=dropped), Answer(after=read))
    write = asyncio.create_task(m.post("/r/job/crm/orders", ORDER))
    await tool.asked(1)
    early = asyncio.create_task(m.get("/r/job/crm/orders"))
    await tool.asked(2)
    dropped.set()
    await write
    read.set()
    assert (await early).status == 200
    assert (await m.post("/r/job/crm/orders", ORDER)).status == 409


@on_each_store
async def test_a_second_blind_repeat_asks_a_person_who_can_let_it_go_once(mayday, tool):
    m = await mayday()
    tool.answers("*", LOST)
    await m.post("/r/job/crm/orders", ORDER)
    repeats = [await m.post("/r/job/crm/orders", ORDER) for _ in range(2)]
    assert [got.route for got in repeats] == ["inspect", "decide"]
    signal = await m.signal("outcome_unknown")
    assert "may have completed" in str(signal) and signal["recovery"].keys() >= FIELDS
    assert signal["choices"] and (await m.run("job"))["status"] == "paused"
    await m.decide(signal, "approve")
    assert (await m.post("/r/job/crm/orders", ORDER)).status == 200
    assert len(tool.ledger) == 2


@on_each_store
async def test_every_record_ends(mayday, tool):
    m = await mayday(CONTRACT)
    partial = Answer(200, {"items": [{"id": "a"}, {"id": "b", "error": "bad"}]})
    tool.answers("*", LOST, 200, partial, 400, 403)
    await m.post("/r/job/crm/notes", {})
    await m.get("/r/job/crm/notes")
    await m.post("/r/job/crm/bulk", {})
    await m.post("/r/job/crm/invalid", {})
    await m.post("/r/job/crm/denied", {})
    signal = await m.signal("decide")
    ref = next(each["ref"] for each in signal["evidence"] if each["ref"])
    path = ref.removeprefix("/api/v1")
    assert (await m.review("GET", path)).json["recovery"]["response_class"] == "http_403"
    assert (await m.review("GET", path, headers={})).status == 401
    assert (await m.get(ref)).status == 404
    await m.decide(signal, "close", reason="other")
    records = (await m.run("job"))["recoveries"]
    assert {each["target"].partition("/")[2]: each["end_condition"] for each in records} == {
        "notes": "stopped",
        "bulk": "partial_result_kept",
        "invalid": "stopped",
        "denied": "decision_requested",
    }


@on_each_store
async def test_a_write_whose_long_answer_never_arrived_is_not_sent_again(mayday, tool, time_out):
    m = await mayday()
    answered = await time_out(m, "/r/job/crm/exports", {}, 200, bytes(3_000_000))
    answered.set()
    await m.stop(seconds=30)
    await m.start()
    again = await m.post("/r/job/crm/exports", {})
    assert again.status == 409 and "was applied" in again.json["detail"]


async def test_a_lookup_that_finds_the_write_keeps_it_from_going_again(mayday, tool):
    m = await mayday(CONTRACT)
    tool.answers("POST /orders", LOST)
    first = await m.post("/r/job/crm/orders", ORDER, headers={"If-Match": "1"})
    lookup = tool.requests[1]
    assert (lookup.method, lookup.target, lookup.body) == ("GET", "/orders/A-1", b"")
    assert lookup.headers["Authorization"] == "Bearer real" and "If-Match" not in lookup.headers
    assert first.json["recovery"]["end_condition"] == "verified_complete"
    assert "it was applied" in first.json["next_step"]
    await m.get("/r/job/crm/orders")
    assert (await m.post("/r/job/crm/orders", ORDER)).status == 409
    assert len(posts(tool)) == 1


async def test_a_lookup_looks_where_the_write_went(mayday, tool):
    m = await mayday(CONTRACT)
    place = "api-version=7&accountId=42&api_key=k&accessToken=t"
    tool.answers("POST /orders", LOST)
    tool.always("GET /orders/A-1", lambda read: 200 if "accountId=42" in read.target else 404)
    for status in (502, 409):
        got = await m.post(f"/r/job/crm/orders?action=create&{place}&clientToken=1", ORDER)
        assert got.status == status
    assert tool.requests[1].target == f"/orders/A-1?{place}"
    assert len(tool.ledger) == 1


async def test_a_lookup_that_shows_it_absent_lets_it_go_again(mayday, tool):
    m = await mayday(CONTRACT)
    tool.answers("POST /orders", Answer(drop="before"))
    tool.always("GET /orders/A-1", 404)
    await m.post("/r/job/crm/orders", ORDER)
    assert (await m.post("/r/job/crm/orders", ORDER)).status == 200
    assert len(tool.ledger) == 1


async def test_a_lookup_that_fails_is_tried_again_and_no_other_read_counts(mayday, tool):
    m = await mayday(CONTRACT)
    tool.answers("POST /orders", Answer(drop="before"))
    tool.always("GET /orders/A-1", 500)
    await m.post("/r/job/crm/orders", ORDER)
    await m.get("/r/job/crm/orders")
    assert (await m.post("/r/job/crm/orders", ORDER)).status == 409
    tool.always("GET /orders/A-1", 404)
    assert (await m.post("/r/job/crm/orders", ORDER)).status == 200


async def test_an_idempotency_key_counts_where_the_contract_says(mayday, tool):
    m = await mayday(CONTRACT)
    tool.answers("*", LOST)
    got = [
        await m.post("/r/job/crm/charges", ORDER, headers={"Idempotency-Key": key})
        for key in ("first", "other", "first")
    ]
    assert [each.status == 200 for each in got] == [False, False, True]
    assert got[1].problem == "outcome-unknown"


async def test_a_partial_batch_keeps_its_items_and_is_not_sent_again_whole(mayday, tool):
    m = await mayday(CONTRACT)
    tool.answers("*", Answer(200, {"items": [{"id": "a"}, {"id": "b", "error": "bad"}]}))
    assert (await m.post("/r/job/crm/bulk", ["a", "b"])).route == "inspect"
    again = await m.post("/r/job/crm/bulk", ["a", "b"])
    assert (again.status, again.json["recovery"]["completed_items"]) == (409, ["a"])
    await m.get("/r/job/crm/bulk")
    assert (await m.post("/r/job/crm/bulk", ["a", "b"])).status != 200
    assert len(posts(tool)) == 1


async def test_a_large_upload_is_the_same_write_under_a_new_boundary(mayday, tool):
    m = await mayday()
    tool.answers("*", LOST)
    statuses = []
    for boundary in ("first", "second"):
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="f"\r\n\r\n'
        data = head.encode() + bytes(5_000_000) + f"\r\n--{boundary}--\r\n".encode()
        kind = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
        statuses.append(
            (await m.post("/r/job/crm/files", data=io.BytesIO(data), headers=kind)).status
        )
    assert statuses == [502, 409]
