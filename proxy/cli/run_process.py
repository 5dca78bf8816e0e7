"""Running a command as if the shell had: the same terminal, signals and exit status."""

import asyncio
import os
import signal
import subprocess
import termios
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_ENDING = (*_KEYBOARD, signal.SIGTERM, signal.SIGHUP)
_FORWARDED = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_LIST_PROCESSES = ("ps", "-A", "-o", "pid=", "-o", "ppid=")


async def run_command(command: list[str], environment: Mapping[str, str]) -> int:
    """Raises OSError if it can't be started."""
    loop = asyncio.get_running_loop()
    child: asyncio.subprocess.Process | None = None
    early: list[int] = []
    was_signalled = False

    def forward(number: int) -> None:
        nonlocal was_signalled
        was_signalled = True
        if child is None:
            early.append(number)
        elif not (number in _KEYBOARD and _is_foreground()):  # it got the signal too
            _send(child, number)

    for number in _FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, for the command too
            loop.add_signal_handler(number, forward, number)
    modes = _terminal_modes()
    child = await asyncio.create_subprocess_exec(*command, env=environment, close_fds=False)
    for missed in early:
        _send(child, missed)
    status = await child.wait()
    if modes and (status < 0 or status > 128 or was_signalled) and _is_foreground():
        with suppress(termios.error):  # as a shell does after a program that couldn't tidy up
            termios.tcsetattr(0, termios.TCSADRAIN, modes)
    return 128 - status if status < 0 else status


def _send(child: asyncio.subprocess.Process, number: int) -> None:
    """A wrapper may end without passing it on, and leave the agent itself running."""
    if child.returncode is None:
        for pid in _family_of(child.pid) if number in _ENDING else [child.pid]:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)


def _family_of(pid: int) -> list[int]:
    """It and its descendants. They share Mayday's process group, or have groups of their own."""
    children = defaultdict(list)
    with suppress(OSError):
        listed = subprocess.run(_LIST_PROCESSES, capture_output=True, check=False)
        for one, parent in map(bytes.split, listed.stdout.splitlines()):
            children[int(parent)].append(int(one))
    family = [pid]
    for member in family:
        family += children.pop(member, [])
    return family


def _terminal_modes() -> list[Any] | None:
    with suppress(termios.error):
        return termios.tcgetattr(0)
    return None


def _is_foreground() -> bool:
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
