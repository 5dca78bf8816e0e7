"""One model's rates. Plain tokens are priced in whole numbers, and the rest by genai-prices."""

from __future__ import annotations

import re
from contextlib import suppress
from decimal import Decimal
from functools import cache
from math import ceil
from typing import TYPE_CHECKING

from msgspec import Struct

from proxy.config.policy import Price
from proxy.core.budgets import NANOS
from proxy.core.conversation import Usage, UsageReport
from proxy.metering.malloc_trim import malloc_trim
from proxy.wire.json_access import dump

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice, Provider, TieredPrices

# Rates are kept in 10^-15 dollars, so that the cheapest token is still a whole number.
_UNITS_PER_NANO = 10**6
_UNITS_PER_DOLLAR = 10**15
_PLAIN = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "requests_kcount")
_POSITIVE = re.compile(rb":[0.]*[1-9][\d.e+-]*")  # a member's value in compact JSON
_MAX_SHAPES = 1024

_units_by_shape: dict[int, frozenset[str]] = {}


class Tier(Struct, frozen=True):
    """Rates a token, for all of a call whose input is over `above` tokens."""

    above: int
    input: int
    output: int
    cache_read: int
    cache_write: int


class Rates(Struct, frozen=True):
    tiers: tuple[Tier, ...]  # highest first, and the last is the base; none if tokens aren't billed
    per_request: int = 0
    other_units: tuple[str, ...] = ()  # that have a rate of their own, such as `web_searches`
    price: ModelPrice | None = None  # with those rates
    is_free: bool = False

    def cost(self, usage: Usage) -> int | None:
        """In nano-dollars, rounded up. None if it lacks what the model is billed by."""
        may_have_others = self.other_units and (usage.report or usage.units)
        if may_have_others and (cost := self._with_other_units(usage)) is not None:
            return cost
        if not self.tiers:
            return None
        for tier in self.tiers:
            if usage.input > tier.above:
                break
        fresh = usage.input - usage.cache_read - usage.cache_write
        units = (
            (fresh * tier.input if fresh > 0 else 0)
            + usage.cache_read * tier.cache_read
            + usage.cache_write * tier.cache_write
            + usage.output * tier.output
            + (self.per_request if usage.input or usage.output else 0)
        )
        return -(-units // _UNITS_PER_NANO)

    def _with_other_units(self, usage: Usage) -> int | None:
        given, report = usage.units or {}, usage.report
        if report and not _units_in(report).isdisjoint(self.other_units):
            given = _extract(report) | given
        if not given:
            return None
        counts = {unit: given.get(unit, 0) for unit in self.other_units}
        if not (self.price and any(counts.values())):
            return None
        plain = {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
        }
        # A report's kinds of tokens may add up to more than its total. Its searches still count.
        no_kinds = {unit: 0 for unit in counts if unit.endswith("_tokens")}
        for used in (counts, counts | no_kinds):
            with suppress(ValueError):
                return ceil(self.price.calc_price(plain | used)["total_price"] * NANOS)
        return None


@cache
def providers() -> dict[str, Provider]:
    from genai_prices import data

    malloc_trim()  # compiling the list, where it has no bytecode, takes far more
    return {provider.id: provider for provider in data.providers}


def own_rates(own: Price) -> Rates:
    """Those of the policy. genai-prices is loaded only if one of them is for another unit."""
    plain = (own.input, own.output, own.cache_read, own.cache_write)
    others = {
        "cache_write_1h_mtok": own.cache_write_1h,
        "web_searches_kcount": own.web_searches,
    }
    if all(rate is None for rate in others.values()):
        return Rates((_tier(0, *plain),), is_free=not any(plain))
    from genai_prices.types import ModelPrice

    providers()
    given = {
        key: own.input if rate is None else rate for key, rate in zip(_PLAIN, plain, strict=False)
    }
    given |= {key: rate for key, rate in others.items() if rate is not None}
    return listed_rates(ModelPrice(**{key: Decimal(str(rate)) for key, rate in given.items()}))


def listed_rates(price: ModelPrice) -> Rates:
    given = {key: rate for key, rate in vars(price).items() if rate is not None}
    others = tuple(unit for key, unit in _units().items() if key in given and key not in _PLAIN)
    is_free = not any(given.values())
    if not (is_free or given.keys() & _PLAIN):
        return Rates((), 0, others, price)
    rates = (price.input_mtok, price.output_mtok, price.cache_read_mtok, price.cache_write_mtok)
    starts = {0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))}
    tiers = [
        _tier(start, *(_above(rate, start) for rate in rates))
        for start in sorted(starts, reverse=True)
    ]
    per_request = round((_above(price.requests_kcount, 0) or 0) * _UNITS_PER_DOLLAR / 1000)
    return Rates(tuple(tiers), per_request, others, price, is_free)


@cache
def _units() -> dict[str, str]:
    """The unit that each of genai-prices' rates is for."""
    from genai_prices.data_units import unit_data

    return {about.get("price_key", unit): unit for unit, about in unit_data.items()}


def _units_in(report: UsageReport) -> frozenset[str]:
    """Extraction is slow, and which units it finds follows from the report's shape alone.

    That is the report with only the sign of each number.
    """
    shape = hash((report.provider, report.flavor, _POSITIVE.sub(b":1", dump(report.document))))
    if (units := _units_by_shape.get(shape)) is None:
        if len(_units_by_shape) >= _MAX_SHAPES:
            _units_by_shape.clear()
        units = frozenset(unit for unit, count in _extract(report).items() if count)
        _units_by_shape[shape] = units
    return units


def _extract(report: UsageReport) -> dict[str, float]:
    try:
        _, found = providers()[report.provider].extract_usage(
            report.document, api_flavor=report.flavor
        )
    except (ValueError, TypeError, AttributeError):  # it has a member of another shape
        return {}
    return vars(found)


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
