"""Clients of proxied tools. No two of their calls are the same."""

from typing import Any

import aiohttp
import orjson

from benchmarks.speed import texts
from benchmarks.speed.clients import Client, Work, check_served
from benchmarks.speed.processes import Failed
from benchmarks.speed.targets import Target
from benchmarks.speed.tool_server import MCP_PATH, MCP_REVISION, MCP_TOOL, ORDERS_PATH

_META = {
    "io.modelcontextprotocol/protocolVersion": MCP_REVISION,
    "io.modelcontextprotocol/clientInfo": {"name": "benchmark", "version": "1"},
    "io.modelcontextprotocol/clientCapabilities": {},
}


class HttpWriter(Client):
    upstream = "shop"
    path = ORDERS_PATH

    def body(self) -> bytes:
        order = {"customer": texts.identifier("customer_"), "quantity": self.turns + 1}
        return orjson.dumps(order | {"note": texts.sentence(15)})

    def _accept(self, raw: bytes) -> None:
        if orjson.loads(raw).get("status") != "created":
            raise Failed(f"Not served: {raw[:400]!r}")


class McpReader(Client):
    upstream = "mcp"
    path = MCP_PATH

    def __init__(self, http: aiohttp.ClientSession, target: Target, work: Work) -> None:
        super().__init__(http, target, work)
        self._headers |= {
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": MCP_REVISION,
        }
        self._common_headers = dict(self._headers)
        self._headers |= {"Mcp-Method": "tools/call", "Mcp-Name": MCP_TOOL}

    async def prepare(self) -> None:
        for method in ("server/discover", "tools/list"):
            body, headers = self._request(method), self._common_headers | {"Mcp-Method": method}
            async with self._http.post(self.url, data=body, headers=headers) as reply:
                await check_served(reply)
                self._accept(await reply.read())

    def body(self) -> bytes:
        arguments = {"order": texts.identifier("order_")}
        return self._request("tools/call", name=MCP_TOOL, arguments=arguments)

    def _request(self, method: str, **params: Any) -> bytes:
        message = {"jsonrpc": "2.0", "id": texts.identifier(""), "method": method}
        return orjson.dumps(message | {"params": params | {"_meta": _META}})

    def _accept(self, raw: bytes) -> None:
        result = orjson.loads(raw).get("result")
        if not result or result.get("isError"):  # a refusal has status 200
            raise Failed(f"Not served: {raw[:400]!r}")
