import json
import re
from io import BytesIO

import jsonschema
import pytest

from proxy.guard import queries
from tests.review import scene
from tests.review.visits import fetch
from tests.support.mayday import TOKEN
from tests.support.model import Conversation, Turn
from tests.support.redis_server import RedisServer
from tests.support.tool import Answer


async def test_a_paused_run_writes_again_once_it_is_resumed(mayday_on_each_store, tool):
    m = await mayday_on_each_store()
    signal = await m.pause("job/{1}")
    write = {"headers": {"Mayday-Run": "job/{1}"}}
    assert (await m.post("/crm/invoices", {}, **write)).problem == "run-paused"
    assert (await m.run("job/{1}"))["status"] == "paused"
    assert [one["id"] for one in await m.signals(run_id="job/{1}")] == [signal["id"]]

    assert (await m.decide(signal, "resume"))["status"] == "resolved"
    assert (await m.post("/crm/invoices", {}, **write)).problem is None
    assert len(tool.requests) == 1


async def test_signals_are_filtered(each, model):
    m = each
    refund = await scene.gated(m, model, "a", tenant="globex")
    stuck = await scene.stuck(m, model, "a")
    paused = await m.pause("b", "acme")
    await m.decide(stuck, "ack")
    await m.decide(paused, "resume")

    async def ids(**filters):
        return [one["id"] for one in await m.signals(**filters)]

    assert (
        await ids() == await ids(status="", tenant="") == [paused["id"], stuck["id"], refund["id"]]
    )
    assert await ids(status="open") == [refund["id"]]
    assert await ids(status="acknowledged") == await ids(type="tool_failure") == [stuck["id"]]
    assert await ids(status="unresolved") == await ids(run_id="a") == [stuck["id"], refund["id"]]
    assert await ids(status="resolved") == [paused["id"]]
    assert await ids(route="billing") == await ids(tenant="globex", run_id="a") == [refund["id"]]
    assert await ids(tenant="nobody") == await ids(tenant="acme/a") == []


@pytest.mark.parametrize("token", [TOKEN, "token-for-two"])
async def test_pages_hold_each_signal_once(mayday_on_each_store, monkeypatch, token):
    monkeypatch.setattr(queries, "_BATCH", 3)
    two = "    two: {token: token-for-two, tenants: [acme, globex]}\ndefaults:"
    m = await mayday_on_each_store(scene.POLICY.replace("defaults:", two))
    made = [await m.pause(f"run-{n}", "globex" if n % 3 else "acme") for n in range(12)]
    m.token, seen, cursor = token, [], ""
    while cursor is not None:
        page = (await m.review("GET", "/signals", params={"limit": 4, "cursor": cursor})).json
        assert len(page["items"]) == 4
        seen += page["items"]
        cursor = page["next"]
        await m.pause(f"later-{len(seen)}", "acme")
    assert seen == made[::-1]


async def test_a_rare_filter_gives_a_cursor_in_place_of_a_long_scan(m, monkeypatch):
    monkeypatch.setattr(queries, "_MAX_SCANNED", 2)
    wanted = await scene.raised(m, "first")
    for number in range(3):
        await m.pause(f"run-{number}", "acme")
    first = (await m.review("GET", "/signals?type=unknown_blocker")).json
    assert first["items"] == []
    (found,) = await m.signals(type="unknown_blocker", cursor=first["next"])
    assert found["id"] == wanted["id"]


async def test_a_decision_carries_its_reviewer_and_remarks(each, model):
    m = each
    signal = await scene.near_its_budget(m, model, "job")
    acked = await m.review("POST", f"/signals/{signal['id']}/ack")  # with no body
    assert acked.json["status"] == "acknowledged"
    stale = await m.review("POST", f"/signals/{signal['id']}/resume", {"version": 1})
    assert (stale.status, stale.problem) == (409, "conflict")

    more = {"budget": {"tokens": 500, "usd": 1}, "note": "Go on", "useful": True}
    last = (await m.decide(signal, "resume", version=2, **more))["decisions"][-1]
    assert last | more == last and last["by"] == "ops"
    run = await m.run("job", "acme")
    assert (run["status"], run["limits"]["tokens"], run["limits"]["usd"]) == ("active", 50_500, 3)
    assert (run["usage"]["tokens"], run["reserved"]) == (43_600, {"tokens": 0})
    assert (await m.review("POST", f"/signals/{signal['id']}/close")).status == 409


