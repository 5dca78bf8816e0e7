"""The agent and the reviewer of the demo. All that is printed is what they really got."""

import asyncio
import json
import secrets
import textwrap
from typing import Any

import aiohttp
import typer

from proxy.cli.common import fail
from proxy.cli.demo.upstreams import ScriptedUpstreams
from proxy.cli.service import Service
from proxy.config.loader import parse_policy

_POLICY = """
listen: 127.0.0.1:0
store: "sqlite:///:memory:"
tokenizer: estimate
admin: {listen: "127.0.0.1:0", reviewers: {you: {token: "${TOKEN}"}}}
upstreams:
  openai: {kind: model, url: "${UPSTREAMS}"}
  crm: {kind: http, url: "${UPSTREAMS}/crm"}
defaults:
  triggers: {same_error: {action: nudge}}
  require_approval: [{tool: create_invoice, when: {amount: {gt: 5000}}, reason: Large invoice}]
"""
_TASK = "Move account 42 to the pro plan, then invoice it."
_CORRECTION = "The amount is in dollars, not cents. Invoice 990."
_TOOLS = {
    "update_account": ("PATCH", "/accounts/42"),
    "create_invoice": ("POST", "/invoices"),
}
_COLOURS = {"agent": "cyan", "mayday": "magenta", "signal": "yellow", "person": "green"}


async def run_demo(pace: float) -> None:
    upstreams, token = ScriptedUpstreams(), secrets.token_urlsafe(24)
    async with upstreams.serving():
        policy = parse_policy(_POLICY, environ={"UPSTREAMS": upstreams.url, "TOKEN": token})
        async with Service(policy) as mayday, aiohttp.ClientSession() as http:
            await _Demo(http, mayday, upstreams, token, pace).run_demo()


class _Demo:
    def __init__(
        self,
        http: aiohttp.ClientSession,
        mayday: Service,
        crm: ScriptedUpstreams,
        token: str,
        pace: float,
    ) -> None:
        self._http = http
        self._base = f"{mayday.url}/r/job-7"
        self._api = f"{mayday.review_url}/api/v1"
        self._reviewer = {"Authorization": f"Bearer {token}"}
        self._crm = crm
        self._pace = pace
        self._messages: list[Any] = [{"role": "user", "content": _TASK}]

    async def run_demo(self) -> None:
        typer.echo("The model and the CRM here are scripted. The proxy is the real one.")
        typer.echo(f"The agent's task: {_TASK}")

        await self._heading("1. The agent repeats a mistake, and Mayday nudges its model")
        agent = asyncio.create_task(self._run_agent())
        signal = await self._first_signal(agent)

        await self._heading("2. The model asks for a large invoice, and Mayday holds that reply")
        call = signal["blocked_calls"][0]
        await self._print_line("signal", f"goal: {signal['goal']}")
        await self._print_line("signal", f"waiting: {call['tool']} {json.dumps(call['arguments'])}")

        await self._heading("3. A person rejects it, and says what to do")
        await self._print_line("person", f'mayday reject {signal["id"]} --tell "{_CORRECTION}"')

        await self._heading("4. The same run carries on")
        await self._review("POST", f"/signals/{signal['id']}/reject", {"tell": _CORRECTION})
        await self._print_line("agent", f'"{await agent}"')
        run = await self._review("GET", "/tenants/default/runs/job-7")
        if self._crm.invoices != [{"plan": "pro", "account": 42, "amount": 990}]:
            fail(f"The demo went wrong: the CRM has these invoices: {self._crm.invoices}")
        usage = f"{run['usage']['tokens']:,} tokens and {run['usage']['tool_calls']} tool calls"
        typer.echo("\nOne invoice, for the right amount. The agent saw no error from Mayday.")
        typer.echo(f"The run used {usage}.")
        typer.echo("Next: `mayday serve`, and OPENAI_BASE_URL=http://127.0.0.1:8787/openai/v1")

    async def _run_agent(self) -> Any:
        """An ordinary agent loop. It ends with the model's answer."""
        while True:
            body = {"model": "gpt-4o-mini", "messages": self._messages}
            async with self._http.post(
                f"{self._base}/openai/v1/chat/completions", json=body
            ) as response:
                reply = await response.json()
            if not response.ok:
                fail(f"The demo went wrong: {reply['detail']}")
            while self._crm.told:
                await self._print_line("mayday", f"to the model: {self._crm.told.pop(0)}")
            message = reply["choices"][0]["message"]
            if "tool_calls" not in message:
                return message["content"]
            call = message["tool_calls"][0]
            function = call["function"]
            text = await self._call_tool(function["name"], json.loads(function["arguments"]))
            self._messages += [
                message,
                {"role": "tool", "tool_call_id": call["id"], "content": text},
            ]

    async def _call_tool(self, name: str, arguments: Any) -> str:
        method, path = _TOOLS[name]
        async with self._http.request(
            method, f"{self._base}/crm{path}", json=arguments
        ) as response:
            text = await response.text()
        answer = json.loads(text)
        said = f"{response.status} {answer.get('title') or text}"
        await self._print_line("agent", f"{method} {path} {json.dumps(arguments)}  ->  {said}")
        return text

    async def _first_signal(self, agent: "asyncio.Task[Any]") -> Any:
        while not (found := (await self._review("GET", "/signals?status=open"))["items"]):
            if (await asyncio.wait([agent], timeout=0.05))[0]:
                fail(f"The demo went wrong: the agent ended with {agent.result()}")
        return await self._review("GET", f"/signals/{found[0]['id']}")

    async def _review(self, method: str, path: str, body: Any = None) -> Any:
        url = self._api + path
        async with self._http.request(method, url, json=body, headers=self._reviewer) as response:
            response.raise_for_status()
            return await response.json()

    async def _heading(self, text: str) -> None:
        await asyncio.sleep(self._pace)
        typer.secho(f"\n{text}", bold=True)

    async def _print_line(self, who: str, text: str) -> None:
        await asyncio.sleep(self._pace)
        lines = textwrap.fill(text, 88).replace("\n", "\n" + " " * 11)
        typer.echo(f"   {typer.style(who.ljust(6), fg=_COLOURS[who])}  {lines}")
