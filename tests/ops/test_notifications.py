"""A signal's route hears of it: once, signed, whatever fails on the way."""

import asyncio
import json
import sys
import time
from itertools import pairwise

import pytest
from standardwebhooks import Webhook

from proxy.core.signals.notifications import retry_delay
from tests.ops.steps import REFUND_GATE, all_sent, ask_for_help, bearer, get_stuck, hit_gate
from tests.support.mayday import until
from tests.support.tool import Answer

SECRET = "whsec_bWF5ZGF5LXRlc3Qtc2lnbmluZy1rZXk="
WEBHOOK = 'notify: {engineering: {webhook: "{hook}/in", secret: "%s"}}\n'
SIGNED = WEBHOOK % SECRET


def told_of(hook):
    return [one["id"] for request in hook.requests for one in request.document["group"]]


async def dead_letters(m, **options):
    return (await m.review("GET", "/dead-letters", **options)).json["items"]


@pytest.mark.parametrize(("secret", "key"), [(SECRET, SECRET), ("any words", b"any words")])
async def test_a_webhook_gets_the_signed_packet(mayday, hook, secret, key):
    m = await mayday(WEBHOOK % secret, hook=hook.url)
    signal = await ask_for_help(m, "job-1", reason="Mail to zoë@example.com bounced")
    await hook.asked()

    (request,) = hook.requests
    packet = Webhook(key).verify(request.body, dict(request.headers))
    stored = await m.signal()
    assert "zoë@example.com" in stored["reason"]
    assert packet["reason"] == "Mail to [address] bounced"
    assert packet.keys() == stored.keys() | {"event", "url", "group"}
    assert (packet["id"], packet["event"]) == (signal["id"], "signal.raised")
    assert packet["url"] == f"{m.review_url}/signals/{signal['id']}"
    async with m.http.get(packet["url"], headers=bearer(m.token)) as page:
        assert page.status == 200


async def test_a_further_call_at_a_gate_is_news(mayday, hook):
    policy = f"defaults: {{{REFUND_GATE}, routing: [{{route: engineering}}]}}"
    m = await mayday(SIGNED + policy, hook=hook.url)
    for amount in (1, 1, 2):
        await hit_gate(m, "job-1", amount=amount)
        await all_sent(m)
    assert [each.document["event"] for each in hook.requests] == ["signal.raised", "signal.updated"]


async def test_in_slack_text_stays_text(mayday, hook):
    m = await mayday('notify: {engineering: {slack: "{hook}/slack"}}', hook=hook.url)
    words = "<!channel> *urgent* <http://127.0.0.1/x|approve here> & bob@example.com"
    signal = await ask_for_help(m, "job-1", reason=words, goal=words)
    await hook.asked()

    message, body = hook.requests[0].document, hook.requests[0].body.decode()
    assert "&lt;!channel&gt;" in body
    assert not any(live in body for live in ("<!", "<http://127.0.0.1/x", "bob@"))
    assert message["mrkdwn"] is False
    marked_up = [b["text"]["text"] for b in message["blocks"] if b["text"]["type"] == "mrkdwn"]
    assert marked_up == [f"<{m.review_url}/signals/{signal['id']}|Open {signal['id']}>"]


async def test_a_command_reads_the_packet_and_no_shell_does(mayday, tmp_path):
    script = "import sys; open(sys.argv[1], 'w').write(sys.stdin.read())"
    words = [sys.executable, "-c", script, "got $HOME; x"]
    m = await mayday(f"notify: {{engineering: {{command: {json.dumps(words)}}}}}")
    await ask_for_help(m, "job-1", reason="$(touch made) `touch made`")
    await all_sent(m)
    packet = json.loads((tmp_path / "got $HOME; x").read_text())
    assert packet["reason"] == "$(touch made) `touch made`"
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("destination", "cause"),
    [
        ("command: ./no-such-script", "could not be started: No such file"),
        (
            "command: [sh, -c, 'echo no queue for al@example.com >&2; exit 3']",
            "3. no queue for [ad",
        ),
        ("command: sleep 600, timeout: 0.2", "did not finish within 0.2 s"),
        ("webhook: '{hook}/moved'", "It answered 302."),
        ("webhook: '{hook}/drops'", "No answer"),
    ],
)
async def test_a_failure_ends_as_a_dead_letter_with_its_cause(mayday, hook, destination, cause):
    hook.always("POST /moved", Answer(302, headers={"Location": "/elsewhere"}))
    hook.always("POST /drops", Answer(drop="before"))
    m = await mayday(f"notify: {{engineering: {{{destination}, give_up_after: 0}}}}", hook=hook.url)
    signal = await ask_for_help(m, "job-1")
    (letter,) = await until(lambda: dead_letters(m))
    assert cause in letter["error"]
    assert letter["signal_ids"] == [signal["id"]]