async def test_approving_for_the_run_lifts_the_gate(m, model):
    signal = await scene.gated(m, model, "job")
    assert (await m.review("POST", f"/signals/{signal['id']}/resume")).status == 409
    await m.decide(signal, "approve", **{"for": "run"})
    model.says(Turn(calls=[("refund_order", {"amount": 9000})]))
    assert (await scene.ask(m, Conversation("chat", False, "Again"), "job")).calls


async def test_a_run_shows_its_tenants_and_its_users_pause(mayday_on_each_store):
    m = await mayday_on_each_store("defaults: {paused: {scope: user}}")
    for run, user in (("a", "one"), ("b", "one"), ("c", "two")):
        await m.get(f"/r/{run}/crm/x", headers={"Mayday-User": user})

    async def statuses():
        return [(await m.run(run))["status"] for run in "abc"]

    await scene.raised(m, "a", "default")
    assert await statuses() == ["paused", "paused", "active"]
    wide = (await m.review("POST", "/tenants/default/pause")).json
    assert (await m.run("c"))["paused_by"] == [wide["id"]]
    await m.decide(wide, "resume")
    await m.decide(await m.signal("agent"), "close", reason="gave_up")
    assert await statuses() == ["closed", "active", "active"]


async def test_recoveries_come_oldest_first_and_evidence_can_be_opened(each, tool):
    m = each
    tool.answers("*", Answer(422, "No such field"), Answer(403, "Not your invoice"))
    for path in ("first", "second"):
        await m.post(f"/t/acme/r/job/crm/{path}", {})
    recoveries = (await m.run("job", "acme"))["recoveries"]
    assert [one["route"] for one in recoveries] == ["repair", "decide"]
    assert set(recoveries[0]) == {
        *("operation_id", "target", "last_confirmed_state", "completed_items"),
        *("response_class", "route", "end_condition"),
    }
    ref = next(one["ref"] for one in (await m.signal())["evidence"] if one["ref"])
    entry = (await m.review("GET", ref.removeprefix("/api/v1"))).json
    assert "Not your invoice" in entry["reply"] and entry["recovery"] == recoveries[1]


BAD = [
    ("GET", "/signals?status=opne", None, 400, "`status`"),
    ("GET", "/signals?limit=0", None, 400, "`limit`"),
    ("GET", "/signals?tenat=acme", None, 400, "These are: status, tenant"),
    ("GET", "/signals?cursor=abc", None, 400, "`cursor`"),
    ("GET", "/signals?cursor=%C3%A9", None, 400, "`cursor`"),
    ("GET", "/signals/sig_0", None, 404, "no signal sig_0"),
    ("GET", "/signals/%ff%00", None, 404, "no signal"),
    ("GET", "/tenants/acme/runs/none", None, 404, "no run none"),
    ("GET", "/tenants/acme/evidence/none", None, 404, "no evidence"),
    ("GET", "/signals/{id}/resume", None, 405, "POST"),
    ("POST", "/signals/{id}/undo", b"", 404, "no such path"),
    ("POST", "/signals/{id}/resume", b"{", 400, "Invalid JSON"),
    ("POST", "/signals/{id}/resume", b"\xff\xfe", 400, "Invalid JSON"),
    ("POST", "/signals/{id}/resume", b"[]", 400, "object"),
    ("POST", "/signals/{id}/resume", b"[" * 100_000, 400, "Invalid JSON"),
    ("POST", "/signals/{id}/resume", b'{"budget": {"tokens": -1}}', 400, "`budget.tokens`"),
    ("POST", "/signals/{id}/resume", b'{"budget": {"tokens": true}}', 400, "`budget.tokens`"),
    ("POST", "/signals/{id}/resume", b'{"budget": {"usd": NaN}}', 400, "`budget.usd`"),
    ("POST", "/signals/{id}/resume", b'{"budget": {"euros": 1}}', 400, "`budget.euros`"),
    ("POST", "/signals/{id}/resume", b'{"answers": {"q9": "yes"}}', 400, "no question q9"),
    ("POST", "/signals/{id}/resume", b'{"note": "%s"}' % (b"x" * 2001), 400, "2000"),
    ("POST", "/signals/{id}/resume", b" " * 1_100_000, 413, "limit"),
    ("POST", "/signals/{id}/ack", b'{"budget": {"tokens": 1}}', 400, "`budget` is not known"),
    ("POST", "/signals/{id}/approve", b"{}", 409, "no blocked call"),
    ("POST", "/signals/{id}/approve", b'{"for": "ever"}', 400, "`for`"),
    ("POST", "/tenants/nobody/pause", b"", 404, "no tenant nobody"),
    ("POST", "/tenants/nobody/runs/a/pause", b"", 404, "no tenant nobody"),
    ("POST", "/tenants/acme/runs/%C3%A9/pause", b"", 400, "ASCII"),
]


