"""Running a command as if the shell had: the same terminal, signals and exit status."""

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import suppress

_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


async def run_command(command: list[str], environment: Mapping[str, str]) -> int:
    """Raises OSError if it can't be started."""
    loop = asyncio.get_running_loop()
    child: asyncio.subprocess.Process | None = None
    early: list[int] = []

    def forward(number: int) -> None:
        if child is None:
            early.append(number)
        elif not (number in _KEYBOARD and _is_foreground()):  # it got the signal too
            with suppress(ProcessLookupError):
                child.send_signal(number)

    for number in _FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, for the command too
            loop.add_signal_handler(number, forward, number)
    child = await asyncio.create_subprocess_exec(*command, env=environment, close_fds=False)
    for missed in early:
        with suppress(ProcessLookupError):
            child.send_signal(missed)
    status = await child.wait()
    return 128 - status if status < 0 else status


def _is_foreground() -> bool:
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
