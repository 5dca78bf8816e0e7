"""A client that takes nothing for its upstream's `timeout` is cut off."""

import asyncio
import json
import sys
from unittest.mock import Mock

import pytest

from proxy.listening import stalls
from proxy.listening.stalls import WriteProgress
from tests.faults.reserved import nothing_stays_reserved
from tests.mcp.scripted import STREAM, call, event, result
from tests.support.mayday import until
from tests.support.model import Conversation, Turn
from tests.support.raw_client import RawClient
from tests.support.tool import Answer

POLICY = """
upstreams:
  openai: {kind: model, url: "{model}", timeout: 1}
  crm: {kind: http, url: "{tool}", timeout: 1}
  shop: {kind: mcp, url: "{tool}", timeout: 1}
defaults:
  budgets: {tenant: {day: {tokens: 100000000}}}
  paused: {keep_alive_seconds: 0.001}
  require_approval: [{tool: refund, reason: Refund}]
  triggers: {repetition: {action: ignore}}
"""
CHAT = "/openai/v1/chat/completions"
LARGE = "x" * 6_000_000  # more than the kernel takes
SMALL = "x" * 50_000  # the kernel takes it all

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux shows the kernel's part"
)


async def test_on_every_kind_of_response(mayday, model, tool):
    m = await mayday(POLICY, process=True)
    piece = b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"content": SMALL}}]}).encode()
    turns = {
        "endless": Turn(raw=[piece] * 100_000),
        "large": Turn(LARGE),
        "small": Turn(SMALL),
        "failed": Turn(LARGE, status=400),
        "held": Turn(calls=[("refund", {})]),  # which gets only keep-alives
    }
    model.always(lambda request: turns[request.document["messages"][0]["content"]])
    tool.always("GET /export", Answer(body=LARGE))
    tool.always("POST /whole", Answer(body=result(text=LARGE)))
    tool.always("POST /stream", Answer(body=event(result(text=LARGE)), headers=STREAM))
    requests = [(CHAT, Conversation("chat", one in ("endless", "held"), one).body) for one in turns]
    requests += [("/crm/export", None), (CHAT, Conversation("chat", False, "large").body, "close")]
    requests += [(f"/shop/{form}", call("get_export")) for form in ("whole", "stream")]
    clients = [RawClient(m, f"/r/{n}{path}", *rest) for n, (path, *rest) in enumerate(requests)]
    for client in clients:
        with client:
            await client.is_reset()
    await nothing_stays_reserved(m.store_url)
    assert (await m.run("0"))["usage"]["tokens"] > len(SMALL) // 4


async def test_a_write_whose_answer_was_cut_off_is_not_sent_again(mayday, tool):
    m = await mayday(POLICY)
    writes = {}
    for size, text in (("small", SMALL), ("large", LARGE)):
        tool.always(f"POST /http-{size}", Answer(body=text))
        tool.always(f"POST /whole-{size}", Answer(body=result(text=text)))
        tool.always(f"POST /stream-{size}", Answer(body=event(result(text=text)), headers=STREAM))
        writes[f"/r/http-{size}/crm/http-{size}"] = {"item": 7}
        for name in (f"whole-{size}", f"stream-{size}"):
            writes[f"/r/{name}/shop/{name}"] = call(arguments={"to": name})
    for client in [RawClient(m, path, document) for path, document in writes.items()]:
        with client:
            await client.is_reset()
    await nothing_stays_reserved(m.store_url)
    for path, document in writes.items():
        again = await m.post(path, document)
        assert (SMALL if "small" in path else "was applied").encode() in again.body, path
    assert len(tool.ledger) == len(writes)


@pytest.fixture
async def impatient(mayday, monkeypatch):
    monkeypatch.setattr(stalls, "MAX_STALL_SECONDS", 0.1)
    return await mayday()


async def test_a_reviewer_is_cut_off_too(impatient):
    with RawClient(impatient, "/api/v1/openapi.json", as_reviewer=True) as client:
        await until(lambda: client.is_answered)
        assert client.socket.recv(15) == b"HTTP/1.1 200 OK"
        await client.is_reset()


async def test_a_long_timeout_is_capped_and_an_idle_connection_stays(impatient, tool):
    m = impatient
    tool.always("GET /export", Answer(body=LARGE))
    with RawClient(m, "/crm/a") as idle:
        await until(lambda: idle.is_answered)
        with RawClient(m, "/crm/export") as stalled:
            await stalled.is_reset()
        idle.socket.send(b"GET /crm/b HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        assert (await asyncio.wait_for(idle.read_all(), 30)).count(b"200 OK") == 2


def test_time_with_nothing_to_take_is_no_part_of_a_stall():
    transport, writer = Mock(), Mock(output_size=100)
    transport.get_extra_info.return_value = None
    transport.get_write_buffer_size.return_value = 0
    progress = WriteProgress(transport)
    progress.follow(writer)
    assert not progress.is_stalled(0)
    writer.output_size, transport.get_write_buffer_size.return_value = 150, 50
    assert [progress.is_stalled(now) for now in (60, 119, 120)] == [False, False, True]
