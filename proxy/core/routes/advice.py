"""A verdict, as the next thing for a model to do."""

from math import ceil

from proxy.core.routes.types import Outcome

_ASK = {
    "credentials": "Ask a person for working credentials.",
    "permission": "Ask a person to grant the permission, and do not look for a way round it.",
    "money": "Ask a person to settle the payment or raise the quota.",
    "policy": "Ask a person how to go on, and do not look for a way round it.",
}


def next_step(outcome: Outcome) -> str:
    match outcome.route:
        case "ok":
            return "Carry on."
        case "repair":
            return _repair(outcome)
        case "inspect":
            return _inspect(outcome)
        case "decide":
            return f"Do not retry. {_ASK[outcome.cause or 'policy']}"
        case "wait":
            when = f"{ceil(outcome.retry_after)} s" if outcome.retry_after else "a few seconds"
            key = ", with the same idempotency key" if outcome.same_key_only else ""
            return f"Wait {when}, then send the request again unchanged{key}."


def _repair(outcome: Outcome) -> str:
    if outcome.fields:
        return f"Correct these fields and send the request again: {', '.join(outcome.fields)}."
    if outcome.location:
        return f"Send the request to {outcome.location} instead."
    if not outcome.failure:
        return "Nothing is there. If you expected something, check the path and the identifier."
    return "Correct the request from the error's text. Sent unchanged, it will fail again."


def _inspect(outcome: Outcome) -> str:
    if outcome.completed_items:
        return (
            "Do not send the whole batch again: some items were completed, including "
            f"{', '.join(outcome.completed_items[:10])}. Send only the items that failed."
        )
    if outcome.partial:
        return "Do not send the whole batch again. Find the items that failed, and send only those."
    target = outcome.location or "the target"
    if not outcome.failure:
        return f"Do not send it again yet. Read {target}, and act on the state you find."
    return (
        f"Do not send it again yet: all or part of it may have completed. Read {target} to see "
        "what happened, then send only what is missing."
    )
