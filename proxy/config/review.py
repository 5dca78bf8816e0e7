"""The policy's keys for reviewers, notifications, routing and timeouts."""

import base64
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from proxy.config.addresses import checked_listen, checked_upstream_url
from proxy.config.base import Block, Severity
from proxy.config.gates import OneOrMore
from proxy.config.names import Key, TenantName

_YEAR = 366 * 86400


def signing_key(secret: str) -> bytes:
    """Standard Webhooks writes a key in base64. Any other text is the key as it stands."""
    try:
        encoded = secret.removeprefix("whsec_").rstrip("=")
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        if secret.startswith("whsec_"):
            raise ValueError("what follows `whsec_` must be base64") from None
        return secret.encode()


def _secret(secret: str) -> str:
    if not signing_key(secret.strip()):
        raise ValueError("the secret can't be empty")
    return secret.strip()


def _public_url(url: str) -> str:
    if "?" in checked_upstream_url(url):
        raise ValueError("the URL can't have a ?query")
    return url.rstrip("/")


def _split_command(command: Any) -> Any:
    return shlex.split(command) if isinstance(command, str) else command


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Url = Annotated[str, AfterValidator(checked_upstream_url)]
Command = Annotated[list[str], Field(min_length=1), BeforeValidator(_split_command)]
Severities = Annotated[list[Severity], BeforeValidator(_as_list)]


class Reviewer(Block):
    token: Key = Field(repr=False, description="Sent as `Authorization: Bearer`.")
    tenants: list[TenantName] | None = Field(None, description="Only these tenants.")
    routes: list[str] | None = Field(
        None, description="Only signals on these routes, such as fallback_automation."
    )


class Admin(Block):
    listen: Annotated[str, AfterValidator(checked_listen)] = Field(
        "127.0.0.1:8788",
        description="The host:port for reviewers. It must differ from the agents'.",
    )
    url: Annotated[str, AfterValidator(_public_url)] | None = Field(
        None, description="Where reviewers reach the inbox, for links. Default: `listen`."
    )
    reviewers: dict[str, Reviewer] = Field(
        {}, description="Reviewers by name. With none, Mayday makes a token and prints it."
    )


class Destination(Block):
    webhook: Url | None = Field(None, repr=False, description="A URL to post the signal to.")
    secret: Annotated[str, AfterValidator(_secret)] | None = Field(
        None, repr=False, description="Signs the webhook, following Standard Webhooks."
    )
    slack: Url | None = Field(None, repr=False, description="A Slack incoming webhook's URL.")
    command: Command | None = Field(
        None, description="A program and its arguments. It gets the signal on standard input."
    )
    decisions: bool = Field(
        False, description="Also send `signal.decided` for each decision, on any route."
    )
    timeout: float = Field(5, gt=0, le=600, description="Seconds that one attempt may take.")
    group_after: int = Field(
        3, ge=1, description="How many similar signals each get a message of their own."
    )
    group_seconds: float = Field(
        10,
        ge=0,
        le=3600,
        description="How long to collect further ones into one message. 0 never groups.",
    )
    give_up_after: float = Field(
        86400,
        ge=0,
        le=_YEAR,
        description="Seconds of failed attempts before a message is a dead letter.",
    )

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.webhook, self.slack, self.command)) != 1:
            raise ValueError("give exactly one of webhook, slack and command")
        if self.secret and not self.webhook:
            raise ValueError("only a webhook is signed with a `secret`")
        return self


class Judgment(Block):
    upstream: str = Field(description="A model upstream, with its credential in `headers`.")
    model: str = Field(min_length=1, description="The model to ask.")
    format: Literal[
        "chat", "responses", "messages", "gemini", "converse", "invoke", "interactions"
    ] = Field("chat", description="The API that the upstream speaks.")
    path: Annotated[str, Field(pattern=r"^/\S*$")] | None = Field(
        None, description="Below the upstream's URL. Default: the format's usual one."
    )
    timeout: float = Field(30, gt=0, le=600, description="Seconds to wait for a draft.")
    per_minute: int = Field(
        20, ge=1, description="The most drafts a minute, across replicas. Further signals get none."
    )


class RoutingRow(Block):
    """Fits a signal that meets every condition given."""

    trigger: OneOrMore | None = Field(None, description="Globs over triggers.")
    type: OneOrMore | None = Field(None, description="Globs over signal types.")
    tool: OneOrMore | None = Field(None, description="Globs over tool names.")
    severity: Severities | None = Field(None, description="One severity, or several.")
    tenant: OneOrMore | None = Field(None, description="Globs over tenants.")
    route: str = Field(description="A built-in route, or a name under `notify`.")


class OnTimeout(Block):
    after: float = Field(gt=0, le=_YEAR, description="Seconds from when the signal is raised.")
    action: Literal["escalate", "close", "default"] = Field(
        description="Raise its severity, close its run, or take its questions' defaults."
    )
    route: str | None = Field(
        None, description="The route of an escalated signal. Default: unchanged."
    )


class QuestionTimeout(Block):
    shortest: float = Field(
        60, ge=0, le=_YEAR, description="A person always gets at least this many seconds to answer."
    )


class ReviewSettings(Block):
    """Top-level keys."""

    admin: Admin = Field(Admin(), description="The reviewers' listener, and who may use it.")
    notify: dict[str, Destination] = Field(
        {},
        description="Where to send signals, by signal route. Give one of `webhook`, `slack` and "
        "`command`.",
    )
    judgment: Judgment | None = Field(
        None, description="A model that drafts summaries and suggests routes. It decides nothing."
    )


class ReviewRules(Block):
    """Keys that a tenant or workflow may set."""

    routing: list[RoutingRow] = Field(
        [], description="Picks each signal's route. The last row whose conditions all hold wins."
    )
    on_timeout: OnTimeout | None = Field(
        None, description="What to do when nobody answers a signal that pauses or blocks."
    )
    question_timeout: QuestionTimeout | None = Field(
        None, description="Lets an agent's question take its default after the agent's own timeout."
    )
    resume_after_outage: bool = Field(
        False, description="Resolve an outage's signals when the upstream answers again."
    )
