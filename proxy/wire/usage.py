"""Each provider's way of reporting tokens.

A report that makes no sense reads as none, so that the caller counts for itself.
"""

from typing import Any

from proxy.core.calls import Usage
from proxy.wire.shapes import Json, type_of

_MOST_TOKENS = 10**12


def openai_usage(report: Any) -> Usage | None:
    """Chat Completions and Responses name the same numbers differently."""
    if type(report) is not dict:
        return None
    sent = _count(report, "prompt_tokens") or _count(report, "input_tokens")
    made = _count(report, "completion_tokens") or _count(report, "output_tokens")
    details = report.get("prompt_tokens_details") or report.get("input_tokens_details")
    # Some compatible servers count reasoning in the total alone.
    made = max(made, _count(report, "total_tokens") - sent)
    read = min(_count(details, "cached_tokens"), sent)
    return _usage(sent, made, read, min(_count(details, "cache_write_tokens"), sent - read))


def anthropic_usage(report: Any) -> Usage | None:
    if type(report) is not dict:
        return None
    steps = report.get("iterations")
    # A compaction is billed, but left out of the numbers at the top.
    parts = [step for step in steps if type_of(step) == "compaction"] if type(steps) is list else []
    fresh, made, read, written = (
        sum(_count(part, f"{kind}_tokens") for part in (report, *parts))
        for kind in ("input", "output", "cache_read_input", "cache_creation_input")
    )
    return _usage(fresh + read + written, made, read, written)


def gemini_usage(report: Any) -> Usage | None:
    sent = _count(report, "promptTokenCount") + _count(report, "toolUsePromptTokenCount")
    made = _count(report, "candidatesTokenCount") + _count(report, "thoughtsTokenCount")
    total = _count(report, "totalTokenCount")
    read = min(_count(report, "cachedContentTokenCount"), sent)
    return _usage(sent, total - sent if total > sent else made, read, 0)


def metered_usage(document: Any) -> Usage | None:
    """What an embedding, a moderation or the like reports."""
    if type(document) is not dict:
        return None
    report = document.get("usage")
    usage = openai_usage(report) or gemini_usage(document.get("usageMetadata"))
    if usage and not usage.input and not _count(report, "output_tokens"):
        return Usage(input=usage.tokens)  # a bare total, of an endpoint that only reads
    return usage


def _count(report: Json | Any, key: str) -> int:
    value = report.get(key) if type(report) is dict else None
    if isinstance(value, (int, float)) and 0 < value < _MOST_TOKENS:
        return int(value)
    return 0


def _usage(sent: int, made: int, read: int, written: int) -> Usage | None:
    # Servers that don't count report zeros, and no real call is free.
    return Usage(sent, made, read, written) if sent or made else None
