"""A contract says how to read one API's replies."""

import re
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from proxy.config import places
from proxy.config.base import Block

SHIPPED = Path(__file__).with_name("shipped")

# The five routes, and finer names for them. `proxy.core.routes.outcomes` says what each means.
Outcome = Literal[
    "ok",
    "repair",
    "missing",
    "inspect",
    "conflict",
    "pending",
    "decide",
    "credentials",
    "permission",
    "money",
    "policy",
    "wait",
    "unavailable",
    "uncertain",
    "timeout",
]
CodeOutcome = Outcome | Literal["by_status"]
Scalar = str | bool | int | float | None
Conditions = dict[str, list[Scalar]]


@cache
def shipped_files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(SHIPPED.glob("*.yaml"))}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _checked_place(text: str) -> str:
    places.place(text)
    return text


def _spelled_out(value: Any) -> Any:
    """Bare strings are a `request`, and a single value is a list of one."""
    if value and all(isinstance(one, str) for one in _listed(value)):
        return {"request": _listed(value)}
    if not isinstance(value, dict):
        return value
    for key, wanted in value.items():
        if any(isinstance(one, dict | list) for one in _listed(wanted)):
            raise ValueError(f"{key} takes a value or a list of values")
    return {key: _listed(wanted) for key, wanted in value.items()}


def _checked_conditions(conditions: Conditions) -> Conditions:
    if not conditions:
        raise ValueError("give at least one condition")
    for key, wanted in conditions.items():
        if key == "request":
            for pattern in wanted:
                places.request_pattern(str(pattern))
        elif key == "status":
            if not all(re.fullmatch(r"[1-5](\d\d|xx)", str(status)) for status in wanted):
                raise ValueError(f"a status is written 404 or 4xx, not {wanted}")
        elif key == "effect":
            if not set(wanted) <= {"read", "write"}:
                raise ValueError(f"effect is read or write, not {wanted}")
        elif key != "code":
            places.place(key)
    # Conditions on the body go last, so that most replies are never parsed.
    return dict(sorted(conditions.items(), key=lambda item: item[0].startswith(("$", "code"))))


def _about_the_request(conditions: Conditions) -> Conditions:
    for key in conditions:
        if not key.startswith("request"):
            raise ValueError(f"{key} is not known before the request is sent")
    return conditions


def _checked_argument(name: str) -> str:
    if not name.strip() or name.startswith(("$", "request.body.", "request.query.")):
        raise ValueError(f"{name!r} is not an argument's name, such as order_id or total.amount")
    return name


ArgumentName = Annotated[str, AfterValidator(_checked_argument)]
Place = Annotated[str, AfterValidator(_checked_place)]
Places = Annotated[list[Place], BeforeValidator(_listed)]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Match = Annotated[Conditions, BeforeValidator(_spelled_out), AfterValidator(_checked_conditions)]
Matches = Annotated[list[Match], BeforeValidator(_listed)]
Requests = Annotated[
    list[Annotated[Match, AfterValidator(_about_the_request)]], BeforeValidator(_listed)
]


class Rule(Block):
    when: Match = Field(description="Conditions that must all hold.")
    route: Outcome = Field(description="The route, or a finer name for it.")
    why: str | None = Field(None, description="One sentence for the agent and the reviewer.")


class Batch(Block):
    when: Match | None = Field(None, description="The requests or replies that are such a batch.")
    failed: Places = Field(description="Where the items that failed stand.")
    completed: Places = Field([], description="Where the ids of the items that worked stand.")
    code: Places = Field([], description="Where a failed item's code or status stands within it.")
    route: Outcome = Field("inspect", description="When every item failed, with no known code.")


class LookupRule(Block):
    request: str = Field(description='The write, such as "POST /orders/{id}/refunds".')
    get: str = Field(description="The path and query to read, below the upstream's url.")
    present: Match | None = Field(None, description="The write was applied. Default: a 2xx.")
    absent: Match | None = Field(None, description="It was not. Default: a 404 or 410.")

    @model_validator(mode="after")
    def _can_be_filled(self) -> Self:
        segments = places.request_pattern(self.request).groupindex
        for hole in places.HOLE.findall(self.get):
            if hole.startswith("request."):
                places.place(hole)
            elif hole not in segments:
                raise ValueError(
                    f"{{{hole}}} is neither a {{name}} in `request` nor a place such as "
                    "{request.body.id}"
                )
        path = self.get.partition("?")[0]
        if not re.match("/(?!/)", path) or {".", ".."} & set(unquote(path).split("/")):
            raise ValueError("`get` must start with one / and stay below the upstream's url")
        if (self.present is None) != (self.absent is None):
            raise ValueError("give both `present` and `absent`, or neither")
        if self.present is None and "?" in self.get:
            raise ValueError("a search answers 200 either way, so give `present` and `absent`")
        return self


