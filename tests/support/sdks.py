"""One turn through each provider's own SDK, with its own stream accumulator."""

import asyncio
import json
import ssl
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from tests.support import bedrock
from tests.support.aws import KEY_ID, SECRET
from tests.support.conversation import MODELS, Heard
from tests.support.interactions import read_interaction
from tests.support.needs import require

# Each client would otherwise load the system's certificates, which takes 25 ms.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Understood(NamedTuple):
    text: str
    calls: list  # (name, arguments)
    tokens: int | None


class ErrorEvent(Exception):
    """google-genai hands an Interactions stream's error to its caller as an event."""


async def ask_sdk(format, url, stream):
    """`url` is the provider's root, or Mayday's address for it."""
    return await _ASKERS[format](url, stream, [{"role": "user", "content": "Please help."}])


def sdk_error(format):
    """The base of what this format's SDK raises for a provider's error."""
    if format == "gemini":
        from google.genai.errors import APIError
    elif format == "interactions":
        from google.genai._interactions import APIError

        return APIError, ErrorEvent
    elif format == "converse":
        require_boto3()
        from botocore.exceptions import ClientError as APIError
    elif format in ("messages", "invoke"):
        from anthropic import APIError
    else:
        from openai import APIError
    return APIError


async def _chat(url, stream, messages):
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    asked = {"model": MODELS["openai"], "messages": messages, "max_tokens": 100}
    http = DefaultAsyncHttpxClient(verify=_TLS)
    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="test", http_client=http) as client:
        if stream:
            options = {"include_usage": True}
            async with client.chat.completions.stream(**asked, stream_options=options) as events:
                reply = await events.get_final_completion()
        else:
            reply = await client.chat.completions.create(**asked)
    message = reply.choices[0].message
    assert message.role == "assistant"
    functions = [call.function for call in message.tool_calls or []]
    calls = [(function.name, json.loads(function.arguments)) for function in functions]
    return Understood(message.content or "", calls, reply.usage and reply.usage.total_tokens)


async def _responses(url, stream, messages):
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    asked = {"model": MODELS["openai"], "input": messages, "max_output_tokens": 100}
    http = DefaultAsyncHttpxClient(verify=_TLS)
    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="test", http_client=http) as client:
        if stream:
            async with client.responses.stream(**asked) as events:
                reply = await events.get_final_response()
        else:
            reply = await client.responses.create(**asked)
    items = [item for item in reply.output if item.type == "function_call"]
    calls = [(item.name, json.loads(item.arguments)) for item in items]
    return Understood(reply.output_text, calls, reply.usage and reply.usage.total_tokens)


async def _messages(url, stream, messages):
    from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient

    asked = {"model": MODELS["anthropic"], "messages": messages, "max_tokens": 100}
    http = DefaultAsyncHttpxClient(verify=_TLS)
    client = AsyncAnthropic(base_url=url, api_key="test", http_client=http)
    return await ask_anthropic(client, stream, asked)


async def _invoke(url, stream, messages):
    from anthropic import AsyncAnthropicBedrock, DefaultAsyncHttpxClient

    require_boto3()
    options = {"api_key": "test", "http_client": DefaultAsyncHttpxClient(verify=_TLS)}
    client = AsyncAnthropicBedrock(base_url=url, aws_region="us-east-1", **options)
    asked = {"model": bedrock.MODEL, "messages": messages, "max_tokens": 100}
    return await ask_anthropic(client, stream, asked)


async def ask_anthropic(client, stream, asked):
    async with client:
        if stream:
            async with client.messages.stream(**asked) as events:
                reply = await events.get_final_message()
        else:
            reply = await client.messages.create(**asked)
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
    usage = reply.usage
    sent = usage.input_tokens + (usage.cache_read_input_tokens or 0)
    return Understood(text, calls, sent + usage.output_tokens)


async def _gemini(url, stream, messages):
    from google import genai

    asked = {"model": MODELS["gemini"], "contents": messages[0]["content"]}
    asked["config"] = {"max_output_tokens": 100}
    async with genai.Client(api_key="test", http_options={"base_url": url}).aio as client:
        if stream:
            chunks = [each async for each in await client.models.generate_content_stream(**asked)]
        else:
            chunks = [await client.models.generate_content(**asked)]
    parts = [part for chunk in chunks for part in chunk.parts or [] if not part.thought]
    calls = [(call.name, call.args) for part in parts if (call := part.function_call)]
    usage = chunks[-1].usage_metadata
    text = "".join(part.text or "" for part in parts)
    return Understood(text, calls, usage and usage.total_token_count)


def require_boto3():
    require(find_spec("boto3"), "boto3 is not installed")


@cache
def _aws_session():
    require_boto3()
    import boto3

    return boto3.Session(KEY_ID, SECRET, region_name="us-east-1")


@cache
def bedrock_client(url, signs=False):
    session = _aws_session()
    from botocore import UNSIGNED
    from botocore.config import Config

    config = Config(signature_version="v4" if signs else UNSIGNED)
    return session.client("bedrock-runtime", endpoint_url=url, config=config)


def ask_converse(client, stream, messages, model=bedrock.MODEL):
    """boto3 has no accumulator, so this adds up its events as AWS's own examples do."""
    asked = {"modelId": model, "messages": list(map(bedrock.in_converse, messages))}
    asked["inferenceConfig"] = {"maxTokens": 100}
    if not stream:
        reply = client.converse(**asked)
        blocks = reply["output"]["message"]["content"]
        calls = [(use["name"], use["input"]) for block in blocks if (use := block.get("toolUse"))]
        text = "".join(block.get("text", "") for block in blocks)
        return Understood(text, calls, reply["usage"]["totalTokens"])
    events, text, uses = list(client.converse_stream(**asked)["stream"]), "", {}
    names = [name for event in events for name in event if not name.startswith("contentBlock")]
    assert names == ["messageStart", "messageStop", "metadata"]
    for event in events:
        match event:
            case {"contentBlockStart": {"contentBlockIndex": at, "start": {"toolUse": use}}}:
                uses[at] = [use["name"], ""]
            case {"contentBlockDelta": {"contentBlockIndex": at, "delta": {"toolUse": use}}}:
                uses[at][1] += use["input"]
            case {"contentBlockDelta": {"delta": {"text": more}}}:
                text += more
    calls = [(name, json.loads(given or "{}")) for name, given in uses.values()]
    return Understood(text, calls, events[-1]["metadata"]["usage"]["totalTokens"])


async def _converse(url, stream, messages):
    return await asyncio.to_thread(ask_converse, bedrock_client(url), stream, messages)


@cache
def genai_client(url):
    from google import genai

    return genai.Client(api_key="test", http_options={"base_url": url})


async def _interactions(url, stream, messages):
    asked = {"model": MODELS["gemini"], "input": messages[0]["content"], "stream": stream}
    asked["generation_config"] = {"max_output_tokens": 100}
    answer = await asyncio.to_thread(genai_client(url).interactions.create, **asked)
    objects = await asyncio.to_thread(list, answer) if stream else [answer]
    assert not any("Unknown" in type(each).__name__ for each in objects)
    if stream and objects[-1].event_type == "error":
        raise ErrorEvent(objects[-1].error.message)
    heard, reply = Heard(b""), objects[-1].interaction if stream else answer
    made = read_interaction(heard, [each.model_dump(exclude_none=True) for each in objects])
    return Understood(
        heard.text, [call[1:] for call in made], reply.usage and reply.usage.total_tokens
    )


_ASKERS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
_ASKERS |= {"converse": _converse, "invoke": _invoke, "interactions": _interactions}
