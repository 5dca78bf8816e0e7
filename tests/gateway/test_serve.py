"""`mayday serve` as a process: starting, stopping, workers, reloads and the log."""

import asyncio
import os
import signal
import socket
import subprocess
import sys

import aiohttp
import pytest

from tests.support.mayday import until
from tests.support.model import Conversation, Turn
from tests.support.tool import Answer

FREE = ("--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0")
GATE = 'defaults: {require_approval: [{tool: "crm POST *", reason: Gated}]}\n'


def logged(m, words):
    return [entry for entry in m.log if words in entry["message"]]


def children_of(m):
    found = subprocess.run(["pgrep", "-P", str(m.process.pid)], capture_output=True, check=False)
    return set(map(int, found.stdout.split()))


async def is_listening(m):
    try:
        await m.get("/healthz", headers={"Connection": "close"})
    except aiohttp.ClientError:
        return False
    return True


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (("--listen", "nonsense"), "--listen: expected host:port"),
        (("--listen", "0.0.0.0:0"), "open to other machines"),
        (("--listen", "127.0.0.1:{taken}"), "Can't listen for agents"),
        (("--store", "mysql://x"), "--store: expected sqlite"),
        (("--store", "sqlite:///other.txt", "--workers", "2"), "other.txt"),
        (("--store", "sqlite:///:memory:", "--workers", "2"), "can't share a store in memory"),
    ],
)
def test_what_stops_it_at_start_is_named(tmp_path, options, says):
    (tmp_path / "other.txt").write_text("Not a database. " * 100)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = [option.format(taken=taken.getsockname()[1]) for option in options]
        command = [sys.executable, "-m", "proxy", "serve", *FREE, *options]
        finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert finished.returncode == 1
    assert finished.stderr.count(says) == 1 and "Traceback" not in finished.stderr


async def test_each_side_alone(mayday):
    agents, review = await mayday(GATE, only="agents"), await mayday(GATE, only="review")
    assert (agents.review_url, review.url) == ("", "")
    refused = await agents.post("/r/job/crm/a", {})
    assert (await review.signal())["id"] == refused.json["signal_id"]


async def test_sigterm_lets_a_write_finish_and_ends_a_hold(mayday, model, tool):
    m = await mayday("defaults: {require_approval: [{tool: refund, reason: Gated}]}", process=True)
    finish = asyncio.Event()
    tool.answers("*", Answer(201, after=finish))
    model.says(Turn(calls=[("refund", {})]))
    write = asyncio.create_task(m.post("/r/a/crm/orders", {}))
    hold = asyncio.create_task(Conversation("chat", False, "Hi").ask(m.http, f"{m.url}/r/b/openai"))
    await tool.asked()
    await m.signal()
    m.process.terminate()
    held = await hold
    assert (held.status, held.headers["x-should-retry"]) == (503, "true")
    assert not await is_listening(m) and not write.done()
    finish.set()
    assert (await write).status == 201
    assert await m.process.wait() == 0
    await m.start()
    assert (await m.post("/r/a/crm/orders", {})).status == 200


async def test_sigterm_lets_a_reviewers_request_finish(mayday):
    m = await mayday(process=True, only="review")
    body = b'{"reason": "Look"}'
    reader, writer = await asyncio.open_connection(*m.review_url[len("http://") :].split(":"))
    writer.write(
        b"POST /api/v1/tenants/default/pause HTTP/1.1\r\nHost: localhost\r\n"
        b"Authorization: Bearer %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
        % (m.token.encode(), len(body))
    )
    await reader.readuntil(b"100 Continue\r\n\r\n")
    assert await m.signals() == []  # which leaves a connection open
    m.process.terminate()

    async def is_refused():
        return (await m.review("GET", "/signals")).problem == "shutting-down"

    await until(is_refused)
    writer.write(body)
    assert (await reader.read()).startswith(b"HTTP/1.1 20")
    writer.close()
    assert await m.process.wait() == 0


