"""One `mayday run`: start or find a proxy, run the command through it, and print a summary."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack, suppress
from typing import Any
from urllib.parse import quote

import aiohttp

from proxy.cli.common import printable
from proxy.cli.run_environment import environment_for, url_notes, with_user_base_urls
from proxy.cli.run_process import run_command
from proxy.cli.service import Service
from proxy.cli.settings import Settings
from proxy.cli.sockets import ListenError
from proxy.config.access_keys import key_digest, written_digest
from proxy.config.policy import Policy
from proxy.config.urls import local_url
from proxy.core.budgets import quantity
from proxy.core.keys import new_id
from proxy.store.protocol import StoreUnavailable, StoreUnusable

EXIT_STOPPED = 3  # the exit status when the command succeeded but its run was stopped
_ANY_PORT = "127.0.0.1:0"
_POLL_SECONDS = 2  # short, since a long poll doesn't wake for a signal raised before it
_TIMEOUT_SECONDS = 30
_DRAIN_SECONDS = 5
_FAILURES = (aiohttp.ClientError, TimeoutError, ValueError)

JsonObject = dict[str, Any]


class RunError(Exception):
    pass


class _RunClient:
    """Uses the agents' API, since the proxy may be in another process."""

    def __init__(self, http: aiohttp.ClientSession, url: str, policy: Policy, tenant: str | None):
        self.id = new_id("run")
        self.url = f"{url}{f'/t/{quote(tenant)}' if tenant else ''}/r/{self.id}"
        entry = policy.tenant(tenant or "default")
        self._headers = {"Mayday-Key": _key_among(entry.keys)} if entry and entry.keys else {}
        self._http = http

    async def request(self, method: str, path: str, body: JsonObject | None = None) -> JsonObject:
        url = f"{self.url}/mayday/v1{path}"
        try:
            async with self._http.request(method, url, json=body, headers=self._headers) as reply:
                view: JsonObject = await reply.json(content_type=None)
        except _FAILURES as error:
            raise RunError(f"Mayday did not answer: {str(error) or 'it timed out'}") from None
        if reply.status != 200:
            raise RunError(f"Mayday refused the run: {view.get('detail')}")
        return view


def _key_among(written: list[str]) -> str:
    """If the policy has only hashes, the key is in the environment, for the command to send."""
    digests = set(map(written_digest, written))
    for key in (*written, *os.environ.values()):
        if key_digest(key) in digests:
            return key.strip()
    raise RunError("The policy has only a hash of the tenant's key. Put the key in MAYDAY_KEY.")


async def supervise(
    policy: Policy, command: list[str], usd: float | None, tenant: str | None, *, alone: bool
) -> int:
    """With `alone`, start a proxy even if one is running, which would not follow our rules."""
    async with AsyncExitStack() as stack:
        timeout = aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
        http = await stack.enter_async_context(aiohttp.ClientSession(timeout=timeout))
        url, review_url, token = local_url(policy.listen), local_url(policy.admin.listen), None
        notes, usual_review_url = [], review_url
        if is_own := alone or not await _is_running(http, url):
            service = await _start(policy)
            stack.push_async_callback(service.stop, _DRAIN_SECONDS)
            url, review_url, token = service.url, service.review_url, service.generated_token
            served = service.policy.model_copy(update={"listen": policy.listen})
        else:
            served = policy
            notes.append(f"Using the proxy that is running at {url}, and its policy.")
        run = _RunClient(http, url, policy, tenant)
        limits = {"budget": {"usd": usd}, "hold_until_decided": True}
        limit = (await run.request("PUT", "/run/limits", limits))["budget"]["usd"]["limit"]
        if usd is not None and limit < usd:
            notes.append("The policy's budget is lower than --usd, and it stands.")
        budget = "" if limit is None else f", with a budget of {quantity(limit, 'usd')}"
        _log(f"Run {run.id}{budget}.", *notes, *url_notes(served, os.environ, is_own=is_own))
        _log(f"Review at {review_url}" + (f" with the token {token}" if token else ""))

        option = "" if review_url == usual_review_url else f" --url {review_url}"
        watcher = asyncio.create_task(_print_new_signals(run, option))
        try:
            environment = environment_for(served, run.url, run.id, os.environ)
            status = await run_command(command, environment)
        except OSError as error:
            _log(f"The command {command[0]!r} can't be run: {error.strerror}.")
            return 126
        finally:
            watcher.cancel()
        return await _print_summary(run, status)


async def _is_running(http: aiohttp.ClientSession, url: str) -> bool:
    if url.endswith(":0"):
        return False
    with suppress(*_FAILURES):
        async with asyncio.timeout(5), http.get(f"{url}/mayday/v1/run") as reply:
            return "Mayday-Route" in reply.headers
    return False


async def _start(policy: Policy) -> Service:
    """Listen on a free port, so that no other agent relies on a proxy that ends with this one."""
    try:
        policy = with_user_base_urls(policy, os.environ)
        try:
            return await Service(Settings(listen=_ANY_PORT).over(policy)).start()
        except ListenError:
            return await Service(
                Settings(listen=_ANY_PORT, admin_listen=_ANY_PORT).over(policy)
            ).start()
    except (ListenError, StoreUnusable, StoreUnavailable, OSError, ValueError) as error:
        raise RunError(str(error)) from None


async def _print_new_signals(run: _RunClient, option: str) -> None:
    """Print each new signal. The agent can't: to it, a hold looks like a slow model."""
    printed: set[str] = set()
    while True:
        try:
            signals = (await run.request("GET", f"/run?wait={_POLL_SECONDS}"))["signals"]
        except RunError:
            await asyncio.sleep(1)
            continue
        for signal in [signal for signal in signals if signal["id"] not in printed]:
            printed.add(signal["id"])
            reason = (signal["reason"] or "a wider pause applies").rstrip(".")
            _log(f"Stopped: {reason}. To decide: mayday show {signal['id']}{option}")


async def _print_summary(run: _RunClient, status: int) -> int:
    try:
        view = await run.request("GET", "/run")
    except RunError as error:
        _log(f"How the run ended is unknown. {error}")
        return status or EXIT_STOPPED
    usage = view["usage"]
    usd, tokens, calls = (quantity(usage[name], name) for name in ("usd", "tokens", "tool_calls"))
    if unpriced := view.get("unpriced_tokens"):
        usd += f" + {unpriced:,} unpriced tokens"
    _log(f"Spent {usd}: {tokens} and {calls}.")
    if not (usage["tokens"] or usage["tool_calls"]) and view["status"] == "active":
        _log("Nothing was charged to the run. If the command used a model, it went around Mayday.")
    if view["status"] == "paused":
        _log(f"The run ended paused, by signal {view['signal_id']}.")
    elif view["status"] == "closed":
        when = " while it was paused" if view["closed_while_paused"] else ""
        _log(f"The run was closed{when}: {view['closed_as']}.")
    succeeded = view["closed_as"] == "succeeded" and not view["closed_while_paused"]
    return status or (0 if succeeded or view["status"] == "active" else EXIT_STOPPED)


def _log(*lines: str) -> None:
    """On standard error, so that the command's output stays its own."""
    with suppress(OSError):  # the terminal may have gone
        for line in lines:
            print(printable(f"mayday: {line}"), file=sys.stderr, flush=True)
