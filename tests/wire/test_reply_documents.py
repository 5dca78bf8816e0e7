"""Replies that are assembled, edited and continued, read by each provider's own SDK."""

import json

import pytest

from proxy.core.errors import BadInput, TooLarge
from proxy.wire.registry import FORMATS
from tests.support.model import ScriptedModel, Turn
from tests.support.sdks import ask_sdk
from tests.wire.buffered import CALLS, calls_in, every_format, open_buffer, written

BETTER = Turn("I will ask.", [("ask", {"why": "unsure"})], usage=(50, 7), thinking="Oh.")


@pytest.fixture
async def replay():
    async with ScriptedModel() as model:
        yield model


def held(format, reply, passed):
    """A buffer that let the first events through, and what the client has had from it."""
    buffer, events = open_buffer(format), reply.opening + reply.closing
    out = buffer.keep_alive() + b"".join(map(buffer.feed, events[:passed]))
    buffer.reader.start_buffering()
    out += b"".join(map(buffer.feed, events[passed:]))
    buffer.end()
    return buffer, out + buffer.keep_alive()


@every_format
def test_a_stream_is_assembled_into_the_unstreamed_reply(format):
    reply = written(format)
    buffer, _ = held(format, reply, 99)
    assert buffer.raw == reply.stream
    if format == "chat":
        del reply.document["choices"][0]["logprobs"]
        del reply.document["choices"][0]["message"]["refusal"]
    assert FORMATS[format].assemble(buffer.reader.request, buffer.raw) == reply.document


@every_format
async def test_an_edited_reply_goes_on_from_any_point(format, replay):
    wire, reply = FORMATS[format], written(format)
    for passed in range(len(reply.opening) + 1):
        buffer, out = held(format, reply, passed)
        document = wire.assemble(buffer.reader.request, buffer.raw)
        rest, shown = buffer.replace(wire.with_arguments(document, 1, {"n": 5}))
        replay.says(Turn(raw=out + rest))
        calls = [CALLS[0], ("ping", {"n": 5})]
        assert await ask_sdk(format, replay.url, stream=True) == ("Let me see.", calls, 42)
        assert (shown.text, calls_in(shown)) == ("Let me see.", calls)
        assert calls_in(wire.read_reply(document)) == CALLS


@every_format
async def test_another_reply_follows_at_any_point(format, replay):
    reply, better = written(format), written(format, BETTER).document
    for passed in range(len(reply.opening) + 1):
        buffer, out = held(format, reply, passed)
        before = buffer.reader.shown().text
        rest, shown = buffer.continue_with(better)
        replay.says(Turn(raw=out + rest))
        text = f"{before}\n\nI will ask." if before else "I will ask."
        assert await ask_sdk(format, replay.url, stream=True) == (text, BETTER.calls, 57)
        again = open_buffer(format)
        again.feed(out + rest)
        assert (again.end().id, again.end().calls, text) == (shown.id, shown.calls, shown.text)
        assert b"wipe_disk" not in out + rest


@every_format
def test_a_kept_reply_is_streamed_whole(format):
    wire, buffer = FORMATS[format], open_buffer(format)
    document = wire.assemble(buffer.reader.request, written(format).stream)
    stream = buffer.keep_alive() + buffer.continue_with(document)[0]
    assert wire.assemble(buffer.reader.request, stream) == document


def test_a_gemini_array_is_assembled_and_written():
    wire, reply = FORMATS["gemini"], written("gemini")
    request = wire.read_request("/v1/models/g:streamGenerateContent", {}, {"contents": []})
    buffer = open_buffer("gemini", request)
    buffer.feed(b"[%b]" % b",".join(each[5:] for each in reply.opening + reply.closing))
    buffer.end()
    document = wire.assemble(request, buffer.raw)
    assert json.loads(buffer.replace(document)[0]) == [reply.document]


@every_format
def test_a_stream_past_the_limit_is_not_recorded(format):
    reply = written(format, Turn("word " * 200))
    buffer = open_buffer(format, kept=len(reply.stream) - 1)
    buffer.feed(reply.stream)
    assert buffer.raw is None
    with pytest.raises(TooLarge, match="for changing it"):
        buffer.continue_with(reply.document)


@pytest.mark.parametrize("kind", ["mcp_approval_request", "teleport_call"])
def test_some_calls_cannot_be_edited(kind):
    with pytest.raises(BadInput, match="can't be changed"):
        FORMATS["responses"].with_arguments({"output": [{"type": kind, "id": "a"}]}, 0, {})
