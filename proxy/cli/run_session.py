"""One `mayday run`: start or find a proxy, run the command through it, and print a summary."""

import asyncio
import os
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import aiohttp

from proxy.cli.agents import Agent
from proxy.cli.local_store import has_store_file
from proxy.cli.run_alerts import Alerts, Inbox, log
from proxy.cli.run_client import FAILURES, RunClient, RunError
from proxy.cli.run_environment import (
    BaseUrls,
    environment_for,
    url_notes,
    user_base_urls,
    with_user_base_urls,
)
from proxy.cli.run_history import StartedRun, remember_run
from proxy.cli.run_process import run_command
from proxy.cli.run_summary import NO_GATE, acts_by_text, concerns
from proxy.cli.service import Service
from proxy.cli.settings import Settings
from proxy.cli.sockets import ListenError
from proxy.cli.work_tree import GitError, WorkTree
from proxy.config.policy import Policy
from proxy.config.urls import local_url
from proxy.core.budgets import quantity
from proxy.core.run import Run
from proxy.guard import Guard, queries
from proxy.store.open import SQLITE_PREFIX, open_store
from proxy.store.protocol import StoreUnavailable, StoreUnusable

EXIT_STOPPED = 3  # the exit status when the command succeeded but its run was stopped
_ANY_PORT = "127.0.0.1:0"
_POLL_SECONDS = 2  # short, since a long poll doesn't wake for a signal raised before it
_TIMEOUT_SECONDS = 30
_DRAIN_SECONDS = 5
_UNUSED = "Nothing was charged to the run. If the command used a model, it went around Mayday."


class Options(NamedTuple):
    usd: float | None
    strict: bool
    carries_on: bool
    is_known: bool  # `mayday run` has started this run before


async def supervise(policy: Policy, agent: Agent, started: StartedRun, options: Options) -> int:
    """With a preset, start a proxy even if one is running, which would not follow our rules."""
    async with AsyncExitStack() as stack:
        timeout = aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
        http = await stack.enter_async_context(aiohttp.ClientSession(timeout=timeout))
        url, usual_review_url = local_url(policy.listen), local_url(policy.admin.listen)
        base_urls = user_base_urls(policy, os.environ, agent.base_urls)
        guard: Guard | None
        if is_own := bool(started.preset) or not await _is_running(http, url):
            service = await _start(policy, base_urls)
            stack.push_async_callback(service.stop, _DRAIN_SECONDS)
            url, review_url, guard = service.url, service.review_url, service.guard
            policy, notes = service.policy, []
        else:
            review_url, guard = usual_review_url, await _open_for_reading(policy, stack)
            notes = [f"Using the proxy that is running at {url}, and its policy."]
        session = _Session(RunClient(http, url, policy, started), guard, options)
        await session.begin()
        try:
            remember_run(policy.store, started)
        except OSError as error:
            notes.append(f"--continue won't find this run: {error}")
        inbox = Inbox(policy, review_url)
        link = inbox.link("/")
        log(*notes, *url_notes(policy, base_urls, is_own=is_own), *agent.notes)
        log(f"Review at {review_url}" + (f" (to sign in: {link})" if inbox.signs_in else ""))

        alerts = Alerts(inbox, "" if review_url == usual_review_url else f" --url {review_url}")
        watcher = asyncio.create_task(session.watch(alerts, agent))
        try:
            environment = environment_for(policy, session.url, started.id, os.environ, base_urls)
            arguments = agent.route(environment, Path(stack.enter_context(TemporaryDirectory())))
            status = await run_command([agent.program, *arguments], environment)
        except OSError as error:
            log(f"The command {agent.program!r} can't be run: {error.strerror}.")
            return 126
        finally:
            watcher.cancel()
        is_clean = await session.print_summary()
        return status or (0 if is_clean else EXIT_STOPPED)


