"""A request to an HTTP tool, as the rules see it."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

from proxy.config.contracts import Contract
from proxy.core.calls import ToolUse
from proxy.core.credentials import is_secret_name
from proxy.core.documents import digest
from proxy.core.effects.http import SAFE_METHODS
from proxy.core.identity import declared_identity, without_keys
from proxy.core.routes import HttpRequest, contract_effect
from proxy.wire.http_bodies import Body, Pairs, body_of, fields_of, in_order, pairs_in, pairs_of

_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
# These say what a request does, or to what, so they count among its arguments.
_OF_THE_CALL = ("x-amz-target", "x-amz-copy-source", "soapaction", "destination", "stripe-account")
_CREDENTIAL = re.compile(r"authorization|cookie|api[-_]?key|(?:^|[-_])(?:token|secret)$|^key$")
_NOT_CREDENTIAL = re.compile(r"idempoten|page|next|continuation|sync|client[-_]?token|csrf|xsrf")
# These say where a request goes. A read that lacks one looks elsewhere, and finds nothing.
_SCOPE = re.compile(
    r"api[-_]?version|(?:account|tenant|org|organi[sz]ation|company|team|workspace|project|realm"
    r"|namespace|region|env|environment|database|db|shop|store|site)(?:[-_]?id)?"
)
# A number, an address, or a word with digits in it; but not `v1`, `v1beta` or `oauth2`.
_ID = re.compile(r"\d[\d.,-]*|.*@.*|(?!v\d+(?:\.\d+|[a-z]+\d*)?$)(?![a-z]+\d$).*\d.*", re.DOTALL)


class ToolRequest(Struct):
    use: ToolUse
    http: HttpRequest  # `writes` is for the caller to set, from the policy
    identity: str  # the same for "the same write"
    former_identity: str | None  # of all its arguments, where that differs
    group: str  # `crm POST /accounts/{id}`: one tool, whatever it is aimed at
    credentials: str  # a digest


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
) -> ToolRequest:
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
    meant = _meant_method(method, headers, pairs)
    path = plain_path(rest)
    names = [f"{upstream} {meant} {rest or '/'}", f"{upstream} {meant} {path}"]
    if method not in SAFE_METHODS:  # the server may ignore an override
        names.append(f"{upstream} {method} {path}")
    name, *aliases = dict.fromkeys(names)
    given = pairs + [(field, headers[field]) for field in _OF_THE_CALL if field in headers]
    fingerprint = digest(in_order(given), body.identity)
    # GraphQL is read from one object, and here its query would stand beside another body.
    split = "query" in http.query and not isinstance(body.document, dict | None)
    use = ToolUse(
        name=name,
        arguments=_arguments(given, body.document),
        fingerprint=fingerprint,
        aliases=tuple(aliases),
        upstream=upstream,
        method=meant,
        contract_effect=contract_effect(contract, http) if meant == method else None,
        opaque=body.opaque or split,
    )
    identity = digest(upstream, meant, path, _same_write(contract, given, body) or fingerprint)
    former = digest(upstream, meant, path, fingerprint)
    return ToolRequest(
        use=use,
        http=http,
        identity=identity,
        former_identity=None if former == identity else former,
        group=f"{upstream} {meant} {_without_ids(path)}",
        credentials=credentials_of(headers, pairs),
    )


def plain_path(path: str) -> str:
    """Without the doubled and trailing slashes that most servers overlook."""
    return "/" + "/".join(filter(None, path.split("/")))


def _same_write(contract: Contract | None, given: Pairs, body: Body) -> str | None:
    """None where every argument counts."""
    query = fields_of(given)
    if declared := declared_identity(contract, query, body.fields):
        scope = [one for one in given if one[0] in _OF_THE_CALL or _SCOPE.fullmatch(one[0].lower())]
        return digest(in_order(scope), declared)
    kept_query = without_keys(query, contract, "request.query")
    if (kept := without_keys(body.fields, contract)) != body.fields:
        body = body_of(body.kind, kept)
    elif kept_query == query:
        return None
    return digest(in_order(pairs_of(kept_query)), body.identity)


def _meant_method(method: str, headers: Mapping[str, str], pairs: Pairs) -> str:
    """An override can make a read a write. It never makes a write a read."""
    asked = [headers[name] for name in _OVERRIDES if name in headers]
    asked += [value for name, value in pairs if name == "_method"]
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
    fields = (*headers.items(), *pairs)
    return digest(*sorted(f"{name}={value}" for name, value in fields if _is_credential(name)))


def lookup_query(query: str, of: str) -> str:
    """`query`, and what it lacks of the credentials and the scope in the write's query `of`."""
    own = {name for name, _ in pairs_in(query)}
    lent = [pair for pair in pairs_in(of) if _is_lent(pair[0].lower()) and pair[0] not in own]
    return "&".join(filter(None, (query, urlencode(lent, errors="surrogateescape"))))


def _is_lent(name: str) -> bool:
    """Any other field might narrow the read, or make it a write."""
    is_secret = is_secret_name(name) and not _NOT_CREDENTIAL.search(name)
    return is_secret or _is_credential(name) or bool(_SCOPE.fullmatch(name))


def _is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name.lower())) and not _NOT_CREDENTIAL.search(name.lower())
