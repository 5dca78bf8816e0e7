"""Byte by byte against a scripted server: batches, broken streams, and bodies that mislead."""

import asyncio
import gzip
import json

import pytest

from proxy.server import mcp_exchange
from tests.mcp.scripted import PATH, POLICY, STREAM, call, event, messages, problem, result
from tests.support.mayday import until
from tests.support.tool import Answer


@pytest.fixture
async def m(mayday):
    return await mayday(POLICY)


@pytest.mark.parametrize(
    ("reply", "headers"),
    [
        (b'{ "id":1,"jsonrpc":"2.0", "result":{"content":[],"n":1.50e3}}\n', {}),
        (b": hi\r\n\r\n" + event({"method": "notifications/progress"}) + event(result()), STREAM),
        (event(result()).rstrip(), STREAM),
    ],
)
async def test_an_allowed_call_and_its_answer_keep_their_bytes(m, tool, reply, headers):
    sent = b'{"params": {"name":"send_mail" ,"arguments":{"n":1.0}},"id":1,"method":"tools/call"}'
    tool.answers("*", Answer(200, reply, headers))
    got = await m.request("POST", PATH, data=sent)
    assert (tool.requests[0].body, got.body) == (sent, reply)
    assert (await m.run("job"))["recoveries"] == []


async def test_the_body_is_judged_and_not_the_headers(m, tool):
    headers = {"Mcp-Method": "tools/list", "Mcp-Name": "get_order", "Content-Encoding": "gzip"}
    body = gzip.compress(json.dumps(call("refund")).encode())
    for method, path in (("POST", PATH), ("POST", f"{PATH}/mcp"), ("GET", PATH), ("PUT", PATH)):
        got = await m.request(method, path, data=body, headers=headers)
        assert (got.status, got.route, problem(got.json)) == (200, "decide", "approval-required")
    assert got.json["result"].keys() == {"content", "isError", "resultType"}
    assert not tool.requests


async def test_a_body_with_two_readings_is_not_sent(m, tool):
    start = b'{"jsonrpc":"2.0","id":1,"method":"tools/call",'
    bodies = [
        start + b'"params":{"name":"refund"},"method":"ping"}',
        start + b'"params":{"name":"refund","name":"get_order"}}',
        start + b'"params":{"name":"get_order","Name":"refund"}}',
        start + b'"params":{"name":"send_mail","arguments":{"to":1,"to":2}}}',
        start + b'"params":{"name":["refund"]}}',
        start + b'"params":{"name":"send_mail","arguments":"{}"}}',
        start + b'"params":["refund"]}',
        b'{"id":1,"method":"ping","METHOD":"tools/call","params":{"name":"refund"}}',
        b'{"id":1,"method":["tools/call"],"params":{"name":"refund"}}',
        b'{"method":"tools/call","params":{"name":"send_mail"}}',
        b'{"id":1,"method":"ping"}' + json.dumps(call("refund")).encode(),
        json.dumps(call("get_order")).encode("utf-16"),
        json.dumps([call(), call("get_order")]).encode(),
        json.dumps([[call()]]).encode(),
        b'{"amount": 5}',
        b"[]",
        b"",
    ]
    for body in bodies:
        got = await m.request("POST", PATH, data=body)
        assert got.status == 400 and got.json["error"]["message"].startswith("Mayday: "), body
    assert (await m.post(PATH, [call(request_id=n) for n in range(101)])).status == 413
    assert (await m.request("POST", PATH, data=b"[" * 5000)).status == 413
    assert (await m.request("DELETE", f"{PATH}/orders/7")).status == 405
    assert not tool.requests


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_batch_is_judged_call_by_call(m, tool, streamed):
    ping = {"jsonrpc": "2.0", "id": "1", "method": "ping"}
    replies = [result(3, "no", isError=True), {"jsonrpc": "2.0", "id": "1", "result": {}}, result()]
    body = b"".join(map(event, replies)) if streamed else replies
    tool.answers("*", Answer(200, body, STREAM if streamed else {}))
    got = await m.post(PATH, [call(), call("refund", 2), call("get_order", 3), ping])
    assert tool.requests[0].document == [call(), call("get_order", 3), ping]
    answers = {one["id"]: one for one in messages(got)}
    assert len(messages(got)) == 4 and (answers[1], answers["1"]) == (result(), replies[1])
    assert problem(answers[2]) == "approval-required"
    assert "Route: repair" in answers[3]["result"]["content"][1]["text"]
    assert (await m.run("job"))["usage"]["tool_calls"] == 2


