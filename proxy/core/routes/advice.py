"""A verdict, as the next thing for a model to do."""

from math import ceil

from proxy.core.routes.types import Verdict

_ASK = {
    "credentials": "Ask a person for working credentials.",
    "permission": "Ask a person to grant the permission, and do not look for a way round it.",
    "money": "Ask a person to settle the payment or raise the quota.",
    "policy": "Ask a person how to go on, and do not look for a way round it.",
}


def next_step(verdict: Verdict) -> str:
    match verdict.route:
        case "ok":
            return "Carry on."
        case "repair":
            return _repair(verdict)
        case "inspect":
            return _inspect(verdict)
        case "decide":
            return f"Do not retry. {_ASK[verdict.cause or 'policy']}"
        case "wait":
            when = f"{ceil(verdict.retry_after)} s" if verdict.retry_after else "a few seconds"
            key = ", with the same idempotency key" if verdict.same_key_only else ""
            return f"Wait {when}, then send the request again unchanged{key}."


def _repair(verdict: Verdict) -> str:
    if verdict.fields:
        return f"Correct these fields and send the request again: {', '.join(verdict.fields)}."
    if verdict.location:
        return f"Send the request to {verdict.location} instead."
    if not verdict.failure:
        return "Nothing is there. If you expected something, check the path and the identifier."
    return "Correct the request from the error's text. Sent unchanged, it will fail again."


def _inspect(verdict: Verdict) -> str:
    if verdict.completed_items:
        return (
            "Do not send the whole batch again: some items were completed, including "
            f"{', '.join(verdict.completed_items[:10])}. Send only the items that failed."
        )
    if verdict.partial:
        return "Do not send the whole batch again. Find the items that failed, and send only those."
    target = verdict.location or "the target"
    if not verdict.failure:
        return f"Do not send it again yet. Read {target}, and act on the state you find."
    return (
        f"Do not send it again yet: all or part of it may have completed. Read {target} to see "
        "what happened, then send only what is missing."
    )
