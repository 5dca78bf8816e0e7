"""Which of a call's arguments make it "the same write".

A retry may carry a new idempotency key, and a model may reword it. Neither makes it another write.
"""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from proxy.config.contracts import Contract
from proxy.config.selectors import parse_selector
from proxy.core.errors import BadInput
from proxy.core.hashing import digest
from proxy.core.json import canonical, parse_exact

# Only names that say nothing about the target. `request_id`, `transaction_id` and `dedup_key` often
# do, so they are left out only where a contract names them.
_KEY_NAME = re.compile(
    r"x?(?:idempoten(?:cy|ce|t)(?:key|token|id)?|client(?:request)?token"
    r"|client(?:request|mutation|msg)id|callerreference|(?:message)?deduplicationid"
    r"|(?:paypal|repeatability)requestid)"
)
# Where one address serves many operations, these say which is meant.
_OPERATION_NAMES = ("action", "method", "operation", "operationname", "service")
_GRAPHQL_START = re.compile(r"\s*+(?:#[^\n]*+\s*+)*+(?:mutation|query|fragment)\b[^{]*+\{")
# The last choice passes over strings, whose text is no argument.
_GRAPHQL_ARGUMENT = re.compile(
    r'(?P<directive>@idempotent\s*+\(\s*+)?\b(?P<name>\w++)\s*+:\s*+(?:\$(?P<variable>\w++)|"[^"]*+")'
    r'|"(?:[^"\\]|\\.)*+"?'
)
_MAX_NAME = 200

Steps = tuple[str | int, ...]


def without_keys(arguments: Any, contract: Contract | None, part: str = "request.body") -> Any:
    """The arguments less their idempotency keys. `part` is where in the request they stand."""
    places = contract.idempotency_key if contract else []
    paths = {path for where in places for path in _paths_at(where, part, arguments)}
    return _without_keys(arguments, paths)


def declared_identity(contract: Contract | None, *parts: Any) -> str | None:
    """A digest of the arguments that the contract's `identity` names.

    None if any is missing: the others alone could be shared by writes that are not the same.
    """
    if not (contract and contract.identity):
        return None
    members = [member for part in parts for member in _members(part, ())]
    named = [_values_of(_steps(name), members) for name in contract.identity]
    if not all(named):
        return None
    operation = [
        [path[0], _without_inline_keys(value)[0] if _is_graphql(path[0], value) else value]
        for path, value in members
        if len(path) == 1 and (path[0] in _OPERATION_NAMES or _is_graphql(path[0], value))
    ]
    return digest("identity", canonical([named, operation]))


def _paths_at(where: str, part: str, arguments: Any) -> list[Steps]:
    found = parse_selector(where)
    if found.part != part or not isinstance(arguments, dict | list):
        return []
    if found.query is None:
        return [(found.name,)]
    if not found.query(arguments):
        return []

    import jsonpath

    matches = jsonpath.finditer("$" + where.removeprefix(part), arguments)
    return [match.parts for match in matches]


def _without_keys(value: Any, paths: Collection[Steps]) -> Any:
    if isinstance(value, list):
        return [_without_keys(item, paths and _below(paths, at)) for at, item in enumerate(value)]
    if isinstance(value, dict):
        if _is_graphql("query", query := value.get("query")):
            query, variables = _without_inline_keys(str(query))
            value = value | {"query": query}
            paths = {*paths, *(("variables", name) for name in variables)}
        return {
            name: _without_keys(member, paths and _below(paths, name))
            for name, member in value.items()
            if isinstance(member, dict | list) or not ((name,) in paths or _is_key(name))
        }
    if (inner := _embedded(value)) and (kept := _without_keys(inner, paths)) != inner:
        return canonical(kept).decode()
    return value


def _below(paths: Collection[Steps], step: str | int) -> set[Steps]:
    return {path[1:] for path in paths if path[:1] == (step,)}


def _embedded(value: Any) -> Any:
    """An object that was sent as JSON text, as in a multipart field or a tool's `body`."""
    try:
        is_object = isinstance(value, str) and value.startswith("{")
        return parse_exact(value) if is_object else None
    except BadInput:
        return None


def _is_graphql(name: str, value: Any) -> bool:
    return name == "query" and isinstance(value, str) and bool(_GRAPHQL_START.match(value))


def _without_inline_keys(document: str) -> tuple[str, list[str]]:
    """The GraphQL less the keys that are written into it, and the variables that hold one."""
    variables = []

    def blank(argument: re.Match[str]) -> str:
        if not (argument["directive"] or _is_key(argument["name"] or "")):
            return argument[0]
        if argument["variable"]:
            variables.append(argument["variable"])
            return argument[0]
        return ""

    return _GRAPHQL_ARGUMENT.sub(blank, document), variables


def _members(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _members(item, path)
    elif isinstance(value, dict):
        for name in sorted(value):
            yield (below := path + _steps(name[-_MAX_NAME:])), value[name]
            yield from _members(value[name], below)


def _values_of(name: tuple[str, ...], members: list[tuple[tuple[str, ...], Any]]) -> list[str]:
    """Those nearest the top. They are text, because a form's 10 and JSON's 10 are one amount."""
    found = [
        (len(path), value)
        for path, value in members
        if path[-len(name) :] == name and value not in (None, "", [], {})
    ]
    top = min((depth for depth, _ in found), default=0)
    values = (value for depth, value in found if depth == top)
    return [value if isinstance(value, str) else canonical(value).decode() for value in values]


def _is_key(name: str) -> bool:
    return len(name) <= _MAX_NAME and _is_key_name(name)


@lru_cache(maxsize=4096)
def _is_key_name(name: str) -> bool:
    steps = _steps(name)
    return any(_KEY_NAME.fullmatch("".join(steps[-last:])) for last in (1, 2))


def _steps(name: str) -> tuple[str, ...]:
    """`payment[Order-ID]` and `payment.order_id` are both ("payment", "orderid")."""
    return tuple(re.findall(r"[^.\[\]]+", re.sub(r"[-_ ]", "", name.lower()))) or (name,)