async def test_a_refusal_is_given_where_the_rest_of_a_batch_has_no_answer(m, tool):
    tool.answers("*", Answer(202, b""))
    got = await m.post(PATH, [call("refund"), {"jsonrpc": "2.0", "method": "notifications/x"}])
    assert [problem(one) for one in got.json] == ["approval-required"]


@pytest.mark.parametrize("streamed", [False, True])
async def test_advice_keeps_the_rest_of_a_compressed_result(m, tool, streamed):
    failed = result(isError=True, structuredContent={"order": 10**30})
    body = event(failed, "id: 7\r\n") if streamed else json.dumps(failed).encode()
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    tool.answers("*", Answer(200, gzip.compress(body), headers | (STREAM if streamed else {})))
    got = await m.post(PATH, call("get_order"))
    [answer] = messages(got)
    assert "Route: repair" in answer["result"]["content"].pop()["text"]
    assert answer == failed and got.body.startswith(b"id: 7\n") == streamed


@pytest.mark.parametrize(
    "answer",
    [
        Answer(drop="after"),
        Answer(200, result(), drop="during"),
        Answer(200, b": working\n\n" + event(result())[:40], STREAM),
        Answer(200, b": working\n\n", STREAM, drop="during"),
        Answer(200, result(99)),
        Answer(200, "<html>"),
        Answer(202, b""),
    ],
)
async def test_a_write_without_an_answer_is_not_sent_again(m, tool, answer):
    tool.answers("*", answer)
    assert problem(messages(await m.post(PATH, call()))[-1]) == "upstream-failed"
    repeat = (await m.post("/r/other/shop", call(request_id="again"))).json
    assert (repeat["id"], problem(repeat)) == ("again", "outcome-unknown")
    assert len(tool.ledger) == 1


async def test_a_stream_that_is_never_resumed_leaves_the_outcome_unknown(m, tool, monkeypatch):
    monkeypatch.setattr(mcp_exchange, "RESUME_SECONDS", 0)
    tool.answers("*", Answer(200, b"id: 1\ndata:\n\n", STREAM))
    assert (await m.post(PATH, call())).body == b"id: 1\ndata:\n\n"

    async def recoveries():
        return (await m.run("job"))["recoveries"]

    assert (await until(recoveries))[0]["route"] == "inspect"
    assert problem((await m.post(PATH, call())).json) == "outcome-unknown"


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_late_answer_is_addressed_to_the_repeat(m, tool, streamed):
    late, replies = asyncio.Event(), []
    m.guard.listeners.append(lambda told: told.kind == "reply" and replies.append(told))
    body, headers = (event(result()), STREAM) if streamed else (result(), {})
    tool.answers("*", Answer(200, body, headers, after=late))
    first = asyncio.create_task(m.post(PATH, call()))
    await tool.asked()
    first.cancel()
    assert problem((await m.post(PATH, call(request_id=2))).json) == "outcome-unknown"
    late.set()
    await until(lambda: replies)
    got = await m.post(PATH, call(request_id="b"))
    assert (got.json, got.headers["Mayday-Replayed"]) == (result("b"), "true")
    assert len(tool.requests) == 1


async def test_http_errors_pass_unchanged_and_are_routed(m, tool):
    tool.answers("*", 503, Answer(200, result()), Answer(401, b"who?", {"WWW-Authenticate": "x"}))
    assert (await m.post(PATH, call("get_order"))).json == result()
    got = await m.post(PATH, call())
    assert (got.status, got.body, got.route) == (401, b"who?", "decide")
    assert (await m.signal())["type"] == "missing_authority"


