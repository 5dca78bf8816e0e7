"""From a provider's reply to its tokens and dollars."""

import json
from datetime import UTC, datetime

import genai_prices
import pytest

from proxy.config.policy import Price
from proxy.core.conversation import ModelRequest
from proxy.metering.estimates import usage_of
from proxy.metering.prices import Prices
from proxy.metering.tokens import TokenCounter
from proxy.wire import metered
from proxy.wire.registry import FORMATS

SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-5"  # $3 and $15, and $5 and $25
TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}
WORDS = "word" * 500  # 500 tokens by the estimate


async def charge(reply, asked="", **prices):
    usage = await usage_of(TokenCounter("estimate"), reply, 10)
    own = Prices({name: Price(**price) for name, price in prices.items()})
    return await own.charge(usage, reply.model, asked, "http://127.0.0.1:9")


def message(**usage):
    return FORMATS["messages"].read_reply({"model": SONNET, "content": [], "usage": usage})


def chat(model, usage=TOKENS, **more):
    return FORMATS["chat"].read_reply({"model": model, "choices": [], "usage": usage, **more})


def streamed(format, *events):
    reader = FORMATS[format].stream_reader(ModelRequest(document={}))
    for event in events:
        reader.read("", event)
    return reader.reply()


def step(kind, sent, made, **more):
    return {"type": kind, "input_tokens": sent, "output_tokens": made, **more}


async def test_an_advisor_is_charged_once_and_at_its_own_price():
    advice = step("advisor_message", 100_000, 4000, model=OPUS)
    steps = [step("message", 400, 50), advice, step("message", 600, 150)]
    amount = await charge(message(input_tokens=1000, output_tokens=200, iterations=steps))
    assert (amount.tokens, amount.nanos) == (105_200, 6_000_000 + 600_000_000)
    assert [part.model for part in amount.parts] == [SONNET, OPUS, SONNET]


@pytest.mark.parametrize("listed", [[], [step("message", 1000, 200)]])
async def test_a_compaction_and_searches_are_charged_beside_the_message(listed):
    steps, searches = [step("compaction", 50_000, 0), *listed], {"web_search_requests": 2}
    reply = message(
        input_tokens=1000, output_tokens=200, iterations=steps, server_tool_use=searches
    )
    amount = await charge(reply)
    assert (amount.tokens, amount.nanos) == (51_200, 150_000_000 + 6_000_000 + 20_000_000)


@pytest.mark.parametrize(
    ("own", "nanos"),
    [
        (None, 600_000_000),
        ({"cache_write": 2}, 200_000_000),
        ({"cache_write": 2, "cache_write_1h": 4}, 400_000_000),
    ],
)
async def test_caching_for_an_hour_has_its_own_rate(own, nanos):
    hour = {"ephemeral_1h_input_tokens": 100_000}
    reply = message(cache_creation_input_tokens=100_000, cache_creation=hour)
    prices = {SONNET: {"input": 1, "output": 1, **own}} if own else {}
    assert (await charge(reply, **prices)).nanos == nanos


async def test_the_model_that_answered_is_priced_and_else_the_one_asked_for():
    assert (await charge(chat("gpt-4o-2024-08-06"), "gpt-4o-mini")).nanos == 3_500_000
    assert (await charge(chat("deployment-7"), "gpt-4o-mini")).nanos == 210_000
    unknown = await charge(chat("deployment-7"), "ours")
    assert (unknown.nanos, unknown.unpriced_tokens, unknown.model) == (0, 1100, "deployment-7")


@pytest.mark.parametrize(
    ("stated", "nanos"),
    [
        ({"cost": 0.25}, 250_000_000),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.25}}, 250_000_000),
        ({"cost_in_usd_ticks": 2_500_000_000}, 250_000_000),
        ({"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 3 * 10**9),
        *(({"cost": odd}, 3_500_000) for odd in (-1, "free", 1e300, [])),
    ],
)
async def test_a_stated_cost_is_the_cost_unless_the_policy_has_a_price(stated, nanos):
    reply = chat("gpt-4o-2024-08-06", TOKENS | stated)
    assert (await charge(reply, "gpt-4o")).nanos == nanos
    own = {"*": {"input": 9, "output": 9}, "gpt-4o": {"input": 1, "output": 1}}
    assert (await charge(reply, "gpt-4o", **own)).nanos == 1_100_000


