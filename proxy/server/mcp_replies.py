"""Mayday's own words in MCP."""

from collections.abc import Mapping
from typing import Any

from aiohttp import web

from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.wire import mcp
from proxy.wire.json_access import dump


def json_reply(document: Any, fields: Mapping[str, str], status: int = 200) -> web.Response:
    headers = {**fields, "Content-Type": "application/json"}
    return web.Response(status=status, headers=headers, body=dump(document))


def refused(request_id: mcp.Id, refusal: Refusal) -> mcp.Message:
    return mcp.tool_result(request_id, refusal.document(), is_error=True)


def refused_other(request_id: mcp.Id, refusal: Refusal) -> mcp.Message:
    """Only a tool's result can be an error. Clients raise this one, and show its message."""
    document = refusal.document()
    return mcp.error(request_id, mcp.INVALID_REQUEST, document["error"]["message"], document)


def fields_of(refusal: Refusal) -> dict[str, str]:
    return {name: value for name, value in refusal.headers().items() if name.startswith("Mayday-")}


def invalid(fault: mcp.InvalidMessage) -> web.Response:
    refusal = Refusal("bad-request", excerpt(str(fault), 500))
    cause = f"Mayday: {refusal.detail}"
    message = mcp.error(fault.request_id, fault.code, cause, refusal.document())
    return json_reply(message, fields_of(refusal), 400)
