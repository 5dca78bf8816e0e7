"""Tokens and dollars of a model call: the most before it, and what it came to after."""

import asyncio

from proxy.core.budgets import DEFAULT_OUTPUT, Amount
from proxy.core.conversation import Item, ModelReply, ModelRequest, PrefixTokenCount, Usage
from proxy.metering.prices import Rates
from proxy.metering.tokens import TokenCounter

_BATCH_ITEMS = 1000  # items of a history; other requests get their turn between
_PER_MESSAGE = 4  # roles and separators
_PER_MEDIUM = 1000  # an image, a sound or a file


async def input_tokens(counter: TokenCounter, request: ModelRequest) -> int:
    history = request.history
    prefix = request.prefix_tokens or PrefixTokenCount(counted_by=counter.status)
    if prefix.counted_by != (status := counter.status):
        tokens = 0
        for start in range(0, prefix.items, _BATCH_ITEMS):
            tokens += await counter.count(
                _texts(history[start : min(start + _BATCH_ITEMS, prefix.items)])
            )
            await asyncio.sleep(0)
        prefix.tokens, prefix.counted_by = tokens, status
    new = await counter.count([*_texts(history[prefix.items :]), request.tool_text])
    return prefix.tokens + new + _PER_MESSAGE * len(history) + _PER_MEDIUM * request.media


def _texts(items: list[Item]) -> list[str]:
    return [one.call.arguments if one.role == "call" and one.call else one.text for one in items]


def max_output(request: ModelRequest) -> int:
    return (request.output_limit or DEFAULT_OUTPUT) * request.choices


async def usage_of(counter: TokenCounter, reply: ModelReply, sent: int) -> Usage:
    """The provider's own figures, and a count where it gave none or broke off."""
    reported = reply.usage
    if reported and reply.finished:
        return reported
    made = await counter.count([reply.text, *(call.name + call.arguments for call in reply.calls)])
    if reported is None:
        return Usage(sent, made)
    made = max(made, reported.output)
    return Usage(reported.input or sent, made, reported.cache_read, reported.cache_write)


def amount_of(usage: Usage, rates: Rates | None) -> Amount:
    # No real call comes near these, and the stores' counters must not overflow.
    parts = usage.parts or (usage,)
    tokens, nanos = sum(one.tokens for one in parts), sum(map(rates.cost, parts)) if rates else 0
    return Amount(tokens if tokens < 10**12 else 10**12, nanos if nanos < 10**15 else 10**15)
