"""The route table: what each category of reply means for a read and for a write."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, structs

from proxy.core.routes.types import Cause, Outcome, Route


class CategoryInfo(NamedTuple):
    read: Route
    write: Route
    explanation: str
    failure: bool = True
    outage: bool = False
    cause: Cause | None = None


# Where a reply has several errors, the one listed first here decides.
CATEGORIES: dict[str, CategoryInfo] = {
    "timeout": CategoryInfo("wait", "inspect", "no answer came in time", outage=True),
    "uncertain": CategoryInfo("wait", "inspect", "the service failed", outage=True),
    "credentials": CategoryInfo(
        "decide", "decide", "the credentials were refused", cause="credentials"
    ),
    "permission": CategoryInfo("decide", "decide", "a permission is missing", cause="permission"),
    "money": CategoryInfo("decide", "decide", "a payment or quota is in the way", cause="money"),
    "policy": CategoryInfo("decide", "decide", "a policy forbids it", cause="policy"),
    "decide": CategoryInfo("decide", "decide", "a person has to decide", cause="policy"),
    "inspect": CategoryInfo("inspect", "inspect", "the outcome is unknown or partial"),
    "failed": CategoryInfo("repair", "inspect", "it failed, and nothing says how far it got"),
    "conflict": CategoryInfo(
        "inspect", "inspect", "the target's state is in the way", failure=False
    ),
    "pending": CategoryInfo(
        "wait", "inspect", "it was accepted but is not finished", failure=False
    ),
    "repair": CategoryInfo("repair", "repair", "the request has to be corrected"),
    "missing": CategoryInfo("repair", "repair", "the target does not exist"),
    "moved": CategoryInfo("repair", "repair", "the target is at another address", failure=False),
    "unavailable": CategoryInfo("wait", "wait", "the service can't take it now", outage=True),
    "wait": CategoryInfo("wait", "wait", "it may work later, unchanged"),
    "ok": CategoryInfo("ok", "ok", "it worked", failure=False),
}
UNCERTAIN = ("uncertain", "timeout")


class Diagnosis(Struct):
    """The category that one source of evidence gives a reply."""

    category: str
    evidence: str  # the subject of the verdict's sentence: "Status 429"
    response_class: str
    code: str | None = None
    unmapped: bool = False
    partial: bool = False  # even with no `completed` item to show for it
    completed: list[str] = []
    why: str | None = None  # a whole sentence, in place of the usual one


def most_severe(categories: Iterable[str]) -> str:
    return min(categories, key=list(CATEGORIES).index)


def verdict_of(diagnosis: Diagnosis, writes: bool, safe_because: str | None = None) -> Outcome:
    """`safe_because` is the reason, if any, that this write does no harm when it is repeated."""
    info = CATEGORIES[diagnosis.category]
    route = info.write if writes else info.read
    explanation = info.explanation
    if diagnosis.category in UNCERTAIN:
        if not writes:
            explanation += ", and a request that changes nothing can be repeated"
        elif safe_because:
            route = "wait"
            explanation += f", and a repeat is safe because {safe_because}"
        else:
            explanation += ", and the write may have been applied"
    is_empty_read = diagnosis.category == "missing" and not writes
    return Outcome(
        route=route,
        why=diagnosis.why or f"{diagnosis.evidence}: {explanation}.",
        response_class=diagnosis.response_class,
        code=diagnosis.code,
        unmapped=diagnosis.unmapped,
        failure=info.failure and not is_empty_read,
        timeout=diagnosis.category == "timeout",
        outage=info.outage,
        cause=info.cause,
        pending=diagnosis.category == "pending",
        partial=diagnosis.partial or bool(diagnosis.completed),
        completed_items=diagnosis.completed,
    )


def limit_wait(outcome: Outcome, longest: float) -> Outcome:
    """A wait of more than `longest` seconds is for a person to decide on."""
    if outcome.route != "wait" or (outcome.retry_after or 0) <= longest:
        return outcome
    why = f"The service asks for a wait of {outcome.retry_after:.0f} s; the limit is {longest:g} s."
    cause: Cause = "policy" if outcome.outage else "money"
    return structs.replace(outcome, route="decide", why=why, cause=cause)