async def test_a_service_tier_changes_the_rates():
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=100)
    listed = genai_prices.calc_price(usage, "gpt-5").model
    costs = []
    for tier in ("flex", "default", "priority"):
        price = listed.get_prices(datetime.now(UTC), {"service_tier": tier})
        costs.append((await charge(chat("gpt-5", service_tier=tier))).nanos)
        assert costs[-1] == price.calc_price(usage)["total_price"] * 10**9
    assert costs[0] < costs[1] < costs[2]


@pytest.mark.parametrize(("sound", "nanos"), [(600, 220_000), (6000, 100_000), ("?", 100_000)])
async def test_sound_has_its_own_rate_where_the_report_adds_up(sound, nanos):
    kinds = [{"modality": "AUDIO", "tokenCount": sound}]
    report = {"promptTokenCount": 1000, "promptTokensDetails": kinds}
    reply = FORMATS["gemini"].read_reply(
        {"modelVersion": "gemini-2.5-flash-lite", "usageMetadata": report}
    )
    assert (await charge(reply)).nanos == nanos


async def test_the_tools_that_openai_runs_are_charged():
    items = [{"type": "web_search_call", "action": {"type": a}} for a in ("search", "open_page")]
    document = {
        "model": "gpt-5",
        "output": [*items, {"type": "file_search_call"}],
        "usage": {"input_tokens": 1000, "output_tokens": 0},
        "tool_usage": {"image_gen": {"input_tokens": 0, "output_tokens": 1000}},
    }
    amount = await charge(FORMATS["responses"].read_reply(document))
    assert [(part.model, part.nanos) for part in amount.parts] == [
        ("gpt-5", 1_250_000 + 10_000_000 + 2_500_000),
        ("gpt-image-1", 40_000_000),
    ]


def delta(index=0, **said):
    return {"id": "1", "choices": [{"index": index, "delta": said}]}


THINKING = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}},
    {"type": "content_block_delta", "index": 0, "delta": {"thinking": WORDS}},
]


@pytest.mark.parametrize(
    ("format", "events"),
    [
        ("chat", [delta(reasoning_content=WORDS)]),
        ("chat", [delta(index=1, content=WORDS)]),
        ("chat", [delta(audio={"data": "A" * 3200 * 500})]),
        ("messages", THINKING),
        ("messages", [*THINKING, {"type": "error"}]),
        ("responses", [{"type": "response.reasoning_text.delta", "delta": WORDS}]),
        ("responses", [{"type": "response.code_interpreter_call_code.delta", "delta": WORDS}]),
        ("gemini", [{"candidates": [{"content": {"parts": [{"text": WORDS, "thought": True}]}}]}]),
    ],
)
async def test_a_reply_that_is_cut_short_is_charged_for_all_that_was_seen(format, events):
    code = {"type": "response.output_item.added", "item": {"type": "code_interpreter_call"}}
    reply = streamed(format, *[code] * (format == "responses"), *events)
    assert (reply.text, (await charge(reply)).tokens) == ("", 510)


def test_usage_is_found_under_x_groq_and_in_a_choice():
    start, more = delta(content="Hi"), delta(content="")
    in_choice = {"choices": [more["choices"][0] | {"usage": TOKENS}]}
    for last in (more | {"x_groq": {"usage": TOKENS}}, in_choice):
        assert streamed("chat", start, last).usage.tokens == 1100


def test_an_empty_function_call_is_no_call():
    said = {"content": "Hi", "function_call": {"name": "", "arguments": ""}}
    assert (
        chat("m", choices=[{"message": said}]).calls == streamed("chat", delta(**said)).calls == []
    )
    assert streamed("chat", delta(function_call={"name": "", "arguments": "{}"})).calls


@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_a_streams_report_is_found_wherever_its_chunks_end(size):
    events = [
        {"text": '"usage": {"input_tokens": 999}'},
        {"usage": {"input_tokens": 5, "output_tokens": 1}},
        {"usage": {"input_tokens": 0, "output_tokens": 70}, "b64_json": "A" * 5000},
    ]
    stream, scanner = json.dumps(events).encode(), metered.UsageScanner()
    for start in range(0, len(stream), size):
        scanner.feed(stream[start : start + size])
    assert scanner.document == {"usage": {"input_tokens": 5, "output_tokens": 70}}
