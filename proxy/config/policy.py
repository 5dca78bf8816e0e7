"""The policy file as a whole."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import AfterValidator, Field, field_validator

from proxy.config.access_keys import HASHED
from proxy.config.addresses import (
    checked_listen,
    checked_store_url,
    checked_trace_url,
    checked_upstream_url,
)
from proxy.config.base import Block, walk
from proxy.config.contracts import Contract
from proxy.config.errors import KeyPath
from proxy.config.merging import merge_blocks, merge_rules, strictest
from proxy.config.names import HeaderName, HeaderValue, Key, TenantName, UpstreamName
from proxy.config.review import ReviewSettings
from proxy.config.rules import Rules

MB = 1024 * 1024

_SECRET_NAME = re.compile(r"auth|key|token|secret|pass|cookie|sig|credential|session", re.I)
_LOOKS_RANDOM = re.compile(r"(?=.*\d)[\w+/=.-]{20,}")

Rate = Annotated[float, Field(ge=0, le=10**6)]


class AwsSigning(Block):
    region: str = Field(pattern=r"^[a-z0-9-]+$", description="Such as `us-east-1`.")
    service: str = Field(
        "bedrock", pattern=r"^[a-z0-9-]+$", description="The service's name in a signature."
    )


class Signing(Block):
    aws: AwsSigning = Field(description="Signature Version 4, with Mayday's own AWS credentials.")


class Upstream(Block):
    kind: Literal["model", "http", "mcp"] = Field(
        description="A model API, HTTP tool or MCP server."
    )
    url: Annotated[str, AfterValidator(checked_upstream_url)] = Field(
        description="Only what is below this URL can be reached."
    )
    headers: dict[HeaderName, HeaderValue] = Field(
        {}, repr=False, description="Set on each request, such as the real credential."
    )
    sign: Signing | None = Field(
        None, description="Sign each request, in place of any signature of the client's."
    )
    timeout: float | None = Field(
        None,
        gt=0,
        description="Seconds of silence before giving up. Default: 600 for `model`, 60 for "
        "`http`, 300 for `mcp`. A client that reads nothing for as long, or for 60, is cut off.",
    )
    contract: str | None = Field(
        None, description="A contract's name, a file beside the policy, or the contract itself."
    )
    advice: Literal["headers", "body"] = Field(
        "headers", description="`body` wraps an HTTP tool's failure in a problem document."
    )
    name_header: HeaderName | None = Field(
        None, description="For `http`: the header that names the tool, where many share one URL."
    )
    allow_unjudged: list[str] = Field(
        [], description="Paths to pass although Mayday can't check what the model generates."
    )
    ask_for_usage: bool = Field(
        True, description="Ask for usage in a stream that wouldn't report it."
    )


class TenantRules(Rules):
    workflows: dict[str, Rules] = Field({}, description="Rules by `Mayday-Workflow` name.")

    @field_validator("workflows")
    @classmethod
    def _share_the_tenants_days(cls, workflows: dict[str, Rules]) -> dict[str, Rules]:
        for name, rules in workflows.items():
            if "timezone" in rules.budgets.model_fields_set:
                raise ValueError(f"`budgets.timezone` is the tenant's, so {name} can't set it")
        return workflows


class Defaults(TenantRules):
    allow_keyless: bool = Field(
        False, description="Let a tenant without keys call when `listen` is not loopback."
    )


class Tenant(Defaults):
    keys: list[Key] = Field(
        [], repr=False, description="A request must carry one of these. Each may be `sha256:HEX`."
    )
    plan: str | None = Field(None, description="A name under `plans`.")


class Price(Block):
    """Dollars per million tokens."""

    input: Rate = Field(description="Dollars per million input tokens.")
    output: Rate = Field(description="Dollars per million output tokens.")
    cache_read: Rate | None = Field(None, description="For cached input. Default: `input`.")
    cache_write: Rate | None = Field(None, description="For caching input. Default: `input`.")
    cache_write_1h: Rate | None = Field(
        None, description="For caching input for an hour. Default: `cache_write`."
    )
    web_searches: Rate | None = Field(
        None, description="Dollars per thousand searches. Default: 0."
    )


class Limits(Block):
    body_bytes: int = Field(64 * MB, gt=0, description="The largest body that is read whole.")
    decompressed_bytes: int = Field(64 * MB, gt=0, description="The same, once decompressed.")
    buffered_bytes: int = Field(
        256 * MB,
        gt=0,
        description="One process's requests and replies, held ones included, may take twice this "
        "in memory: as bytes, and parsed. Past that, a large request gets `too-early` and a "
        "large reply waits.",
    )
    upload_bytes: int = Field(
        1024 * MB,
        gt=0,
        description="The largest request to an HTTP tool that is neither JSON nor a form.",
    )
    event_bytes: int = Field(16 * MB, gt=0, description="The largest event in a stream.")
    withheld_bytes: int = Field(
        32 * MB, gt=0, description="The most of one reply that is kept back to be checked."
    )
    reply_calls: int = Field(
        256,
        gt=0,
        description="The most tool calls in one reply. A reply with more is charged, and refused "
        "as `upstream-failed`.",
    )
    holds: int = Field(2000, ge=0, description="The most replies held at once by one process.")
    open_signals: int = Field(
        10_000,
        gt=0,
        description="The most unresolved signals that pause or block, for each tenant. At the "
        "limit, no new run starts.",
    )


class Retention(Block):
    days: float = Field(90, gt=0, le=36_500, description="How long finished records are kept.")


def _default_upstreams() -> dict[str, Upstream]:
    return {
        "openai": Upstream(kind="model", url="https://api.openai.com"),
        "anthropic": Upstream(kind="model", url="https://api.anthropic.com"),
        "gemini": Upstream(kind="model", url="https://generativelanguage.googleapis.com"),
    }


class Policy(ReviewSettings):
    listen: Annotated[str, AfterValidator(checked_listen)] = Field(
        "127.0.0.1:8787", description="The host:port for agents."
    )
    allow_keyless: bool = Field(
        False,
        description="With no tenants listed, let agents call without a key when `listen` is not "
        "loopback.",
    )
    allowed_hosts: list[str] = Field([], description="More names to accept in `Host`.")
    allowed_origins: list[str] = Field([], description="Web origins that may call Mayday.")
    store: Annotated[str, AfterValidator(checked_store_url)] = Field(
        "sqlite:///.mayday/state.db",
        repr=False,
        description="`sqlite:///PATH`, `redis://HOST` or `redis+sentinel://HOSTS/NAME`.",
    )
    tokenizer: Literal["tiktoken", "estimate"] = Field(
        "tiktoken", description="`estimate` counts bytes / 4, and loads no vocabulary."
    )
    upstreams: dict[UpstreamName, Upstream] = Field(
        default_factory=_default_upstreams,
        description="What agents can reach. Listing any replaces the default three: openai, "
        "anthropic and gemini.",
    )
    contracts: dict[str, Contract] = Field(
        {}, description="Your own contracts, each written here or given as a file's path."
    )
    prices: dict[str, Price] = Field({}, description="Prices by model name or glob.")
    defaults: Defaults = Field(Defaults(), description="The rules for every tenant.")
    plans: dict[str, TenantRules] = Field(
        {}, description="Rules that several tenants share, merged between `defaults` and theirs."
    )
    tenants: dict[TenantName, Tenant] = Field(
        {},
        description='Each tenant takes every key of `defaults`, and `keys` and `plan`. "*" '
        "stands for any other name.",
    )
    trace_url: Annotated[str, AfterValidator(checked_trace_url)] | None = Field(
        None, description="A URL with `{trace_id}` in it, which links a signal to its trace."
    )
    limits: Limits = Field(Limits(), description="Sizes and counts past which Mayday refuses.")
    retention: Retention = Field(Retention(), description="How long records are kept.")

    def tenant(self, name: str) -> Tenant | None:
        if not self.tenants:
            return _ONLY_TENANT if name == "default" else None
        if name == "default":
            return self.tenants.get(name)
        return self.tenants.get(name) or self.tenants.get("*")

    def rules_for(self, tenant: str, workflow: str | None = None) -> Rules:
        entry = tenant if tenant in self.tenants else "*"
        if rules := self._merged.get((entry, workflow)):
            return rules
        if workflow not in self.workflows_of(entry):
            workflow = None
        own = self.tenants.get(entry, _ONLY_TENANT)
        # Tenants with no rules of their own share their plan's.
        source = ("plans", own.plan or 0) if own.model_fields_set <= _NO_RULES else entry
        if (source, workflow) not in self._merged:
            blocks = self.blocks_of(entry, workflow)
            self._merged[source, workflow] = merge_blocks([block for _, block in blocks])
        return self._merged.setdefault((entry, workflow), self._merged[source, workflow])

    def blocks_of(self, tenant: str, workflow: str | None = None) -> list[tuple[KeyPath, Rules]]:
        """Those that `rules_for` merges, each with its place. The most specific is the last."""
        owners = self._owners(tenant)
        return [
            *owners,
            *(
                ((*path, "workflows", workflow), owner.workflows[workflow])
                for path, owner in owners
                if workflow in owner.workflows
            ),
        ]

    def all_blocks(self) -> Iterator[tuple[KeyPath, Rules]]:
        owners: list[tuple[KeyPath, TenantRules]] = [(("defaults",), self.defaults)]
        owners += [(("plans", name), plan) for name, plan in self.plans.items()]
        owners += [(("tenants", name), tenant) for name, tenant in self.tenants.items()]
        for path, owner in owners:
            yield path, owner
            for name, block in owner.workflows.items():
                yield (*path, "workflows", name), block

    def source_of(self, tenant: str, workflow: str | None, *keys: str) -> KeyPath | None:
        """Where the value of a rule, such as `allow`, `models`, is written. None for a default."""
        for path, block in reversed(self.blocks_of(tenant, workflow)):
            if any(found == keys for found, _ in walk(block, keys[:1])):
                return (*path, *keys)
        return None

    def workflows_of(self, tenant: str) -> list[str]:
        return [name for _, owner in self._owners(tenant) for name in owner.workflows]

    def _owners(self, tenant: str) -> list[tuple[KeyPath, TenantRules]]:
        owners: list[tuple[KeyPath, TenantRules]] = [(("defaults",), self.defaults)]
        entry = tenant if tenant in self.tenants else "*"
        if own := self.tenants.get(entry):
            if own.plan in self.plans:
                owners.append((("plans", own.plan), self.plans[own.plan]))
            owners.append((("tenants", entry), own))
        return owners

    def rules_while_stopped(self, tenant: str, workflow: str | None) -> Rules:
        """For a workflow that was named during a stop, which it may tighten and not loosen."""
        return strictest(self.rules_for(tenant, workflow), [self.rules_for(tenant)])

    def rules_unverified(self, tenant: str, workflow: str | None) -> Rules:
        """For a run whose record can't be read, so that it may be of any workflow."""
        key = (tenant if tenant in self.tenants else "*", workflow)
        if rules := self._unverified.get(key):
            return rules
        rules, names = self.rules_for(tenant, workflow), self.workflows_of(tenant)
        if names:
            rules = strictest(rules, [self.rules_for(tenant, name) for name in (None, *names)])
        if workflow is None or workflow in names:  # an agent may make up any number of others
            self._unverified[key] = rules
        return rules

    def over(self, preset: Defaults) -> "Policy":
        """A copy whose `defaults` are merged over the preset's."""
        blocks = (b.model_dump(exclude_unset=True, by_alias=True) for b in (preset, self.defaults))
        return self.with_blocks(defaults=Defaults.model_validate(merge_rules(*blocks)))

    def enforcing(self) -> "Policy":
        """A copy with nothing in shadow mode."""

        def enforced(block: Any) -> Any:
            changes: dict[str, Any] = {"mode": "enforce"} if block.mode == "shadow" else {}
            if workflows := getattr(block, "workflows", None):
                changes["workflows"] = {name: enforced(one) for name, one in workflows.items()}
            return block.model_copy(update=changes)

        return self.with_blocks(
            defaults=enforced(self.defaults),
            plans={name: enforced(one) for name, one in self.plans.items()},
            tenants={name: enforced(one) for name, one in self.tenants.items()},
        )

    def with_blocks(self, **blocks: Any) -> "Policy":
        """A copy that has merged no rules yet."""
        copy = self.model_copy(update=blocks)
        for cached in ("_merged", "_unverified", "has_allow", "resumes_after_outages"):
            vars(copy).pop(cached, None)
        return copy

    def secrets(self) -> list[str]:
        """The credentials written in the policy, which redaction removes wherever they appear."""
        found = [*self.file_values, *(key for one in self.tenants.values() for key in one.keys)]
        for path, value in walk(self, {"admin", "notify", "store", "upstreams"}):
            if isinstance(value, str):
                found += _secrets_at(path, value)
        return [
            secret for secret in dict.fromkeys(found) if secret and not secret.startswith(HASHED)
        ]

    @cached_property
    def mcp_upstreams(self) -> list[str]:
        return [name for name, upstream in self.upstreams.items() if upstream.kind == "mcp"]

    @cached_property
    def files(self) -> list[Path]:
        """The files that the loader read this from: the policy's own, then those it names."""
        return []

    @cached_property
    def file_values(self) -> list[str]:
        """What `${file:PATH}` gave."""
        return []

    @cached_property
    def has_allow(self) -> bool:
        return any("allow" in block.model_fields_set for _, block in self.all_blocks())

    @cached_property
    def resumes_after_outages(self) -> bool:
        return any(block.resume_after_outage for _, block in self.all_blocks())

    @cached_property
    def _merged(self) -> dict[tuple[str | KeyPath, str | None], Rules]:
        """By tenant or by plan, and by workflow."""
        return {}

    @cached_property
    def _unverified(self) -> dict[tuple[str, str | None], Rules]:
        return {}


_ONLY_TENANT = Tenant()
_NO_RULES = {"keys", "plan", "allow_keyless"}


def _secrets_at(path: tuple[str | int, ...], value: str) -> Iterator[str]:
    match path:
        case ("admin" | "notify", *_, "token" | "secret"):
            yield value
        case ("notify", _, "webhook" | "slack"):  # whoever knows such a URL can post to it
            yield value
        case (*_, "headers", str(name)):
            if _SECRET_NAME.search(name) or _LOOKS_RANDOM.fullmatch(value):
                yield from (value, value.split(" ", 1)[-1])  # with and without its scheme
        case ("store",) | ("upstreams", _, "url"):
            url = urlsplit(value)
            yield from (url.password or "", unquote(url.password or ""))
            yield from (text for name, text in parse_qsl(url.query) if _SECRET_NAME.search(name))
