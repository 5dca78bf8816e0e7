"""The scripted model takes a sound history, and refuses it once one thing in it is broken."""

import re

import aiohttp
import pytest

from tests.support.conversation import ALL_FORMATS, HELD
from tests.support.interactions import said
from tests.support.model import FORMATS, Conversation, Turn
from tests.support.sdks import sdk_error

CALLS = [("refund", {"order": "é-7"}), ("ping", {})]
TURN = Turn("Let me see.", CALLS, thinking="Hmm.")
READ = [
    ("user", "Please help."),
    ("thinking", "Hmm."),
    ("assistant", "Let me see."),
    *[("call", call) for call in CALLS],
    ("result", "paid"),
    ("result", "pong"),
]
USER = {"role": "user", "content": "Wait."}
SYSTEM = {"role": "system", "content": "Wait."}
TEXT = {"type": "text", "text": "Wait."}
GEMINI_USER = {"role": "user", "parts": [{"text": "Wait."}]}


@pytest.fixture
async def ask(model):
    model.always(TURN)
    async with aiohttp.ClientSession() as session:
        yield lambda talk: talk.ask(session, model.url)


async def answered(ask, format, stream=False, **options):
    talk = Conversation(format, stream, **options)
    talk.answer(await ask(talk), "paid", "pong")
    return talk


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("format", "held_by"), [*((each, None) for each in ALL_FORMATS), *HELD])
async def test_the_model_reads_the_same_history_however_it_comes(
    model, ask, format, held_by, stream
):
    talk = await answered(ask, format, stream, held_by=held_by)
    talk.answer(await ask(talk), "paid", "pong")
    talk.user("Go on. Go on.")
    assert (await ask(talk)).calls == CALLS
    last = model.requests[-1]
    assert last.transcript == [*READ, *READ[1:], ("user", "Go on. Go on.")]
    assert (last.transcript.places("Go on."), last.transcript.places("paid")) == ([13, 13], [5, 11])
    assert (b"Please help." in last.body) == (held_by is None)


@pytest.mark.parametrize(
    ("format", "system"),
    [
        ("responses", {"instructions": "Be brief."}),
        ("messages", {"system": "Be brief."}),
        ("gemini", {"system_instruction": {"parts": [{"text": "Be brief."}]}}),
    ],
)
async def test_the_system_prompt_is_read_first(model, ask, format, system):
    await ask(Conversation(format, **system))
    assert model.requests[0].transcript == [("system", "Be brief."), READ[0]]


def swap(items, first, second):
    items[first], items[second] = items[second], items[first]


