"""Bad input gets a problem document that names the cause, and nothing of it is sent."""

import gzip
import json
import random

import pytest

from proxy.server import request_context
from tests.support.tool import Answer

LIMITS = "limits: {body_bytes: 2000, decompressed_bytes: 3000, upload_bytes: 5000}"
CHAT = "/openai/v1/chat/completions"
JSON = {"Content-Type": "application/json"}
HEAD = b"POST /crm/a HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"


async def problem_from(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = int(head.lower().partition(b"content-length: ")[2].split()[0])
    return json.loads(await reader.readexactly(length))


@pytest.mark.parametrize(
    ("path", "headers", "limit"), [(CHAT, JSON, 2000), ("/crm/a", JSON, 2000), ("/crm/a", {}, 5000)]
)
async def test_a_body_past_its_limit(mayday, model, tool, path, headers, limit):
    m = await mayday(LIMITS)

    async def chunks():
        yield b" " * limit
        yield b" "

    for data in (b" " * (limit + 1), chunks()):
        got = await m.post(path, data=data, headers=headers)
        assert (got.status, got.problem) == (413, "too-large")
        assert f"{limit:,} bytes" in got.json["detail"]
    assert not model.requests and not tool.requests
    assert (await m.post(path, data=b" " * limit, headers=headers)).status != 413


async def test_a_compressed_body_past_its_limit(mayday, model):
    m = await mayday(LIMITS)
    headers = JSON | {"Content-Encoding": "gzip"}
    got = await m.post(CHAT, data=gzip.compress(bytes(10**6)), headers=headers)
    assert got.status == 413 and "3,000 bytes" in got.json["detail"]
    got = await m.post(CHAT, data=b"not gzip", headers=headers)
    assert got.status == 400 and "gzip" in got.json["detail"]
    assert not model.requests


async def test_continue_is_said_only_for_a_body_that_is_wanted(mayday, tool, connect):
    m = await mayday(LIMITS)
    expects = HEAD + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    reader, _ = await connect(m, expects % 10**12)
    assert (await problem_from(reader))["status"] == 413
    reader, writer = await connect(m, expects % 2)
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(b"hi")
    assert (await reader.read()).startswith(b"HTTP/1.1 200")
    assert tool.requests[0].body == b"hi" and "Expect" not in tool.requests[0].headers


@pytest.mark.parametrize(
    "request_",
    [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        HEAD + b"Authorization: s3cret\x00\r\n\r\n",
        HEAD + b"Authorization: s3cret" + b"x" * 40_000 + b"\r\n\r\n",
        HEAD + b"X: 1\r\n" * 200 + b"\r\n",
        HEAD + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
    ids=["tls", "nul", "long", "many", "two lengths", "bad chunk"],
)
async def test_what_is_not_http(mayday, tool, connect, caplog, request_):
    m = await mayday()
    problem = await problem_from((await connect(m, request_))[0])
    assert problem["type"] == "urn:mayday:bad-request"
    assert "s3cret" not in f"{problem}{caplog.text}" and not tool.requests


async def test_half_a_body_is_never_sent(mayday, tool, connect, monkeypatch):
    monkeypatch.setattr(request_context, "BODY_SILENCE_SECONDS", 0.2)
    m = await mayday()
    half = HEAD + b"Content-Length: 10\r\n\r\n12345"
    (await connect(m, half))[1].close()
    stalled, _ = await connect(m, half)
    assert "broke off" in (await problem_from(stalled))["detail"]
    assert not tool.requests


async def test_a_fault_of_maydays_own_shows_no_traceback(mayday, monkeypatch, caplog):
    m = await mayday()
    monkeypatch.setattr(request_context.RequestContext, "send", lambda *_: 1 / 0)
    got = await m.get("/crm/a")
    assert (got.status, got.problem) == (500, "internal-error")
    assert b"ZeroDivision" not in got.body and "ZeroDivisionError" in caplog.text


async def test_odd_requests_and_replies_never_fail_mayday_itself(mayday, tool, connect):
    m = await mayday("""
        upstreams: {crm: {kind: http, url: "{tool}", contract: stripe, advice: body}}
        defaults:
          wait: {attempts: 0}
          require_approval: [{tool: "*", when: {amount: {gt: 1}}, reason: Large}]
    """)
    odd = [
        *(b"", b"null", b"\xff\xfe", b'"\\ud800"', b'{"\\ud800": "\\u0000"}', b"[" * 5000),
        *(
            b'{"amount": 1e999}',
            b'{"amount": NaN}',
            b'{"amount": %b}' % (b"9" * 5000),
            b"a=%ff&%00",
        ),
        *(b'{"error": {"code": "\\ud800", "param": "\\u0000"}}', b"[" * 199 + b"]" * 199),
    ]
    paths = [
        b"/a",
        b"/%ff%00",
        b"/\xc3\xa9\xff",
        b"/a?%ff=%00&amount=%ed%a0%80",
        b"/" + b"a1/" * 2000,
    ]
    kinds = [
        b"application/json",
        b"application/x-www-form-urlencoded",
        b"multipart/form-data",
        b"\xff",
    ]
    chance = random.Random(2)
    for number in range(300):
        body, status = chance.choice(odd), chance.choice([200, 202, 400, 403, 429, 500, 999])
        fields = {"Content-Type": "application/json", "Location": chance.choice(["//[", "é", "/a"])}
        tool.always("*", Answer(status, chance.choice(odd), fields))
        line = b"%b /r/%d/crm%b" % (chance.choice([b"GET", b"POST"]), number, chance.choice(paths))
        head = b" HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: %b\r\n"
        rest = b"Idempotency-Key: \xff\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        reader, _ = await connect(m, line + head % chance.choice(kinds) + rest)
        answer = await reader.read()
        assert answer.startswith(b"HTTP/1.") and b"internal-error" not in answer, (line[:60], body)
    assert len(tool.requests) > 30
