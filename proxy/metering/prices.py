"""What a model's tokens cost: the policy's `prices`, then the list bundled with genai-prices."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from proxy.config.policy import Price
from proxy.core.conversation import Usage
from proxy.core.globs import first_match
from proxy.metering.malloc_trim import malloc_trim

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices

_MAX_MODELS = 1024
_MAX_NAME_LENGTH = 256
# Rates are kept in 10^-15 dollars, so that the cheapest token is still a whole number.
_UNITS_PER_NANO = 10**6
_UNITS_PER_DOLLAR = 10**15


class Tier(Struct, frozen=True):
    """Rates a token, for all of a call whose input is over `above` tokens."""

    above: int
    input: int
    output: int
    cache_read: int
    cache_write: int


class Rates(Struct, frozen=True):
    tiers: tuple[Tier, ...]  # highest first; the last one is the base
    per_request: int = 0

    def cost(self, usage: Usage) -> int:
        """In nano-dollars, rounded up."""
        for tier in self.tiers:
            if usage.input > tier.above:
                break
        units = (
            max(0, usage.input - usage.cache_read - usage.cache_write) * tier.input
            + usage.cache_read * tier.cache_read
            + usage.cache_write * tier.cache_write
            + usage.output * tier.output
            + (self.per_request if usage.tokens else 0)
        )
        return -(-units // _UNITS_PER_NANO)


class _CachedRates(Struct):
    """A model's rates. Some change with the date or the hour, so `dated` is asked each minute."""

    rates: Rates | None
    dated: ModelInfo | None = None
    minute: int = 0


class Prices:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = {
            name.lower(): Rates((_tier(0, own.input, own.output, own.cache_read, own.cache_write),))
            for name, own in overrides.items()
        }
        self._cache: dict[tuple[str, str], _CachedRates] = {}
        self._looking_up = asyncio.Lock()  # a burst of first calls takes one thread, not all

    async def rates(self, model: str, upstream_url: str) -> Rates | None:
        """None for a model with no known price."""
        if len(model) > _MAX_NAME_LENGTH:
            return None
        cached = self._cache.get((model, upstream_url)) or await self._load(model, upstream_url)
        if cached.dated and cached.minute != (minute := int(time.time() // 60)):
            cached.rates, cached.minute = _current_rates(cached.dated), minute
        return cached.rates

    async def _load(self, model: str, url: str) -> _CachedRates:
        name = model.lower().removeprefix("models/")
        names = (model.lower(), name)
        own = next((n for n in names if n in self._overrides), first_match(self._overrides, names))
        if own is not None:
            return self._store(model, url, _CachedRates(self._overrides[own]))
        async with self._looking_up:
            cached = self._cache.get((model, url))
            return cached or self._store(model, url, await asyncio.to_thread(_look_up, name, url))

    def _store(self, model: str, url: str, cached: _CachedRates) -> _CachedRates:
        if len(self._cache) >= _MAX_MODELS:
            del self._cache[next(iter(self._cache))]
        self._cache[model, url] = cached
        return cached


def _look_up(name: str, url: str) -> _CachedRates:
    model = _find_model(name, url) or _find_model(name.rpartition("/")[2], url)  # openai/gpt-4o
    if model is None:
        return _CachedRates(None)
    return _CachedRates(_current_rates(model), model if isinstance(model.prices, list) else None)


def _find_model(name: str, url: str) -> ModelInfo | None:
    """The price at the provider that the URL names, else at the model's maker.

    The snapshot's own search is not used: it remembers every name it is asked for, without bound.
    """
    providers = _providers()
    hosts = [provider for provider in providers if re.match(provider.api_pattern, url)]
    makers = [p for p in providers if p.model_match and p.model_match.is_match(name)]
    found = (provider.find_model(name, all_providers=providers) for provider in hosts + makers)
    return next(filter(None, found), None)


@cache
def _providers() -> list[Provider]:
    from genai_prices.data import providers

    malloc_trim()  # compiling the list, where it has no bytecode, takes far more
    return providers


def _current_rates(model: ModelInfo) -> Rates | None:
    return listed_rates(model.get_prices(datetime.now(UTC)))


def listed_rates(price: ModelPrice) -> Rates | None:
    """None where the model is billed only by something else, such as hours of audio."""
    rates = (price.input_mtok, price.output_mtok, price.cache_read_mtok, price.cache_write_mtok)
    if any(vars(price).values()) and all(rate is None for rate in (*rates, price.requests_kcount)):
        return None
    starts = {0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))}
    tiers = [
        _tier(start, *(_above(rate, start) for rate in rates))
        for start in sorted(starts, reverse=True)
    ]
    per_thousand = _above(price.requests_kcount, 0) or 0
    return Rates(tuple(tiers), round(per_thousand * _UNITS_PER_DOLLAR / 1000))


def _above(rate: Decimal | TieredPrices | None, start: int) -> Decimal | None:
    if rate is None or isinstance(rate, Decimal):
        return rate
    return next((tier.price for tier in reversed(rate.tiers) if tier.start <= start), rate.base)


def _tier(above: int, *dollars_per_million: Decimal | float | None) -> Tier:
    fresh, output, read, write = (
        None if rate is None else round(rate * (_UNITS_PER_DOLLAR // 10**6))
        for rate in dollars_per_million
    )
    fresh = fresh or 0
    return Tier(
        above=above,
        input=fresh,
        output=output or 0,
        cache_read=fresh if read is None else read,
        cache_write=fresh if write is None else write,
    )
