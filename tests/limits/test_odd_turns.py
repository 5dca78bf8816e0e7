"""Odd text and numbers on the model path never fail Mayday itself, and never pass a gate."""

import json
import random
import re

import pytest

from proxy.core import keys
from tests.support.model import FORMATS, Conversation, Turn
from tests.support.model_replies import write
from tests.support.tool import Answer

TEXTS = ("\ud800", "a\udfff\x00b", "\x00", "", "é\r\n" * 40_000)
NUMBERS = ("-1", "-1e30", "1e308", "1e999", "9" * 30, "9" * 5000, "0.5", "NaN", "true", '"7"')
JSON = {"Content-Type": "application/json"}


def replied(format, stream, turn, marker, value):
    """The turn's bytes with the JSON `value` wherever the string `marker` stood."""
    turn.fragment = 10**6
    written = write(format, turn, {"model": "gpt-4o-mini"})
    raw = written.stream if stream else json.dumps(written.document).encode()
    inner = json.dumps(value)[1:-1]  # where arguments are JSON within a string
    return Turn(
        raw=raw.decode().replace(f'\\"{marker}\\"', inner).replace(f'"{marker}"', value).encode()
    )


async def post(m, run, talk, marker="", value=""):
    data = json.dumps(talk.body)
    if marker:
        data = data.replace(f'\\"{marker}\\"', json.dumps(value)[1:-1]).replace(
            f'"{marker}"', value
        )
    got = await m.post(f"/r/{run}/{talk.upstream}{talk.path}", data=data, headers=JSON)
    assert got.problem != "internal-error", (run, got.body[:300])
    return got


def cases(values):
    for format in FORMATS:
        for stream in (False, True):
            for number, value in enumerate(values):
                yield f"{format}-{stream}-{number}", format, stream, value


async def every_signal_can_be_shown_and_decided(m):
    signals = await m.signals(limit=1000)
    assert signals
    for signal in signals:
        await m.decide(signal, "close")


async def test_odd_text(capped, model):
    m = await capped()
    for run, format, stream, text in cases(TEXTS):
        odd = json.dumps(text)
        model.always("Fine.")
        talk = Conversation(format, stream, "ODD")
        for _ in range(3):
            talk.did("ODD", {"ODD": "ODD"}, f"Error: {text} is locked", failed=True, text="ODD")
        await post(m, f"history-{run}", talk, "ODD", odd)
        await post(m, f"model-{run}", Conversation("chat", stream, model="ODD"), "ODD", odd)

        for kind, calls in (
            ("free", [("ODD", {"ODD": "ODD"})]),
            (
                "gated",
                [("refund", {"amount": 99, "canary": 1, "ODD": "ODD", "path": "ODD"}), ("ODD", {})],
            ),
        ):
            turn = replied(format, stream, Turn("ODD", calls), "ODD", odd)
            turn.raw = odd[1:-1].encode().join(re.split(rb'(?<=id": ")|(?<=id":")', turn.raw))
            model.always(turn)
            for name in (f"/r/{kind}-{run}", ""):
                talk = Conversation(format, stream)
                got = await m.post(f"{name}/{talk.upstream}{talk.path}", talk.body)
                assert got.status != 500 and b"canary" not in got.body, (kind, run)
    await every_signal_can_be_shown_and_decided(m)


async def test_odd_numbers(capped, model):
    m = await capped()
    for run, format, stream, number in cases(NUMBERS):
        model.always("Fine.")
        await post(m, f"limit-{run}", Conversation(format, stream, limit="N", n="N"), "N", number)

        turn = Turn(calls=[("refund", {"amount": 99, "canary": 1, "count": "N"})])
        model.always(replied(format, stream, turn, "N", number))
        assert b"canary" not in (await post(m, f"call-{run}", Conversation(format, stream))).body
    for run, format, stream, number in cases(NUMBERS):
        turn = replied(format, stream, Turn("Fine.", usage=(7777777, 8888888)), "", '""')
        turn.raw = re.sub(rb"7777777|8888888|16666665", number.encode(), turn.raw)
        model.always(turn)
        talk = Conversation(format, stream)
        got = await m.post(f"/t/{run}/r/job/{talk.upstream}{talk.path}", talk.body)
        usage = (await m.run("job", run))["usage"]
        assert got.status != 500 and usage["tokens"] >= 0 and usage["usd"] >= 0, run
    await every_signal_can_be_shown_and_decided(m)


@pytest.mark.parametrize("format", FORMATS)
async def test_thousands_of_calls_in_one_reply(mayday, model, format):
    m = await mayday("""
        limits: {reply_calls: 3000}
        defaults:
          paused: {on_blocked: error}
          require_approval: [{tool: refund, reason: Refund}]
    """)
    for run, name, passes in (("free", "save", True), ("gated", "refund", False)):
        model.says(Turn(calls=[(name, {"n": n}) for n in range(3000)], fragment=100))
        talk = Conversation(format, stream=format in ("chat", "messages"))
        heard = await talk.ask(m.http, f"{m.url}/r/{run}/{talk.upstream}")
        assert len(heard.calls) == (3000 if passes else 0)
        assert await size_of(m, run) < 8000
    assert (await m.run("free"))["usage"]["tool_calls"] == 3000
    assert len((await m.signal())["blocked_calls"]) == 50
    assert (await m.signal())["has_unlisted_calls"]


async def size_of(m, run):
    [record] = await m.guard.store.get([keys.run("default", run)])
    return len(record.value)


async def test_a_runs_record_stops_growing(mayday, model, tool):
    m = await mayday("""
        defaults:
          mode: shadow
          require_approval: [{tool: "*refund*", reason: Refund}]
          budgets: {tools: {"save_*": {run: 100}}}
    """)
    rng, sizes = random.Random(1), []
    for number in range(2000):
        if number % 10 == 0:
            talk = Conversation(rng.choice(FORMATS), prompt=f"Task {number}")
        name = f"{rng.choice(('save', 'get', 'refund', 'edit'))}_{number // 4}"
        arguments = {"path": f"src/{number}.py", "text": "x" * rng.randrange(2000)}
        model.says(Turn(f"Step {number}.", [(name, arguments)], fragment=10**6))
        heard = await talk.ask(m.http, f"{m.url}/r/job/{talk.upstream}")
        failed = rng.random() < 0.6
        talk.answer(heard, f"{'Error' if failed else 'Saved'}: {name} " * 30, failed=failed)
        if number % 3 == 0:
            status = rng.choice((200, 400, 403, 429, 500))
            tool.answers("*", Answer(status, headers={"Retry-After": "600"}))
            await m.post(f"/r/job/crm/{name}", {"n": number})
        sizes.append(await size_of(m, "job"))
    print(max(sizes[:500]), max(sizes[:1000]), max(sizes))
    assert max(sizes) < min(1.15 * max(sizes[:1000]), 48_000)
