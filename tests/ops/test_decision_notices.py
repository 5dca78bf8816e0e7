"""`decisions: true`: the application hears of each decision."""

import json
import sys

from tests.ops.steps import all_sent
from tests.support.tool import Answer

POLICY = """
notify:
  app: {webhook: "{hook}/app", decisions: true, group_after: 1}
  chat: {slack: "{hook}/slack", decisions: true}
  log: {command: ["{python}", -c, "open(r'{file}', 'a').write(input() + chr(10))"], decisions: true}
  engineering: {webhook: "{hook}/quiet"}
"""


async def test_each_decision_is_one_message_on_each_kind_of_route(mayday, hook, tmp_path):
    file = tmp_path / "heard"
    m = await mayday(POLICY, hook=hook.url, python=sys.executable, file=file)
    hook.answers("POST /app", Answer(503))
    signals = [await m.pause(run) for run in "abc"]
    await m.decide(signals[0], "ack")
    for signal in signals:
        await m.decide(signal, "resume", tell="Write to ann@example.com")
    await all_sent(m)

    heard = [one.document for one in hook.ledger if one.path == "/app"]
    for packets in (heard, list(map(json.loads, file.read_text().splitlines()))):
        assert {one["event"] for one in packets} == {"signal.decided"}
        said = sorted((one["run_id"], one["decision"]["decision"]) for one in packets)
        assert said == [("a", "ack"), ("a", "resume"), ("b", "resume"), ("c", "resume")]
        assert {one["decision"]["tell"] for one in packets} == {None, "Write to [address]"}
    slack = [one.body for one in hook.ledger if one.path == "/slack"]
    assert (len(slack), sum(b"Decision: resume by ops" in one for one in slack)) == (4, 3)
    assert not any(one.path == "/quiet" for one in hook.requests)
