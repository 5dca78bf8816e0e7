"""Protocols that report failure inside a success: GraphQL, JSON-RPC, MCP and WebDAV."""

import re
from typing import Any

from proxy.config.base import as_list
from proxy.core.routes.categories import Diagnosis, most_severe
from proxy.core.routes.contracts import by_batches, by_codes, by_rules, marks_failure
from proxy.core.routes.exchange import (
    MAX_ITEMS,
    HttpExchange,
    as_dict,
    as_text,
    is_present,
    one_line,
)

# The specification has no codes. These are Apollo Server's and Spring's, which others follow.
_GRAPHQL_CODES = {
    "GRAPHQL_PARSE_FAILED": "repair",
    "GRAPHQL_VALIDATION_FAILED": "repair",
    "BAD_USER_INPUT": "repair",
    "BAD_REQUEST": "repair",
    "OPERATION_RESOLUTION_FAILURE": "repair",
    "PERSISTED_QUERY_NOT_FOUND": "repair",
    "PERSISTED_QUERY_NOT_SUPPORTED": "repair",
    "NOT_FOUND": "missing",
    "UNAUTHENTICATED": "credentials",
    "UNAUTHORIZED": "credentials",
    "FORBIDDEN": "permission",
    "INTERNAL_SERVER_ERROR": "uncertain",
    "INTERNAL_ERROR": "uncertain",
}
_RPC_CODES = {
    "-32700": "repair",
    "-32600": "repair",
    "-32601": "repair",
    "-32602": "repair",
    "-32603": "uncertain",
}
_MCP_CODES = _RPC_CODES | {
    "-32000": "uncertain",  # the connection closed
    "-32001": "timeout",
    "-32002": "missing",
    "-32020": "repair",  # a header and the body disagree
    "-32021": "repair",  # the client lacks a capability
    "-32022": "repair",  # the protocol version
    "-32042": "permission",  # the user has to visit a URL first
}
_DAV_STATUS = re.compile(r"HTTP/\S+ (\d)\d\d")


def by_protocol(exchange: HttpExchange) -> Diagnosis | None:
    """Searching the bytes first spares parsing an ordinary reply."""
    request, reply = exchange.request, exchange.reply
    if reply.status == 207:
        return _by_multistatus(exchange)
    if reply.status == 202 and "jsonrpc" in as_dict(request.document) and not reply.body:
        is_call = {"id", "method"} <= request.document.keys()
        return None if is_call else Diagnosis("ok", "A JSON-RPC notification", "http_202")
    if request.method == "POST" and b'"jsonrpc"' in reply.body:
        return _by_rpc_over_http(exchange)
    if _is_graphql(exchange) and b'"errors"' in reply.body:
        return _by_graphql(exchange)
    return None


def by_rpc(exchange: HttpExchange, message: dict[str, Any], mcp: bool) -> Diagnosis | None:
    """One JSON-RPC response. None if it is a plain success."""
    if message.get("error") is None:
        return _by_tool_result(exchange, as_dict(message.get("result"))) if mcp else None
    exchange.document = message
    code = one_line(as_text(as_dict(message["error"]).get("code")))
    exchange.codes.append([code])
    if diagnosis := by_rules(exchange) or by_codes(exchange):
        return diagnosis
    category = (_MCP_CODES if mcp else _RPC_CODES).get(code)
    evidence = f"JSON-RPC error {code}".strip()
    return Diagnosis(category or "failed", evidence, f"jsonrpc:{code}", code or None, not category)


def by_result(exchange: HttpExchange, flagged: bool) -> Diagnosis | None:
    """A tool's result. It has no status, so without `failed_when` a known code marks a failure."""
    if diagnosis := by_rules(exchange) or by_batches(exchange):
        return diagnosis
    if flagged or marks_failure(exchange):
        return by_codes(exchange) or Diagnosis("failed", "The tool reported an error", "tool_error")
    return by_codes(exchange) if exchange.contract and not exchange.contract.failed_when else None


def _by_tool_result(exchange: HttpExchange, result: dict[str, Any]) -> Diagnosis | None:
    flagged = result.get("isError") is True
    if not flagged and not exchange.contract:
        return None
    blocks = as_list(result.get("content"))
    text = "\n".join(filter(None, (as_text(as_dict(block).get("text")) for block in blocks)))
    exchange.use_tool_result(text, result.get("structuredContent"))
    return by_result(exchange, flagged)


