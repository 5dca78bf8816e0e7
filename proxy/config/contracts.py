"""A contract says how to read one API's replies."""

import re
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from proxy.config.base import Block, as_list, parsed_by
from proxy.config.selectors import PLACEHOLDER, code_pattern, parse_selector, request_pattern

SHIPPED = Path(__file__).with_name("shipped")

# The five routes, and finer names for them. `proxy.core.routes.categories` says what each means.
Category = Literal[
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
CodeCategory = Category | Literal["by_status"]
Scalar = str | bool | int | float | None
Conditions = dict[str, list[Scalar]]


@cache
def shipped_files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(SHIPPED.glob("*.yaml"))}


def _expanded(value: Any) -> Any:
    """Expand shorthands: bare strings are a `request`, and a single value is a list of one."""
    if value and all(isinstance(one, str) for one in as_list(value)):
        return {"request": as_list(value)}
    if not isinstance(value, dict):
        return value
    for key, wanted in value.items():
        if any(isinstance(one, dict | list) for one in as_list(wanted)):
            raise ValueError(f"{key} takes a value or a list of values")
    return {key: as_list(wanted) for key, wanted in value.items()}


def _checked_conditions(conditions: Conditions) -> Conditions:
    if not conditions:
        raise ValueError("give at least one condition")
    for key, wanted in conditions.items():
        if key == "request":
            for pattern in wanted:
                request_pattern(str(pattern))
        elif key == "status":
            if not all(re.fullmatch(r"[1-5](\d\d|xx)", str(status)) for status in wanted):
                raise ValueError(f"a status is written 404 or 4xx, not {wanted}")
        elif key == "effect":
            if not set(wanted) <= {"read", "write"}:
                raise ValueError(f"effect is read or write, not {wanted}")
        elif key != "code":
            parse_selector(key)
    # Conditions on the body go last, so that most replies are never parsed.
    return dict(sorted(conditions.items(), key=lambda item: item[0].startswith(("$", "code"))))


def _checked_request_only(conditions: Conditions) -> Conditions:
    for key in conditions:
        if not key.startswith("request"):
            raise ValueError(f"{key} is not known before the request is sent")
    return conditions


def _checked_argument(name: str) -> str:
    if not name.strip() or name.startswith(("$", "request.body.", "request.query.")):
        raise ValueError(f"{name!r} is not an argument's name, such as order_id or total.amount")
    return name


ArgumentName = Annotated[str, AfterValidator(_checked_argument)]
SelectorText = Annotated[str, parsed_by(parse_selector)]
Selectors = Annotated[list[SelectorText], BeforeValidator(as_list)]
Regex = Annotated[str, parsed_by(code_pattern)]
Texts = Annotated[list[str], BeforeValidator(as_list)]
Match = Annotated[Conditions, BeforeValidator(_expanded), AfterValidator(_checked_conditions)]
Matches = Annotated[list[Match], BeforeValidator(as_list)]
Requests = Annotated[
    list[Annotated[Match, AfterValidator(_checked_request_only)]], BeforeValidator(as_list)
]


class Rule(Block):
    when: Match = Field(description="Conditions that must all hold.")
    route: Category = Field(description="The route, or a finer name for it.")
    why: str | None = Field(None, description="One sentence for the agent and the reviewer.")


class Batch(Block):
    when: Match | None = Field(None, description="Which requests or replies are such a batch.")
    failed: Selectors = Field(description="The place of the items that failed.")
    completed: Selectors = Field([], description="The place of the ids of the items that worked.")
    code: Selectors = Field(
        [], description="The place of a failed item's code or status, within the item."
    )
    route: Category = Field("inspect", description="The route of a failed item with no known code.")


