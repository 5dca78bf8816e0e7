"""A scripted model and a scripted CRM."""

import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web


class ScriptedUpstreams:
    def __init__(self) -> None:
        self.url = ""
        self.account_locked = True
        self.plan = "basic"
        self.invoices: list[Any] = []

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_get("/crm/accounts/42", self._read_account)
        app.router.add_patch("/crm/accounts/42", self._update_account)
        app.router.add_post("/crm/invoices", self._create_invoice)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield
        finally:
            await runner.cleanup()

    async def _complete(self, request: web.Request) -> web.Response:
        """A model that retries three times, and then carries on as if it had worked."""
        messages = (await request.json())["messages"]
        results = sum(message["role"] == "tool" for message in messages)
        last = messages[-1]
        message: dict[str, Any] = {"role": "assistant", "content": None}
        arguments: dict[str, Any] = {}
        if last["role"] == "user" or results < 3:
            name, arguments = "update_account", {"plan": "pro"}
        elif "invoice" not in last["content"]:
            name, arguments = "create_invoice", {"account": 42, "amount": 990}
        else:
            name, message["content"] = "", "Account 42 is on the pro plan, and has its invoice."
        if name:
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
            message["tool_calls"] = [call]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if name else "stop"}
        usage = {"prompt_tokens": len(json.dumps(messages)) // 4, "completion_tokens": 20}
        return web.json_response({"id": "demo", "choices": [choice], "usage": usage})

    async def _read_account(self, _: web.Request) -> web.Response:
        return web.json_response({"id": 42, "plan": self.plan})

    async def _update_account(self, request: web.Request) -> web.Response:
        if self.account_locked:
            problem = {"title": "Account 42 is locked by a migration", "status": 422}
            return web.json_response(problem, status=422, content_type="application/problem+json")
        self.plan = (await request.json())["plan"]
        return await self._read_account(request)

    async def _create_invoice(self, request: web.Request) -> web.Response:
        self.invoices.append({"plan": self.plan, **await request.json()})
        return web.json_response({"invoice": len(self.invoices)}, status=201)
