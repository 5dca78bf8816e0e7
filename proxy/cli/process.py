"""A serving process: OS signals, policy reloads and the start-up banner."""

import asyncio
import gc
import logging
import multiprocessing
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import uvloop

from proxy.cli.common import printable
from proxy.cli.reloading import WATCH_SECONDS, Reloader
from proxy.cli.service import Service
from proxy.cli.settings import Settings
from proxy.cli.sockets import Sockets
from proxy.cli.workers import HANDLED_SIGNALS, Workers
from proxy.config.policy import Policy
from proxy.core.reload_failure import ReloadFailure
from proxy.store.protocol import StoreUnavailable, StoreUnusable

MAX_OPEN_FILES = 65_536

log = logging.getLogger(__name__)


def run(policy: Policy, settings: Settings, sockets: Sockets, workers: int) -> bool:
    """Serve until a signal says to stop. False if it could not start."""
    _allow_more_open_files()
    if workers == 1:
        return uvloop.run(_serve(policy, settings, sockets, announce=True))

    def work(number: int, policy: Policy, parent: Connection) -> None:
        own = sockets
        if number > 0:  # the first worker serves the reviewers too
            Sockets(None, sockets.review).close()
            own = Sockets(sockets.agents, None)
        sys.exit(not uvloop.run(_serve(policy, settings, own, number == 0, parent)))

    return Workers(work, Reloader(settings, policy), on_stop=sockets.close).run(workers)


async def _serve(
    policy: Policy,
    settings: Settings,
    sockets: Sockets,
    announce: bool,
    parent: Connection | None = None,
) -> bool:
    loop = asyncio.get_running_loop()
    stop, reload = asyncio.Event(), asyncio.Event()
    for number in HANDLED_SIGNALS:
        loop.add_signal_handler(number, reload.set if number == signal.SIGHUP else stop.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
    if process := multiprocessing.parent_process():

        def orphaned() -> None:
            loop.remove_reader(process.sentinel)
            stop.set()

        loop.add_reader(process.sentinel, orphaned)
    service = Service(policy, sockets=sockets)
    try:
        await service.start()
    except (StoreUnusable, StoreUnavailable, OSError) as error:
        print(printable(error), file=sys.stderr)
        return False
    gc.freeze()  # what start-up made lives for ever, and need not be scanned again
    gc.set_threshold(20_000)  # calls in flight are live, and would be scanned every few requests
    if announce:
        _print_banner(service, settings)
    if parent:
        parent.send_bytes(b"up")
    watcher = asyncio.create_task(
        _receive_policies(service, parent)
        if parent
        else _watch_policy(service, Reloader(settings, policy), reload)
    )
    await stop.wait()
    watcher.cancel()
    log.info("Stopping once the requests in flight have finished")
    await service.stop()
    return True


def _print_banner(service: Service, settings: Settings) -> None:
    lines = {
        "Policy": settings.path or "the defaults; `mayday init` writes a file",
        "Agents": service.url,
        "Upstreams": service.url and ", ".join(f"/{name}" for name in service.policy.upstreams),
        "Reviewers": service.review_url,
        "Token": service.generated_token,
    }
    text = "".join(f"{name + ':':<11}{value}\n" for name, value in lines.items() if value)
    print(printable(f"{text}Mayday is ready."), flush=True)


async def _watch_policy(service: Service, reloader: Reloader, requested: asyncio.Event) -> None:
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(requested.wait(), WATCH_SECONDS)
        was_requested = requested.is_set()
        requested.clear()
        if result := await asyncio.to_thread(reloader.poll, was_requested):
            _apply_reload(service, result)


async def _receive_policies(service: Service, parent: Connection) -> None:
    """A worker takes each new policy from its parent."""
    loop, sent = asyncio.get_running_loop(), asyncio.Event()
    while True:
        loop.add_reader(parent.fileno(), sent.set)
        try:
            await sent.wait()
        finally:
            loop.remove_reader(parent.fileno())
        sent.clear()
        _apply_reload(service, await asyncio.to_thread(parent.recv))


def _apply_reload(service: Service, result: Policy | ReloadFailure) -> None:
    if isinstance(result, ReloadFailure):
        service.guard.reload_failure = result
    else:
        service.set_policy(result)
        log.info("Reloaded the policy")


def _allow_more_open_files() -> None:
    """Each request in flight takes two sockets, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