class _Session:
    """One command's part of a run. `guard` is only read, and is None if the store isn't at hand."""

    def __init__(self, client: RunClient, guard: Guard | None, options: Options) -> None:
        self.url = client.url
        self._client = client
        self._guard = guard
        self._options = options
        self._began_at = time.time()
        self._tree: WorkTree | None = None
        self._said_no_gate = False

    async def begin(self) -> None:
        client, options, usd = self._client, self._options, self._options.usd
        if options.carries_on and not options.is_known:
            view = await client.request("GET", "/run")
            if not (any(view["usage"].values()) or view["signals"] or await self._stored()):
                raise RunError(f"There is no run {client.id} to carry on.")
        limits = {"budget": {"usd": usd}, "hold_until_decided": True}
        view = await client.request("PUT", "/run/limits", limits)
        self._usage_before, limit = view["usage"], view["budget"]["usd"]["limit"]
        budget = "" if limit is None else f", with a budget of {quantity(limit, 'usd')}"
        spent = f" So far it has spent {quantity(view['usage']['usd'], 'usd')}."
        log(f"Run {client.id}{budget}.{spent if options.carries_on else ''}")
        if usd is not None and limit < usd:
            log("The policy's budget is lower than --usd, and it stands.")
        with suppress(GitError):
            self._tree = await asyncio.to_thread(WorkTree, Path())

    async def watch(self, alerts: Alerts, agent: Agent) -> None:
        """The agent can't tell its user of a stop: to it, a hold looks like a slow model."""
        while True:
            try:
                view = await self._client.request("GET", f"/run?wait={_POLL_SECONDS}")
            except RunError:
                await asyncio.sleep(1)
                continue
            reasons = {s["id"]: s["reason"] or "a wider pause applies" for s in view["signals"]}
            await alerts.update(reasons, time.monotonic())
            # An agent that has tools may first ask for a title, without them.
            is_in_doubt = not (agent.uses_tools or self._said_no_gate)
            if is_in_doubt and (run := await self._stored()) and acts_by_text(run):
                self._said_no_gate = True
                log(NO_GATE)
            if view["status"] == "closed":  # which ends a long poll at once
                return

    async def print_summary(self) -> bool:
        """Whether the run ended well."""
        try:
            view = await self._client.request("GET", "/run")
        except RunError as error:
            log(f"How the run ended is unknown. {error}")
            return False
        usage, units = view["usage"], ("usd", "tokens", "tool_calls")
        usd, tokens, calls = (quantity(usage[name], name) for name in units)
        if unpriced := view.get("unpriced_tokens"):
            usd += f" + {unpriced:,} unpriced tokens"
        log(f"Spent {usd}{' in all' if self._options.carries_on else ''}: {tokens} and {calls}.")
        is_unused = all(usage[name] == self._usage_before[name] for name in units)
        if is_unused and view["status"] == "active":
            log(_UNUSED)
        found = await self._concerns()
        log(*found)
        if view["status"] == "paused":
            log(f"The run ended paused, by signal {view['signal_id']}.")
            log(f"Decide with `mayday show {view['signal_id']}`, then use `mayday run --continue`.")
        elif view["status"] == "closed":
            when = " while it was paused" if view["closed_while_paused"] else ""
            log(f"The run was closed{when}: {view['closed_as']}.")
        succeeded = view["closed_as"] == "succeeded" and not view["closed_while_paused"]
        return (succeeded or view["status"] == "active") and not (found and self._options.strict)

    async def _concerns(self) -> list[str]:
        with suppress(StoreUnavailable):
            if self._guard and (run := await self._stored()):
                if acts_by_text(run):
                    log(NO_GATE)
                return await concerns(self._guard, run, self._began_at, self._tree)
        return ["Nudges, stops, tests and gated files are unknown: the run's store can't be read."]

    async def _stored(self) -> Run | None:
        with suppress(StoreUnavailable):
            client = self._client
            found = self._guard and await queries.get_run(self._guard, client.tenant, client.id)
            return found.run if found else None
        return None


async def _is_running(http: aiohttp.ClientSession, url: str) -> bool:
    if url.endswith(":0"):
        return False
    with suppress(*FAILURES):
        async with asyncio.timeout(5), http.get(f"{url}/mayday/v1/run") as reply:
            return "Mayday-Route" in reply.headers
    return False


async def _start(policy: Policy, base_urls: BaseUrls) -> Service:
    """Listen on a free port, so that no other agent relies on a proxy that ends with this one."""
    try:
        policy = with_user_base_urls(policy, base_urls)
        try:
            return await Service(Settings(listen=_ANY_PORT).over(policy)).start()
        except ListenError:
            return await Service(
                Settings(listen=_ANY_PORT, admin_listen=_ANY_PORT).over(policy)
            ).start()
    except (ListenError, StoreUnusable, StoreUnavailable, OSError, ValueError) as error:
        raise RunError(str(error)) from None


async def _open_for_reading(policy: Policy, stack: AsyncExitStack) -> Guard | None:
    """The store of a proxy that is running, which has the same policy if it was started here."""
    if has_store_file(policy.store) or not policy.store.startswith(SQLITE_PREFIX):
        with suppress(StoreUnusable, StoreUnavailable):
            store = await open_store(policy.store)
            stack.push_async_callback(store.close)
            return Guard(policy, store)
    return None
