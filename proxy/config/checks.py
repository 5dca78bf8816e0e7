"""Validation that needs the whole policy, not just one block."""

from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import get_args

from proxy.config.access_keys import written_digest
from proxy.config.addresses import is_loopback, same_socket, split_address
from proxy.config.base import SignalType, string_list, walk
from proxy.config.errors import KeyPath, suggestion
from proxy.config.policy import Policy
from proxy.config.review import RoutingRow
from proxy.config.rules import Triggers
from proxy.config.vendors import shipped_names
from proxy.config.web_proxy import web_proxy_for

BUILT_IN_ROUTES = (
    "support",
    "engineering",
    "security",
    "billing",
    "human_reviewer",
    "fallback_automation",
)
# What a signal's `trigger` can be: the keys under `triggers`, and those that have none.
TRIGGERS = (
    *Triggers.model_fields,
    "require_approval",
    "budget_exhausted",
    "budget_window",
    "wider_plan",
    "agent",
    "question",
    "manual",
    "allow",
    "outage",
)

Errors = Iterator[tuple[KeyPath, str]]


def cross_check(policy: Policy) -> Errors:
    if same_socket(policy.listen, policy.admin.listen):
        path = ("admin", "listen") if "listen" in policy.admin.model_fields_set else ("listen",)
        yield path, "agents and reviewers need different ports: see `listen` and `admin.listen`"
    yield from check_keyless(policy, policy.listen)
    yield from _check_keys(policy)
    yield from _check_plans(policy)
    yield from _check_contract_names(policy)
    yield from _check_connections(policy)
    yield from _check_routes(policy)
    yield from _check_routing(policy)
    yield from _check_reviewers(policy)
    models = [name for name, upstream in policy.upstreams.items() if upstream.kind == "model"]
    if policy.judgment and (name := policy.judgment.upstream) not in models:
        yield ("judgment", "upstream"), f"not a model upstream; {suggestion(name, models)}"


def check_keyless(policy: Policy, listen: str) -> Errors:
    """Off loopback, anyone who reaches the port can spend a keyless tenant's budget."""
    if is_loopback(split_address(listen)[0]):
        return
    danger = f"{listen} is open to other machines, and"
    remedy = "or set `allow_keyless: true`"
    if not policy.tenants and not (policy.allow_keyless or policy.defaults.allow_keyless):
        yield ("listen",), f"{danger} no key is asked for; list `tenants` with `keys`, {remedy}"
    for name, tenant in policy.tenants.items():
        source = tenant if "allow_keyless" in tenant.model_fields_set else policy.defaults
        if not tenant.keys and not source.allow_keyless:
            yield ("tenants", name), f"{danger} this tenant has no key; give it `keys`, {remedy}"


def _check_connections(policy: Policy) -> Errors:
    urls: dict[KeyPath, str] = {}
    for name, upstream in policy.upstreams.items():
        urls["upstreams", name, "url"] = upstream.url
        if upstream.sign and not find_spec("botocore"):
            yield ("upstreams", name, "sign"), "this needs botocore; install Mayday's `aws` extra"
    for path, value in walk(policy, {"notify"}):
        if path[-1] in ("webhook", "slack") and isinstance(value, str):
            urls[path] = value
    for path, url in urls.items():
        try:
            web_proxy_for(url)
        except ValueError as error:
            yield path, str(error)


def _check_keys(policy: Policy) -> Errors:
    reviewers = {written_digest(one.token): name for name, one in policy.admin.reviewers.items()}
    owners: dict[bytes, str] = {}
    for name, tenant in policy.tenants.items():
        for index, key in enumerate(map(written_digest, tenant.keys)):
            path = ("tenants", name, "keys", index)
            if owners.setdefault(key, name) != name:
                yield path, f"this is also a key of the tenant `{owners[key]}`"
            if key in reviewers:
                cause = f"this is also the token of the reviewer `{reviewers[key]}`"
                yield path, f"{cause}, so an agent could approve its own calls"


def _check_plans(policy: Policy) -> Errors:
    for name, tenant in policy.tenants.items():
        if tenant.plan is not None and tenant.plan not in policy.plans:
            hint = suggestion(tenant.plan, policy.plans) if policy.plans else "add it under `plans`"
            yield ("tenants", name, "plan"), f"unknown plan; {hint}"


def _check_contract_names(policy: Policy) -> Errors:
    known = dict.fromkeys([*policy.contracts, *shipped_names()])
    for path, value in walk(policy, {"upstreams", "defaults", "plans", "tenants"}):
        is_name = path[::2] == ("upstreams", "contract") or path[-3:-1] == ("tools", "contracts")
        if is_name and isinstance(value, str) and value not in known:
            yield path, f"unknown contract; {suggestion(value, known)}"


def _check_routes(policy: Policy) -> Errors:
    routes = dict.fromkeys([*BUILT_IN_ROUTES, *policy.notify])
    used = set(BUILT_IN_ROUTES)
    # A contract's `route` is another thing: what to do about a reply.
    for path, block in walk(policy, set(Policy.model_fields) - {"contracts"}):
        route = getattr(block, "route", None)
        if isinstance(route, str):
            used.add(route)
            if route not in routes:
                cause = "not a built-in route, nor a name under `notify`"
                yield (*path, "route"), f"{cause}; {suggestion(route, routes)}"
    for name in policy.notify.keys() - used:
        if meant := get_close_matches(name.lower(), BUILT_IN_ROUTES, n=1, cutoff=0.85):
            yield ("notify", name), f"no signal is routed here; did you mean `{meant[0]}`?"


def _check_routing(policy: Policy) -> Errors:
    """A row that can never match would silently send its signals elsewhere."""
    for path, row in walk(policy, {"defaults", "plans", "tenants"}):
        if isinstance(row, RoutingRow):
            for key, names in (("trigger", TRIGGERS), ("type", get_args(SignalType))):
                for glob in string_list(getattr(row, key) or []):
                    if not any(fnmatchcase(name, glob.lower()) for name in names):
                        yield (*path, key), f"matches no signal's {key}; {suggestion(glob, names)}"


def _check_reviewers(policy: Policy) -> Errors:
    routes = dict.fromkeys([*BUILT_IN_ROUTES, *policy.notify])
    owners: dict[bytes, str] = {}
    for name, reviewer in policy.admin.reviewers.items():
        path = ("admin", "reviewers", name)
        if name in ("policy", "agent"):
            yield path, "the audit log uses this name for endings without a person"
        if (owner := owners.setdefault(written_digest(reviewer.token), name)) != name:
            yield (*path, "token"), f"this is also the token of `{owner}`"
        for index, route in enumerate(reviewer.routes or ()):
            if route not in routes:
                yield (*path, "routes", index), f"unknown route; {suggestion(route, routes)}"