async def test_a_json_rpc_error_passes_unchanged_and_is_routed(m, tool):
    error = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "No `to`"}}
    for status, body in ((200, error), (400, error), (200, error | {"id": None})):
        tool.answers("*", Answer(status, body))
        got = await m.post(PATH, call())
        assert (got.status, got.json, got.route) == (status, body, "repair")


async def test_polling_a_task_is_no_call_and_no_loop(m, tool):
    working = {"jsonrpc": "2.0", "id": 1, "result": {"resultType": "task", "status": "working"}}
    tool.always("*", Answer(200, working))
    await m.post(PATH, call())
    for _ in range(20):
        poll = {"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"taskId": "t"}}
        assert (await m.post(PATH, poll)).json == working
    run = await m.run("job")
    assert (run["status"], run["usage"]["tool_calls"]) == ("active", 1)


async def test_a_round_that_no_server_asked_for_counts_as_a_call(m, tool):
    tool.always("*", Answer(200, result()))
    for number in range(8):
        await m.post(PATH, call("get_order", requestState=str(number), inputResponses={}))
    assert (await m.run("job"))["usage"]["tool_calls"] == 8
    assert await m.signal("loop")


async def test_shadow_mode_changes_nothing(mayday, tool):
    m = await mayday(POLICY.replace("defaults: {", "defaults: {mode: shadow, "))
    tool.always("*", Answer(200, result(isError=True)))
    assert (await m.post(PATH, call("refund"))).json == result(isError=True)
    assert (await m.signal("require_approval"))["shadow"]


def rpc(method, **members):
    return {"jsonrpc": "2.0", "method": method, **members}


async def test_a_closed_run_can_only_wind_up(m, tool):
    await m.decide(await m.pause("job"), "close")
    read, cancel = rpc("resources/read", id=1), rpc("notifications/cancelled")
    got = await m.post(PATH, read)
    assert (got.status, got.route, got.json["error"]["data"]["run_id"]) == (200, "decide", "job")
    for got in (
        await m.get(PATH),
        await m.post(PATH, rpc("notifications/initialized")),
        await m.post(PATH, {"id": 1, "result": {"action": "accept"}}),
    ):
        assert (got.status, got.problem) == (403, "run-closed")
    assert not tool.requests

    tool.always("*", Answer(202, b""))
    endings = [cancel, rpc("tasks/cancel", id=2), {"id": 1, "result": {"action": "decline"}}]
    for ending in endings:
        assert (await m.post(PATH, ending)).status == 202
    other, called = (await m.post(PATH, [read, cancel, call(request_id=2)])).json
    assert "was closed" in other["error"]["message"] and problem(called) == "run-closed"
    assert [request.document for request in tool.requests] == [*endings, [cancel]]
    assert (await m.request("DELETE", PATH, headers={"Mcp-Session-Id": "s"})).status == 202


@pytest.mark.parametrize("method", ["resources/read", "tools/list"])
async def test_other_messages_carry_their_route_and_the_open_signal(m, tool, method):
    answer = b'{ "jsonrpc":"2.0", "id":1, "result":{}}'
    error = b'{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"No such uri"}}'
    tool.answers("*", Answer(200, answer))
    assert "Mayday-Signal" not in (await m.post(PATH, rpc(method, id=1))).headers
    assert (await m.review("GET", "/tenants/default/runs/job")).status == 404
    signal = await m.pause("job")
    for reply, route in (
        (Answer(200, answer), "ok"),
        (Answer(200, event(result()), STREAM), "ok"),
        (Answer(202, b""), "ok"),
        (Answer(200, error), "repair"),
        (Answer(503, b"later"), "wait"),
    ):
        tool.answers("*", reply)
        got = await m.post(PATH, rpc(method, id=1))
        assert (got.status, got.body, got.route) == (reply.status, reply.body, route)
        assert (got.headers["Mayday-Run"], got.headers["Mayday-Signal"]) == ("job", signal["id"])
