"""`repair`, `decide` and `wait` at an HTTP tool, and the record that each leaves."""

import gzip

from tests.support.redis_server import RedisServer
from tests.support.tool import Answer

ADVISED = 'upstreams: {crm: {kind: http, url: "{tool}", advice: body}}'
INVALID = Answer(
    422,
    b'{"errors": [{"pointer": "#/email", "detail": "is not an address"}]}',
    {"Content-Type": "application/problem+json"},
)


def later(seconds, status=429):
    return Answer(status, headers={"Retry-After": str(seconds)})


async def test_a_failure_passes_unchanged_with_advice_in_the_headers(mayday, tool):
    m = await mayday()
    tool.answers("*", INVALID)
    got = await m.post("/r/job/crm/contacts", {"email": "x"})
    assert (got.status, got.body, got.route) == (422, INVALID.body, "repair")
    assert "email" in got.headers["Mayday-Next-Step"]
    (record,) = (await m.run("job"))["recoveries"]
    assert (record["route"], record["response_class"]) == ("repair", "http_422")
    assert (await m.post("/r/job/crm/contacts", {"email": "a@b.example"})).route == "ok"
    assert not await m.signals()


async def test_advice_in_the_body(mayday, tool):
    m = await mayday(ADVISED)
    coded = Answer(422, gzip.compress(INVALID.body), INVALID.headers | {"Content-Encoding": "gzip"})
    tool.answers("*", coded, Answer(202, b"queued"), Answer(200, b"fine"))
    got = await m.post("/r/job/crm/contacts", {"email": "x"})
    assert (got.status, got.problem, got.json["route"]) == (422, "tool-failed", "repair")
    assert "email" in got.json["next_step"] and got.json["recovery"]["route"] == "repair"
    assert got.json["upstream_body"]["errors"][0]["detail"] == "is not an address"
    assert [(await m.post(f"/r/job/crm/{path}", {})).body for path in "ab"] == [b"queued", b"fine"]


async def test_an_upstreams_words_can_not_become_a_header(mayday, tool):
    m = await mayday()
    body = rb'{"errors": [{"pointer": "#/caf\u00e9\u0000\r\nSet-Cookie: a=1"}]}'
    tool.answers("*", Answer(422, body, INVALID.headers))
    got = await m.post("/r/job/crm/contacts", {})
    assert (got.status, got.body) == (422, body) and "Set-Cookie" not in got.headers


async def test_a_denied_write_pauses_the_run(mayday, tool):
    m = await mayday()
    tool.answers("*", 403)
    denied = await m.post("/r/job/crm/orders", {})
    signal = await m.signal("decide")
    assert (denied.status, denied.route, denied.problem) == (403, "decide", None)
    assert (denied.headers["Mayday-Signal"], signal["type"]) == (signal["id"], "missing_authority")
    assert (await m.post("/r/job/crm/orders", {})).problem == "run-paused"
    read = await m.get("/r/job/crm/orders")
    assert (read.status, read.headers["Mayday-Signal"]) == (200, signal["id"])
    await m.decide(signal, "resume")
    assert (await m.post("/r/job/crm/orders", {})).status == 200


async def test_a_denied_read_is_not_repeated_with_the_same_credentials(mayday, tool):
    m = await mayday()
    tool.always("*", lambda got: 200 if got.headers["Authorization"] == "new" else 401)
    old, new = {"Authorization": "old"}, {"Authorization": "new"}
    assert (await m.get("/r/one/crm/a", headers=old)).route == "decide"
    assert (await m.get("/r/one/crm/a", headers=new)).route == "ok"
    await m.get("/r/two/crm/a", headers=old)
    assert not await m.signals()
    assert (await m.get("/r/two/crm/a", headers=old)).problem and len(tool.requests) == 3
    assert (await m.signal("decide"))["run_id"] == "two"


async def test_a_read_is_resent_within_the_attempts(mayday, tool):
    m = await mayday('defaults: {wait: {seconds: 100}, tools: {read: ["crm POST /search"]}}')
    tool.answers("*", 503, Answer(drop="before"), 200, 500, 500, 500)
    assert (await m.post("/r/job/crm/search", {"q": 1})).route == "ok"
    assert [request.document for request in tool.requests] == [{"q": 1}] * 3
    got = await m.get("/r/job/crm/other")
    assert (got.status, got.route, len(tool.requests)) == (500, "wait", 6)


async def test_a_write_or_an_accepted_read_is_never_resent(mayday, tool):
    m = await mayday()
    tool.answers("*", 429, 503, 202)
    for method in ("POST", "PUT", "GET"):
        assert (await m.request(method, "/r/job/crm/a")).route == "wait"
    assert len(tool.requests) == 3


async def test_a_repeat_before_retry_after_is_refused(mayday, tool):
    m = await mayday()
    tool.answers("*", later(600), later(600))
    for method in ("GET", "POST"):
        assert (await m.request(method, "/r/job/crm/a")).problem is None
        early = await m.request(method, "/r/job/crm/a")
        assert (early.status, early.problem) == (429, "too-early")
        assert 500 < int(early.headers["Retry-After"]) <= 600
    assert len(tool.requests) == 2


async def test_a_gate_reads_what_the_tool_would(mayday, tool):
    m = await mayday("""
        defaults:
          require_approval:
            - {tool: "crm POST /refunds", when: {amount: {gt: 100}}, reason: Large, action: block}
    """)
    large = {"amount": 9000}
    coded = {"Content-Encoding": "gzip"}
    for number, (path, options) in enumerate(
        [
            ("/refunds", {"json": large}),
            ("//%72efunds/", {"data": large}),
            ("/refunds?amount=9000", {"json": {"amount": 1}}),
            ("/refunds", {"data": gzip.compress(b'{"amount": 9000}'), "headers": coded}),
            ("/refunds", {"json": large | {"padding": " " * 5_000_000}}),
        ]
    ):
        got = await m.post(f"/r/job-{number}/crm{path}", **options)
        assert got.problem == "approval-required", path
    assert (await m.post("/r/job/crm/refunds", {"amount": 1})).status == 200
    assert len(tool.requests) == 1


async def test_with_the_store_down_reads_pass_and_writes_do_not(mayday, tool, tmp_path):
    with RedisServer(tmp_path / "own") as redis:
        m = await mayday(store=redis.url)
        redis.kill()
        write, read = await m.post("/r/job/crm/a", {}), await m.get("/r/job/crm/a")
        assert (write.status, write.problem, read.status) == (503, "store-unavailable", 200)
        assert [(await m.get(probe)).status for probe in ("/healthz", "/readyz")] == [200, 503]
        assert not tool.ledger