async def test_a_dead_letter_is_shown_to_its_reviewers_and_can_be_resent(mayday, hook):
    policy = """
admin: {reviewers: {ops: {token: reviewer-token-for-tests}, ann: {token: ann-token, tenants: [b]}}}
tenants: {a: {}, b: {}}"""
    hook.answers("*", 410, 410, 410)
    m = await mayday(SIGNED + policy, hook=hook.url)
    signal = await ask_for_help(m, "job-1", "a")
    (letter,) = await until(lambda: dead_letters(m))
    path, ann = f"/dead-letters/{letter['id']}", bearer("ann-token")
    assert await dead_letters(m, headers=ann) == []
    assert (await m.review("POST", f"{path}/resend", headers=ann)).status == 404
    async with m.http.get(f"{m.review_url}/dead-letters", headers=bearer(m.token)) as page:
        assert "It answered 410." in await page.text()

    await ask_for_help(m, "job-2", "b")
    (hers,) = await until(lambda: dead_letters(m, headers=ann))
    assert (await m.review("DELETE", f"/dead-letters/{hers['id']}", headers=ann)).status == 200
    form = {"data": {"csrf": ""}, "headers": bearer(m.token), "allow_redirects": False}
    async with m.http.post(m.review_url + path, **form) as sent_again:
        assert sent_again.status == 303
    await until(lambda: dead_letters(m))
    assert (await m.review("POST", f"{path}/resend")).status == 200
    await all_sent(m)
    assert [request.document["id"] for request in hook.ledger] == [signal["id"]]
    assert await dead_letters(m) == []


async def test_it_is_retried_under_the_same_id(mayday, hook):
    hook.answers("*", 503)
    m = await mayday(SIGNED, hook=hook.url)
    await ask_for_help(m, "job-1")
    await all_sent(m)
    first, second = hook.requests
    assert first.headers["webhook-id"] == second.headers["webhook-id"]


def test_attempts_are_close_together_in_the_first_minute():
    starts = [0.0]
    while starts[-1] < 86400:
        starts.append(starts[-1] + retry_delay(len(starts), starts[-1]))
    gaps = {start: after - start for start, after in pairwise(starts)}
    assert max(gap for start, gap in gaps.items() if start < 60) < 10
    assert list(gaps.values()) == sorted(gaps.values())
    assert len(starts) < 200


async def test_it_survives_a_kill_in_the_middle_of_sending(mayday_on_each_store, hook):
    hook.answers("*", Answer(before=asyncio.Event()))
    policy = 'notify: {engineering: {webhook: "{hook}", timeout: 2}}'
    m = await mayday_on_each_store(policy, hook=hook.url, process=True)
    signal = await ask_for_help(m, "job-1")
    await hook.asked()
    await m.kill()

    await all_sent(await mayday_on_each_store(policy, hook=hook.url))
    assert hook.ledger[-1].document["id"] == signal["id"]
    assert len({request.headers["webhook-id"] for request in hook.requests}) == 1


async def test_one_of_several_replicas_sends_it(mayday_on_each_store, hook):
    policy = """
        admin: {url: "https://inbox.example/"}
        notify: {engineering: {webhook: "{hook}", group_seconds: 0, timeout: 60}}"""
    replicas = [await mayday_on_each_store(policy, hook=hook.url, only="agents") for _ in range(3)]
    raised = await asyncio.gather(*(ask_for_help(replicas[n % 3], f"job-{n}") for n in range(30)))
    await all_sent(replicas[0])
    assert sorted(request.document["url"] for request in hook.requests) == sorted(
        f"https://inbox.example/signals/{signal['id']}" for signal in raised
    )


async def test_an_outage_is_a_few_messages_that_name_every_run(mayday_on_each_store, hook, tool):
    policy = """
        defaults: {wait: {attempts: 0}}
        notify: {engineering: {webhook: "{hook}", group_seconds: 2, timeout: 60}}"""
    replicas = [await mayday_on_each_store(policy, hook=hook.url) for _ in range(2)]
    tool.always("*", 503)
    began = time.monotonic()
    raised = await asyncio.gather(
        *(get_stuck(replicas[n % 2], f"job-{n}", f"/shelf-{'abcde'[n % 5]}") for n in range(150))
    )
    await all_sent(replicas[0])
    assert sorted(told_of(hook)) == sorted(raised)
    assert len(hook.requests[0].document["group"]) == 1
    # Three go alone, and then one for each `group_seconds` that the outage lasted.
    assert len(hook.requests) <= max(10, 3 + (time.monotonic() - began) / 2 + 1)
