"""An answer that Mayday can't read is refused with the cause, and the limit that it passed."""

import gzip
import json

import pytest

from tests.mcp.scripted import PATH, POLICY, STREAM, call, messages, result
from tests.support.tool import Answer

LIMITS = "limits: {body_bytes: 20000, decompressed_bytes: 30000, event_bytes: 40000}"
GZIP = {"Content-Encoding": "gzip"}


def of_size(size):
    return json.dumps(result()).encode().ljust(size)


def nested(depth):
    return b'{"id":1,"result":{"structuredContent":%s1%s}}' % (b'{"a":' * depth, b"}" * depth)


CASES = {
    "plain": (of_size(20001), {}, "20,000 bytes"),
    "compressed": (gzip.compress(of_size(30001)), GZIP, "30,000 bytes"),
    "event": (b"data: %s\n\n" % of_size(40001), STREAM, "40,000 bytes"),
    "deep": (nested(201), {}, "200 levels"),
    "deeper than the parser goes": (nested(2000), {}, "200 levels"),
    "deep event": (b"data: %s\n\n" % nested(990), STREAM, "200 levels"),
    "deep last event": (b"data: %s" % nested(990), STREAM, "200 levels"),
    "not gzip": (b"plain", GZIP, "not valid gzip"),
    "not JSON": (b"<html>", {}, "no JSON-RPC response"),
}


@pytest.mark.parametrize(("body", "headers", "cause"), CASES.values(), ids=CASES)
async def test_the_cause_is_named_and_the_write_is_unknown(mayday, tool, body, headers, cause):
    m = await mayday(POLICY + LIMITS)
    tool.answers("*", Answer(200, body, headers))
    [answer] = messages(await m.post(PATH, call()))
    refusal = json.loads(answer["result"]["content"][0]["text"])
    assert (refusal["type"], refusal["route"]) == ("urn:mayday:upstream-failed", "inspect")
    assert cause in refusal["detail"]


async def test_a_read_whose_answer_is_too_large_is_to_be_corrected(mayday, tool):
    m = await mayday(POLICY + LIMITS)
    tool.answers("*", Answer(200, of_size(20001)))
    assert (await m.post(PATH, call("get_mail"))).route == "repair"


@pytest.mark.parametrize(
    "body",
    [of_size(20000), nested(198), b'{"id":1,"id":1,"result":{}}'],
    ids=["largest", "deepest", "repeated key"],
)
async def test_an_answer_within_the_limits_passes(mayday, tool, body):
    m = await mayday(POLICY + LIMITS)
    tool.answers("*", Answer(200, body))
    got = await m.post(PATH, call())
    assert (got.route, got.body) == ("ok", body)
