"""The clouds' own clients, set up as docs/providers.md says."""

import asyncio
from types import SimpleNamespace

import pytest

from proxy import signing
from tests.formats.agents import LOOKUP, REFUND, REFUNDS, Agent, policy, withheld
from tests.support.aws import KEY_ID, SECRET, signer_of
from tests.support.mayday import until
from tests.support.model import Turn
from tests.support.sdks import (
    ask_anthropic,
    ask_converse,
    ask_sdk,
    bedrock_client,
    require_boto3,
    sdk_error,
)

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
HELLO = [{"role": "user", "content": "Please help."}]
SIGNED = 'upstreams: {bedrock: {kind: model, url: "{model}", sign: {aws: {region: eu-west-1}}}}'
ERRORS = policy(on_blocked="error")


@pytest.fixture
def aws_keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    signing._session.cache_clear()
    yield
    signing._session.cache_clear()


async def ask_with_own_signature(format, url, stream):
    boto3_client = bedrock_client(url, signs=True)
    if format == "converse":
        return await asyncio.to_thread(ask_converse, boto3_client, stream, HELLO, ARN)
    from anthropic import AsyncAnthropicBedrock

    keys = {"aws_access_key": "AGENT", "aws_secret_key": "unused", "aws_region": "us-east-1"}
    client = AsyncAnthropicBedrock(base_url=url, **keys)
    return await ask_anthropic(client, stream, {"model": ARN, "messages": HELLO, "max_tokens": 9})


@pytest.mark.usefixtures("aws_keys")
@pytest.mark.parametrize("format", ["converse", "invoke", "interactions"])
async def test_an_sdk_gets_the_corrected_call(mayday, model, format, stream):
    if signs := format != "interactions":
        require_boto3()
    m = await mayday(policy(top=SIGNED if signs else ""))
    url = f"{m.url}/r/job/{'bedrock' if signs else 'gemini'}"
    model.says(REFUNDS, Turn("I will look first.", [LOOKUP]))
    turn = asyncio.create_task((ask_with_own_signature if signs else ask_sdk)(format, url, stream))
    await until(lambda: m.guard.changes.holds or turn.done())
    assert not turn.done(), turn.result()
    await m.decide(await m.signal(), "reject", tell="Look it up first.")
    assert await turn == ("One moment.\n\n" * stream + "I will look first.", [LOOKUP], 15)
    assert model.requests[1].transcript.places("Look it up first.") and not model.refusals
    for sent in model.requests if signs else ():
        assert sent.path.startswith(f"/model/{ARN}/")
        seen = SimpleNamespace(**vars(sent), target=sent.raw_path)
        assert signer_of(seen) == f"{KEY_ID}/eu-west-1/bedrock"


@pytest.mark.parametrize("format", ["converse", "invoke"])
async def test_an_sdk_shows_why_its_signature_cannot_pass(mayday, model, format):
    m = await mayday()
    with pytest.raises(sdk_error(format), match="signature names Mayday"):
        await ask_with_own_signature(format, f"{m.url}/anthropic", False)
    assert not model.requests


async def test_an_aws_sdks_retry_takes_the_place_of_its_hold(mayday, model):
    m = await mayday(policy())
    model.always(REFUNDS)
    first, again = (
        Agent(m, "converse", run=None, headers={"amz-sdk-request": f"attempt={number}; max=5"})
        for number in (1, 2)
    )
    held, second = await first.held(), asyncio.create_task(again.turn())
    assert "sent again" in (await held).error["message"]
    await m.decide(await m.signal(), "approve")
    assert (await second).calls == [REFUND]


async def test_a_withheld_interaction_cannot_be_fetched(mayday, model, stream):
    agent = Agent(await mayday(ERRORS), "interactions", True)
    model.says(REFUNDS)
    path = f"/gemini/v1beta/interactions/{(await agent.turn()).id}?stream={str(stream).lower()}"
    await agent.m.decide(await agent.m.signal(), "reject")
    heard = agent.read((await agent.m.get(path)).body)
    assert withheld(heard, REFUND) and "rejected" in heard.error["message"]


async def test_a_background_interaction_is_judged_and_charged_when_fetched(mayday, model):
    agent = Agent(await mayday(ERRORS), "interactions", background=True)
    model.says(REFUNDS)
    path = f"/gemini/v1beta/interactions/{(await agent.turn()).id}"
    assert (await agent.m.get(path)).problem == "approval-required"
    await agent.m.decide(await agent.m.signal(), "approve")
    assert agent.read((await agent.m.get(path)).body).calls == [REFUND]
    run = await agent.m.run("job")
    assert (run["usage"]["tokens"], run["reserved"]["tokens"]) == (15, 0)


async def test_an_interaction_goes_on_from_a_message_that_the_provider_never_saw(mayday, model):
    m = await mayday(policy({"tokens": 50}, on_blocked="message"))
    agent = Agent(m, "interactions", run=None, held_by="previous_interaction_id")
    model.says("Going on.")
    said = (await agent.turn()).text
    await m.decide(await m.signal(), "resume", budget={"tokens": 999})
    agent.user("Well?")
    assert (await agent.turn()).text == "Going on."
    assert [entry.content for entry in model.requests[0].transcript] == [
        "Please help.",
        said,
        "Well?",
    ]


async def test_the_azure_and_vertex_clients_are_judged(mayday, model):
    from anthropic import AsyncAnthropicVertex
    from google import genai
    from openai import AsyncAzureOpenAI

    m = await mayday(ERRORS)
    model.always(REFUNDS)
    url, asked = f"{m.url}/r/job/openai", {"model": "m", "messages": HELLO, "max_tokens": 9}
    azure = AsyncAzureOpenAI(azure_endpoint=url, api_key="test", api_version="2024-10-21")
    claude = AsyncAnthropicVertex(
        base_url=f"{url}/v1", access_token="test", project_id="p", region="global"
    )
    gemini = genai.Client(vertexai=True, api_key="test", http_options={"base_url": url}).aio
    model.says(*[Turn("Hello.")] * 3)
    async with azure, claude, gemini:
        askers = {
            "chat": lambda: azure.chat.completions.create(**asked),
            "messages": lambda: claude.messages.create(**asked),
            "gemini": lambda: gemini.models.generate_content(model="m", contents="Please help."),
        }
        for ask in askers.values():
            assert "Hello." in str(await ask())
        for format, ask in askers.items():
            with pytest.raises(sdk_error(format), match="Refunds are checked"):
                await ask()