class LookupRule(Block):
    request: str = Field(description='The write, such as "POST /orders/{id}/refunds".')
    get: str = Field(description="The path and query to read, below the upstream's url.")
    present: Match | None = Field(
        None, description="Conditions that show the write happened. Default: a 200."
    )
    absent: Match | None = Field(
        None, description="Conditions that show it didn't. Default: a 404 or 410."
    )

    @model_validator(mode="after")
    def _check_placeholders(self) -> Self:
        segments = request_pattern(self.request).groupindex
        for placeholder in PLACEHOLDER.findall(self.get):
            if placeholder.startswith("request."):
                parse_selector(placeholder)
            elif placeholder not in segments:
                raise ValueError(
                    f"{{{placeholder}}} is neither a {{name}} in `request` nor a place such as "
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
    hosts: Texts = Field(
        [], description="Globs over hosts that get this contract without naming it."
    )
    reads: Requests = Field([], description='Tool names or "METHOD /path" that change nothing.')
    writes: Requests = Field([], description="Requests that write, whatever their method or name.")
    rpc: Requests = Field(
        [], description="Requests that write by any method, unless they are in `reads`."
    )
    idempotency_key: Selectors = Field(
        [], description="The place of an idempotency key that the API honours."
    )
    identity: Annotated[list[ArgumentName], BeforeValidator(as_list)] = Field(
        [], description="The arguments that make two writes the same, however else they differ."
    )
    failed_when: Matches = Field(
        [], description="Conditions, any of which marks a failure inside a 2xx or a tool's result."
    )
    code: Selectors = Field([], description="The places of the error code, most specific first.")
    code_pattern: Regex | None = Field(
        None, description="An RE2 pattern whose one group extracts the code from that place."
    )
    codes: dict[CodeCategory, Annotated[list[str | int], BeforeValidator(as_list)]] = Field(
        {}, description="The codes, or globs over them, that take each route."
    )
    rules: list[Rule] = Field([], description="Tried in order, before batches and codes.")
    batches: list[Batch] = Field([], description="Replies that report on each item.")
    lookups: list[LookupRule] = Field([], description="How to learn whether a write was applied.")
    message: Selectors = Field(
        [], description="The place of the error's text. It never affects the route."
    )
    fields: Selectors = Field([], description="The place of the names of the faulty fields.")
    operation_id: Selectors = Field([], description="The place of the operation's id.")
    retry_after: Selectors = Field([], description="The place of the number of seconds to wait.")

    _name: str = "contract"

    @property
    def name(self) -> str:
        return self._name

    def category_of(self, code: str) -> CodeCategory | None:
        folded = code.lower()
        globbed = (category for glob, category in self._globs if fnmatchcase(folded, glob))
        return self._categories.get(folded) or next(globbed, None)

    def named(self, name: str, base: "Contract | None" = None) -> "Contract":
        """A copy that knows its name, with everything of its own tried before `base`'s."""
        values = {key: getattr(self, key) for key in Contract.model_fields}
        if base:
            for key, own in values.items():
                if isinstance(own, list):
                    values[key] = own + getattr(base, key)
            values["code_pattern"] = self.code_pattern or base.code_pattern
            values["codes"] = {category: list(codes) for category, codes in self.codes.items()}
            for code, category in base._categories.items():
                if self.category_of(code) is None:
                    values["codes"].setdefault(category, []).append(code)
        copy = Contract.model_construct(**values)
        copy._name = name
        return copy

    @cached_property
    def _categories(self) -> dict[str, CodeCategory]:
        return {str(code).lower(): route for route, codes in self.codes.items() for code in codes}

    @cached_property
    def _globs(self) -> list[tuple[str, CodeCategory]]:
        return [(code, category) for code, category in self._categories.items() if "*" in code]

    @field_validator("extends")
    @classmethod
    def _is_shipped(cls, name: str | None) -> str | None:
        if name is not None and name not in shipped_files():
            raise ValueError(f"{name!r} is not one of {', '.join(shipped_files())}")
        return name

    @field_validator("idempotency_key")
    @classmethod
    def _check_in_request(cls, given: list[str]) -> list[str]:
        if not all(text.startswith("request.") for text in given):
            raise ValueError("the key stands in the request, as in request.header.Idempotency-Key")
        return given

    @field_validator("codes", mode="before")
    @classmethod
    def _known_routes(cls, codes: Any) -> Any:
        known = (*get_args(Category), "by_status")
        for route in codes if isinstance(codes, dict) else ():
            if route not in known:
                raise ValueError(f"{route!r} is not a route. Use one of {', '.join(known)}")
        return codes

    @model_validator(mode="after")
    def _check_codes_unique(self) -> Self:
        for category, codes in self.codes.items():
            for code in codes:
                if (other := self._categories[str(code).lower()]) != category:
                    raise ValueError(f"the code {code} is under both {category} and {other}")
        return self
