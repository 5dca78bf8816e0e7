"""A recorded request and response, or a tool's description, judged as live traffic would be."""

import json
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

import msgspec

from proxy.config.contracts import Contract
from proxy.config.policy import Policy
from proxy.config.vendors import contract_for, contract_named
from proxy.core.call import Call
from proxy.core.effects import effect_of
from proxy.core.effects.names import bare_name
from proxy.core.errors import BadInput
from proxy.core.json import parse_exact
from proxy.core.routes import HttpReply, HttpRequest, Outcome, classify_http, limit_wait
from proxy.wire.http import read_request
from proxy.wire.http_bodies import read_body

Headers = dict[str, str | int | float | list[str]] | None


class _Request(msgspec.Struct):
    method: str
    path: str
    headers: Headers = None
    body: Any = None


class _Response(msgspec.Struct):
    status: Annotated[int, msgspec.Meta(ge=0, le=999)]
    headers: Headers = None
    body: Any = None


class _Case(msgspec.Struct):
    request: _Request
    response: _Response
    vendor: str | None = None  # a contract, or an upstream of the policy
    side_effects: bool | None = None


def classify_case(line: dict[str, Any], policy: Policy, now: float) -> Outcome:
    try:
        case = msgspec.convert(line, _Case, strict=False)
        call, request, contract = _request(case, policy)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not a recorded request and response: {error}") from None
    rules = policy.rules_for("default")
    is_read = case.side_effects is False or effect_of(call, rules.tools).is_read
    request.writes = not is_read
    response = case.response
    reply = HttpReply(response.status, _headers(response.headers), _bytes(response.body))
    return limit_wait(classify_http(request, reply, contract, now), rules.wait.longest)


def classify_tool(line: dict[str, Any], policy: Policy) -> dict[str, Any]:
    name, description = line.get("name"), line.get("description") or ""
    if not isinstance(name, str) or not name.strip():
        raise BadInput('"name" must be the name of a tool.')
    if not isinstance(description, str):
        raise BadInput('"description" must be text.')
    arguments, opaque = line.get("arguments") or {}, False
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        try:
            arguments = parse_exact(arguments)
        except BadInput:
            opaque = True
    parts = name.split(" ", 2)
    is_http = len(parts) == 3 and parts[1].isupper() and parts[2].startswith("/")
    call = Call(
        name,
        arguments,
        fingerprint="",
        aliases=(bare_name(name),),
        method=parts[1] if is_http else None,
        description=description,
        opaque=opaque,
    )
    judged = effect_of(call, policy.rules_for("default").tools)
    return {"name": name, "effect": judged.effect, "why": judged.why}


def _request(case: _Case, policy: Policy) -> tuple[Call, HttpRequest, Contract | None]:
    name = (case.vendor or "").strip()
    base, contract = "", None
    if upstream := policy.upstreams.get(name):
        base = upstream.url.rstrip("/")
        contract = contract_for(upstream.contract, base, policy.contracts)
    contract = (
        contract or contract_named(name, policy.contracts) or contract_named(name.lower(), {})
    )
    target = urlsplit(case.request.path)
    rest, prefix = unquote(target.path), urlsplit(base).path
    headers, body = _headers(case.request.headers), _bytes(case.request.body)
    # A recording is decoded already, and often leaves out the type that clients send by default.
    content_type = headers.get("content-type", "application/x-www-form-urlencoded")
    call, request = read_request(
        name,
        contract,
        method=case.request.method.strip().upper(),
        url=base + case.request.path,
        prefix="" if rest.startswith(f"{prefix}/") else prefix,
        rest=rest,
        query=target.query,
        headers=headers,
        body=read_body(body, content_type, ""),
    )
    return call, request, contract


def _headers(given: Headers) -> dict[str, str]:
    return {
        name.lower(): ", ".join(value) if isinstance(value, list) else str(value).strip()
        for name, value in (given or {}).items()
    }


def _bytes(body: Any) -> bytes:
    """A body is recorded as its text, or as the JSON value itself."""
    if body is None:
        return b""
    return (body if isinstance(body, str) else json.dumps(body)).encode(errors="replace")