def _by_rpc_over_http(exchange: HttpExchange) -> Diagnosis | None:
    messages = [m for m in as_list(exchange.document) if "jsonrpc" in as_dict(m)]
    request, reply = exchange.request, exchange.reply
    method = as_text(as_dict(request.document).get("method"))
    mcp = "mcp-protocol-version" in request.headers or "/" in method
    diagnoses, done = {}, []
    for message in messages:
        # Each message is read by itself; a single one also supplies the verdict's text.
        own = exchange if len(messages) == 1 else HttpExchange(request, reply, exchange.contract)
        is_mcp = mcp or "isError" in as_dict(message.get("result"))
        diagnosis = by_rpc(own, message, is_mcp)
        if diagnosis and diagnosis.category != "ok":
            diagnoses[diagnosis.category] = diagnosis
        else:
            done.append(one_line(as_text(message.get("id"))))
    if not diagnoses:
        return None
    if done:
        why = "Some calls of the JSON-RPC batch failed, and others completed."
        return Diagnosis("inspect", "", "jsonrpc:partial", completed=done[:MAX_ITEMS], why=why)
    worst = diagnoses[most_severe(diagnoses)]
    # Servers put a catch-all code beside a 401 or a 429; there the status says more.
    vague = worst.unmapped or worst.code in ("-32000", "-32001", "-32603")
    return None if vague and not exchange.succeeded else worst


def _is_graphql(exchange: HttpExchange) -> bool:
    request = exchange.request
    if "graphql" in request.path.lower() or "graphql" in exchange.media_type:
        return True
    query = as_dict(request.document).get("query") or request.query.get("query")
    return isinstance(query, str) and "{" in query


def _by_graphql(exchange: HttpExchange) -> Diagnosis | None:
    responses = [as_dict(response) for response in as_list(exchange.document)]
    lists = [r["errors"] for r in responses if isinstance(r.get("errors"), list)]
    errors = [as_dict(error) for errors in lists for error in errors]
    if not errors:
        return None
    data = [item for response in responses for item in as_dict(response.get("data")).items()]
    done = [one_line(field) for field, value in data if is_present(value)][:MAX_ITEMS]
    # An error below a mutation's own field came after that mutation had run.
    ran = any(len(as_list(error.get("path"))) > 1 for error in errors)
    if exchange.request.writes and (done or ran):
        why = "The GraphQL mutation ran, and failed in part."
        return Diagnosis("inspect", "", "graphql:partial", completed=done, why=why)
    codes = list(dict.fromkeys(filter(None, map(_graphql_code, errors))))[:MAX_ITEMS]
    if codes:
        exchange.codes.append(codes)
    if diagnosis := by_codes(exchange):
        return diagnosis
    if not exchange.succeeded:
        return None
    if known := {_GRAPHQL_CODES[code]: code for code in codes if code in _GRAPHQL_CODES}:
        category = most_severe(known)
        if not (done and category == "uncertain"):
            code = known[category]
            return Diagnosis(category, f"GraphQL error {code}", f"graphql:{code}", code)
    first = next(iter(codes), None)
    if any("data" in response for response in responses):
        return Diagnosis(
            "inspect", "GraphQL errors beside data", "graphql:partial", first, bool(first)
        )
    evidence = "GraphQL errors with no data, so nothing ran"
    return Diagnosis("repair", evidence, "graphql:request_error", first, bool(first))


def _graphql_code(error: dict[str, Any]) -> str:
    extensions = as_dict(error.get("extensions"))
    return one_line(as_text(extensions.get("code") or extensions.get("classification")))


def _by_multistatus(exchange: HttpExchange) -> Diagnosis | None:
    """RFC 4918. A 207 in any other form is left to its status."""
    responses = as_dict(as_dict(exchange.document).get("multistatus")).get("response")
    if not responses:
        return None
    done, failed = [], 0
    for response in map(as_dict, as_list(responses)):
        # A read of properties answers 404 for each that isn't set.
        parts = as_list(response.get("propstat")) if exchange.request.writes else []
        statuses = (as_text(as_dict(part).get("status")) for part in (response, *parts))
        if any(line[1] != "2" for line in map(_DAV_STATUS.match, statuses) if line):
            failed += 1
        else:
            done.append(one_line(as_text(response.get("href"))))
    if not failed:
        return Diagnosis("ok", "Status 207 with no failed member", "http_207")
    why = f"The multi-status reply reports {failed} of its members as failed."
    return Diagnosis("inspect", "", "http_207", completed=done[:MAX_ITEMS], why=why)
