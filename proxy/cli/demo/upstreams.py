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
        self.told: list[str] = []  # what the model has read of Mayday's
        self.plan = "basic"
        self.invoices: list[Any] = []

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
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
        """A model that makes two mistakes, and keeps to each until its history says otherwise."""
        messages = (await request.json())["messages"]
        history, last = json.dumps(messages), messages[-1]["content"]
        if "[Mayday]" in last:
            self.told.append(last.partition("[Mayday] ")[2])
        message: dict[str, Any] = {"role": "assistant", "content": None}
        name, arguments = "", dict[str, Any]()
        if self.plan == "basic":
            name, arguments = "update_account", {"plan": "pro" if "stuck" in history else "Pro+"}
        elif not self.invoices:
            amount = 990 if "not cents" in history else 99000
            name, arguments = "create_invoice", {"account": 42, "amount": amount}
        else:
            message["content"] = "Account 42 is on the pro plan, and has its invoice."
        if name:
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
            message["tool_calls"] = [call]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if name else "stop"}
        usage = {"prompt_tokens": len(history) // 4, "completion_tokens": 20}
        return web.json_response({"id": "demo", "choices": [choice], "usage": usage})

    async def _update_account(self, request: web.Request) -> web.Response:
        if (plan := (await request.json())["plan"]) != "pro":
            problem = {"title": "The plan must be basic or pro", "status": 422}
            return web.json_response(problem, status=422, content_type="application/problem+json")
        self.plan = plan
        return web.json_response({"id": 42, "plan": plan})

    async def _create_invoice(self, request: web.Request) -> web.Response:
        self.invoices.append({"plan": self.plan, **await request.json()})
        return web.json_response({"invoice": len(self.invoices)}, status=201)
