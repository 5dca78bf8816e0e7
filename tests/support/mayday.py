"""A running Mayday as a test sees it: an agent's client, and a reviewer's."""

import asyncio
import json
import re
import signal
import sys
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
from multidict import CIMultiDictProxy
from yarl import URL

from proxy.cli.service import Service
from proxy.cli.settings import Settings

TOKEN = "reviewer-token-for-tests"
FREE = "127.0.0.1:0"

_ADDED = {
    "upstreams": """
upstreams:
  openai: {kind: model, url: "{model}"}
  anthropic: {kind: model, url: "{model}"}
  gemini: {kind: model, url: "{model}"}
  crm: {kind: http, url: "{tool}"}
""",
    "admin": f"admin: {{reviewers: {{ops: {{token: {TOKEN}}}}}}}\n",
    "tokenizer": "tokenizer: estimate\n",
}


def completed(text, **names):
    """The policy with the top-level keys it lacks at its end, and each {name} filled in."""
    for key, block in _ADDED.items():
        if not re.search(rf"^{key}:", text, re.MULTILINE):
            text += f"\n{block}"
    for name, value in names.items():
        text = text.replace(f"{{{name}}}", str(value))
    return text


async def until(check, seconds=30):
    """Poll a function, plain or async, until it gives something true, and return that."""
    async with asyncio.timeout(seconds):
        while True:
            found = check()
            if found := await found if asyncio.iscoroutine(found) else found:
                return found
            await asyncio.sleep(0.01)


@dataclass
class Got:
    status: int
    headers: CIMultiDictProxy
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def route(self):
        return self.headers.get("Mayday-Route")

    @property
    def problem(self):
        """`run-paused` for Mayday's `urn:mayday:run-paused`, and None for any other reply."""
        if self.headers.get("Content-Type") != "application/problem+json":
            return None
        return self.json.get("type", "").partition("urn:mayday:")[2] or None


class Mayday:
    url = ""
    review_url = ""

    def __init__(self, policy_path, store_url, only=None):
        self.policy_path = policy_path
        self.store_url = store_url
        self.only = only
        self.token = TOKEN
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def request(self, method, path, **options):
        """As an agent. The path is sent as written; options are aiohttp's."""
        return await self._fetch(method, self.url + path, **options)

    async def get(self, path, **options):
        return await self.request("GET", path, **options)

    async def post(self, path, json=None, **options):
        return await self.request("POST", path, json=json, **options)

    async def review(self, method, path, json=None, **options):
        """As a reviewer, below /api/v1."""
        options.setdefault("headers", {"Authorization": f"Bearer {self.token}"})
        return await self._fetch(method, f"{self.review_url}/api/v1{path}", json=json, **options)

    async def signals(self, **filters):
        return (await self._reviewed("GET", "/signals", params=filters))["items"]

    async def signal(self, trigger=None, **filters):
        """Wait for an unresolved signal, or one of that `status`, and return it whole."""

        async def found():
            return [
                each
                for each in await self.signals(**filters)
                if trigger in (None, each["trigger"])
                and ("status" in filters or each["status"] != "resolved")
            ]

        return await self._reviewed("GET", f"/signals/{(await until(found))[0]['id']}")

    async def decide(self, signal, decision, **body):
        """The signal afterwards. `approve` and `reject` default to its last blocked call."""
        path = f"/signals/{signal if isinstance(signal, str) else signal['id']}"
        if decision in ("approve", "reject") and "call" not in body:
            body["call"] = (await self._reviewed("GET", path))["blocked_calls"][-1]["id"]
        return await self._reviewed("POST", f"{path}/{decision}", body)

    async def run(self, run_id, tenant="default"):
        return await self._reviewed("GET", _run_path(tenant, run_id))

    async def pause(self, run_id, tenant="default", reason="A person wants to look."):
        path = f"{_run_path(tenant, run_id)}/pause"
        return await self._reviewed("POST", path, {"reason": reason})

    async def _reviewed(self, method, path, body=None, **options):
        got = await self.review(method, path, body, **options)
        assert got.status < 300, f"{method} {path}: {got.status} {got.body.decode()}"
        return got.json

    async def _fetch(self, method, url, **options):
        options.setdefault("allow_redirects", False)
        async with self.http.request(method, URL(url, encoded=True), **options) as response:
            return Got(response.status, response.headers, await response.read())


class InProcess(Mayday):
    listen = FREE

    async def start(self):
        policy = Settings(self.policy_path, self.listen, FREE, self.store_url).load()
        self.service = await Service(policy, only=self.only).start()
        self.guard = self.service.guard
        self.url, self.review_url = self.service.url, self.service.review_url
        self.token = self.service.generated_token or self.token
        return self

    async def stop(self, seconds=0.2):
        await self.service.stop(seconds)

    async def restart(self):
        await self.stop()
        return await self.start()


class Subprocess(Mayday):
    """`mayday serve`. After `kill` and `start` it has the same store, and new ports."""

    process = None
    options = ()
    launcher = ("-m", "proxy")  # Python's arguments

    @property
    def log(self):
        return list(self.read_log())

    def read_log(self):
        with self._log_path.open() as lines:
            yield from map(json.loads, lines)

    @property
    def _log_path(self):
        return self.policy_path.with_name(f"{id(self)}.log")

    async def start(self):
        with self._log_path.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, *self.launcher, "serve", "-c", self.policy_path),
                *("--listen", FREE, "--admin-listen", FREE, "--store", self.store_url),
                *(("--only", self.only) if self.only else ()),
                *self.options,
                cwd=self.policy_path.parent,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )
        try:
            printed = await asyncio.wait_for(self.process.stdout.readuntil(b"is ready.\n"), 90)
        except asyncio.IncompleteReadError:
            raise AssertionError(f"Mayday did not start:\n{self._log_path.read_text()}") from None
        said = dict(re.findall(r"^(\w+): +(.*)$", printed.decode(), re.MULTILINE))
        self.url, self.review_url = said.get("Agents", ""), said.get("Reviewers", "")
        self.token = said.get("Token", self.token)
        return self

    async def kill(self):
        await self.end(signal.SIGKILL)

    async def end(self, number=signal.SIGTERM):
        """Send the signal, and return the exit status."""
        if self.process.returncode is None:
            self.process.send_signal(number)
        return await self.process.wait()

    async def stop(self):
        if self.process:
            await self.end(signal.SIGTERM if "--workers" in self.options else signal.SIGKILL)

    async def restart(self):
        await self.kill()
        return await self.start()


def _run_path(tenant, run_id):
    return f"/tenants/{quote(tenant, safe='')}/runs/{quote(run_id, safe='')}"
