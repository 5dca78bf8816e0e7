"""What a call costs: the policy's `prices`, then the reply's own word, then genai-prices' list."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from proxy.config.policy import Price
from proxy.core.budgets import Amount
from proxy.core.conversation import Usage
from proxy.core.globs import first_match
from proxy.core.redaction import redact_name
from proxy.metering.rates import Rates, listed_rates, own_rates, providers

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_MAX_MODELS = 1024
_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?[a-z]+\.[a-z]")  # us.amazon.nova-pro-v1:0
_MAX_TERMS = 16
_MAX_NAME_LENGTH = 256
# No real call comes near these, and the stores' counters must not overflow.
_MAX_TOKENS = 10**12
_MAX_NANOS = 10**15

Terms = tuple[tuple[str, str], ...]


class PricedModel(Struct):
    """A model with the policy's rates, or the list's, or none."""

    name: str  # as reports show it
    own: Rates | None = None
    listed: ModelInfo | None = None
    has_variants: bool = False
    by_terms: dict[Terms, Rates] = {}
    minute: int = 0  # some listed rates change with the date or the hour

    def rates(self, terms: Terms = ()) -> Rates | None:
        if self.listed is None:
            return self.own
        if self.minute != (minute := int(time.time() // 60)) or len(self.by_terms) > _MAX_TERMS:
            self.by_terms, self.minute = {}, minute
        terms = terms if self.has_variants else ()
        if (rates := self.by_terms.get(terms)) is None:
            price = self.listed.get_prices(datetime.now(UTC), dict(terms))
            rates = self.by_terms[terms] = listed_rates(price)
        return rates

    def amount(self, usage: Usage) -> Amount:
        rates, tokens = self.rates(usage.terms), min(usage.tokens, _MAX_TOKENS)
        nanos = rates.cost(usage) if rates else None
        if nanos is None:
            return Amount(tokens, 0, tokens, self.name)
        return Amount(tokens, min(nanos, _MAX_NANOS), 0, self.name)

    def most(self, usage: Usage) -> Amount:
        """To reserve. Only a free model needs no dollars, and only it goes on without any."""
        amount = self.amount(usage)
        if amount.nanos or (rates := self.rates()) is None or rates.is_free:
            return amount
        return Amount(amount.tokens, 1, amount.unpriced_tokens, self.name)


class Prices:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = {name.lower(): own for name, own in overrides.items()}
        self._cache: dict[tuple[str, str, str], PricedModel] = {}
        self._looking_up = asyncio.Lock()  # a burst of first calls takes one thread, not all

    async def model(self, name: str, url: str, asked: str = "") -> PricedModel:
        """`asked` is what the request called it, which may be the only name with a price."""
        key = (name[:_MAX_NAME_LENGTH], "" if asked == name else asked[:_MAX_NAME_LENGTH], url)
        return self._cache.get(key) or await self._load(key)

    async def charge(self, usage: Usage, answered: str, asked: str, url: str) -> Amount:
        main = await self.model(answered or asked, url, asked)
        if usage.stated_nanos is not None and main.own is None:
            tokens = min(usage.tokens, _MAX_TOKENS)
            return Amount(tokens, min(usage.stated_nanos, _MAX_NANOS), 0, main.name)
        if not usage.parts:
            return main.amount(usage)
        parts = []
        for part in usage.parts:
            is_main = part.model in ("", answered, asked)
            parts.append((main if is_main else await self.model(part.model, url)).amount(part))
        return Amount(
            sum(part.tokens for part in parts),
            sum(part.nanos for part in parts),
            sum(part.unpriced_tokens for part in parts),
            main.name,
            tuple(parts),
        )

    async def _load(self, key: tuple[str, str, str]) -> PricedModel:
        async with self._looking_up:
            if (found := self._cache.get(key)) is None:
                found = await asyncio.to_thread(self._look_up, *key)
                if len(self._cache) >= _MAX_MODELS:
                    del self._cache[next(iter(self._cache))]
                self._cache[key] = found
            return found

    def _look_up(self, model: str, asked: str, url: str) -> PricedModel:
        shown = redact_name(model.removeprefix("models/"), 100)
        written = [name.lower() for name in (model, asked or model)]
        names = [name.removeprefix("models/") for name in written]
        spellings = list(zip(written, names, strict=True))
        exact = (name for pair in spellings for name in pair if name in self._overrides)
        globs = (first_match(self._overrides, pair) for pair in spellings)
        if (own := next(exact, None) or next(filter(None, globs), None)) is not None:
            return PricedModel(shown, own_rates(self._overrides[own]))
        # On Bedrock a prefix picks the rate, and the name in a reply lacks it.
        if _BEDROCK_ID.match(names[1]) and names[0] in names[1]:
            names.reverse()
        for name in names:
            for spelling in (name, name.rpartition("/")[2]):  # openai/gpt-4o
                if found := _find_model(spelling, url):
                    return PricedModel(shown, None, *found)
        return PricedModel(shown)


def _find_model(name: str, url: str) -> tuple[ModelInfo, bool] | None:
    """At the provider that the URL names, else at the model's maker; and whether tiers apply.

    The snapshot's own search is not used: it remembers every name it is asked for, without bound.
    """
    known = list(providers().values())
    hosts = [provider for provider in known if re.match(provider.api_pattern, url)]
    makers = [p for p in known if p.model_match and p.model_match.is_match(name)]
    makers = [providers()["aws"]] if _BEDROCK_ID.match(name) else makers
    for provider in hosts + makers:
        if model := provider.find_model(name, all_providers=known):
            # One that resells another's model has service tiers of its own.
            return model, bool(model.price_variants) and any(model is m for m in provider.models)
    return None
