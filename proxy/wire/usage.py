"""Reported tokens. A report that makes no sense reads as none, so that the caller counts."""

from typing import Any

from proxy.core.budgets import NANOS
from proxy.core.conversation import Usage, UsageReport

IMAGE_TOKENS = 1290  # what Gemini bills for an image of the usual size
_MAX_TOKENS = 10**12
_MAX_DOLLARS = 10**6
_TICKS_PER_DOLLAR = 10**10  # xAI's unit
_MAX_TERM_LENGTH = 32


def openai_usage(
    report: Any, tier: Any = None, units: dict[str, float] | None = None
) -> Usage | None:
    """Chat Completions and Responses name the same numbers differently."""
    if type(report) is not dict:
        return None
    sent = token_count(report, "prompt_tokens") or token_count(report, "input_tokens")
    made = token_count(report, "completion_tokens") or token_count(report, "output_tokens")
    details = report.get("prompt_tokens_details") or report.get("input_tokens_details")
    # Some compatible servers count reasoning in the total alone.
    made = max(made, token_count(report, "total_tokens") - sent)
    read = min(token_count(details, "cached_tokens"), sent)
    flavor = "chat" if "prompt_tokens" in report else "responses"
    return nonzero_usage(
        sent,
        made,
        read,
        min(token_count(details, "cache_write_tokens"), sent - read),
        report=UsageReport("openai", flavor, {"usage": report}),
        units=units,
        terms=terms_of(service_tier=tier),
        stated_nanos=_stated_nanos(report),
    )


def media_units(report: Any, *, makes_images: bool) -> dict[str, float]:
    """Of a report from OpenAI's images or audio, which may not say what kind its output is."""
    if type(report) is not dict:
        return {}
    sent = report.get("input_tokens_details") or report.get("input_token_details")
    made = report.get("output_tokens_details") or {"image_tokens": report.get("output_tokens")}
    units = {
        "input_image_tokens": token_count(sent, "image_tokens"),
        "input_audio_tokens": token_count(sent, "audio_tokens"),
        "output_image_tokens": token_count(made, "image_tokens") if makes_images else 0,
    }
    return {unit: count for unit, count in units.items() if count}


def terms_of(**given: Any) -> tuple[tuple[str, str], ...]:
    return tuple(
        (name, value.lower())
        for name, value in given.items()
        if type(value) is str and len(value) <= _MAX_TERM_LENGTH
    )


def _stated_nanos(report: dict[str, Any]) -> int | None:
    if ticks := number(report, "cost_in_usd_ticks", _MAX_DOLLARS * _TICKS_PER_DOLLAR):
        return round(ticks * NANOS / _TICKS_PER_DOLLAR)
    cost = number(report, "cost", _MAX_DOLLARS)
    if cost is None:
        cost = number(report.get("cost"), "total_cost", _MAX_DOLLARS)  # Perplexity
    elif report.get("is_byok"):  # OpenRouter states its fee, and the key's provider bills the rest
        rest = number(report.get("cost_details"), "upstream_inference_cost", _MAX_DOLLARS)
        cost = cost + rest if rest else None
    return None if cost is None else round(cost * NANOS)


def number(holder: Any, key: str, most: int) -> float | None:
    value = holder.get(key) if type(holder) is dict else None
    return value if isinstance(value, (int, float)) and 0 <= value < most else None


def openai_report(usage: Usage | None, sent: str, made: str) -> dict[str, Any]:
    usage = usage or Usage()
    details = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    counts = {sent: usage.input, made: usage.output, "total_tokens": usage.tokens}
    return {**counts, f"{sent}_details": details}


def token_count(report: Any, key: str) -> int:
    value = report.get(key) if type(report) is dict else None
    if isinstance(value, (int, float)) and 0 < value < _MAX_TOKENS:
        return int(value)
    return 0


def nonzero_usage(sent: int, made: int, read: int, written: int, **billing: Any) -> Usage | None:
    """`billing` is any of the other fields of `Usage`."""
    # Servers that don't count report zeros, and no real call is free.
    return Usage(sent, made, read, written, **billing) if sent or made else None