# Chat: user, assistant, tool, tool. Responses: user, reasoning, message, two calls, two outputs.
# Messages and Gemini: user, (thinking, text, two calls), (two results).
BREAKS = {
    "chat": [
        ("did not have response messages", lambda h: h.pop()),
        ("did not have response messages", lambda h: h.insert(2, USER)),
        ("did not have response messages", lambda h: h.insert(3, SYSTEM)),
        ("must be a response to", lambda h: h.pop(1)),
        ("must be a response to", lambda h: h.append(h[-1])),
        ("Invalid value: 'model'", lambda h: h[1].update(role="model")),
        ("malformed", lambda h: h.append(7)),
    ],
    "responses": [
        ("No tool output found for function call", lambda h: h.pop()),
        ("No tool call found for function call output", lambda h: h.pop(4)),
        ("No tool call found for function call output", lambda h: swap(h, 4, 6)),
        ("required following item", lambda h: h.pop(2)),
        ("required following item", lambda h: h.insert(2, USER)),
        ("required following item", lambda h: (h[1].pop("encrypted_content"), h[2].pop("id"))),
        ("required 'reasoning' item", lambda h: h.pop(1)),
        ("could not be verified", lambda h: h[1].update(encrypted_content=h[1]["id"] + "0" * 16)),
        ("could not be verified", lambda h: h[1].update(id="rs_other")),
        ("'rs_other' not found", lambda h: h[1].update(id="rs_other", encrypted_content=None)),
        ("'msg_other' not found", lambda h: h.append({"id": "msg_other"})),
        ("Duplicate item", lambda h: h.append(h[2])),
        ("Invalid value: 'tool'", lambda h: h[0].update(role="tool")),
    ],
    "messages": [
        ("without `tool_result` blocks", lambda h: h[2]["content"].pop()),
        ("without `tool_result` blocks", lambda h: h[2]["content"].insert(0, TEXT)),
        ("without `tool_result` blocks", lambda h: h[2]["content"].insert(1, TEXT)),
        ("without `tool_result` blocks", lambda h: h.insert(2, USER)),
        ("unexpected `tool_use_id`", lambda h: h[1]["content"].pop()),
        ("unexpected `tool_use_id`", lambda h: h.append(h[2])),
        ("ids must be unique", lambda h: h.extend(h[1:])),
        ("must follow a 'user'", lambda h: h.insert(2, SYSTEM)),
        ("must precede an 'assistant'", lambda h: h.extend([SYSTEM, USER])),
        ("Unexpected role", lambda h: h[2].update(role="tool")),
        ("non-empty content", lambda h: h.append({**USER, "content": []})),
        ("must be non-empty", lambda h: h[1]["content"][1].update(text="")),
        ("Invalid `signature`", lambda h: h[1]["content"][0].update(thinking="Hm.")),
        ("Invalid `signature`", lambda h: h[1]["content"][0].update(signature="")),
        ("Invalid `data`", lambda h: h[1]["content"][0].update(type="redacted_thinking")),
        ("a different conversation", lambda h: h[0].update(content="Please help!")),
        ("a different conversation", lambda h: h.insert(1, USER)),
        ("a different conversation", lambda h: swap(h[1]["content"], 0, 1)),
    ],
    "gemini": [
        ("number of function response parts", lambda h: h[2]["parts"].pop()),
        ("number of function response parts", lambda h: h[1]["parts"].pop()),
        ("number of function response parts", lambda h: h.insert(2, GEMINI_USER)),
        ("number of function", lambda h: h.append({"parts": [h[2]["parts"].pop()]})),
        ("function response turn comes immediately", lambda h: h.pop(1)),
        ("function call turn comes immediately", lambda h: h.pop(0)),
        ("valid role", lambda h: h[1].update(role="assistant")),
        ("missing a thought_signature", lambda h: h[1]["parts"][2].pop("thoughtSignature")),
        ("Corrupted", lambda h: h[1]["parts"][2].update(thoughtSignature="0" * 32)),
    ],
}
HARMLESS = {
    "chat": [lambda h: swap(h, 2, 3), lambda h: h.extend([SYSTEM, USER])],
    "responses": [
        lambda h: [item.pop("id", None) for item in h],
        lambda h: h[1].pop("encrypted_content"),
        lambda h: h.insert(2, {"type": "item_reference", "id": h.pop(2)["id"]}),
    ],
    "messages": [
        lambda h: h[0].update(content=[{**TEXT, "text": "Please help.", "cache_control": {}}]),
        lambda h: h[2]["content"].append(TEXT),
        lambda h: h.extend([USER, SYSTEM]),
        lambda h: h[1]["content"].pop(0),
    ],
    "gemini": [
        lambda h: h[0]["parts"].append({"text": "Wait."}),
        lambda h: h.insert(2, {"role": "model", "parts": [h[1]["parts"].pop()]}),
        lambda h: (h[1]["parts"][2].pop("thoughtSignature"), h.append(GEMINI_USER)),
    ],
}


@pytest.mark.parametrize(
    ("format", "words", "change"), [(key, *each) for key in BREAKS for each in BREAKS[key]]
)
async def test_a_broken_history_is_refused(model, ask, format, words, change):
    talk = await answered(ask, format)
    change(talk.history)
    heard = await ask(talk)
    assert heard.status == (404 if "not found" in words else 400)
    assert words in heard.error["message"]
    assert model.refusals == [heard.error["message"]]


@pytest.mark.parametrize(("format", "change"), [(k, c) for k in HARMLESS for c in HARMLESS[k]])
async def test_a_harmless_change_is_taken(ask, format, change):
    talk = await answered(ask, format)
    change(talk.history)
    assert (await ask(talk)).error is None


@pytest.mark.parametrize("format", FORMATS)
async def test_a_test_can_opt_out(model, ask, format):
    talk, model.strict = await answered(ask, format), False
    talk.history.append(7)
    assert (await ask(talk)).calls == CALLS


