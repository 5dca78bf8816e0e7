from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from proxy.config.policy import Price
from proxy.core.conversation import Usage
from proxy.metering.prices import Prices
from proxy.metering.rates import listed_rates

LOOPBACK = "http://127.0.0.1:9"  # only ever matched as text
USAGES = [
    Usage(1200, 345),
    Usage(50_000, 1000, cache_read=30_000, cache_write=7000),
    Usage(200_000, 10),
    Usage(200_001, 10, cache_read=150_000),
    Usage(900_000, 64_000, cache_read=1, cache_write=2),
]


def theirs(usage):
    return genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
    )


def test_every_listed_model_costs_what_genai_prices_says():
    checked = tiered = 0
    for model in (model for provider in providers for model in provider.models):
        price = model.get_prices(datetime.now(UTC))
        if (rates := listed_rates(price)).tiers:
            checked += 1
            tiered += len(rates.tiers) > 1
            for usage in USAGES:
                nanos = price.calc_price(theirs(usage))["total_price"] * 10**9
                assert abs(rates.cost(usage) - nanos) < 2, (model.id, usage)
    assert checked > 500 and tiered > 5


@pytest.mark.parametrize(
    ("name", "url", "listed", "provider"),
    [
        ("gpt-4o-2024-08-06", "https://api.openai.com", "gpt-4o", "openai"),
        ("GPT-4o", LOOPBACK, "gpt-4o", "openai"),
        ("openai/gpt-4o", LOOPBACK, "gpt-4o", "openai"),
        ("o3", LOOPBACK, "o3", "openai"),
        ("claude-sonnet-4-5", LOOPBACK, "claude-sonnet-4-5", "anthropic"),
        ("claude-sonnet-4-5", "https://api.openai.com", "claude-sonnet-4-5", "anthropic"),
        ("models/gemini-2.5-pro", LOOPBACK, "gemini-2.5-pro", "google"),
        ("us.amazon.nova-pro-v1:0", LOOPBACK, "amazon.nova-pro-v1:0", "aws"),
        ("llama-3.3-70b-versatile", "https://api.groq.com/v1", "llama-3.3-70b-versatile", "groq"),
    ],
)
async def test_a_known_model_is_priced_behind_any_url(name, url, listed, provider):
    rates = (await Prices({}).model(name, url)).rates()
    for usage in USAGES:
        dollars = genai_prices.calc_price(theirs(usage), listed, provider_id=provider).total_price
        assert abs(rates.cost(usage) - dollars * 10**9) < 1


async def test_on_bedrock_the_profile_that_was_asked_for_sets_the_rate():
    prices, url = Prices({}), "https://bedrock-runtime.us-east-1.amazonaws.com"
    answered, costs = "claude-haiku-4-5-20251001", []
    for profile in ("global", "us"):
        model = await prices.model(answered, url, f"{profile}.anthropic.{answered}-v1:0")
        costs.append(model.amount(Usage(1000, 0)).nanos)
    assert costs == [1_000_000, 1_100_000]


@pytest.mark.parametrize("name", ["our-own-model", "", "x" * 100_000, "whisper-1"], ids=len)
async def test_a_model_without_a_token_price_is_not_free(name):
    amount = (await Prices({}).model(name, "https://api.openai.com")).amount(Usage(7, 2))
    assert (amount.tokens, amount.nanos, amount.unpriced_tokens) == (9, 0, 9)


async def test_overrides_come_first_and_a_name_beats_a_glob():
    prices = Prices(
        {
            "gpt-*": Price(input=1, output=2),
            "gpt-4o": Price(input=10, output=20, cache_read=0),
            "local/*": Price(input=0, output=0),
        }
    )
    usage = Usage(100, 10, cache_read=40, cache_write=10)
    assert (await prices.model("gpt-4.1", LOOPBACK)).amount(usage).nanos == 120_000
    assert (await prices.model("gpt-4o", LOOPBACK)).amount(usage).nanos == 800_000
    assert (await prices.model("local/qwen", LOOPBACK)).amount(usage).nanos == 0


async def test_made_up_names_do_not_grow_the_cache():
    prices = Prices({"*": Price(input=1, output=1)})
    for number in range(3000):
        await prices.model(f"model-{number}", LOOPBACK)
    assert len(prices._cache) <= 1024
