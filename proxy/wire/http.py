"""A request to an HTTP tool, as the rules see it."""

import re
from base64 import b64decode
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

from msgspec.structs import replace

from proxy.config.contracts import Contract
from proxy.core.call import Call, with_declared_name
from proxy.core.credentials import is_secret_name
from proxy.core.effects.http import SAFE_METHODS
from proxy.core.errors import BadInput
from proxy.core.hashing import digest
from proxy.core.identity import declared_identity, without_keys
from proxy.core.json import fields_of
from proxy.core.routes import HttpRequest, contract_effect, idempotency_key, lookup_for
from proxy.core.routes.contracts import plain_path
from proxy.wire.http_bodies import Body, Pairs, body_of, in_order, pairs_in, pairs_of

_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_OVERRIDE_FIELDS = ("_method", "_HttpMethod", "$httpMethod")  # Rails, Salesforce, Google
# These say what a request does, or to what, so they count among its arguments.
_ARG_HEADERS = ("x-amz-target", "x-amz-copy-source", "soapaction", "destination", "stripe-account")
_CREDENTIAL = re.compile(
    r"authorization|cookie|api[-_]?key|(?:^|[-_])(?:token|secret)$|^key$|^x-functions-key$"
)
_NOT_CREDENTIAL = re.compile(r"idempoten|page|next|continuation|sync|client[-_]?token|csrf|xsrf")
# A `key` like docs/plan.txt or APP-1234 is the target, which a reviewer has to see.
_NAMES_A_THING = re.compile(r"[a-z\d_.-]*+(?:[/:][a-z\d_.-]*+)++|[A-Z]++-\d++")
_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}", re.ASCII)
_MIN_CODE_LENGTH = 16
_MAX_SECRETS = 64  # each is searched for in all that is stored
# These say where a request goes. A read that lacks one looks elsewhere, and finds nothing.
_SCOPE = re.compile(
    r"api[-_]?version|(?:account|tenant|org|organi[sz]ation|company|team|workspace|project|realm"
    r"|namespace|region|env|environment|database|db|shop|store|site)(?:[-_]?id)?"
)
# A number, an address, or a word with digits in it; but not `v1`, `v1beta` or `oauth2`.
_ID = re.compile(r"\d[\d.,-]*|.*@.*|(?!v\d+(?:\.\d+|[a-z]+\d*)?$)(?![a-z]+\d$).*\d.*", re.DOTALL)


def read_request(
    upstream: str,
    contract: Contract | None,
    *,
    method: str,
    url: str,
    prefix: str,
    rest: str,
    query: str,
    headers: Mapping[str, str],
    body: Body,
    name_header: str | None = None,
) -> tuple[Call, HttpRequest]:
    """`prefix`, the path of the upstream's url, and `rest` are decoded. `query` is not."""
    pairs = pairs_in(query) if query else []
    http = HttpRequest(
        method=method,
        url=url,
        path=prefix + rest,
        rest=rest,
        query=dict(pairs),
        headers=headers,
        document=None if isinstance(body.document, str) else body.document,
    )
    meant = _meant_method(method, headers, pairs + _body_pairs(body), _OVERRIDE_FIELDS)
    path = plain_path(rest)
    names = [f"{upstream} {meant} {rest or '/'}", f"{upstream} {meant} {path}"]
    if method not in SAFE_METHODS:  # the server may ignore an override
        names.append(f"{upstream} {method} {path}")
    name, *aliases = dict.fromkeys(names)
    given = pairs + [(field, headers[field]) for field in _ARG_HEADERS if field in headers]
    fingerprint = digest(in_order(given), body.identity)
    # GraphQL is read from one object, and here its query would stand beside another body.
    split = "query" in http.query and not isinstance(body.document, dict | None)
    # A name that is given twice has a list, which fits no read.
    effect = contract_effect(contract, replace(http, query=fields_of(pairs)))
    key = digest(upstream, meant, path, _same_write(contract, given, body) or fingerprint)
    former = digest(upstream, _meant_method(method, headers, pairs, ["_method"]), path, fingerprint)
    call = Call(
        name=name,
        arguments=_arguments(given, body.document),
        fingerprint=fingerprint,
        aliases=tuple(aliases),
        upstream=upstream,
        origin="http",
        contract_effect=effect if meant == method or effect == "write" else None,
        opaque=body.opaque or split,
        request_key=key,
        former_request_key=None if former == key else former,
        credentials=credentials_of(headers, pairs),
        method=meant,
        path=plain_path(http.path),
        template=f"{upstream} {meant} {_without_ids(path)}",
        idempotency_key=idempotency_key(contract, http),
        has_lookup=lookup_for(contract, http) is not None,
    )
    if name_header and (declared := headers.get(name_header.lower(), "").strip()):
        if not _TOOL_NAME.fullmatch(declared):  # the gateway might read it as any tool
            raise BadInput(
                f"Send {name_header} once, with one tool's name: up to 128 letters, digits, "
                "`_`, `-`, `.`, `:` and `/`."
            )
        call = with_declared_name(call, declared)
    return call, http