class Contract(Block):
    source: Texts = Field([], description="The documents that this contract was written from.")
    extends: str | None = Field(None, description="A shipped contract that this one adds to.")
    hosts: Texts = Field([], description="Globs over hosts that use this contract unasked.")
    reads: Requests = Field([], description='Tool names or "METHOD /path" that change nothing.')
    writes: Requests = Field([], description="Those that do, whatever their method or name.")
    rpc: Requests = Field([], description="Those that write by any method, unless in `reads`.")
    idempotency_key: Places = Field([], description="Where a key that the API honours stands.")
    identity: Annotated[list[ArgumentName], BeforeValidator(_listed)] = Field(
        [], description="The arguments that make two writes the same, however else they differ."
    )
    failed_when: Matches = Field([], description="What marks a failure inside a 2xx or a result.")
    code: Places = Field([], description="Where the error code stands, most specific first.")
    code_pattern: str | None = Field(None, description="A regex whose group cuts the code out.")
    codes: dict[CodeOutcome, Annotated[list[str | int], BeforeValidator(_listed)]] = Field(
        {}, description="The codes, or globs over them, that take each route."
    )
    rules: list[Rule] = Field([], description="Tried in order, before batches and codes.")
    batches: list[Batch] = Field([], description="Replies that report on each item.")
    lookups: list[LookupRule] = Field([], description="How to learn whether a write was applied.")
    message: Places = Field([], description="Where the error's text stands. It is never routed on.")
    fields: Places = Field([], description="Where the names of the fields at fault stand.")
    operation_id: Places = Field([], description="Where the operation's id stands.")
    retry_after: Places = Field([], description="Where the seconds to wait stand.")

    _name: str = "contract"

    @property
    def name(self) -> str:
        return self._name

    def outcome_of(self, code: str) -> CodeOutcome | None:
        folded = code.lower()
        globbed = (outcome for glob, outcome in self._globs if fnmatchcase(folded, glob))
        return self._outcomes.get(folded) or next(globbed, None)

    def named(self, name: str, base: "Contract | None" = None) -> "Contract":
        """A copy that knows its name, with everything of its own tried before `base`'s."""
        values = {key: getattr(self, key) for key in Contract.model_fields}
        if base:
            for key, own in values.items():
                if isinstance(own, list):
                    values[key] = own + getattr(base, key)
            values["code_pattern"] = self.code_pattern or base.code_pattern
            values["codes"] = {outcome: list(codes) for outcome, codes in self.codes.items()}
            for code, outcome in base._outcomes.items():
                if self.outcome_of(code) is None:
                    values["codes"].setdefault(outcome, []).append(code)
        copy = Contract.model_construct(**values)
        copy._name = name
        return copy

    @cached_property
    def _outcomes(self) -> dict[str, CodeOutcome]:
        return {str(code).lower(): route for route, codes in self.codes.items() for code in codes}

    @cached_property
    def _globs(self) -> list[tuple[str, CodeOutcome]]:
        return [(code, outcome) for code, outcome in self._outcomes.items() if "*" in code]

    @field_validator("extends")
    @classmethod
    def _is_shipped(cls, name: str | None) -> str | None:
        if name is not None and name not in shipped_files():
            raise ValueError(f"{name!r} is not one of {', '.join(shipped_files())}")
        return name

    @field_validator("code_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            places.code_pattern(pattern)
        return pattern

    @field_validator("idempotency_key")
    @classmethod
    def _is_sent(cls, given: list[str]) -> list[str]:
        if not all(place.startswith("request.") for place in given):
            raise ValueError("the key stands in the request, as in request.header.Idempotency-Key")
        return given

    @field_validator("codes", mode="before")
    @classmethod
    def _known_routes(cls, codes: Any) -> Any:
        known = (*get_args(Outcome), "by_status")
        for route in codes if isinstance(codes, dict) else ():
            if route not in known:
                raise ValueError(f"{route!r} is not a route. Use one of {', '.join(known)}")
        return codes

    @model_validator(mode="after")
    def _one_route_a_code(self) -> Self:
        for outcome, codes in self.codes.items():
            for code in codes:
                if (other := self._outcomes[str(code).lower()]) != outcome:
                    raise ValueError(f"the code {code} is under both {outcome} and {other}")
        return self
