"""Gates: rules that judge a call before it runs."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from proxy.config.base import Block, Severity, Trigger, as_list, parsed_by, string_list
from proxy.config.patterns import compile_re2


def _valid_path_globs(globs: str | list[str]) -> str | list[str]:
    from wcmatch import glob

    for pattern in string_list(globs):
        if pattern.startswith("!"):
            raise ValueError(f"{pattern!r}: a path glob can't be negated")
        try:
            glob.translate(pattern.replace("\\", "/"), flags=glob.BRACE)
        except Exception as error:  # wcmatch's limit has no public exception class
            raise ValueError(f"{pattern!r} is not a usable glob: {error}") from None
    return globs


def _with_operator(value: Any) -> Any:
    if isinstance(value, dict | Comparison):
        return value
    return {"in": value} if isinstance(value, list) else {"eq": value}


Text = Annotated[str, Field(pattern=r"\S")]
OneOrMore = Text | Annotated[list[Text], Field(min_length=1)]
Pattern = Annotated[str, Field(min_length=1), parsed_by(compile_re2)]
Scalar = bool | int | float | str | None
Bound = int | float
Risk = Literal["discard", "publish", "database", "infrastructure"]


class Comparison(Block):
    """Every operator that is given must hold."""

    model_config = ConfigDict(serialize_by_alias=True)

    gt: Bound | None = Field(None, description="More than this.")
    gte: Bound | None = Field(None, description="This or more.")
    lt: Bound | None = Field(None, description="Less than this.")
    lte: Bound | None = Field(None, description="This or less.")
    eq: Scalar = Field(None, description="Equal to this, ignoring case.")
    ne: Scalar = Field(None, description="Anything but this.")
    in_: list[Scalar] | None = Field(None, alias="in", description="One of these.")
    not_in: list[Scalar] | None = Field(None, description="None of these.")
    matches: Pattern | None = Field(None, description="An RE2 pattern found in the value.")
    not_matches: Pattern | None = Field(None, description="An RE2 pattern not found in it.")

    @model_validator(mode="after")
    def _has_an_operator(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give an operator, such as gt, eq, in or matches")
        for name in self.model_fields_set - {"eq", "ne"}:
            if getattr(self, name) is None:
                raise ValueError(f"{name.rstrip('_')} needs a value")
        return self


class Measure(Block):
    """A number that is read from tools' results. The latest one counts."""

    name: Text = Field(description="What the reviewer is told it is, such as coverage.")
    pattern: Pattern | None = Field(
        None, description="An RE2 pattern whose first group is the number."
    )
    field: Text | None = Field(None, description="The number's dotted path in a JSON result.")
    tool: OneOrMore | None = Field(None, description="Read only these tools' results.")
    command: OneOrMore | None = Field(None, description="Read only these commands' results.")
    below: Bound | None = Field(None, description="Ask for approval if the number is under this.")
    above: Bound | None = Field(None, description="Ask for approval if the number is over this.")
    required: bool = Field(False, description="Also ask if no number has been seen yet.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.pattern is None) == (self.field is None):
            raise ValueError("give either pattern or field")
        if self.pattern and not compile_re2(self.pattern).groups:
            raise ValueError("the pattern needs a group, in parentheses, around the number")
        if self.below is None and self.above is None:
            raise ValueError("give below or above")
        return self


class Conditions(Block):
    """Which calls a rule, or an exception to it, is for."""

    tool: OneOrMore | None = Field(None, description="Globs over tool names.")
    command: OneOrMore | None = Field(None, description="Shell commands, such as git push.")
    risk: Risk | Annotated[list[Risk], Field(min_length=1)] | None = Field(
        None, description="Kinds of shell command: discard, publish, database or infrastructure."
    )
    path: Annotated[OneOrMore, AfterValidator(_valid_path_globs)] | None = Field(
        None, description="Globs over the files that a write changes."
    )
    adds: OneOrMore | None = Field(None, description="Functions called in added code.")
    when: dict[Text, Annotated[Comparison, BeforeValidator(_with_operator)]] = Field(
        {}, description="Tests on arguments, by dotted path."
    )
    measure: Measure | None = Field(None, description="A number from an earlier result.")
    reason: str = Field("", description="A comment, for those who read the policy.")

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.tool or self.command or self.risk or self.path or self.adds or self.when):
            raise ValueError("say which calls it is for: tool, command, risk, path, adds or when")
        return self


class ApprovalRule(Conditions, Trigger):
    """Fires on a call that meets every condition given."""

    model_config = ConfigDict(serialize_by_alias=True)

    reason: str = Field("The policy gates this call", description="Shown to the reviewer.")
    except_: Annotated[list[Conditions], BeforeValidator(as_list)] = Field(
        [], alias="except", description="What the rule lets pass: one set of conditions, or a list."
    )
    route: str | None = Field(None, description="The signal's route: who should decide.")
    severity: Severity = Field("medium", description="The signal's severity.")


class ScopeCreep(Trigger):
    files_percent: int = Field(
        150, ge=100, description="The most files to change, as a percentage of those planned."
    )
    lines: int = Field(
        200, ge=0, description="The most lines to change in a file that was planned as small."
    )
    planned_under: int = Field(
        50, ge=0, description="A file is small if fewer lines than this were planned."
    )


class OtherTenant(Trigger):
    fields: list[Text] = Field([], description="Arguments that name a tenant, by dotted path.")
    allow: list[Text | int] = Field([], description="Other ids that this tenant may name.")


class GateTriggers(Block):
    scope_creep: ScopeCreep = Field(ScopeCreep(), description="Edits outgrow the declared plan.")
    read_only_write: Trigger = Field(Trigger(), description="A write in a read-only workflow.")
    other_tenant: OtherTenant = Field(OtherTenant(), description="A call names another tenant.")