def _same_write(contract: Contract | None, given: Pairs, body: Body) -> str | None:
    """None where every argument counts."""
    query = fields_of(given)
    if declared := declared_identity(contract, query, body.fields):
        scope = [one for one in given if one[0] in _ARG_HEADERS or _SCOPE.fullmatch(one[0].lower())]
        return digest(in_order(scope), declared)
    kept_query = without_keys(query, contract, "request.query")
    if (kept := without_keys(body.fields, contract)) != body.fields:
        body = body_of(body.kind, kept)
    elif kept_query == query:
        return None
    return digest(in_order(pairs_of(kept_query)), body.identity)


def _body_pairs(body: Body) -> Pairs:
    given = body.fields.get("_method") if isinstance(body.fields, dict) else None
    return [pair for pair in pairs_of({"_method": given}) if isinstance(pair[1], str)]


def _meant_method(
    method: str, headers: Mapping[str, str], pairs: Pairs, fields: Container[str]
) -> str:
    """An override can make a read a write. It never makes a write a read."""
    asked = [headers[name] for name in _OVERRIDES if name in headers]
    asked += [value for name, value in pairs if name in fields]
    for word in ",".join(asked).upper().split(","):
        if (word := word.strip()) and word not in SAFE_METHODS:
            return word if word.isascii() and word.isalpha() and len(word) < 20 else "POST"
    return method


def _arguments(pairs: Pairs, document: Any) -> Any:
    if not pairs:
        return {} if document is None else document
    fields = fields_of(pairs)
    if document is None:
        return fields
    if not isinstance(document, dict):
        return [fields, document]  # rules look into lists
    clashing = {
        name: [document[name], *(value if isinstance(value, list) else [value])]
        for name, value in fields.items()
        if document.get(name, value) != value
    }
    return fields | document | clashing


def _without_ids(path: str) -> str:
    return "/".join("{id}" if _ID.fullmatch(part[:200]) else part for part in path.split("/"))


def credentials_of(headers: Mapping[str, str], pairs: Pairs) -> str:
    """The one digest of "the same credentials". Late answers are stored sealed under it."""
    fields = (*headers.items(), *pairs)
    return digest(*sorted(f"{name}={value}" for name, value in fields if _has_secret(name, value)))


def secrets_in(headers: Iterable[tuple[str, str]], query: str) -> list[str]:
    """A request's credentials, in each form that an upstream might echo."""
    fields = list(headers)
    if query:  # a server may or may not take + for a space
        fields += pairs_in(query) + (pairs_in(query.replace("+", "%2B")) if "+" in query else [])
    secrets, cookies = [], []
    for name, value in fields:
        if not _has_secret(name, value):
            continue
        if (name := name.lower()) == "cookie":
            cookies += [one.partition("=")[2].strip('" ') for one in value.split(";")]
        elif name.endswith("authorization"):
            secrets += [value.rpartition(" ")[2], *_basic_parts(value)]
        elif not (name == "key" and _NAMES_A_THING.fullmatch(value)):
            secrets.append(value.removeprefix("Bearer "))
    return [*secrets, *cookies][:_MAX_SECRETS]


def _basic_parts(authorization: str) -> list[str]:
    """The password. Or else the user, which is where Stripe and others put the key."""
    scheme, _, encoded = authorization.partition(" ")
    try:
        decoded = b64decode(encoded) if scheme.lower() == "basic" else b""
    except ValueError:
        return []
    user, _, password = decoded.decode(errors="replace").partition(":")
    return [password if len(password) > 1 else user]


def lookup_query(query: str, of: str) -> str:
    """`query`, and what it lacks of the credentials and the scope in the write's query `of`."""
    own = {name for name, _ in pairs_in(query)}
    lent = [pair for pair in pairs_in(of) if _is_inherited(pair[0].lower()) and pair[0] not in own]
    return "&".join(filter(None, (query, urlencode(lent, errors="surrogateescape"))))


def _is_inherited(name: str) -> bool:
    """Any other field might narrow the read, or make it a write."""
    return _is_credential(name) or bool(_SCOPE.fullmatch(name))


def _has_secret(name: str, value: str) -> bool:
    """Azure's keys are called `code` and `sig`. A short one is something else."""
    return _is_credential(name) or (name in ("code", "sig") and len(value) >= _MIN_CODE_LENGTH)


@lru_cache(maxsize=512)
def _is_credential(name: str) -> bool:
    name = name.lower()
    is_named_so = _CREDENTIAL.search(name) or is_secret_name(name)
    return bool(is_named_so) and not _NOT_CREDENTIAL.search(name)