async def test_a_write_that_outlasts_the_drain_is_left_unknown(mayday, tool):
    m = await mayday()
    tool.answers("*", Answer(after=asyncio.Event()))
    write = asyncio.create_task(m.post("/r/a/crm/orders", {}))
    await tool.asked()
    await m.restart()
    with pytest.raises(aiohttp.ClientError):
        await write
    assert (await m.post("/r/b/crm/orders", {})).problem == "outcome-unknown"


async def test_workers_share_a_budget_and_are_replaced(mayday, tool):
    policy = "defaults: {budgets: {run: {tool_calls: 10}}}"
    m = await mayday(policy, process=True, options=("--workers", "2"))
    first = await until(lambda: len(found := children_of(m)) == 2 and found)
    await asyncio.gather(*(m.post(f"/r/a/crm/{number}", {}) for number in range(40)))
    assert len(tool.ledger) == 10
    os.kill(min(first), signal.SIGKILL)
    await until(lambda: len(children_of(m) - first) == 1)
    await until(lambda: is_listening(m))
    assert (await m.run("a"))["usage"]["tool_calls"] == 10
    assert await m.end() == 0
    assert not await is_listening(m)


async def test_a_replaced_worker_has_the_last_good_policy(mayday):
    m = await mayday(process=True, options=("--workers", "2"))
    first = await until(lambda: len(found := children_of(m)) == 2 and found)
    gated = m.policy_path.read_text() + GATE
    m.policy_path.write_text(gated)
    await until(lambda: len(logged(m, "Reloaded")) == 2)
    m.process.send_signal(signal.SIGHUP)
    await until(lambda: len(logged(m, "Reloaded")) == 4)
    m.policy_path.write_text(gated + "oops: 1\n")
    await until(lambda: logged(m, "Keeping the last good policy"))
    for worker in first:
        os.kill(worker, signal.SIGKILL)
    await until(lambda: len(children_of(m) - first) == 2)
    got = await asyncio.gather(*(m.post(f"/r/job-{number}/crm/a", {}) for number in range(20)))
    assert {one.problem for one in got} == {"approval-required"}


async def test_workers_do_not_outlive_their_parent(mayday):
    m = await mayday(process=True, options=("--workers", "2"))
    await until(lambda: len(children_of(m)) == 2)
    await m.kill()
    await asyncio.wait_for(m.process.stdout.read(), 60)  # it ends when the last worker has
    assert not await is_listening(m)


async def test_the_policy_reloads_and_a_bad_one_keeps_the_last(mayday):
    m = await mayday(process=True)
    plain = m.policy_path.read_text()
    assert (await m.post("/r/a/crm/a", {})).status == 200
    m.policy_path.write_text(plain + GATE)
    await until(lambda: logged(m, "Reloaded"))
    for number, (text, cause) in enumerate(
        [
            (plain + "defualts: {}\n", "did you mean `defaults`?"),
            ("", "is empty"),
            (plain.replace("estimate", "tiktoken"), "needs a restart"),
        ]
    ):
        m.policy_path.write_text(text)
        await until(lambda cause=cause: logged(m, cause))
        assert (await m.post(f"/r/b{number}/crm/a", {})).problem == "approval-required"
    m.policy_path.write_text(plain)
    await until(lambda: len(logged(m, "Reloaded")) == 2)
    assert (await m.post("/r/c/crm/a", {})).status == 200
    m.process.send_signal(signal.SIGHUP)
    await until(lambda: len(logged(m, "Reloaded")) == 3)


async def test_the_log_has_ids_and_no_secrets_or_addresses(mayday):
    m = await mayday(GATE + "tenants: {acme: {keys: [key-of-acme-123]}}", process=True)
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {"Mayday-Key": "key-of-acme-123", "traceparent": f"00-{trace}-00f067aa0ba902b7-01"}
    got = await m.post("/r/job/crm/ann@b.example/key-of-acme-123?q=private", {}, headers=headers)
    (entry,) = await until(lambda: [entry for entry in m.log if entry.get("status") == 403])
    expected = ("acme", "job", got.json["signal_id"], trace)
    assert (entry["tenant"], entry["run_id"], entry["signal_id"], entry["trace_id"]) == expected
    assert not any(word in str(m.log) for word in ("key-of-acme", "ann@", "private", m.token))
