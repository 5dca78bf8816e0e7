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
  paused: {on_blocked: error}
"""
_TASK = "Move account 42 to the pro plan, then invoice it."
_TOOLS = {
    "get_account": ("GET", "/accounts/42"),
    "update_account": ("PATCH", "/accounts/42"),
    "create_invoice": ("POST", "/invoices"),
}
_COLOURS = {"agent": "cyan", "mayday": "red", "signal": "yellow", "person": "green"}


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

        await self._heading("1. The agent gets stuck")
        withheld = await self._run_agent()

        await self._heading("2. Mayday has paused the run, and stops its writes")
        await self._print_line("mayday", f"{withheld['status']} {withheld['detail']}")
        await self._call_tool("create_invoice", {"account": 42, "amount": 990})
        await self._call_tool("get_account", {})
        blocked = not self._crm.invoices

        await self._heading("3. A person reads the signal, and decides")
        signal = (await self._review("GET", "/signals?status=open"))["items"][0]
        await self._print_line("signal", f"{signal['type']}, for {signal['recommended_route']}")
        await self._print_line("signal", f"goal: {signal['goal']}")
        await self._print_line("signal", f"evidence: {signal['evidence'][-1]['summary']}")
        self._crm.account_locked = False
        self._messages.append({"role": "user", "content": "The account is unlocked. Go on."})
        await self._review("POST", f"/signals/{signal['id']}/resume")
        await self._print_line("person", f"unlocks the account, then: mayday resume {signal['id']}")

        await self._heading("4. The same run carries on")
        await self._print_line("agent", f'"{(await self._run_agent())["content"]}"')
        run = await self._review("GET", "/tenants/default/runs/job-7")
        if not blocked or [invoice["plan"] for invoice in self._crm.invoices] != ["pro"]:
            fail(f"The demo went wrong: the CRM has these invoices: {self._crm.invoices}")
        usage = f"{run['usage']['tokens']:,} tokens and {run['usage']['tool_calls']} tool calls"
        typer.echo(f"\nOne invoice, made after the plan had changed. The run used {usage}.")
        typer.echo("Next: `mayday serve`, and OPENAI_BASE_URL=http://127.0.0.1:8787/openai/v1")

    async def _run_agent(self) -> Any:
        """An ordinary agent loop. It ends with the model's answer, or with a refusal."""
        while True:
            body = {"model": "gpt-4o-mini", "messages": self._messages}
            async with self._http.post(
                f"{self._base}/openai/v1/chat/completions", json=body
            ) as response:
                reply = await response.json()
            if not response.ok:
                return reply
            message = reply["choices"][0]["message"]
            if "tool_calls" not in message:
                return message
            call = message["tool_calls"][0]
            function = call["function"]
            text = await self._call_tool(function["name"], json.loads(function["arguments"]))
            self._messages += [
                message,
                {"role": "tool", "tool_call_id": call["id"], "content": text},
            ]

    async def _call_tool(self, name: str, arguments: Any) -> str:
        method, path = _TOOLS[name]
        url, body = f"{self._base}/crm{path}", arguments or None
        async with self._http.request(method, url, json=body) as response:
            text = await response.text()
        answer = json.loads(text)
        line = f"{method} {path}  ->  {response.status} {answer.get('title') or text}"
        await self._print_line("agent", f"{line}  [{response.headers['Mayday-Route']}]")
        return text

    async def _review(self, method: str, path: str) -> Any:
        async with self._http.request(method, self._api + path, headers=self._reviewer) as response:
            response.raise_for_status()
            return await response.json()

    async def _heading(self, text: str) -> None:
        await asyncio.sleep(self._pace)
        typer.secho(f"\n{text}", bold=True)

    async def _print_line(self, who: str, text: str) -> None:
        await asyncio.sleep(self._pace)
        lines = textwrap.fill(text, 88).replace("\n", "\n" + " " * 11)
        typer.echo(f"   {typer.style(who.ljust(6), fg=_COLOURS[who])}  {lines}")
