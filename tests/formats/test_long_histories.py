"""A long request's older turns are read once. The result must be that of reading it whole."""

import asyncio
import json
import random
from itertools import cycle

import pytest

from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.metering.estimates import input_tokens
from proxy.metering.request_cache import RequestCache
from proxy.metering.tokens import TokenCounter
from proxy.wire.registry import FORMATS
from tests.support.model import Conversation, Turn

LAYOUTS = [{}, {"indent": 2}, {"separators": (",", ":"), "sort_keys": True}]


async def weigh(new):
    """The memory budget is the listener's concern."""


def grow(talk, seeded, size):
    if seeded.random() < 0.2:
        talk.user(f"And now this: {seeded.random()}")
    text = seeded.choice(["", "I will look."])
    talk.did(
        "read_file", {"path": f"é{seeded.random()}"}, '"messages": [ ' * (size // 14), text=text
    )


def told(request):
    return request.history, request.media, request.model, request.stream


@pytest.mark.parametrize(("name", "layout"), list(zip(FORMATS, cycle(LAYOUTS))))
async def test_each_turn_reads_as_if_it_were_read_whole(name, layout):
    seeded, readings, format = random.Random(1), RequestCache(), FORMATS[name]
    system = [{"text": "Be brief."}] if name == "converse" else "Be brief."
    talks = [Conversation(name, system=system, instructions="Be brief.") for _ in range(2)]
    counter, parsed = TokenCounter("estimate"), 0
    for turn in range(120):
        talk = seeded.choice(talks)
        grow(talk, seeded, seeded.choice([100, 5000, 40_000]))
        if turn == 80:  # as when a client compacts its history
            talk.history[1:9] = []
        body = json.dumps(talk.body, **layout).encode()
        request = await readings.read(format, talk.path, {}, body, weigh)
        whole = format.read_request(talk.path, {}, parse(body))
        assert told(request) == told(whole)
        assert await input_tokens(counter, request) == await input_tokens(counter, whole)
        assert request.full_document() == talk.body
        assert format.request_key(request, "") == format.request_key(whole, "")
        parsed += len(request.document[format.history_key]) / len(talk.history)
    assert parsed < 120 / 2, "most of the entries were not parsed again"


async def test_a_fault_in_an_old_turn_or_a_new_one_is_still_named():
    talk, readings = Conversation("chat"), RequestCache()
    for _ in range(30):
        grow(talk, random.Random(), 5000)
    await readings.read(FORMATS["chat"], "", {}, json.dumps(talk.body).encode(), weigh)
    for place in (3, len(talk.history)):
        body = talk.body
        body["messages"].insert(place, {"role": 7})
        with pytest.raises(BadInput, match="role"):
            await readings.read(FORMATS["chat"], "", {}, json.dumps(body).encode(), weigh)
    with pytest.raises(BadInput, match="not valid JSON"):
        await readings.read(FORMATS["chat"], "", {}, json.dumps(talk.body).encode()[:-1], weigh)


async def test_a_tool_declared_in_an_old_turn_still_counts(mayday, model):
    m = await mayday("defaults: {paused: {on_blocked: error}}")
    talk = Conversation("responses")
    talk.history.append({"type": "additional_tools", "tools": [{"type": "mcp"}]})
    for _ in range(30):
        grow(talk, random.Random(), 5000)
    await m.pause("job")
    for _ in range(2):
        heard = await talk.ask(m.http, f"{m.url}/r/job/openai")
        assert "the provider itself would run mcp" in heard.error["message"]


@pytest.mark.parametrize("name", FORMATS)
async def test_a_stream_that_falls_silent_ends_in_an_error(mayday, model, name):
    m = await mayday('upstreams: {up: {kind: model, url: "{model}", timeout: 2}}')
    model.says(Turn("Some words.", pace=0.01, middle=asyncio.Event()))
    heard = await Conversation(name, stream=True).ask(m.http, f"{m.url}/up")
    assert (heard.text, "fell silent" in heard.error["message"]) == ("Some words.", True)