@pytest.mark.parametrize("extra", [{"system": "Be brief."}, {"tools": [{"name": "ping"}]}])
async def test_thinking_is_bound_to_the_system_prompt_and_the_tools(ask, extra):
    talk = await answered(ask, "messages", **extra)
    assert (await ask(talk)).error is None
    talk.extra = {}
    assert "a different conversation" in (await ask(talk)).error["message"]


@pytest.mark.parametrize(("turn", "status"), [(1, 200), (3, 400), (5, 200)])
async def test_thinking_may_be_left_out_only_at_either_end(ask, turn, status):
    talk = Conversation("messages")
    for _ in range(3):
        talk.answer(await ask(talk))
    del talk.history[turn]["content"][0]
    assert (await ask(talk)).status == status


@pytest.mark.parametrize(("format", "held_by"), HELD)
async def test_a_held_call_must_be_answered(ask, format, held_by):
    talk = Conversation(format, held_by=held_by)
    await ask(talk)
    talk.history.append(said("user_input", "Wait.") if format == "interactions" else USER)
    message = (await ask(talk)).error["message"]
    assert re.search("No tool output found|without `tool_result`|its function result", message)


async def test_a_response_that_was_not_stored_is_unknown(ask):
    talk = await answered(ask, "responses", held_by="previous_response_id", store=False)
    assert (await ask(talk)).error["code"] == "previous_response_not_found"


async def test_a_response_and_a_conversation_cannot_both_be_continued(ask):
    talk = await answered(ask, "responses", held_by="previous_response_id", conversation="conv_1")
    assert (await ask(talk)).error["code"] == "mutually_exclusive_parameters"


async def test_the_sdk_knows_a_lost_thread_from_one_already_continued(model, ask):
    import anthropic

    model.always("Hello.")
    first = await ask(Conversation("messages", held_by="thread", system="Be brief."))
    async with anthropic.AsyncAnthropic(base_url=model.url, api_key="test") as client:

        async def go_on(previous):
            thread = {"type": "continue", "previous_message_id": previous}
            await client.beta.messages.create(
                model="m", max_tokens=9, messages=[USER], thread=thread
            )

        await go_on(first.id)
        assert model.requests[-1].transcript.roles == ["system", "user", "assistant", "user"]
        for previous, code in ((first.id, "already_continued"), ("msg_other", "not_found")):
            with pytest.raises(anthropic.APIStatusError) as raised:
                await go_on(previous)
            assert raised.value.error_code == f"thread_{code}"


@pytest.mark.parametrize("stream", [False, True])
async def test_anthropics_sdk_carries_signed_thinking_back(model, stream):
    from anthropic import AsyncAnthropic

    model.always(Turn("Hello.", thinking="Hmm."))
    asked = {"model": "m", "max_tokens": 9, "messages": [USER]}
    async with AsyncAnthropic(base_url=model.url, api_key="test") as client:
        for _ in range(3):
            if stream:
                async with client.messages.stream(**asked) as events:
                    reply = await events.get_final_message()
            else:
                reply = await client.messages.create(**asked)
            asked["messages"] += [{"role": "assistant", "content": reply.content}, USER]
        assert model.requests[-1].transcript.places("Hmm.") == [1, 4]
        with pytest.raises(sdk_error("messages"), match="a different conversation"):
            await client.messages.create(**asked, system="Be brief.")


async def test_googles_sdk_carries_a_signature_back_and_reads_a_refusal(model):
    from google import genai

    model.always(TURN)
    results = [genai.types.Part.from_function_response(name=n, response={"a": 1}) for n, _ in CALLS]
    async with genai.Client(api_key="test", http_options={"base_url": model.url}).aio as client:
        chat = client.chats.create(model="m")
        for message in ("Please help.", results):
            async for _ in await chat.send_message_stream(message):
                pass
        assert model.requests[-1].transcript.calls == CALLS
        with pytest.raises(sdk_error("gemini"), match="number of function") as raised:
            await chat.send_message("Go on.")
    assert (raised.value.code, raised.value.status) == (400, "INVALID_ARGUMENT")


async def test_openais_sdk_reads_a_refusal(model):
    from openai import AsyncOpenAI, BadRequestError

    async with AsyncOpenAI(base_url=f"{model.url}/v1", api_key="test") as client:
        with pytest.raises(BadRequestError) as raised:
            await client.responses.create(model="m", input="Hi.", previous_response_id="resp_1")
    error = raised.value
    assert (error.code, error.param) == ("previous_response_not_found", "previous_response_id")
