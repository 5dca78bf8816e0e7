"""HTTP requests, by their method or their GraphQL operation."""

from hashlib import sha256
from typing import Any

from proxy.core.effects.classification import MAX_PARSED, Classification, read, safe_word, write
from proxy.core.effects.vocabulary import wordset

SAFE_METHODS = wordset("GET HEAD OPTIONS TRACE QUERY SEARCH PROPFIND REPORT")
MAX_BATCH = 100

_GRAPHQL_FIELDS = wordset("query variables operationName extensions")
_STORED_IDS = wordset("id documentId doc_id queryId")


def classify_request(method: str, address: str, arguments: Any) -> Classification:
    method = method.upper()
    why = f"its method is {safe_word(method)}"
    by_method = read(why) if method in SAFE_METHODS else write(why)
    return classify_content(method, address, arguments) or by_method


def classify_content(method: str, address: str, arguments: Any) -> Classification | None:
    """None where nothing in the request says more than its method does."""
    if isinstance(arguments, dict) and method in SAFE_METHODS:
        override = arguments.get("_method", method)
        if not isinstance(override, str) or override.upper() not in SAFE_METHODS:
            return write("its _method field overrides the method")
    if method in ("GET", "POST"):
        is_endpoint = address.lower().rstrip("/").endswith(("/graphql", "/graphql.json", "/gql"))
        found = classify_graphql(arguments, is_endpoint or "/graphql/" in address.lower())
        # Elsewhere than at /graphql, a document beside other fields may be getting stored.
        if found and (not found.is_read or is_endpoint or _is_only_graphql(arguments)):
            return found
    return None


def classify_graphql(arguments: Any, expected: bool) -> Classification | None:
    """A request or a batch. None where it isn't GraphQL, unless GraphQL is `expected` there."""
    requests = [{"query": arguments}] if isinstance(arguments, str) else arguments
    requests = requests if isinstance(requests, list) else [requests]
    if not requests or not all(isinstance(request, dict) for request in requests):
        return None
    if len(requests) > MAX_BATCH or sum(len(_document(r)) for r in requests) > MAX_PARSED:
        return write("its GraphQL is too long to parse") if expected else None
    results = [_classify_operation(request, expected) for request in requests]
    for result in results:
        if result and not result.is_read:
            return result
    return results[0] if all(results) else None


def _classify_operation(request: dict[str, Any], expected: bool) -> Classification | None:
    document = _document(request)
    if _is_persisted(request, document, expected):
        return write("it is a persisted GraphQL operation, whose text is not in the request")
    operations = _operations(document) if "{" in document else []
    if not operations:
        return write("its GraphQL could not be parsed") if expected and "query" in request else None
    chosen = [kind for name, kind in operations if name and name == request.get("operationName")]
    if "mutation" in (chosen or [kind for _, kind in operations]):
        return write("it is a GraphQL mutation")
    return read("it is a GraphQL query")


def _is_persisted(request: dict[str, Any], document: str, expected: bool) -> bool:
    if expected and any(request.get(key) for key in _STORED_IDS):
        return True
    extensions = request.get("extensions")
    if isinstance(extensions, str):  # as a GET carries it
        return "persistedQuery" in extensions and _hash(document) not in extensions
    if isinstance(extensions, dict) and (stored := extensions.get("persistedQuery")):
        return not isinstance(stored, dict) or stored.get("sha256Hash") != _hash(document)
    return False


def _operations(document: str) -> list[tuple[str | None, str]]:
    from graphql import GraphQLError, OperationDefinitionNode, parse

    try:
        definitions = parse(document, no_location=True).definitions
    except (GraphQLError, RecursionError):
        return []
    return [
        (node.name.value if node.name else None, node.operation.value)
        for node in definitions
        if isinstance(node, OperationDefinitionNode)
    ]


def _is_only_graphql(arguments: Any) -> bool:
    requests = arguments if isinstance(arguments, list) else [arguments]
    return all(isinstance(r, dict) and r.keys() <= _GRAPHQL_FIELDS for r in requests)


def _document(request: dict[str, Any]) -> str:
    """A field that is given twice arrives as a list, and any of them may be the one that runs."""
    query = request.get("query")
    parts = query if isinstance(query, list) else [query]
    return "\n".join(part for part in parts if isinstance(part, str))


def _hash(document: str) -> str:
    return sha256(document.encode(errors="replace")).hexdigest()
