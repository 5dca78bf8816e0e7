"""Reported tokens. A report that makes no sense reads as none, so that the caller counts."""

from typing import Any

from proxy.core.conversation import Usage

_MAX_TOKENS = 10**12


def openai_usage(report: Any) -> Usage | None:
    """Chat Completions and Responses name the same numbers differently."""
    if type(report) is not dict:
        return None
    sent = token_count(report, "prompt_tokens") or token_count(report, "input_tokens")
    made = token_count(report, "completion_tokens") or token_count(report, "output_tokens")
    details = report.get("prompt_tokens_details") or report.get("input_tokens_details")
    # Some compatible servers count reasoning in the total alone.
    made = max(made, token_count(report, "total_tokens") - sent)
    read = min(token_count(details, "cached_tokens"), sent)
    return nonzero_usage(
        sent, made, read, min(token_count(details, "cache_write_tokens"), sent - read)
    )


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


def nonzero_usage(sent: int, made: int, read: int, written: int) -> Usage | None:
    # Servers that don't count report zeros, and no real call is free.
    return Usage(sent, made, read, written) if sent or made else None
