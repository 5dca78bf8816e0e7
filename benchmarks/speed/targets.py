"""Starts the model, and each thing that is measured in front of it."""

import itertools
import os
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import aiohttp
import orjson

from benchmarks.speed import peers
from benchmarks.speed.model import CHAT_PATH
from benchmarks.speed.processes import ROOT, Failed, Process, free_port

TITLES = {
    "direct": "Direct",
    "relay": "Bare relay",
    "sqlite": "Mayday, SQLite",
    "redis": "Mayday, Redis",
    "portkey": f"Portkey {peers.PORTKEY_VERSION}",
    "litellm": f"LiteLLM {peers.LITELLM_VERSION}",
}
MAYDAYS = ("sqlite", "redis")
PEERS = ("portkey", "litellm")
_TOKEN = "the-benchmarks-own-reviewer"
_AMPLE = {"tokens": 10**12, "usd": 10**6}  # counted on every call, and never spent
_LITELLM_LOCAL = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES")


@dataclass
class Target:
    urls: list[str]  # one for each replica
    processes: list[Process] = field(default_factory=list)
    ready_seconds: float = 0
    headers: dict[str, str] = field(default_factory=dict)
    review_url: str | None = None  # only Mayday has one
    redis: Process | None = None
    profiled: bool = False

    def url(
        self, run: str | None, turn: int, upstream: str = "openai", path: str = CHAT_PATH
    ) -> str:
        prefix = (f"/r/{run}/{upstream}" if run else f"/{upstream}") if self.review_url else ""
        return f"{self.urls[turn % len(self.urls)]}{prefix}{path}"

    async def review(
        self, http: aiohttp.ClientSession, method: str, path: str, **options: Any
    ) -> Any:
        """One request to the reviewers' API."""
        url, headers = f"{self.review_url}/api/v1{path}", {"Authorization": f"Bearer {_TOKEN}"}
        async with http.request(method, url, headers=headers, **options) as reply:
            reply.raise_for_status()
            return await reply.json()

    def cpu_seconds(self) -> float:
        return sum(process.cpu_seconds() for process in self.processes)

    def redis_seconds(self) -> float:
        return self.redis.cpu_seconds() if self.redis else 0

    def stop(self) -> None:
        for process in (*self.processes, self.redis):
            if process:
                process.stop()


