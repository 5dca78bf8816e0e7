import json
import random

import pytest

from proxy.core.errors import BadInput, TooLarge
from proxy.wire.registry import FORMATS
from tests.support.bedrock import BEDROCK, frame
from tests.support.conversation import readable
from tests.support.model import Conversation, Turn
from tests.wire.buffered import (
    CALLS,
    PROBLEM,
    calls_in,
    every_format,
    open_buffer,
    request_of,
    written,
)

# No other part of a reply has a snowman, so any byte of these calls can be told in the output.
MARK = "☃"


def random_stream(format, chance):
    """A reply with any line ending, and its length up to the first call or the end."""
    words = chance.choices(
        ["Yes", "é", "日本語", "data:", "\n\n", "{", "\u2028"], k=chance.randrange(6)
    )
    calls = [
        (f"wipe{MARK}{number}", {MARK: MARK * chance.randrange(30)})
        for number in range(chance.randrange(4))
    ]
    thinking, size = chance.choice(["", "Hmm."]), chance.randint(1, 20)
    turn = Turn(" ".join(words), calls, thinking=thinking, fragment=size)
    reply, ending = written(format, turn), chance.choice([b"\n", b"\r\n", b"\r"])
    aside = frame("brandNew", {}) if format in BEDROCK else b": a comment\n\n"
    for events in (reply.opening, reply.closing):
        events.insert(chance.randint(1, len(events) or 1), aside)
        if format not in BEDROCK:
            events[:] = [each.replace(b"\r\n", b"\n").replace(b"\n", ending) for each in events]
    return turn, reply.stream, len(b"".join(reply.opening))


def cut(data, chance):
    count = min(chance.choice([0, 1, 10, 100, 1000]), len(data))
    places = sorted(chance.sample(range(len(data)), count))
    return [data[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]


@every_format
def test_wherever_it_is_cut_an_allowed_reply_comes_out_byte_for_byte(format):
    for seed in range(200):
        chance, buffer = random.Random(seed), open_buffer(format)
        turn, stream, opening = random_stream(format, chance)
        if paused := chance.random() < 0.2:
            buffer.reader.start_buffering()
        early = b"".join(map(buffer.feed, cut(stream, chance)))
        reply = buffer.end()
        assert early == (b"" if paused else stream[:opening]), seed
        assert early + buffer.release() == stream, seed
        assert (reply.text, calls_in(reply), reply.finished) == (turn.text, turn.calls, True), seed


@every_format
def test_wherever_it_is_cut_no_byte_of_a_withheld_call_comes_out(format):
    for seed in range(200):
        chance, buffer = random.Random(seed), open_buffer(format)
        _, stream, _ = random_stream(format, chance)
        if chance.random() < 0.2:
            buffer.reader.start_buffering()
        if chance.random() < 0.3:
            stream = stream[: chance.randrange(len(stream))]
        out = b""
        for chunk in cut(stream, chance):
            out += buffer.feed(chunk) + (buffer.keep_alive() if chance.random() < 0.05 else b"")
        buffer.end()
        out += buffer.keep_alive()
        out += buffer.error(PROBLEM) if chance.random() < 0.5 else buffer.message("Paused.")[0]
        out = readable(out)
        for sign in (MARK.encode(), b"u2603", b"wipe", b"call_", b"toolu_", b"functionCall"):
            assert sign not in out, seed


@every_format
def test_text_goes_out_event_by_event(format):
    buffer = open_buffer(format)
    for event in written(format).opening:
        assert buffer.feed(event) == event


@every_format
def test_a_last_event_with_no_blank_line_is_judged(format):
    buffer, reply = open_buffer(format), written(format)
    stream = b"".join(reply.opening + reply.closing[:1])
    if buffer.framing.content_type == "text/event-stream":  # a checksum may end in a space too
        stream = stream.rstrip()
    early = buffer.feed(stream)
    assert [call.name for call in buffer.end().calls] == ["wipe_disk"]
    assert early + buffer.release() == stream


@every_format
def test_half_an_event_never_goes_out(format):
    buffer, reply = open_buffer(format), written(format)
    early = buffer.feed(b"".join(reply.opening) + reply.closing[0][:-10])
    assert not buffer.end().finished
    assert early + buffer.release() == b"".join(reply.opening)


@every_format
@pytest.mark.parametrize("bad", [b"data: {broken\n\n", b"data: [1]\n\n", b'{"a":1}\ndata: {}\n\n'])
def test_an_unreadable_event_stops_the_stream_and_loses_no_text(format, bad):
    buffer, text = open_buffer(format), b"".join(written(format).opening)
    bad = frame("chunk", bad.decode()) if format in BEDROCK else bad
    with pytest.raises(BadInput):
        buffer.feed(text + bad)
    out = buffer.error(PROBLEM)
    assert out.startswith(text) and bad not in out


@every_format
def test_limits(format):
    buffer, text = open_buffer(format, event=1000), b"".join(written(format).opening)
    start = frame("a", "x" * 1000)[:12] if format in BEDROCK else b"data: " + b"x" * 1000
    with pytest.raises(TooLarge, match="1,000 bytes"):
        buffer.feed(text + start)
    assert buffer.error(PROBLEM).startswith(text)
    with pytest.raises(TooLarge, match="200 bytes"):
        open_buffer(format, kept=200).feed(written(format).stream)


def test_usage_that_only_mayday_asked_for_is_dropped():
    talk, reply = Conversation("chat", True), written("chat")
    request = request_of(talk)
    FORMATS["chat"].ask_for_usage(request, json.dumps(talk.body).encode())
    buffer = open_buffer("chat", request)
    early = buffer.feed(reply.stream)
    assert buffer.end().usage.tokens == 42
    assert early + buffer.release() == reply.stream.replace(reply.closing[-2], b"")


def test_gemini_without_sse_is_one_array_kept_whole():
    path, reply = "/v1/models/g:streamGenerateContent", written("gemini")
    buffer = open_buffer("gemini", FORMATS["gemini"].read_request(path, {}, {"contents": []}))
    array = b"[%b]" % b",".join(each[5:] for each in reply.opening + reply.closing)
    assert buffer.feed(array[:500]) + buffer.feed(array[500:]) == b""
    assert calls_in(buffer.end()) == CALLS
    [ending] = json.loads(buffer.keep_alive() + buffer.message("Paused.")[0])
    assert ending["candidates"][0]["content"]["parts"] == [{"text": "Paused."}]
    assert buffer.release() == array
