"""The tokens of a model call: the most before it, and what it came to after."""

import asyncio

from msgspec.structs import replace

from proxy.core.budgets import DEFAULT_OUTPUT
from proxy.core.conversation import Item, ModelReply, ModelRequest, PrefixTokenCount, Usage
from proxy.metering.tokens import TokenCounter

_BATCH_ITEMS = 1000  # items of a history; other requests get their turn between
_NO_PREFIX = PrefixTokenCount()
_PER_MESSAGE = 4  # roles and separators
_PER_MEDIUM = 1000  # an image, a sound or a file


async def input_tokens(counter: TokenCounter, request: ModelRequest) -> int:
    history = request.history
    prefix = request.prefix_tokens or _NO_PREFIX
    first = request.instruction_items
    end = first + prefix.items
    status = counter.status
    done, tokens = (prefix.counted_items, prefix.tokens) if prefix.counted_by == status else (0, 0)
    if done < prefix.items:
        for start in range(first + done, end, _BATCH_ITEMS):
            if start > first + done:
                await asyncio.sleep(0)
            tokens += await counter.count(_texts(history[start : min(start + _BATCH_ITEMS, end)]))
        prefix.tokens, prefix.counted_items, prefix.counted_by = tokens, end - first, status
    new = await counter.count([*_texts(history[:first] + history[end:]), request.tool_text])
    return tokens + new + _PER_MESSAGE * len(history) + _PER_MEDIUM * request.media


def _texts(items: list[Item]) -> list[str]:
    return [one.call.arguments if one.role == "call" and one.call else one.text for one in items]


def max_output(request: ModelRequest) -> int:
    return (request.output_limit or DEFAULT_OUTPUT) * request.choices


async def usage_of(counter: TokenCounter, reply: ModelReply, sent: int) -> Usage:
    """The provider's own figures, and a count where it gave none or broke off."""
    reported = reply.usage
    if reported and reply.finished and not reply.failed:
        return reported
    said = [reply.text, reply.other_text, *(call.name + call.arguments for call in reply.calls)]
    made = await counter.count(said) + reply.media_tokens
    if reported is None:
        return Usage(sent, made)
    made = max(made, reported.output)
    parts = reported.parts and (*reported.parts, Usage(0, made - reported.output))
    return replace(reported, input=reported.input or sent, output=made, parts=parts)
