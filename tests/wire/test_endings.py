"""What Mayday writes in a provider's place, read by that provider's own SDK."""

import json

import aiohttp
import msgspec
import pytest

from proxy.core.conversation import HistoryRepair
from proxy.core.model.stored_replies import StoredReply
from proxy.wire.registry import FORMATS
from tests.support.model import Conversation, ScriptedModel, Turn
from tests.support.sdks import ask_sdk, sdk_error
from tests.wire.buffered import CALLS, PROBLEM, every_format, open_buffer, request_of, written


@pytest.fixture
async def replay():
    async with ScriptedModel() as model:
        yield model


def endings(format, end):
    """The stream as it would be if `end` came after each of its events in turn."""
    reply = written(format)
    events = reply.opening + reply.closing
    for buffer_all in (False, True):
        passed = 2 if buffer_all else len(reply.opening) + 2  # later events are all kept back
        for count in (*range(passed), len(events)):
            buffer = open_buffer(format)
            if buffer_all:
                buffer.reader.start_buffering()
            out = buffer.keep_alive()
            out += b"".join(buffer.feed(each) + buffer.keep_alive() for each in events[:count])
            yield end(buffer, out)


@every_format
async def test_a_message_ends_the_turn_at_any_point(format, replay):
    def end(buffer, out):
        ending, shown = buffer.message("I have paused.")
        return out + ending, shown

    for stream, shown in endings(format, end):
        replay.says(Turn(raw=stream))
        understood = await ask_sdk(format, replay.url, stream=True)
        assert (understood.text, understood.calls) == (shown.text, [])
        assert understood.text.endswith("I have paused.")
        assert Conversation(format).read(stream).text == shown.text


@every_format
async def test_an_error_is_raised_at_any_point(format, replay):
    for stream in endings(format, lambda buffer, out: out + buffer.error(PROBLEM)):
        replay.says(Turn(raw=stream))
        with pytest.raises(sdk_error(format), match="Run job-7 is paused"):
            await ask_sdk(format, replay.url, stream=True)


@every_format
@pytest.mark.parametrize("buffer_all", [False, True])
async def test_keep_alives_change_nothing(format, buffer_all, replay):
    buffer, reply = open_buffer(format), written(format)
    if buffer_all:
        buffer.reader.start_buffering()
    out = buffer.keep_alive()
    out += b"".join(
        buffer.feed(each) + buffer.keep_alive() for each in reply.opening + reply.closing
    )
    buffer.end()
    replay.says(Turn(raw=out + buffer.keep_alive() + buffer.release()))
    assert await ask_sdk(format, replay.url, stream=True) == ("Let me see.", CALLS, 42)


@every_format
@pytest.mark.parametrize("asked", [False, True])
async def test_a_whole_message(format, asked, replay):
    wire = FORMATS[format]
    withheld = wire.read_reply(written(format).document) if asked else None
    body, shown = wire.message_reply(request_of(Conversation(format)), "Paused.", withheld)
    replay.says(Turn(raw=body))
    text, calls, tokens = await ask_sdk(format, replay.url, stream=False)
    assert (text, calls, bool(tokens)) == ("Paused.", [], asked)
    assert wire.read_reply(json.loads(body)).id == ("" if format == "converse" else shown.id)


@every_format
async def test_a_refusal_is_a_readable_error(format, replay):
    body = json.dumps(FORMATS[format].error_body(PROBLEM)).encode()
    replay.says(Turn(raw=body, status=402, headers={"Content-Type": "application/problem+json"}))
    with pytest.raises(sdk_error(format), match="Run job-7 is paused"):
        await ask_sdk(format, replay.url, stream=False)


@pytest.mark.parametrize("asked", [False, True], ids=["never sent", "withheld"])
async def test_a_stored_conversation_goes_on_after_a_message(asked, replay):
    wire, first = FORMATS["responses"], Conversation("responses", prompt="Clean up.")
    replay.always(Turn(calls=CALLS))
    async with aiohttp.ClientSession() as session:
        request = request_of(first)
        withheld = wire.read_reply((await first.ask(session, replay.url)).json) if asked else None
        _, shown = wire.message_reply(request, "Paused.", withheld)
        second = Conversation("responses", prompt="Go on.", previous_response_id=shown.id)
        assert (await second.ask(session, replay.url)).status == 400
        repair = wire.plan_repair(request, withheld, shown, None)
        body = json.dumps(second.body).encode()
        mended = wire.with_repair(request_of(second), body, repair)
        async with session.post(replay.url + second.path, data=mended) as response:
            assert response.status == 200
    told = [item.get("content") or item["output"] for item in json.loads(mended)["input"]]
    before = ["This call was not run."] * 2 if asked else ["Clean up."]
    assert (repair.key, told) == (shown.id, [*before, "Paused.", "Go on."])


def test_a_made_up_message_goes_back_without_its_id_or_its_orphaned_reasoning():
    wire, talk = FORMATS["responses"], Conversation("responses", True)
    buffer = open_buffer("responses")
    buffer.feed(written("responses", Turn(calls=CALLS, thinking="Hmm.")).stream)
    output = json.loads(buffer.message("Paused.")[0].rpartition(b"data:")[2])["response"]["output"]
    assert [item["type"] for item in output] == ["reasoning", "message"]
    talk.history += output
    sent = wire.with_repair(request_of(talk), json.dumps(talk.body).encode(), None)
    _, message = json.loads(sent)["input"]
    assert "id" not in message and message["content"][0]["text"] == "Paused."


def test_a_repair_is_read_under_its_stored_names():
    stored = {"run": "job", "detour": {"key": "resp_2", "previous": "resp_1", "items": [{}]}}
    assert msgspec.convert(stored, StoredReply).repair == HistoryRepair("resp_2", "resp_1", [{}])
