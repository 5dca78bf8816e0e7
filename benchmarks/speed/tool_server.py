"""An HTTP API and an MCP server that answer at once. The model's process serves them."""

from typing import Any

import orjson
from aiohttp import web

from benchmarks.speed import texts

ORDERS_PATH = "/orders"
MCP_PATH = "/mcp"
MCP_REVISION = "2026-07-28"
MCP_TOOL = "order_status"  # only its `readOnlyHint` shows that it reads

_TOOLS = [
    {
        "name": MCP_TOOL,
        "description": "The state of an order.",
        "inputSchema": {"type": "object", "properties": {"order": {"type": "string"}}},
        "annotations": {"readOnlyHint": True},
    }
]


async def _create_order(request: web.Request) -> web.Response:
    order = orjson.loads(await request.read())
    return _json({"id": texts.identifier("order_"), "status": "created"} | order, 201)


async def _answer_mcp(request: web.Request) -> web.Response:
    message = orjson.loads(await request.read())
    result: dict[str, Any]
    match message["method"]:
        case "server/discover":
            result = {"supportedVersions": [MCP_REVISION], "capabilities": {"tools": {}}}
        case "tools/list":
            result = {"tools": _TOOLS}
        case _:
            order = message["params"]["arguments"] | {"notes": texts.sentence(50)}
            text = {"type": "text", "text": orjson.dumps(order).decode()}
            result = {"content": [text], "isError": False}
    result["resultType"] = "complete"
    return _json({"jsonrpc": "2.0", "id": message["id"], "result": result}, 200)


def _json(document: dict[str, Any], status: int) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(document), content_type="application/json")


ROUTES = [web.post(ORDERS_PATH, _create_order), web.post(MCP_PATH, _answer_mcp)]