async def test_bad_input_is_a_problem_document_and_changes_nothing(each):
    m = each
    signal = await m.pause("job", "acme")
    for method, path, body, status, cause in BAD:
        got = await m.review(method, path.format(id=signal["id"]), data=body and BytesIO(body))
        assert (got.status, bool(got.problem)) == (status, True), (path, got.body)
        assert cause in got.json["detail"], path
    assert await m.signals() == [signal]


async def test_a_request_that_cannot_be_read_is_neither_echoed_nor_logged(mayday):
    m = await mayday(process=True)
    fits, too_long = "private" * 4000, "private" * 5000
    assert (await fetch(m, "GET", f"/healthz?{fits}", headers={"Cookie": fits})).status == 200
    for path, headers in ((f"/?{too_long}", {}), ("/", {"Cookie": too_long})):
        got = await fetch(m, "GET", path, headers=headers)
        assert (got.status, got.problem, got.headers["Server"]) == (400, "bad-request", "mayday")
        assert "32,768 bytes" in got.json["detail"] and b"private" not in got.body
    got = await fetch(m, "POST", "/sign-in", data={"a": "b"}, headers={"Content-Encoding": "gzip"})
    assert got.problem == "bad-request"
    await m.end()
    assert "private" not in str(m.log) and "Traceback" not in str(m.log)


async def test_with_the_store_down_it_says_so(mayday, tmp_path):
    (tmp_path / "redis").mkdir()
    with RedisServer(tmp_path / "redis") as redis:
        m = await mayday(store=redis.url)
        assert (await m.http.get(f"{m.review_url}/readyz")).status == 200
    assert (await m.review("GET", "/signals")).problem == "store-unavailable"
    assert (await m.http.get(f"{m.review_url}/readyz")).status == 503
    assert (await m.http.get(f"{m.review_url}/healthz")).status == 200


async def test_replies_fit_the_description(m, model, tool):
    description = (await m.review("GET", "/openapi.json")).json
    assert {"/metrics", "/api/v1/signals/{id}/resume"} <= description["paths"].keys()
    operations = [one for path in description["paths"].values() for one in path.values()]
    assert len({one["operationId"] for one in operations if one["summary"]}) == len(operations)
    names = re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(description))
    assert set(names) <= description["components"]["schemas"].keys()
    for schema in description["components"]["schemas"].values():
        schema["additionalProperties"] = False

    await m.decide(await scene.gated(m, model, "edit", scene.EDIT), "approve")
    await scene.stuck(m, model, "stuck")
    await scene.raised(m, "asks", type="uncertainty", options=["a", "b"])
    await scene.outage(m, tool, ["down"])
    for path, sent in (
        ("/signals", "/signals"),
        ("/tenants/{tenant}/runs/{run}", "/tenants/acme/runs/down"),
        ("/signals/{id}", "/signals/none"),
    ):
        got = await m.review("GET", sent)
        responses = description["paths"][f"/api/v1{path}"]["get"]["responses"]
        content = responses.get(str(got.status), responses["default"])["content"]
        schema = content[got.headers["Content-Type"]]["schema"]
        jsonschema.validate(got.json, schema | {"components": description["components"]})
