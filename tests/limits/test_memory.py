"""Bodies within the size limit that are costly all the same, and many of them at once."""

import asyncio
import gc
import gzip
import io
import json
from contextlib import AsyncExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core import json as core_json
from proxy.guard import ModelReservation
from proxy.server.request_context import RequestContext
from tests.limits.conftest import POLICY
from tests.support.mayday import until
from tests.support.model import FORMATS, Conversation, Turn
from tests.support.tool import Answer

MB = 1024 * 1024
JSON = {"Content-Type": "application/json"}
CHAT = "/openai/v1/chat/completions"
CALL = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "save", %s}}'


def many(values):
    return "[" + "{}," * (values // 2 - 1) + "{}]"


async def post(m, path, text, packed=False):
    data = gzip.compress(text.encode(), 1) if packed else text.encode()
    headers = JSON | ({"Content-Encoding": "gzip"} if packed else {})
    return await m.post(path, data=io.BytesIO(data), headers=headers)


async def test_json_with_too_many_values(capped, model, tool):
    m = await capped()
    wide = many(30_000_000)
    requests = {"/desk": CALL % f'"arguments": {{"rows": {wide}}}'}
    requests["/openai/v1/embeddings"] = f'{{"input": {wide}}}'
    requests["/crm/refund"] = many(2_000_000)
    for talk in map(Conversation, FORMATS):
        requests[f"/{talk.upstream}{talk.path}"] = f'{json.dumps(talk.body)[:-1]}, "a": {wide}}}'
    for path, text in requests.items():
        got = await post(m, f"/r/job{path}", text, packed=True)
        assert got.problem == "too-large" and "1,000,000 values" in got.json["detail"], path
    assert not model.requests and not tool.requests


async def test_json_just_within_the_limit_and_text_that_only_looks_like_json(capped, model):
    m = await capped()
    model.always("Read it.")
    opening = json.dumps(Conversation("chat").body)[:-1]
    assert (await post(m, CHAT, f'{opening}, "metadata": {many(999_000)}}}')).status == 200
    talk = Conversation("chat")
    talk.did("save", {"rows": "ROWS"}, many(4_000_000))
    text = json.dumps(talk.body).replace('\\"ROWS\\"', many(20_000_000))
    assert (await post(m, CHAT, text)).status == 200


@given(
    st.recursive(
        st.text('"\\,[{a', max_size=6) | st.integers(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text('"\\,{', max_size=3), inner),
    ),
    st.integers(1, 9),
)
def test_values_are_counted_wherever_the_text_is_cut(value, size):
    def marks(node):
        if not isinstance(node, list | dict):
            return 0
        members = node.values() if isinstance(node, dict) else node
        return max(1, len(node)) + sum(map(marks, members))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core_json, "_SLICE", size)
        assert sum(core_json.count_values(json.dumps(value).encode())) == marks(value)


@pytest.mark.parametrize("packed", [False, True])
async def test_large_requests_take_turns_and_small_ones_pass(capped, model, packed):
    m = await capped("limits: {buffered_bytes: 70_000_000}")
    done = asyncio.Event()
    model.says(*[Turn("Read it.", before=done)] * 2)
    model.always("Fine.")
    text = json.dumps(Conversation("chat", prompt="word " * (30 * MB // 5)).body)
    first = [asyncio.create_task(post(m, CHAT, text, packed)) for _ in range(2)]
    await until(lambda: len(model.requests) == 2, seconds=60)

    for got in await asyncio.gather(*(post(m, CHAT, text, packed) for _ in range(12))):
        assert got.problem == "too-early" and "limits.buffered_bytes" in got.json["detail"]
        assert got.headers["Retry-After"] == "1"
    assert (await m.post(CHAT, Conversation("chat").body)).status == 200
    done.set()
    assert [got.status for got in await asyncio.gather(*first)] == [200, 200]
    assert (await post(m, CHAT, text, packed)).status == 200


async def test_a_body_that_is_only_announced_takes_no_room(capped, model):
    m = await capped()
    model.says("Read it.")
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {64 * MB}\r\n\r\n{{"
    async with AsyncExitStack() as silent:
        for _ in range(8):
            _, writer = await asyncio.open_connection(*m.url.removeprefix("http://").split(":"))
            silent.callback(writer.close)
            writer.write(head.encode())
        await m.get("/healthz")
        text = json.dumps(Conversation("chat", prompt="word " * MB).body)
        assert (await post(m, CHAT, text)).status == 200


async def test_parsed_values_count_too_and_a_request_that_is_alone_always_fits(capped, model):
    m = await capped("limits: {buffered_bytes: 20_000_000}")
    done = asyncio.Event()
    model.says(Turn("Read it.", before=done))
    text = f'{json.dumps(Conversation("chat").body)[:-1]}, "metadata": {many(900_000)}}}'
    first = asyncio.create_task(post(m, CHAT, text))
    await until(lambda: model.requests)
    assert (await post(m, CHAT, text)).problem == "too-early"
    done.set()
    assert (await first).status == 200


async def test_a_request_is_freed_when_it_ends_and_not_at_some_later_collection(
    mayday, model, tool
):
    m = await mayday(POLICY)
    refund, hold = Turn(calls=[("refund", {"amount": 99})]), {"Mayday-Workflow": "patient"}
    tool.always("*", Answer(drop="after"))
    gc.collect()
    gc.disable()
    try:
        for number, stream in enumerate((False, True)):
            url, body = f"/r/job-{number}{CHAT}", Conversation("chat", stream).body
            model.says("Fine.", Turn("Half", drop=True), Turn(status=500), refund, refund)
            for _ in range(4):
                await m.post(url, body)
            held = asyncio.create_task(m.post(f"/r/held-{number}{CHAT}", body, headers=hold))
            await m.decide(await m.signal(run_id=f"held-{number}"), "approve")
            assert (await held).status == 200
        for path in (CHAT, "/crm/refund", *["/desk", "/crm/orders"] * 3):
            for text in (CALL % '"arguments": {}', '{"amount": 99}', "{", many(3_000_000)):
                await post(m, f"/r/other{path}", text)
        # A worker thread may let go of the last one a moment later. A cycle never would.
        await until(
            lambda: (
                not any(type(one) in (RequestContext, ModelReservation) for one in gc.get_objects())
            )
        )
    finally:
        gc.enable()
