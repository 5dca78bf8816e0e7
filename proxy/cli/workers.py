"""Several processes on the same sockets. They share the store, as replicas do."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from proxy.cli.reloading import WATCH_SECONDS, Reloader
from proxy.config.policy import Policy

HANDLED_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
RESTART_SECONDS = 1

# Takes the worker's number, its first policy, and a pipe to report readiness and get new policies.
WorkerMain = Callable[[int, Policy, Connection], None]

log = logging.getLogger(__name__)


class Workers:
    def __init__(self, work: WorkerMain, reloader: Reloader, on_stop: Callable[[], None]) -> None:
        self._work = work
        self._reloader = reloader
        self._on_stop = on_stop
        self._context = multiprocessing.get_context("fork")
        self._running: dict[int, BaseProcess] = {}
        self._pipes: dict[int, Connection] = {}
        self._stopping = self._reload_requested = False

    def run(self, count: int) -> bool:
        """Until a signal stops them. False if one could not start; it has said why."""
        for handled in HANDLED_SIGNALS:
            signal.signal(handled, self._on_signal)
        # One at a time, so that the first creates the store and an error in it is printed once.
        started = all(self._stopping or self._start(number) for number in range(count))
        if not started:
            self._stop()
        while self._running:
            wait([process.sentinel for process in self._running.values()], WATCH_SECONDS)
            if not self._stopping:
                self._reload()
            for number, process in list(self._running.items()):
                if process.is_alive():
                    continue
                del self._running[number]
                self._pipes.pop(number).close()
                if not self._stopping:
                    log.error("Worker %d ended with %s; starting another", number, process.exitcode)
                    time.sleep(RESTART_SECONDS)
                    self._start(number)
        return started

    def _reload(self) -> None:
        requested, self._reload_requested = self._reload_requested, False
        if result := self._reloader.poll(requested):
            for pipe in self._pipes.values():
                with suppress(OSError):  # it has died, and its successor starts with this policy
                    pipe.send(result)

    def _start(self, number: int) -> bool:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(
            target=self._work, args=(number, self._reloader.policy, theirs)
        )
        # The child unblocks them once it has handlers of its own.
        signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
        try:
            if self._stopping:
                return True
            process.start()
            self._running[number], self._pipes[number] = process, ours
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
        if self._reloader.failure:
            ours.send(self._reloader.failure)
        with theirs:
            return ours in wait([ours, process.sentinel])

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._reload_requested = True
        else:
            self._stop()

    def _stop(self) -> None:
        self._stopping = True
        self._on_stop()
        for process in list(self._running.values()):
            if process.pid and process.is_alive():
                os.kill(process.pid, signal.SIGTERM)
