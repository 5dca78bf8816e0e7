"""Parsing the inbox's queries and decision forms."""

from typing import Any, Literal, TypeVar
from urllib.parse import urlencode

from pydantic import Field

from proxy.core.decisions import DecisionRequest
from proxy.core.problems import Refusal
from proxy.core.validation import validate
from proxy.review.inputs import DECISION_BODIES, Name, SignalFilter
from proxy.review.routes import ReviewerRequest

Item = TypeVar("Item")

_DICT_FIELDS = ("budget", "answers")


class ListQuery(SignalFilter):
    """The list's filters, which go along to a signal's page and back, and what was just done."""

    page: int = Field(1, ge=1, le=10**6)
    cursor: str | None = Field(None, max_length=1000)
    done: Literal["ack", "approve", "reject", "resume", "close"] | None = None
    count: int = Field(1, ge=0)
    skipped: int = Field(0, ge=0)
    stopped: int = Field(0, ge=0)  # of those resumed, the runs that will not go on
    signal: Name | None = None

    @property
    def filters(self) -> dict[str, str]:
        return self.model_dump(include=set(SignalFilter.model_fields), exclude_none=True)

    def paginate(self, items: list[Item], size: int) -> tuple[list[Item], bool]:
        """This page's items, and whether there is a next page."""
        end = self.page * size
        return items[end - size : end], len(items) > end

    def link(self, path: str, **more: Any) -> str:
        query = {name: value for name, value in (self.filters | more).items() if value is not None}
        return f"{path}?{urlencode(query)}" if query else path


def parse_decision_form(req: ReviewerRequest, form: dict[str, str]) -> DecisionRequest:
    """One form serves all five buttons, so the fields of the other decisions are dropped."""
    decision = next((name for name in DECISION_BODIES if name == req["decision"]), None)
    if decision is None:
        raise Refusal("not-found", f"The decisions are: {', '.join(DECISION_BODIES)}.")
    given: dict[str, Any] = {name: text for name, text in form.items() if name not in _DICT_FIELDS}
    for name, text in form.items():
        group, dot, key = name.partition(".")
        if dot and group in _DICT_FIELDS:
            given.setdefault(group, {})[key] = text
        elif dot and group == "chosen":  # an answer that is typed in wins over an option
            given.setdefault("answers", {}).setdefault(key, text)
    if "for" in req.http.query:
        given["for"] = req.http.query["for"]
    if form.get("top_up") == "none":
        given.pop("budget", None)
    if decision != "close":
        given.pop("reason", None)
    if decision == "ack":  # an ack is valid even if the signal has changed
        given.pop("version", None)
    body = DECISION_BODIES[decision]
    takes = {field.alias or name for name, field in body.model_fields.items()}
    fields = {name: value for name, value in given.items() if name in takes}
    return validate(body, fields).to_order(decision, req.access.name)


def unused_fields(form: dict[str, str], order: DecisionRequest) -> dict[str, str]:
    """What the form keeps after a decision that leaves its signal open."""
    used = {"csrf", "version", "call", "until", "shown", "unknown_writes", "top_up"}
    if order.decision != "ack":
        used |= {"note", "tell", "answer", "useful"}
    return {name: text for name, text in form.items() if name not in used}