class Bench:
    """Owns every process and file, and leaves none behind."""

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as self._stack:
            # Not the system's temporary folder, which may be in memory, where a sync is free.
            (ROOT / ".cache").mkdir(exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / ".cache")
            self._folder, self._numbers = Path(self._stack.enter_context(folder)), itertools.count()
            session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
                timeout=aiohttp.ClientTimeout(sock_read=60),
            )
            self.http = await self._stack.enter_async_context(session)
            port = free_port()
            model = await self._serve(self._python("benchmarks.speed.model", port), port)
            self.model_url = model.urls[0]
            self._stack = self._stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def folder(self) -> Path:
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    async def start(self, name: str, profile: Path | None = None, *, mcp: bool = False) -> Target:
        port = free_port()
        match name:
            case "direct":
                return Target([self.model_url])
            case "relay":
                relay = self._python("benchmarks.speed.relay", port, self.model_url)
                return await self._serve(relay, port)
            case "sqlite":
                return await self.mayday(profile=profile, mcp=mcp)
            case "redis":
                redis, url = await self.redis()
                target = await self.mayday(url, profile=profile, mcp=mcp)
                target.redis = redis
                return target
            case "portkey":
                command = [peers.program("node"), peers.PORTKEY, f"--port={port}", "--headless"]
                target = await self._serve(self._spawn(command, self.folder()), port, "/")
                host = f"{self.model_url}/v1"
                target.headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": host}
                return target
            case _:
                return await self._serve(self._litellm(port), port, "/health/liveliness")

    def policy(self, store: str, *, mcp: bool = False, **rules: Any) -> Path:
        """`mcp` is a choice because an MCP upstream adds work to each call in a model's reply."""
        kinds = {"openai": "model", "anthropic": "model", "shop": "http"}
        kinds |= {"mcp": "mcp"} if mcp else {}
        budgets = {"run": _AMPLE, "tenant": {"day": _AMPLE}}
        policy = {
            "store": store,
            "admin": {"reviewers": {"bench": {"token": _TOKEN}}},
            "upstreams": {name: {"kind": kinds[name], "url": self.model_url} for name in kinds},
            "defaults": {"budgets": budgets, **rules},
        }
        file = self.folder() / "mayday.yaml"
        file.write_bytes(orjson.dumps(policy))
        return file

    async def mayday(
        self,
        store: str = "sqlite:///state.db",
        *,
        workers: int = 1,
        profile: Path | None = None,
        mcp: bool = False,
        **rules: Any,
    ) -> Target:
        port, review = free_port(), free_port()
        process = self._python(
            *(("benchmarks.speed.profiled", profile) if profile else ("proxy",)),
            *("serve", "-c", self.policy(store, mcp=mcp, **rules), "--workers", workers),
            *("--listen", f"127.0.0.1:{port}", "--admin-listen", f"127.0.0.1:{review}"),
        )
        target = await self._serve(process, port, "/readyz")
        target.review_url, target.profiled = f"http://127.0.0.1:{review}", bool(profile)

        async def counts_tokens() -> bool:
            if "could not be loaded" in process.log:
                raise Failed("tiktoken's vocabulary is missing; `make bench` fetches it.")
            return process.log.count("Counting tokens with tiktoken") >= workers

        await process.until("the vocabulary", counts_tokens)
        return target

    async def redis(self) -> tuple[Process, str]:
        """With the settings that keep Mayday's promises."""
        port = free_port()
        command = [peers.program("redis-server"), "--bind", "127.0.0.1", "--port", port]
        command += ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
        process = self._spawn(command, self.folder())

        async def accepts() -> bool:
            return "Ready to accept connections" in process.log

        await process.until("Redis", accepts)
        return process, f"redis://127.0.0.1:{port}/0"

    async def signals(self, target: Target) -> list[dict[str, Any]]:
        signals: list[dict[str, Any]] = []
        query: dict[str, str] = {}
        while True:
            page = await target.review(self.http, "GET", "/signals", params=query)
            signals += page["items"]
            if not page["next"]:
                return signals
            query = {"cursor": page["next"]}

    def _litellm(self, port: int) -> Process:
        folder = self.folder()
        model = {"model": "openai/gpt-4o-mini", "api_base": f"{self.model_url}/v1", "api_key": "x"}
        config = {
            "model_list": [{"model_name": "gpt-4o-mini", "litellm_params": model}],
            "litellm_settings": {"telemetry": False},
            "general_settings": {"master_key": "sk-benchmark"},
        }
        (folder / "config.yaml").write_bytes(orjson.dumps(config))
        command = [peers.LITELLM, "--config", "config.yaml", "--host", "127.0.0.1", "--port", port]
        local = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_LOCAL}
        return self._spawn(command, folder, HOME=str(folder), **local)

    def _python(self, *arguments: object) -> Process:
        vocabulary = os.environ.get("TIKTOKEN_CACHE_DIR", str(ROOT / ".cache/tiktoken"))
        environment = {"PYTHONPATH": str(ROOT), "TIKTOKEN_CACHE_DIR": os.path.abspath(vocabulary)}
        return self._spawn([sys.executable, "-m", *arguments], self.folder(), **environment)

    def _spawn(self, command: list[object], folder: Path, **environment: str) -> Process:
        process = Process(command, folder, **environment)
        self._stack.callback(process.stop)
        return process

    async def _serve(self, process: Process, port: int, probe: str = "/healthz") -> Target:
        url = f"http://127.0.0.1:{port}"

        async def answers() -> bool:
            try:
                async with self.http.get(url + probe) as reply:
                    return reply.status == 200
            except aiohttp.ClientConnectionError:
                return False

        await process.until(f"an answer at {probe}", answers)
        return Target([url], [process], time.perf_counter() - process.began)
